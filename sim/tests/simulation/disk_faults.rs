use std::path::Path;
use std::time::Duration;

use madsim::time::sleep;
use ottla_client::{ErrorCode, Offset};
use ottla_sim::history::Description;
use ottla_sim::{Failure, Shape, Status, demand, until};

use crate::stage::{Stage, TOPIC, partition, play};

fn metadata_apart() -> Shape {
    Shape { metadata_apart: true, ..Shape::default() }
}

/// Writes until a send fails, which must be for want of storage.
async fn write_until_refused(stage: &mut Stage) {
    let refusal = demand("the disk to refuse a record", async {
        loop {
            if let Err(error) = stage.writer.write(partition(0), 3000).await {
                return error.cause;
            }
        }
    });
    let refusal = refusal.await;
    assert_eq!(refusal.code(), Some(ErrorCode::KafkaStorageError), "{refusal}");
}

#[test]
fn a_failed_sync_keeps_its_directory_offline_until_a_restart() {
    play(metadata_apart(), async |stage| {
        stage.create_topic(1, &[]).await;
        stage.write(partition(0), 3).await;
        stage.node.disk().fail(Failure::Sync, 0);
        assert!(stage.writer.write(partition(0), 100).await.is_err());
        assert!(stage.writer.write(partition(0), 100).await.is_err());
        assert_eq!(stage.node.status(), Status::Serving);

        stage.node.stop().await;
        stage.start().await;
        stage.write(partition(0), 1).await;
    });
}

#[test]
fn what_a_restart_finds_only_in_the_cache_of_a_failed_sync_survives_a_power_cut() {
    for len in [100, 5000] {
        play(metadata_apart(), async move |stage| {
            stage.create_topic(1, &[]).await;
            stage.write(partition(0), 1).await;
            stage.node.disk().fail(Failure::Sync, 0);
            let outcome = stage.writer.send(partition(0), len).await;
            until(|| stage.node.disk().has_failed()).await;
            stage.node.kill();
            stage.start().await;
            outcome.await.unwrap().unwrap();

            stage.node.cut_power();
            stage.start().await;
        });
    }
}

#[test]
fn a_failed_sync_of_the_metadata_log_ends_the_node() {
    play(metadata_apart(), async |stage| {
        stage.node.disk().fail(Failure::Sync, 0);
        let restart = async {
            demand("the node to exit", until(|| !stage.node.is_running())).await;
            assert!(matches!(stage.node.status(), Status::Failed(line) if line.contains("/disk1")));
            stage.start().await;
        };
        let description = Description { partitions: 1, ..Description::default() };
        futures_util::join!(stage.operator.create(TOPIC, description), restart);
    });
}

#[test]
fn on_a_full_disk_reads_go_on_and_deleting_records_lets_writes_resume() {
    play(Shape { shards: 1, ..Shape::default() }, async |stage| {
        stage.create_topic(1, &[("internal.segment.bytes", "16384")]).await;
        stage.write(partition(0), 1).await;
        stage.node.disk().fill(Path::new("/disk0"), 400 << 10);
        write_until_refused(stage).await;

        let reader = stage.reader().await;
        let end = Offset(reader.read_all(partition(0)).await.unwrap());
        stage.operator.delete_records(partition(0), end).await.unwrap();
        stage.write(partition(0), 1).await;
    });
}

#[test]
fn a_node_that_starts_on_a_full_disk_serves_once_there_is_room() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        stage.write(partition(0), 10).await;
        stage.node.kill();
        stage.node.disk().fill(Path::new("/disk0"), 0);
        stage.world.start(&stage.node);
        sleep(Duration::from_secs(3)).await;

        stage.node.disk().make_room();
        stage.write(partition(0), 1).await;
    });
}
