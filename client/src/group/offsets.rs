//! A group's committed offsets.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use ottla_wire::{ErrorCode, LeaderEpoch, Offset};

use super::coordinator::Coordinator;
use super::membership::{Membership, Share};
use crate::topic::topic_name;
use crate::{ConsumerRecord, Error, TopicPartition};

/// Where the next member is to begin.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) offset: Offset,
    /// Of the record before it.
    pub(super) leader_epoch: Option<LeaderEpoch>,
}

pub(super) type Positions = BTreeMap<TopicPartition, Position>;

impl Position {
    pub(super) fn after(record: &ConsumerRecord) -> Self {
        Self { offset: record.offset + 1, leader_epoch: Some(record.leader_epoch) }
    }
}

/// It goes under the standing in which the partitions were owned, so a late one changes nothing.
pub(super) async fn commit(
    coordinator: &Coordinator,
    membership: &Membership,
    positions: &Positions,
) -> Result<(), Error> {
    let (owned, positions) = (membership.owned(), Vec::from_iter(positions));
    let topics = positions.chunk_by(|one, next| one.0.topic == next.0.topic).map(|run| {
        let partitions = run.iter().map(|(partition, position)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.index)
                .with_committed_offset(position.offset.0)
                .with_committed_leader_epoch(LeaderEpoch::to_wire(position.leader_epoch))
        });
        OffsetCommitRequestTopic::default()
            .with_name(topic_name(&run[0].0.topic))
            .with_topic_id(owned[run[0].0].topic.0)
            .with_partitions(partitions.collect())
    });
    let standing = membership.standing();
    let request = OffsetCommitRequest::default()
        .with_group_id(coordinator.group.clone())
        .with_member_id(standing.member)
        .with_group_instance_id(standing.instance)
        .with_generation_id_or_member_epoch(standing.epoch)
        .with_topics(topics.collect());
    let attempt = || async {
        let response = coordinator.call(&request, Duration::ZERO).await?;
        let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        answers.try_for_each(|answer| coordinator.check(answer.error_code, None))
    };
    coordinator.cluster.retry(may_pass, attempt).await
}

pub(super) async fn fetch(coordinator: &Coordinator, share: &Share) -> Result<Positions, Error> {
    let share = Vec::from_iter(share);
    let runs = Vec::from_iter(share.chunk_by(|one, next| one.0.topic == next.0.topic));
    let topics = runs.iter().map(|run| {
        OffsetFetchRequestTopics::default()
            .with_name(topic_name(&run[0].0.topic))
            .with_topic_id(run[0].1.topic.0)
            .with_partition_indexes(run.iter().map(|(partition, _)| partition.index).collect())
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(coordinator.group.clone());
    let request = OffsetFetchRequest::default()
        .with_groups(vec![group.with_topics(Some(topics.collect()))])
        .with_require_stable(true);
    let attempt = || async {
        let response = coordinator.call(&request, Duration::ZERO).await?;
        let group = response.groups.first().ok_or_else(|| Error::unanswered("the group"))?;
        coordinator.check(group.error_code, None)?;
        let mut positions = Positions::new();
        for topic in &group.topics {
            let mut asked = runs.iter().map(|run| run[0]);
            let found = asked
                .find(|(it, tenure)| *it.topic == **topic.name || tenure.topic.0 == topic.topic_id);
            let name = &found.ok_or_else(|| Error::unanswered("a topic"))?.0.topic;
            for answer in &topic.partitions {
                coordinator.check(answer.error_code, None)?;
                let leader_epoch = LeaderEpoch::from_wire(answer.committed_leader_epoch);
                let position = Offset::from_wire(answer.committed_offset)
                    .map(|offset| Position { offset, leader_epoch });
                positions.extend(
                    position
                        .map(|it| (TopicPartition::new(name.clone(), answer.partition_index), it)),
                );
            }
        }
        Ok(positions)
    };
    coordinator.cluster.retry(may_pass, attempt).await
}

/// A topic that is gone does not come back under its id.
fn may_pass(error: &Error) -> bool {
    error.is_retriable() && error.code() != Some(ErrorCode::UnknownTopicId)
}
