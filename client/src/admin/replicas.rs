//! Moves replicas and leaders.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    self, AlterPartitionReassignmentsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
};
use ottla_wire::{BrokerId, ErrorCode};

use crate::error::check;
use crate::topic::topic_name;
use crate::{Admin, Error, TopicPartition};

/// A partition whose replicas are being moved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reassignment {
    pub partition: TopicPartition,
    /// The old and the new together.
    pub replicas: Vec<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

/// Whom an election is to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// The first replica, if it is in sync.
    Preferred = 0,
    /// For a partition with no leader, a replica that is up. This may lose acknowledged records.
    Unclean = 1,
}

pub(super) async fn reassign(
    admin: &Admin,
    partition: &TopicPartition,
    target: Option<&[BrokerId]>,
) -> Result<(), Error> {
    let entry = ReassignablePartition::default()
        .with_partition_index(partition.index)
        .with_replicas(target.map(|ids| ids.iter().map(|id| id.0.into()).collect()));
    let topic = ReassignableTopic::default()
        .with_name(topic_name(&partition.topic))
        .with_partitions(vec![entry]);
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(admin.wait_ms())
        .with_topics(vec![topic]);
    let response = admin.send_raw(None, &request).await?;
    check(partition, response.error_code, response.error_message.as_ref())?;
    let result = response.responses.first().and_then(|topic| topic.partitions.first());
    let result = result.ok_or_else(|| Error::unanswered(partition))?;
    check(partition, result.error_code, result.error_message.as_ref())
}

pub(super) async fn list(admin: &Admin) -> Result<Vec<Reassignment>, Error> {
    let request = ListPartitionReassignmentsRequest::default()
        .with_timeout_ms(admin.wait_ms())
        .with_topics(None);
    let response = admin.send_raw(None, &request).await?;
    check("the cluster", response.error_code, response.error_message.as_ref())?;
    let brokers = |ids: &[messages::BrokerId]| ids.iter().map(|id| BrokerId(id.0)).collect();
    let listed = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| Reassignment {
            partition: TopicPartition::new(topic.name.as_str(), partition.partition_index),
            replicas: brokers(&partition.replicas),
            adding: brokers(&partition.adding_replicas),
            removing: brokers(&partition.removing_replicas),
        })
    });
    let mut listed: Vec<_> = listed.collect();
    listed.sort_by(|a, b| a.partition.cmp(&b.partition));
    Ok(listed)
}

pub(super) async fn elect(
    admin: &Admin,
    partition: &TopicPartition,
    election: Election,
) -> Result<(), Error> {
    let topic = TopicPartitions::default()
        .with_topic(topic_name(&partition.topic))
        .with_partitions(vec![partition.index]);
    let request = ElectLeadersRequest::default()
        .with_election_type(election as i8)
        .with_timeout_ms(admin.wait_ms())
        .with_topic_partitions(Some(vec![topic]));
    let response = admin.send_raw(None, &request).await?;
    check(partition, response.error_code, None)?;
    let result =
        response.replica_election_results.first().and_then(|it| it.partition_result.first());
    let result = result.ok_or_else(|| Error::unanswered(partition))?;
    if result.error_code == ErrorCode::ElectionNotNeeded.code() {
        return Ok(());
    }
    check(partition, result.error_code, result.error_message.as_ref())
}
