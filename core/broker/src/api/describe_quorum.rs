//! DescribeQuorum: the metadata log's voters and learners, as its leader sees them.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{MemberView, QuorumView, topic_name};
use ottla_wire::{BrokerId, ErrorCode};

use super::Call;
use super::changes::error_fields;
use crate::control::Control;

/// From this version on, a reply has directory ids and the voters' addresses.
const NAMES_NODES: i16 = 2;

pub(super) async fn handle(call: &Call, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    if !names_metadata_log(&request) {
        return refuse(request);
    }
    let describe = async |control: Rc<Control>| control.member.describe_quorum().await;
    let outcome = call.ask_control(describe).await;
    let (code, message) = error_fields(&outcome);
    let response =
        DescribeQuorumResponse::default().with_error_code(code).with_error_message(message);
    let Ok(quorum) = outcome else { return response };

    let members = |are_voters| {
        let members = quorum.members.iter().filter(|member| member.is_voter == are_voters);
        members.map(|member| replica_state(call, &quorum, member)).collect()
    };
    let partition = PartitionData::default()
        .with_leader_id(BrokerId::to_wire(quorum.leader).into())
        .with_leader_epoch(i32::try_from(quorum.term).unwrap_or(i32::MAX))
        .with_high_watermark(quorum.committed as i64)
        .with_current_voters(members(true))
        .with_observers(members(false));
    let topic = TopicData::default()
        .with_topic_name(StrBytes::from_static_str(topic_name::METADATA_LOG).into())
        .with_partitions(vec![partition]);
    let nodes = voters(&quorum).filter(|_| call.version >= NAMES_NODES).map(|(id, host, port)| {
        let name = call.broker.node().cluster.quorum_listener.clone();
        let listener = Listener::default().with_name(name.into()).with_host(host).with_port(port);
        Node::default().with_node_id(id.0.into()).with_listeners(vec![listener])
    });
    response.with_topics(vec![topic]).with_nodes(nodes.collect())
}

/// Each voting node with its host and port. A node is listed once, even while its seat passes from
/// a wiped disk to the new one.
pub(super) fn voters(quorum: &QuorumView) -> impl Iterator<Item = (BrokerId, StrBytes, u16)> {
    let voters = quorum.members.iter().filter(|member| member.is_voter);
    let addresses: BTreeMap<_, _> = voters.map(|voter| (voter.node, &voter.address)).collect();
    addresses.into_iter().filter_map(|(node, address)| {
        let (host, port) = address.rsplit_once(':')?;
        Some((node, host.trim_matches(['[', ']']).to_owned().into(), port.parse().ok()?))
    })
}

fn replica_state(call: &Call, quorum: &QuorumView, member: &MemberView) -> ReplicaState {
    let now = call.broker.io.wall_clock().0;
    let heard_at = member.silent_ms.map(|silence| now - silence as i64);
    let caught_up_at = heard_at.filter(|_| member.log_end >= Some(quorum.committed));
    let mut state = ReplicaState::default()
        .with_replica_id(member.node.0.into())
        .with_log_end_offset(member.log_end.map_or(-1, |end| end as i64))
        .with_last_fetch_timestamp(heard_at.unwrap_or(-1))
        .with_last_caught_up_timestamp(caught_up_at.unwrap_or(-1));
    if call.version >= NAMES_NODES {
        state.replica_directory_id = member.disk.0;
    }
    state
}

fn names_metadata_log(request: &DescribeQuorumRequest) -> bool {
    let [topic] = &request.topics[..] else { return false };
    let indexes = topic.partitions.iter().map(|partition| partition.partition_index);
    topic.topic_name.as_str() == topic_name::METADATA_LOG && indexes.eq([0])
}

fn refuse(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let message = "Ask for partition 0 of __cluster_metadata, and for no other.";
    let refusal = PartitionData::default()
        .with_error_code(ErrorCode::UnknownTopicOrPartition.code())
        .with_error_message(Some(StrBytes::from_static_str(message)));
    let topics = request.topics.into_iter().map(|topic| {
        let indexes = topic.partitions.iter().map(|partition| partition.partition_index);
        let partitions = indexes.map(|index| refusal.clone().with_partition_index(index));
        TopicData::default().with_topic_name(topic.topic_name).with_partitions(partitions.collect())
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}
