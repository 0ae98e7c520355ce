//! Starting, stopping, crashing and damage.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_cluster::{AllocateProducerIds, DeleteTopics, OpenError, OpenOptions};
use ottla_wire::{BrokerId, ClusterId, ErrorCode, LeaderEpoch};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::disk::Disk;
use crate::node::{Node, Process, broker, create, options, registration, snapshots, topic};

/// Opens a disk that must be refused, and checks that nothing on it changed.
fn refusal(disk: Disk, options: OpenOptions) -> OpenError {
    let mut process = Process::new(disk.clone());
    let error = process.open(options).unwrap().err().expect("a refusal");
    assert!(process.disk == disk, "the disk was changed before: {error}");
    error
}

fn disk_with_topics(names: &[&str]) -> Disk {
    let mut node = Node::found();
    for name in names {
        node.create(topic(name, 1)).unwrap();
    }
    node.kill()
}

fn position_of(name: &str, disk: &mut Disk) -> usize {
    disk.log().windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap()
}

#[test]
fn a_blank_directory_is_left_alone_unless_the_node_may_found() {
    let options = OpenOptions { founds_alone: false, ..options() };
    assert_eq!(refusal(Disk::default(), options), OpenError::Blank);
}

#[test]
fn another_nodes_directory_is_refused() {
    let mut options = options();
    options.node.node_id = BrokerId(2);
    let error = refusal(Node::found().kill(), options);
    assert!(matches!(error, OpenError::OtherNode { owner: BrokerId(1), this: BrokerId(2), .. }));
}

#[test]
fn the_metadata_of_another_cluster_than_the_datas_is_refused() {
    let options = OpenOptions { cluster: Some(ClusterId::from_random(7)), ..options() };
    assert!(matches!(refusal(Node::found().kill(), options), OpenError::OtherCluster { .. }));
}

#[test]
fn a_restart_keeps_everything_and_raises_leader_epochs() {
    let mut node = Node::found();
    let id = node.create(topic("orders", 2)).unwrap();
    assert_eq!(node.submit(AllocateProducerIds), Ok(0..1000));
    let before = node.image();

    let mut node = node.restart().restart();

    let after = node.image();
    assert_eq!(after.cluster_id(), before.cluster_id());
    assert!(after.version() > before.version());
    let partitions = &after.topic_by_id(id).unwrap().partitions;
    let epochs: Vec<_> = partitions.iter().map(|partition| partition.leader_epoch).collect();
    assert_eq!(epochs, [LeaderEpoch(2); 2]);
    assert_eq!(node.submit(AllocateProducerIds), Ok(1000..2000));
}

#[test]
fn starting_takes_few_syncs() {
    let node = Node::found();
    assert_eq!(node.process.disk.syncs, 7);
    let node = node.restart();
    assert_eq!(node.process.disk.syncs, 7 + 7);
}

#[test]
fn an_idle_lone_node_leaves_no_timer_running() {
    let mut node = Node::found().restart();
    node.process.run_for(Duration::from_secs(60), async {});
    assert_eq!(node.process.executor.next_deadline(), None);
}

#[test]
fn a_stopped_controller_commits_nothing() {
    let mut node = Node::found();
    let member = node.member.clone();
    node.process.run(async move { member.stop().await }).expect("stopping ends");
    let member = node.member.clone();
    let late = async move { member.submit(create(topic("late", 1))).await };
    let outcome = node.process.run_for(Duration::from_secs(60), late).expect("an answer");
    assert_eq!(outcome.unwrap_err().code, ErrorCode::RequestTimedOut);
    assert_eq!(node.process.exit, None);
    assert!(node.restart().topic_names().is_empty());
}

#[test]
fn snapshots_keep_the_files_from_growing() {
    let mut node = Node::start(Disk::default(), snapshots(options(), 4096));
    let lengths = |node: &Node| -> Vec<_> {
        node.process.disk.list().into_iter().map(|file| file.len).collect()
    };
    let at_first = lengths(&node);
    node.create(topic("kept", 1)).unwrap();
    for _ in 0..200 {
        let id = node.create(topic("passing", 1000)).unwrap();
        node.submit(DeleteTopics(vec![id])).unwrap();
    }
    assert_eq!(lengths(&node), at_first);
    assert_eq!(node.restart().topic_names(), ["kept"]);
}

#[test]
fn what_is_written_grows_no_faster_than_the_topics() {
    let bytes_for = |topics: usize| {
        let mut node = Node::start(Disk::default(), snapshots(options(), 1));
        for index in 0..topics {
            node.create(topic(&format!("topic-{index}"), 1)).unwrap();
        }
        node.process.disk.bytes_written
    };
    assert!(bytes_for(2000) < 4 * bytes_for(500));
}

