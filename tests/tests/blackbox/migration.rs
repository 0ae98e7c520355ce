//! A group that changes its protocol, one request at a time.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, TopicName,
    consumer_protocol_assignment,
};
use kafka_protocol::protocol::{Encodable, StrBytes};
use ottla_tests::{Connection, Launch, Node, accepted, group_id};
use ottla_wire::ErrorCode;

use crate::TOPIC;

const GROUP: &str = "moving";

#[test]
fn an_upgrade_amid_a_rebalance_gives_away_nothing_that_a_member_may_still_read() -> Result<()> {
    let (_node, mut broker, old) = classic_member_with_two_partitions()?;
    join(&mut broker, old.member_id)?;
    let joined = broker.call(&newcomer(0), 1)?;
    accepted(joined.error_code)?;
    assert_eq!(joined.assignment.unwrap().topic_partitions, []);
    Ok(())
}

#[test]
fn a_static_member_that_upgrades_a_group_before_its_first_assignment_is_given_one() -> Result<()> {
    let (_node, mut broker) = node_with_two_partitions()?;
    let instance = Some(StrBytes::from("seat"));
    let request = join_request(StrBytes::new())?.with_group_instance_id(instance.clone());
    accepted(broker.call(&request, 5)?.error_code)?;
    let joined = broker.call(&newcomer(0).with_instance_id(instance), 1)?;
    assert_eq!(joined.assignment.unwrap().topic_partitions[0].partitions, [0, 1]);
    Ok(())
}

#[test]
fn a_downgrade_fences_no_member_and_its_rebalance_outlives_a_restart() -> Result<()> {
    let (node, mut broker, old) = classic_member_with_two_partitions()?;
    accepted(broker.call(&newcomer(0), 1)?.error_code)?;
    accepted(broker.call(&newcomer(-1), 1)?.error_code)?;
    let heartbeat = HeartbeatRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(old.member_id)
        .with_generation_id(old.generation_id);
    let rejoin = ErrorCode::RebalanceInProgress.code();
    assert_eq!(broker.call(&heartbeat, 4)?.error_code, rejoin);

    let node = node.kill()?.start()?;
    node.connect()?.coordinator(GROUP)?;
    assert_eq!(node.connect()?.call(&heartbeat, 4)?.error_code, rejoin);
    Ok(())
}

fn node_with_two_partitions() -> Result<(Node, Connection)> {
    let node = Launch::new()?.set("group.initial.rebalance.delay.ms", 0).start()?;
    let mut broker = node.connect()?;
    broker.create_topic(TOPIC, 2, &[])?;
    broker.coordinator(GROUP)?;
    Ok((node, broker))
}

fn classic_member_with_two_partitions() -> Result<(Node, Connection, JoinGroupResponse)> {
    let (node, mut broker) = node_with_two_partitions()?;
    let joined = join(&mut broker, StrBytes::new())?;
    let both = consumer_protocol_assignment::TopicPartition::default()
        .with_topic(TopicName(TOPIC.into()))
        .with_partitions(vec![0, 1]);
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![both]);
    let share = SyncGroupRequestAssignment::default()
        .with_member_id(joined.member_id.clone())
        .with_assignment(versioned(&assignment)?);
    let sync = SyncGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(vec![share]);
    accepted(broker.call(&sync, 3)?.error_code)?;
    Ok((node, broker, joined))
}

fn join(broker: &mut Connection, member: StrBytes) -> Result<JoinGroupResponse> {
    let joined = broker.call(&join_request(member)?, 3)?;
    accepted(joined.error_code).map(|()| joined)
}

fn join_request(member: StrBytes) -> Result<JoinGroupRequest> {
    let subscription = ConsumerProtocolSubscription::default().with_topics(vec![TOPIC.into()]);
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("cooperative-sticky".into())
        .with_metadata(versioned(&subscription)?);
    Ok(JoinGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member)
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol]))
}

fn newcomer(epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id("new".into())
        .with_member_epoch(epoch)
        .with_rebalance_timeout_ms(300_000)
        .with_subscribed_topic_names(Some(vec![TopicName(TOPIC.into())]))
        .with_topic_partitions(Some(Vec::new()))
}

fn versioned(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = vec![0, 0];
    message.encode(&mut bytes, 0)?;
    Ok(bytes.into())
}
