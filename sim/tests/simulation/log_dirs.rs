//! Replicas that move between one broker's data directories.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::join;
use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use madsim::time::{Instant, sleep};
use ottla_client::{ErrorCode, Offset, Resource, SettingChange, StoredReplica, TopicPartition};
use ottla_sim::{Failure, Node, Shape, World, demand};

use crate::cluster::{self, PARTITION, TIMING, brokers_with, ids, wait_for};
use crate::stage::{Stage, TOPIC, play, play_seeds, rot};

const SMALL_SEGMENTS: (&str, &str) = ("internal.segment.bytes", "4096");

fn two_disks() -> Shape {
    Shape { shards: 1, log_dirs: 2, metadata_apart: true, ..Shape::default() }
}

/// Asks for the partition to be on this disk.
async fn ask(world: &World, node: &Node, disk: usize) -> Result<(), ErrorCode> {
    let (admin, partition) = (world.client().await.admin(), TopicPartition::new(TOPIC.name(), 0));
    let outcome = admin.alter_log_dir(node.id(), &partition, &Shape::directory(disk)).await;
    outcome.map_err(|error| error.code().unwrap())
}

async fn described(world: &World, node: &Node) -> Vec<StoredReplica> {
    world.client().await.admin().describe_log_dirs(node.id()).await.unwrap()
}

/// Waits until the replica is not moving and has just one folder, and gives that one's disk.
async fn comes_to_rest(world: &World, node: &Node) -> usize {
    let at_rest = async {
        loop {
            let mut paths = node.disk().paths();
            paths.retain(|path| {
                path.extension().is_some_and(|it| it == "log") || path.ends_with("partition.id")
            });
            paths.retain(|path| !path.starts_with("/disk2"));
            let folders = BTreeSet::from_iter(paths.iter().filter_map(|path| path.parent()));
            if let [only] = &described(world, node).await[..]
                && folders.len() == 1
                && folders.iter().all(|folder| folder.starts_with(&only.log_dir))
            {
                return (0..2).find(|disk| Shape::directory(*disk) == only.log_dir).unwrap();
            }
            sleep(Duration::from_millis(10)).await;
        }
    };
    demand("the replica to come to rest", at_rest).await
}

async fn throttle(world: &World, bytes_per_second: u64) {
    let name = "replica.alter.log.dirs.io.max.bytes.per.second".to_owned();
    let change = SettingChange::Set(name, bytes_per_second.to_string());
    world.client().await.admin().alter_settings(&Resource::Cluster, &[change]).await.unwrap();
}

/// Puts the partition on disk 0, with this many records.
async fn begin(stage: &mut Stage, records: usize) {
    stage.create_topic(1, &[SMALL_SEGMENTS]).await;
    stage.write(PARTITION, records).await;
    assert_eq!(comes_to_rest(&stage.world, &stage.node).await, 0);
}

#[test]
fn a_lone_replica_moves_back_and_forth_under_load_and_no_write_waits_long() {
    play(two_disks(), async |stage| {
        begin(stage, 50).await;
        let Stage { world, node, writer, .. } = stage;
        let load = async {
            while world.times_reached("log moved between directories") < 6 {
                let began = Instant::now();
                writer.write(PARTITION, 300).await.unwrap();
                assert!(began.elapsed() < Duration::from_millis(100));
            }
        };
        let moves = async {
            for disk in [1, 0, 1, 0, 1, 0] {
                ask(world, node, disk).await.unwrap();
                assert_eq!(comes_to_rest(world, node).await, disk);
            }
        };
        join!(load, moves);
        stage.node.cut_power();
        stage.start().await;
    });
}