#[test]
fn a_torn_tail_is_cut() {
    let mut node = Node::start(disk_with_topics(&["acknowledged"]), options());
    node.process.operations_left = 1;
    assert!(node.process.submit(&node.member, create(topic("torn-away", 1))).is_none());
    let mut disk = node.kill();
    let position = position_of("torn-away", &mut disk);
    disk.log()[position] ^= 1;

    assert_eq!(Node::start(disk, options()).topic_names(), ["acknowledged"]);
}

#[test]
fn damage_to_any_acknowledged_entry_stops_the_node() {
    for name in ["the-oldest", "the-newest"] {
        let mut disk = disk_with_topics(&["the-oldest", "the-newest"]);
        let position = position_of(name, &mut disk);
        disk.log()[position] ^= 1;
        assert!(matches!(refusal(disk, options()), OpenError::Damaged { .. }));
    }
}

#[test]
fn a_damaged_snapshot_stops_the_node() {
    let mut disk = Node::start(disk_with_topics(&["in-snapshot"]), options()).restart().kill();
    let position = position_of("in-snapshot", &mut disk);
    disk.log()[position] ^= 1;
    assert!(matches!(refusal(disk, options()), OpenError::Damaged { position: 8192, .. }));
}

#[test]
fn a_shortened_log_stops_the_node() {
    let mut disk = disk_with_topics(&["the-oldest", "the-newest"]);
    let position = position_of("the-newest", &mut disk);
    disk.log().truncate(position);
    assert!(matches!(refusal(disk, options()), OpenError::Damaged { .. }));
}

#[test]
fn a_lost_log_is_not_taken_for_a_blank_directory() {
    let mut disk = disk_with_topics(&["orders"]);
    disk.lose_log();
    assert!(matches!(refusal(disk, options()), OpenError::Missing { .. }));
}

#[test]
fn either_boundary_can_rot_and_lose_nothing() {
    for position in [20, 4096 + 20] {
        let mut disk = disk_with_topics(&["first", "second"]);
        disk.log()[position] ^= 1;
        assert_eq!(Node::start(disk, options()).topic_names(), ["first", "second"]);
    }
}

#[test]
fn a_failed_sync_ends_the_node_and_is_never_tried_again() {
    let mut node = Node::found();
    node.process.disk.syncs_until_failure = Some(0);
    assert!(node.process.submit(&node.member, create(topic("first", 1))).is_none());
    let syncs = node.process.disk.syncs;
    assert!(node.process.submit(&node.member, create(topic("second", 1))).is_none());

    assert!(node.process.exit.take().unwrap().unwrap_err().contains("I/O error"));
    assert_eq!(node.process.disk.syncs, syncs);
    assert!(node.topic_names().is_empty());
}

#[test]
fn what_a_failed_sync_left_in_the_cache_is_durable_once_it_is_seen() {
    let mut node = Node::found();
    node.process.disk.syncs_until_failure = Some(0);
    assert!(node.process.submit(&node.member, create(topic("cached", 1))).is_none());

    let node = node.restart();
    assert_eq!(node.topic_names(), ["cached"]);
    let mut disk = node.kill();
    disk.cut_power(&mut StdRng::seed_from_u64(0));

    assert_eq!(Node::start(disk, options()).topic_names(), ["cached"]);
}

/// Each life ends at a random disk operation or failed sync, founding and recovery included.
#[test]
fn nothing_that_was_seen_is_lost_to_any_run_of_crashes() {
    let mut topics_seen = 0;
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut disk, mut seen, mut cluster) = (Disk::default(), BTreeSet::new(), None);
        for life in 0..12 {
            let mut process = Process::new(disk);
            process.operations_left = random.random_range(0..[12, 40][life % 2]);
            process.disk.syncs_until_failure = Some(random.random_range(0..30));
            let snapshot_bytes = random.random_range(1..1000);
            match process.open(snapshots(options(), snapshot_bytes)) {
                Some(Ok(member)) => {
                    let image = member.image();
                    assert_eq!(*cluster.get_or_insert(image.cluster_id()), image.cluster_id());
                    let lost = seen.iter().find(|&&id| image.topic_by_id(id).is_none());
                    assert_eq!(lost, None, "seed {seed}, life {life}");
                    process.submit(&member, registration(&image, broker(1)));
                    for index in 0..5 {
                        process.submit(&member, create(topic(&format!("t{life}-{index}"), 300)));
                    }
                    seen.extend(member.image().topics().map(|topic| topic.id));
                }
                Some(Err(OpenError::Disk(_))) | None => {}
                Some(Err(error)) => panic!("seed {seed}, life {life}: {error}"),
            }
            disk = process.disk;
            if random.random() {
                disk.cut_power(&mut random);
            }
        }
        topics_seen += seen.len();
    }
    assert!(topics_seen > 1000, "only {topics_seen} topics were ever at risk");
}
