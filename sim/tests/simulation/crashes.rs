use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use madsim::time::sleep;
use ottla_sim::history::{Description, Partition, Topic};
use ottla_sim::{Shape, Weather, until};

use crate::stage::{TOPIC, partition, play};

#[test]
fn a_record_survives_a_power_cut_at_the_instant_of_its_acknowledgement() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        // The first goes through the journal, and the second is large enough to skip it.
        for len in [100, 5000] {
            stage.writer.write(partition(0), len).await.unwrap();
            stage.node.cut_power();
            stage.start().await;
        }
        assert_eq!(stage.reader().await.read_all(partition(0)).await, Ok(2));
    });
}

#[test]
fn journals_are_drained_whatever_the_number_of_shards_at_the_next_start() {
    play(Shape { shards: 4, log_dirs: 2, ..Shape::default() }, async |stage| {
        stage.create_topic(5, &[]).await;
        for shards in [1, 3] {
            for index in 0..5 {
                stage.write(partition(index), 2).await;
            }
            stage.node.cut_power();
            stage.node.set_shards(shards);
            stage.start().await;
        }
    });
}

#[test]
fn a_retry_after_a_crash_gets_the_offset_of_the_copy_that_was_stored() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        stage.write(partition(0), 1).await;
        stage.node.set_weather(Weather { slow_disk: 1.0, ..Weather::CALM });
        let outcome = stage.writer.send(partition(0), 100).await;
        // The record is on its way to the disk, and its reply will be lost.
        stage.node.disk_changes(1).await;
        stage.node.set_weather(Weather { reset: 1.0, ..Weather::CALM });
        stage.node.stop().await;
        assert!(!outcome.is_finished());

        stage.node.set_weather(Weather::CALM);
        stage.node.cut_power();
        stage.start().await;
        assert_eq!(outcome.await.unwrap().unwrap().offset.unwrap().0, 1);
        assert_eq!(stage.reader().await.read_all(partition(0)).await, Ok(2));
    });
}

#[test]
fn requests_that_arrive_after_their_sender_gave_up_store_nothing_twice() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        for _ in 0..10 {
            stage.node.set_weather(Weather { late_request: 1.0, ..Weather::CALM });
            let outcome = stage.writer.send(partition(0), 100).await;
            sleep(Duration::from_millis(20)).await;
            stage.node.set_weather(Weather::CALM);
            until(|| outcome.is_finished()).await;
        }
        sleep(Duration::from_secs(5)).await;
        assert_eq!(stage.reader().await.read_all(partition(0)).await, Ok(10));
    });
}

#[test]
fn without_syncing_a_kill_loses_nothing_and_a_power_cut_does() {
    static LOST_SOME: AtomicBool = AtomicBool::new(false);
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[("flush.messages", "1000")]).await;
        stage.write(partition(0), 10).await;
        stage.node.kill();
        stage.start().await;
        assert_eq!(stage.reader().await.read_all(partition(0)).await, Ok(10));

        stage.write(partition(0), 10).await;
        stage.node.cut_power();
        stage.start().await;
        let left = stage.reader().await.read_all(partition(0)).await.unwrap();
        assert!(left >= 10, "a start syncs what it keeps");
        LOST_SOME.fetch_or(left < 20, Ordering::Relaxed);
    });
    assert!(LOST_SOME.load(Ordering::Relaxed));
}

#[test]
fn the_journal_does_not_replay_a_deleted_topic_into_a_new_one_of_its_name() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        stage.write(partition(0), 3).await;
        stage.operator.delete(TOPIC).await;
        let topic = Topic { generation: 1, ..TOPIC };
        stage.operator.create(topic, Description { partitions: 1, ..Description::default() }).await;
        stage.node.cut_power();
        stage.start().await;
        assert_eq!(stage.reader().await.read_all(Partition { topic, index: 0 }).await, Ok(0));
    });
}

#[test]
fn a_producer_id_is_not_given_again_after_a_power_cut() {
    play(Shape::default(), async |stage| {
        for _ in 0..3 {
            stage.operator.ask_for_producer_id().await.unwrap();
            stage.node.cut_power();
            stage.start().await;
        }
    });
}
