//! Replicas whose files are damaged, gone or out of date.

use std::path::Path;
use std::time::Duration;

use madsim::time::sleep;
use ottla_client::Offset;
use ottla_cluster::LogReport;
use ottla_sim::history::{Partition, Topic};
use ottla_sim::{Failure, Reader, Shape, Status, Timing};

use crate::cluster::{PARTITION, TIMING, brokers, brokers_with, ids, play, wait_for};
use crate::stage::{TOPIC, describe, rot};

const SMALL_SEGMENTS: (&str, &str) = ("internal.segment.bytes", "2000");

#[test]
fn a_leader_whose_scrub_finds_rot_hands_over_and_is_refilled() {
    play(brokers_with(Timing { scrub_ms: 500, ..TIMING }, Shape::default()), async |cluster| {
        let [a, b, _] = &cluster.begin(&[SMALL_SEGMENTS]).await;
        cluster.write(9).await;
        sleep(Duration::from_secs(2)).await;
        rot(a, 5);
        cluster.leads(b).await;
        cluster.reaches("broken replica made anew").await;

        cluster.heal().await;
        cluster.make_leader(a).await;
        assert_eq!(cluster.records().await, 12);
    });
}

#[test]
fn rot_that_start_up_finds_is_not_taken_for_a_torn_tail() {
    // The journal is too large to fill, so no checkpoint spares recovery from checking these.
    let shape = Shape { journal_bytes: 1 << 20, ..Shape::default() };
    play(brokers_with(TIMING, shape), async |cluster| {
        let [a, b, _] = &cluster.begin(&[]).await;
        cluster.write_of(70_000, 2).await;
        cluster.write(2).await;
        cluster.black_out().await;
        rot(a, 3);

        cluster.start(&[a]).await;
        wait_for("its report", || !cluster.assigned().reports.is_empty()).await;
        assert_eq!(cluster.assigned().reports[&a.id()], LogReport::Damaged);
        cluster.start(&[b]).await;
        cluster.leads(b).await;

        cluster.heal().await;
        cluster.make_leader(a).await;
        assert_eq!(cluster.records().await, 7);
    });
}

#[test]
fn a_replica_in_a_failed_directory_is_refilled_in_another() {
    let shape = Shape { log_dirs: 2, metadata_apart: true, ..Shape::default() };
    play(brokers_with(TIMING, shape), async |cluster| {
        let [a, b, _] = &cluster.begin(&[]).await;
        sleep(Duration::from_secs(3)).await;
        let old = a.segments(PARTITION).remove(0);
        a.disk().fail(Failure::Sync, 0);
        cluster.write(1).await;
        assert!(cluster.has_reached("directory failed"));
        cluster.leads(b).await;

        cluster.heal().await;
        sleep(Duration::from_secs(2)).await;
        assert!(a.segments(PARTITION).iter().any(|new| new.parent() != old.parent()));
        cluster.make_leader(a).await;
        assert_eq!(cluster.records().await, 4);
    });
}

#[test]
fn a_follower_copies_a_log_in_which_accepted_loss_has_left_a_gap() {
    play(brokers(), async |cluster| {
        let [a, b, _] = &cluster.begin_unreplicated(&[SMALL_SEGMENTS]).await;
        cluster.write(12).await;
        cluster.stop(&[a]).await;
        let segments = a.segments(PARTITION);
        let base =
            |path: &Path| Offset(path.file_stem().unwrap().to_str().unwrap().parse().unwrap());
        a.disk().remove(&segments[1]);
        cluster.world.accept_loss(a, PARTITION, base(&segments[1])..base(&segments[2]));
        cluster.world.start(a);
        cluster.leads(a).await;
        let left = cluster.records().await;
        assert!((1..12).contains(&left));

        cluster.operator.reassign(PARTITION, Some(&ids(&[b]))).await.unwrap();
        cluster.leads(b).await;
        assert!(cluster.has_reached("follower copies a gap"));
        assert_eq!((cluster.marks(b), cluster.records().await), ((12, 12), left));
    });
}

