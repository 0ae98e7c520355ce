//! A disk with no byte free.

use ottla_cluster::{AdvanceLogStart, DeleteTopics};
use ottla_wire::{ApiError, Offset, PartitionId, TopicId};

use crate::node::{Node, topic};

/// Creates topics on a full disk until one is refused.
fn exhausted() -> (Node, Vec<TopicId>, ApiError) {
    let (mut node, mut topics) = (Node::found(), Vec::new());
    node.process.disk.is_full = true;
    loop {
        let mut large = topic(&format!("topic-{}", topics.len()), 1);
        large.settings.insert("cleanup.policy".into(), format!("delete{}", " ".repeat(20_000)));
        match node.create(large) {
            Ok(id) => topics.push(id),
            Err(error) => return (node, topics, error),
        }
    }
}

#[test]
fn creation_is_refused_retriably_and_resumes_when_there_is_room() {
    let (mut node, topics, error) = exhausted();
    assert!(topics.len() > 30);
    assert!(error.code.is_retriable(), "{error}");
    assert!(node.create(topic("large", 10_000)).is_err());

    node.process.disk.is_full = false;

    node.create(topic("large", 10_000)).unwrap();
    assert_eq!(node.process.exit, None);
}

#[test]
fn deleting_goes_on_for_longer_than_the_room_would_last() {
    let (mut node, topics, _) = exhausted();
    let partition = PartitionId { topic: topics[0], index: 0 };
    let epoch = node.image().partition(partition).unwrap().leader_epoch;
    for start in 1..=6000 {
        node.submit(AdvanceLogStart(vec![(partition, epoch, Offset(start))])).unwrap();
    }
    node.submit(DeleteTopics(topics)).unwrap();
    assert!(node.restart().topic_names().is_empty());
}

#[test]
fn the_node_restarts_again_and_again() {
    let (mut node, topics, _) = exhausted();
    for _ in 0..10 {
        node = node.restart();
    }
    assert_eq!(node.image().topics().len(), topics.len());
}

#[test]
fn a_snapshot_that_would_not_fit_is_done_without() {
    let mut node = Node::found();
    node.process.disk.is_full = true;
    // A partition takes two bytes in the log, and eight in a snapshot.
    for index in 0..15 {
        node.create(topic(&format!("topic-{index}"), 10_000)).unwrap();
    }
    assert_eq!(node.restart().image().topics().len(), 15);
}
