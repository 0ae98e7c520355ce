//! What each operation accepts, and what it changes.

use futures_util::future::join_all;
use ottla_cluster::{
    AdvanceLogStart, CreatePartitions, CreateTopics, DeleteTopics, Layout, MorePartitions, NewTopic,
};
use ottla_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionId};

use crate::node::{Node, broker, create, topic};

pub(crate) fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

pub(crate) fn assigned(partitions: &[(i32, &[i32])]) -> NewTopic {
    let assignments = partitions.iter().map(|&(index, ids)| (index, brokers(ids))).collect();
    NewTopic { layout: Layout::Assigned(assignments), ..topic("assigned", 1) }
}

pub(crate) fn replicas_of(node: &Node, name: &str) -> Vec<Vec<BrokerId>> {
    let image = node.image();
    image.topic(name).unwrap().partitions.iter().map(|each| each.replicas.clone()).collect()
}

#[test]
fn a_bad_topic_gets_kafkas_error_and_changes_nothing() {
    let mut node = Node::found();
    node.register(broker(2));
    node.create(topic("a.b", 1)).unwrap();
    let before = node.image();
    let replicated = |factor| NewTopic {
        layout: Layout::Counted { partitions: 1, replication_factor: Some(factor) },
        ..topic("replicated", 1)
    };
    let settings = [("retention.ms".to_owned(), "soon".to_owned())].into();
    let cases = [
        (topic("", 1), ErrorCode::InvalidTopicException),
        (topic("..", 1), ErrorCode::InvalidTopicException),
        (topic("../outside", 1), ErrorCode::InvalidTopicException),
        (topic("caf\u{e9}", 1), ErrorCode::InvalidTopicException),
        (topic(&"x".repeat(250), 1), ErrorCode::InvalidTopicException),
        (topic("a_b", 1), ErrorCode::InvalidTopicException),
        (topic("a.b", 1), ErrorCode::TopicAlreadyExists),
        (topic("__cluster_metadata", 1), ErrorCode::InvalidRequest),
        (topic("none", 0), ErrorCode::InvalidPartitions),
        (topic("negative", -2), ErrorCode::InvalidPartitions),
        (topic("vast", i32::MAX), ErrorCode::PolicyViolation),
        (replicated(0), ErrorCode::InvalidReplicationFactor),
        (replicated(3), ErrorCode::InvalidReplicationFactor),
        (NewTopic { settings, ..topic("set", 1) }, ErrorCode::InvalidConfig),
        (assigned(&[(0, &[])]), ErrorCode::InvalidReplicaAssignment),
        (assigned(&[(0, &[7])]), ErrorCode::InvalidReplicaAssignment),
        (assigned(&[(0, &[1, 1])]), ErrorCode::InvalidReplicaAssignment),
        (assigned(&[(1, &[1])]), ErrorCode::InvalidReplicaAssignment),
        (assigned(&[(0, &[1]), (0, &[2])]), ErrorCode::InvalidReplicaAssignment),
        (assigned(&[(0, &[1]), (1, &[1, 2])]), ErrorCode::InvalidReplicaAssignment),
    ];
    for (topic, code) in cases {
        assert_eq!(node.create(topic.clone()).unwrap_err().code, code, "{topic:?}");
    }
    assert_eq!(node.image(), before);
}

#[test]
fn each_topic_of_a_request_has_its_own_result() {
    let mut node = Node::found();
    let topics = vec![topic("a.b", 1), topic("a_b", 1), topic(&"x".repeat(249), 1)];
    let results = node.submit(CreateTopics { topics, validate_only: false }).unwrap();
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(node.image().topics().len(), 2);
}

#[test]
fn validating_creates_nothing() {
    let mut node = Node::found();
    let results = node.submit(CreateTopics { validate_only: true, ..create(topic("orders", 3)) });
    assert_eq!(results.unwrap()[0].as_ref().unwrap().partitions, 3);
    assert!(node.topic_names().is_empty());
}

#[test]
fn leaders_are_dealt_out_in_turn_with_up_to_three_replicas_by_default() {
    let mut node = Node::found();
    (2..=4).for_each(|id| node.register(broker(id)));
    node.create(topic("dealt", 3)).unwrap();
    let dealt = replicas_of(&node, "dealt");
    assert_eq!(dealt.iter().map(|replicas| replicas[0]).collect::<Vec<_>>(), brokers(&[1, 2, 3]));
    assert!(dealt.iter().all(|replicas| replicas.len() == 3), "{dealt:?}");
}

#[test]
fn registering_raises_the_epochs_of_that_brokers_partitions_alone() {
    let mut node = Node::found();
    node.register(broker(2));
    let id = node.create(assigned(&[(1, &[2, 1]), (0, &[1, 2])])).unwrap();
    node.register(broker(2));
    let epoch =
        |index| node.image().partition(PartitionId { topic: id, index }).unwrap().leader_epoch;
    assert_eq!([epoch(0), epoch(1)], [LeaderEpoch(0), LeaderEpoch(1)]);
}