#[test]
fn a_crash_at_any_step_of_a_move_leaves_one_whole_log() {
    static SEEN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    const TRACES: [&str; 3] = [
        "future folder found at start-up",
        "superseded log found at start-up",
        "moved log found before its first checkpoint",
    ];
    for (step, crash) in
        (0..40).flat_map(|step| [(step, Node::kill as fn(&_)), (step, Node::cut_power)])
    {
        play_seeds(step..step + 1, two_disks(), async move |stage| {
            begin(stage, 15).await;
            let Stage { world, node, writer, .. } = stage;
            let load = async {
                for _ in 0..3 {
                    writer.write(PARTITION, 300).await.unwrap();
                }
            };
            let harm = async {
                node.disk_changes(step).await;
                crash(node);
                world.start(node);
                node.serving().await;
            };
            ask(world, node, 1).await.unwrap();
            join!(load, harm);
            comes_to_rest(world, node).await;
            SEEN.lock().unwrap().extend(TRACES.iter().filter(|it| world.times_reached(it) > 0));
            assert_eq!(stage.reader().await.read_all(PARTITION).await, Ok(18));
        });
    }
    assert_eq!(*SEEN.lock().unwrap(), TRACES.into());
}

#[test]
fn an_io_error_at_any_step_of_a_move_loses_nothing() {
    static WAS_IN_DOUBT: Mutex<bool> = Mutex::new(false);
    for failure in [Failure::Sync, Failure::Write, Failure::Read] {
        for step in 0..8 {
            play_seeds(step..step + 1, two_disks(), async move |stage| {
                begin(stage, 15).await;
                stage.node.disk().fail(failure, step);
                ask(&stage.world, &stage.node, 1).await.unwrap();
                sleep(Duration::from_millis(200)).await;
                _ = stage.writer.write(PARTITION, 300).await;
                stage.node.cut_power();
                stage.start().await;
                comes_to_rest(&stage.world, &stage.node).await;
                *WAS_IN_DOUBT.lock().unwrap() |=
                    stage.world.times_reached("switch between directories left in doubt") > 0;
            });
        }
    }
    assert!(*WAS_IN_DOUBT.lock().unwrap());
}

#[test]
fn a_producer_whose_batches_are_deleted_is_still_known_after_a_move_and_a_power_cut() {
    play(two_disks(), async |stage| {
        begin(stage, 3).await;
        stage.operator.delete_records(PARTITION, Offset(3)).await.unwrap();
        wait_for("the segment to go", || stage.world.times_reached("segment deleted") > 0).await;
        ask(&stage.world, &stage.node, 1).await.unwrap();
        assert_eq!(comes_to_rest(&stage.world, &stage.node).await, 1);
        stage.node.cut_power();
        stage.start().await;
        assert_eq!(stage.world.times_reached("moved log found before its first checkpoint"), 1);

        let topic = TopicRequest::default()
            .with_name(kafka_protocol::protocol::StrBytes::from_string(TOPIC.name()).into())
            .with_partition_indexes(vec![0]);
        let request = DescribeProducersRequest::default().with_topics(vec![topic]);
        let reply = stage.world.client().await.admin().send_raw(None, &request).await.unwrap();
        assert_eq!(reply.topics[0].partitions[0].active_producers[0].last_sequence, 2);
    });
}

#[test]
fn a_throttled_move_shows_its_lag_and_takes_as_long_as_its_rate_says() {
    play(two_disks(), async |stage| {
        begin(stage, 100).await;
        sleep(Duration::from_secs(2)).await;
        let Stage { world, node, .. } = stage;
        let size_bytes = described(world, node).await[0].size_bytes;
        throttle(world, size_bytes as u64 / 10).await;
        let began = Instant::now();
        ask(world, node, 1).await.unwrap();

        sleep(Duration::from_secs(5)).await;
        let [current, future] = &described(world, node).await[..] else { panic!("two are listed") };
        assert_eq!((current.future_lag, current.size_bytes), (None, size_bytes));
        assert!((35..60).contains(&future.future_lag.unwrap()), "{future:?}");
        assert!((size_bytes / 3..size_bytes * 2 / 3).contains(&future.size_bytes), "{future:?}");

        assert_eq!(comes_to_rest(world, node).await, 1);
        let seconds = began.elapsed().as_secs_f64();
        assert!((9.0..11.0).contains(&seconds), "ten seconds' worth took {seconds}");
    });
}

