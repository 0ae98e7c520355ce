//! Many groups, and large ones.

use std::collections::BTreeSet;
use std::thread;

use anyhow::Result;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, JoinGroupRequest, ListGroupsRequest, SyncGroupRequest, TopicName,
};
use ottla_tests::{Connection, Node, accepted, group_id, refusal, wait};

use crate::{TOPIC, node_with_topic};

const MEMBERS: usize = 500;

#[test]
fn ten_thousand_groups_keep_their_offsets_over_a_kill() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    broker.coordinator("any")?;
    on_each_group(&node, |broker, group, number| broker.commit(group, TOPIC, &[number]))?;
    let node = node.kill()?.start()?;
    on_each_group(&node, |broker, group, number| {
        assert_eq!(broker.committed(group)?, [number]);
        Ok(())
    })?;
    assert_eq!(node.connect()?.call(&ListGroupsRequest::default(), 5)?.groups.len(), 10_000);
    Ok(())
}

#[test]
fn a_commit_that_would_write_far_more_than_it_sends_is_refused() -> Result<()> {
    let (_node, mut broker) = node_with_topic(&[])?;
    let group = "g".repeat(30_000);
    broker.create_topic("wide", 300, &[])?;
    broker.coordinator(&group)?;
    let code = refusal(broker.commit(&group, "wide", &[1; 300]))?;
    assert_eq!(code, ottla_wire::ErrorCode::InvalidCommitOffsetSize);
    assert_eq!(broker.committed(&group)?, [0; 0]);
    Ok(())
}

fn on_each_group(node: &Node, ask: fn(&mut Connection, &str, i64) -> Result<()>) -> Result<()> {
    let brokers: Vec<_> = (0..20).map(|_| node.connect()).collect::<Result<_>>()?;
    thread::scope(|scope| {
        let threads = (0..).step_by(500).zip(brokers).map(|(first, mut broker)| {
            let mut numbers = first..first + 500;
            scope.spawn(move || numbers.try_for_each(|it| ask(&mut broker, &format!("g{it}"), it)))
        });
        Vec::from_iter(threads).into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn five_hundred_members_of_a_consumer_group_get_a_partition_each() -> Result<()> {
    let node = Node::start(&[("group.consumer.assignment.interval.ms", "200")])?;
    let mut broker = node.connect()?;
    broker.create_topic(TOPIC, MEMBERS as i32, &[])?;
    broker.coordinator("large")?;
    let join = |number: usize| {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id("large"))
            .with_member_id(number.to_string().into())
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(vec![TopicName(TOPIC.into())]))
            .with_topic_partitions(Some(Vec::new()))
    };
    let mut members = Vec::from_iter((0..MEMBERS).map(join));
    wait::until("the group to settle", || {
        for member in &mut members {
            let answer = broker.call(member, 1)?;
            accepted(answer.error_code)?;
            member.member_epoch = answer.member_epoch;
            let owned = answer.assignment.unwrap().topic_partitions.into_iter().map(|it| {
                TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
            });
            member.topic_partitions = Some(owned.collect());
        }
        let shares = members.iter().flat_map(|it| it.topic_partitions.iter().flatten());
        let owned = Vec::from_iter(shares.clone().flat_map(|topic| &topic.partitions));
        assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len(), "a partition has two owners");
        Ok(shares.filter(|topic| topic.partitions.len() == 1).count() == MEMBERS)
    })
}

#[test]
fn five_hundred_members_of_a_classic_group_get_what_their_leader_assigns() -> Result<()> {
    let node = Node::start(&[("group.initial.rebalance.delay.ms", "0")])?;
    node.connect()?.coordinator("large")?;
    let join = JoinGroupRequest::default()
        .with_group_id(group_id("large"))
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type("any".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("any".into())]);
    let invite = |_| {
        let mut broker = node.connect()?;
        let id = broker.call(&join, 9)?.member_id;
        Ok((broker, join.clone().with_member_id(id)))
    };
    let mut members: Vec<_> = (0..MEMBERS).map(invite).collect::<Result<_>>()?;

    // The first may have a generation to itself. The next waits for all who were invited.
    let (first, first_join) = &mut members[0];
    accepted(first.call(first_join, 9)?.error_code)?;
    let changed = JoinGroupRequestProtocol::default().with_name("other".into());
    first_join.protocols.push(changed);
    members.iter_mut().try_for_each(|(broker, join)| broker.send(join, 9))?;
    for (broker, _) in &mut members {
        let joined = broker.receive::<JoinGroupRequest>(9)?;
        accepted(joined.error_code)?;
        let shares = joined.members.iter().map(|it| {
            let share = SyncGroupRequestAssignment::default().with_member_id(it.member_id.clone());
            share.with_assignment(it.member_id.clone().into_bytes())
        });
        let sync = SyncGroupRequest::default()
            .with_group_id(group_id("large"))
            .with_generation_id(joined.generation_id)
            .with_assignments(shares.collect());
        broker.send(&sync.with_member_id(joined.member_id), 4)?;
    }
    for (broker, join) in &mut members {
        assert_eq!(broker.receive::<SyncGroupRequest>(4)?.assignment, join.member_id.as_bytes());
    }
    Ok(())
}