#[test]
fn a_topic_gains_partitions_and_never_loses_them() {
    let mut node = Node::found();
    node.create(topic("orders", 2)).unwrap();
    let mut grow = |topic: &str, total, assignments| {
        let topics = vec![MorePartitions { topic: topic.to_owned(), total, assignments }];
        let results = node.submit(CreatePartitions { topics, validate_only: false });
        results.and_then(|mut results| results.remove(0)).map_err(|error| error.code)
    };
    assert_eq!(grow("absent", 3, None), Err(ErrorCode::UnknownTopicOrPartition));
    assert_eq!(grow("orders", 2, None), Err(ErrorCode::InvalidPartitions));
    assert_eq!(grow("orders", i32::MIN, None), Err(ErrorCode::InvalidPartitions));
    assert_eq!(grow("orders", i32::MAX, None), Err(ErrorCode::PolicyViolation));
    assert_eq!(grow("orders", 3, Some(vec![])), Err(ErrorCode::InvalidReplicaAssignment));
    assert_eq!(grow("orders", 3, Some(vec![brokers(&[1])])), Ok(()));
    assert_eq!(grow("orders", 5, None), Ok(()));
    assert_eq!(replicas_of(&node, "orders").len(), 5);
}

#[test]
fn a_topic_that_is_created_again_has_a_new_id() {
    let mut node = Node::found();
    let first = node.create(topic("a.b", 1)).unwrap();
    let results = node.submit(DeleteTopics(vec![first, first])).unwrap();
    assert_eq!(results, [Ok(()), Err(ErrorCode::UnknownTopicId.into())]);
    assert_ne!(node.create(topic("a.b", 1)).unwrap(), first);
}

#[test]
fn a_logs_start_never_falls() {
    let mut node = Node::found();
    let topic = node.create(topic("orders", 1)).unwrap();
    let [known, unknown] = [0, 1].map(|index| PartitionId { topic, index });
    let starts = [(known, 7), (known, 5), (unknown, 9)];
    let starts = starts.map(|(partition, start)| (partition, LeaderEpoch(0), Offset(start)));
    node.submit(AdvanceLogStart(starts.into())).unwrap();
    node.submit(AdvanceLogStart(vec![(known, LeaderEpoch(0), Offset(6))])).unwrap();
    assert_eq!(node.image().partition(known).unwrap().log_start, Offset(7));
}

#[test]
fn a_start_that_a_deposed_leader_chose_deletes_nothing() {
    let mut node = Node::found();
    let partition = PartitionId { topic: node.create(topic("orders", 1)).unwrap(), index: 0 };
    let outcome = node.submit(AdvanceLogStart(vec![(partition, LeaderEpoch(-1), Offset(7))]));
    assert_eq!(outcome.unwrap_err().code, ErrorCode::NotLeaderOrFollower);
    assert_eq!(node.image().partition(partition).unwrap().log_start, Offset(0));
}

#[test]
fn an_image_tells_which_topics_changed() {
    let mut node = Node::found();
    let topics = (0..1000).map(|index| topic(&format!("topic-{index}"), 1)).collect();
    node.submit(CreateTopics { topics, validate_only: false }).unwrap();
    let older = node.image();
    let [deleted, changed] = ["topic-1", "topic-2"].map(|name| older.topic(name).unwrap().id);

    let created = node.create(topic("new", 1)).unwrap();
    node.submit(DeleteTopics(vec![deleted])).unwrap();
    let partition = PartitionId { topic: changed, index: 0 };
    node.submit(AdvanceLogStart(vec![(partition, LeaderEpoch(0), Offset(1))])).unwrap();

    let mut expected = [created, deleted, changed];
    expected.sort();
    assert_eq!(node.image().changed_topics(&older), expected);
}

#[test]
fn concurrent_operations_share_a_commit_and_see_each_other() {
    let mut node = Node::found();
    let (member, syncs) = (node.member.clone(), node.process.disk.syncs);
    let results = node.process.run(async move {
        let submit = |index| member.submit(create(topic(&format!("topic-{}", index / 2), 1)));
        join_all((0..100).map(submit)).await
    });
    let created = results.unwrap().into_iter().filter(|reply| reply.as_ref().unwrap()[0].is_ok());
    assert_eq!(created.count(), 50);
    assert_eq!(node.process.disk.syncs - syncs, 2);
}

#[test]
fn nothing_is_seen_before_it_is_durable() {
    for operations in 0..=2 {
        let mut node = Node::found();
        let (member, version) = (node.member.clone(), node.image().version());
        node.process.operations_left = operations;
        let reply = node.process.submit(&node.member, create(topic("orders", 1)));
        let image = node.process.run(async move { member.changed_since(version).await });
        assert_eq!([reply.is_some(), image.is_some()], [operations == 2; 2]);
    }
}