#[test]
fn asking_for_the_present_directory_ends_a_move_and_so_does_deleting_the_topic() {
    play(two_disks(), async |stage| {
        begin(stage, 30).await;
        let Stage { world, node, operator, .. } = stage;
        throttle(world, 1).await;
        ask(world, node, 1).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        ask(world, node, 0).await.unwrap();
        assert_eq!(comes_to_rest(world, node).await, 0);

        ask(world, node, 1).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let has_copy =
            || node.disk().paths().iter().any(|it| it.to_string_lossy().contains(".future"));
        assert!(has_copy());
        operator.delete(TOPIC).await;
        wait_for("the copy to go", || !has_copy()).await;
    });
}

#[test]
fn a_move_to_a_disk_that_fills_is_given_up_and_writes_go_on() {
    play(two_disks(), async |stage| {
        begin(stage, 100).await;
        stage.node.disk().fill(Path::new("/disk1"), 10 << 10);
        ask(&stage.world, &stage.node, 1).await.unwrap();
        assert_eq!(comes_to_rest(&stage.world, &stage.node).await, 0);
        stage.write(PARTITION, 1).await;
    });
}

#[test]
fn a_rotten_batch_is_not_copied() {
    play(two_disks(), async |stage| {
        begin(stage, 30).await;
        let Stage { world, node, operator, .. } = stage;
        node.stop().await;
        rot(node, 5);
        world.start(node);
        node.serving().await;
        ask(world, node, 1).await.unwrap();
        assert_eq!(comes_to_rest(world, node).await, 0);
        assert_eq!(ask(world, node, 1).await, Err(ErrorCode::KafkaStorageError));
        operator.delete(TOPIC).await;
    });
}

#[test]
fn a_directory_that_is_unknown_or_has_failed_is_refused() {
    play(two_disks(), async |stage| {
        begin(stage, 1).await;
        let Stage { world, node, .. } = stage;
        assert_eq!(ask(world, node, 2).await, Err(ErrorCode::LogDirNotFound));
        sleep(Duration::from_secs(40)).await;
        node.disk().fail(Failure::Write, 0);
        ask(world, node, 1).await.unwrap();
        wait_for("the copy to fail", || node.disk().has_failed()).await;
        assert_eq!(ask(world, node, 1).await, Err(ErrorCode::KafkaStorageError));
        stage.write(PARTITION, 1).await;
    });
}

#[test]
fn a_replica_that_comes_later_is_made_where_it_was_asked_for() {
    cluster::play(brokers_with(TIMING, two_disks()), async |cluster| {
        let [_, b, _] = &cluster.begin_unreplicated(&[]).await;
        cluster.write(3).await;
        cluster.world.at_rest().await;
        assert_eq!(ask(&cluster.world, b, 1).await, Err(ErrorCode::ReplicaNotAvailable));
        cluster.operator.reassign(PARTITION, Some(&ids(&[b]))).await.unwrap();
        cluster.leads(b).await;
        assert_eq!(comes_to_rest(&cluster.world, b).await, 1);
        assert!(!cluster.has_reached("log moved between directories"));
    });
}

#[test]
fn a_leader_and_its_followers_move_without_a_change_of_the_metadata() {
    cluster::play(brokers_with(TIMING, two_disks()), async |cluster| {
        let replicas = cluster.begin(&[SMALL_SEGMENTS]).await;
        let version = cluster.world.image().version();
        for node in &replicas {
            ask(&cluster.world, node, 1).await.unwrap();
            cluster.write(10).await;
            assert_eq!(comes_to_rest(&cluster.world, node).await, 1);
        }
        assert_eq!(cluster.world.image().version(), version);
        cluster.kill(&[&replicas[0]]).await;
        cluster.write(1).await;
        assert_eq!(cluster.records().await, 34);
    });
}
