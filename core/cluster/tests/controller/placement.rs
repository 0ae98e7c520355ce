//! Which brokers get a new topic's replicas.

use std::collections::{BTreeMap, BTreeSet};

use ottla_cluster::{Broker, CreatePartitions, Layout, MorePartitions, NewTopic, Standing};
use ottla_wire::BrokerId;

use crate::node::{Node, broker, topic};
use crate::operations::{brokers, replicas_of};

/// One broker for each letter, which names its rack. A dash stands for none.
fn cluster(racks: &str) -> Node {
    let mut node = Node::found();
    for (id, rack) in (1..).zip(racks.chars()) {
        node.register(Broker { rack: (rack != '-').then(|| rack.to_string()), ..broker(id) });
    }
    node
}

fn place(node: &mut Node, name: &str, partitions: i32, factor: i16) -> Vec<Vec<BrokerId>> {
    let layout = Layout::Counted { partitions, replication_factor: Some(factor) };
    node.create(NewTopic { layout, ..topic(name, 1) }).unwrap();
    replicas_of(node, name)
}

/// How much more often the most frequent broker occurs than the least frequent.
fn spread<'a>(node: &Node, ids: impl Iterator<Item = &'a BrokerId>) -> usize {
    let mut counts: BTreeMap<_, usize> = node.image().brokers().map(|it| (it.id, 0)).collect();
    ids.for_each(|id| *counts.get_mut(id).unwrap() += 1);
    counts.values().max().unwrap() - counts.values().min().unwrap()
}

fn leaders(placed: &[Vec<BrokerId>]) -> impl Iterator<Item = &BrokerId> {
    placed.iter().map(|replicas| &replicas[0])
}

/// Each count of partitions up to 24 with each replication factor up to 3, in each cluster.
fn for_every_shape(clusters: &[&str], check: impl Fn(&Node, &[Vec<BrokerId>]) -> bool) {
    let mut failures = Vec::new();
    for racks in clusters {
        let mut node = cluster(racks);
        for (partitions, factor) in (1..=24).flat_map(|count| [1, 2, 3].map(|it| (count, it))) {
            let placed = place(&mut node, &format!("t{partitions}-{factor}"), partitions, factor);
            if !check(&node, &placed) {
                failures.push(format!("{racks}: {partitions} x {factor}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:?}");
}

#[test]
fn no_broker_leads_two_partitions_more_than_another() {
    let clusters = ["---", "-----", "abc", "aabbcc", "aaab", "ab--"];
    for_every_shape(&clusters, |node, placed| spread(node, leaders(placed)) <= 1);
}

#[test]
fn no_broker_holds_two_replicas_more_than_another() {
    let clusters = ["---", "----", "-----", "-------", "abc", "aabbcc"];
    for_every_shape(&clusters, |node, placed| spread(node, placed.iter().flatten()) <= 1);
}

#[test]
fn a_partition_is_on_distinct_brokers_in_as_many_racks_as_can_be() {
    for_every_shape(&["abc", "aabbcc", "aaab", "aabb", "aaaabc", "abcde"], |node, placed| {
        let image = node.image();
        let racks: BTreeSet<_> = image.brokers().map(|it| &it.rack).collect();
        placed.iter().all(|replicas| {
            let used: BTreeSet<_> =
                replicas.iter().map(|id| &image.broker(*id).unwrap().rack).collect();
            BTreeSet::from_iter(replicas).len() == replicas.len()
                && used.len() == replicas.len().min(racks.len())
        })
    });
}

#[test]
fn small_topics_take_turns_in_leading() {
    let mut node = cluster("-----");
    let placed: Vec<_> = (0..10).flat_map(|it| place(&mut node, &format!("t{it}"), 1, 3)).collect();
    assert_eq!(spread(&node, leaders(&placed)), 0);
    assert_eq!(spread(&node, placed.iter().flatten()), 0);
}

#[test]
fn added_partitions_go_on_where_the_topic_left_off() {
    let mut node = cluster("aabbcc");
    place(&mut node, "growing", 2, 3);
    let topics = vec![MorePartitions { topic: "growing".to_owned(), total: 6, assignments: None }];
    node.submit(CreatePartitions { topics, validate_only: false }).unwrap().remove(0).unwrap();
    assert_eq!(spread(&node, leaders(&replicas_of(&node, "growing"))), 0);
}

#[test]
fn a_failed_leaders_partitions_go_to_more_than_one_broker() {
    let placed = place(&mut cluster("----"), "wide", 24, 3);
    for leader in brokers(&[1, 2, 3, 4]) {
        let led = placed.iter().filter(|replicas| replicas[0] == leader);
        let successors: BTreeSet<_> = led.map(|replicas| replicas[1]).collect();
        assert!(successors.len() > 1, "{placed:?}");
    }
}

#[test]
fn a_fenced_broker_leads_nothing_and_holds_only_what_no_other_can() {
    let mut node = cluster("---");
    node.register(Broker { standing: Standing::Fenced, ..broker(2) });
    assert!(place(&mut node, "two", 6, 2).iter().flatten().all(|id| id.0 != 2));
    assert!(place(&mut node, "three", 6, 3).iter().all(|replicas| replicas[2].0 == 2));
    let image = node.image();
    assert!(image.partitions().all(|(_, it)| it.isr.len() == 2 && it.leader.is_some()));
}