#[test]
fn a_follower_begins_to_copy_a_log_that_is_one_gap_from_its_start_to_its_end() {
    play(brokers(), async |cluster| {
        let [a, b, _] = &cluster.begin_unreplicated(&[]).await;
        cluster.write(3).await;
        cluster.operator.delete_records(PARTITION, Offset(1)).await.unwrap();
        cluster.stop(&[a]).await;
        let only = a.segments(PARTITION).remove(0);
        a.disk().remove(&only);
        cluster.world.accept_loss(a, PARTITION, Offset(0)..Offset(3));
        cluster.start(&[a]).await;

        cluster.operator.reassign(PARTITION, Some(&ids(&[a, b]))).await.unwrap();
        cluster.reaches("log restarted").await;
        cluster.write(1).await;
        wait_for("the copy", || cluster.is_in_isr(b)).await;
    });
}

#[test]
fn a_follower_that_copies_a_gap_at_the_logs_start_keeps_that_start() {
    play(brokers(), async |cluster| {
        let [a, b, _] = &cluster.begin_unreplicated(&[]).await;
        cluster.write(3).await;
        cluster.stop(&[a]).await;
        let only = a.segments(PARTITION).remove(0);
        a.disk().remove(&only);
        cluster.world.accept_loss(a, PARTITION, Offset(0)..Offset(3));
        cluster.world.start(a);
        cluster.write(1).await;

        cluster.operator.reassign(PARTITION, Some(&ids(&[b]))).await.unwrap();
        cluster.leads(b).await;
        assert!(cluster.has_reached("follower copies a gap"));
        let reader = Reader::connect(&cluster.world).await;
        assert_eq!(reader.earliest(PARTITION).await, Ok(Offset(0)), "a restart would give 0");
        assert_eq!(cluster.records().await, 1);
    });
}

#[test]
fn a_broker_that_missed_a_topics_deletion_brings_nothing_into_the_next_of_its_name() {
    play(brokers(), async |cluster| {
        let [a, ..] = &cluster.begin(&[]).await;
        cluster.stop(&[a]).await;
        cluster.operator.delete(TOPIC).await;
        let new = Partition { topic: Topic { generation: 1, ..TOPIC }, index: 0 };
        cluster.operator.create(new.topic, describe(1, &[])).await;
        // This producer knew the old topic.
        cluster.writer.write(new, 100).await.unwrap();

        cluster.heal().await;
        assert!(cluster.has_reached("deleted log found at start-up"));
        assert_eq!(cluster.world.replica(a, new).unwrap().end.0, 1);
        let others = cluster.nodes[1..].iter().filter(|node| node.id() != a.id());
        cluster.stop(&Vec::from_iter(others)).await;
        assert_eq!(Reader::connect(&cluster.world).await.read_all(new).await, Ok(1));
    });
}

#[test]
fn a_broker_that_has_lost_its_metadata_deletes_no_log() {
    play(brokers(), async |cluster| {
        let [a, ..] = &cluster.begin(&[]).await;
        cluster.stop(&[a]).await;
        let files = a.segments(PARTITION);
        let metadata = Path::new("/disk0/ottla/metadata");
        assert!(!files.is_empty() && a.disk().paths().iter().any(|it| it.starts_with(metadata)));
        a.disk().remove(metadata);

        cluster.cut(a, &[&cluster.controller()]);
        cluster.world.start(a);
        sleep(Duration::from_secs(5)).await;
        assert_eq!((a.status(), a.segments(PARTITION)), (Status::Starting, files));

        cluster.heal().await;
        assert!(!cluster.has_reached("deleted log found at start-up"));
        cluster.make_leader(a).await;
        assert_eq!(cluster.records().await, 3);
    });
}
