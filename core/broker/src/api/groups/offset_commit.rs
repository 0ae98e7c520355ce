//! OffsetCommit and OffsetDelete. A partition that does not exist fails alone.

use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};
use ottla_coordinator::groups::{Claim, Commit};
use ottla_wire::{ErrorCode, PartitionId};

use super::{check_named, code};
use crate::api::Call;
use crate::routing::{self, Lookup};

/// From this version on, a client knows of the consumer protocol's epochs.
const KNOWS_EPOCHS: i16 = 9;

pub(in crate::api) async fn commit(
    call: &Call,
    mut request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let (image, mut commits, mut topics) = (call.broker.image(), Vec::new(), Vec::new());
    for topic in std::mem::take(&mut request.topics) {
        let found = match call.version {
            ..10 => routing::by_name(&image, &topic.name),
            10.. => routing::by_id(&image, topic.topic_id),
        };
        let partitions = topic.partitions.into_iter().map(|asked| {
            let outcome = partition(found, asked.partition_index).map(|partition| {
                let (offset, leader_epoch) = (asked.committed_offset, asked.committed_leader_epoch);
                let metadata = asked.committed_metadata.unwrap_or_default();
                commits.push(Commit { partition, offset, leader_epoch, metadata });
            });
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&outcome))
        });
        let answer = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        topics.push(answer.with_name(topic.name).with_topic_id(topic.topic_id));
    }
    if !commits.is_empty() {
        let (group, knows_epochs) = (request.group_id.clone(), call.version >= KNOWS_EPOCHS);
        let outcomes = call.ask_group(&group, async move |coordinator| {
            let OffsetCommitRequest { group_id, member_id, group_instance_id, .. } = &request;
            let claim =
                Claim::new(member_id, group_instance_id, request.generation_id_or_member_epoch);
            let sender = (claim, knows_epochs);
            coordinator
                .write(|groups, context| groups.commit(context, group_id, sender, &commits))
                .await?
        });
        let answers = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        fill(answers.map(|answer| &mut answer.error_code), &outcomes.await);
    }
    OffsetCommitResponse::default().with_topics(topics)
}

pub(in crate::api) async fn delete(
    call: &Call,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let (image, mut places, mut topics) = (call.broker.image(), Vec::new(), Vec::new());
    for topic in request.topics {
        let found = routing::by_name(&image, &topic.name);
        let partitions = topic.partitions.iter().map(|asked| {
            let outcome = partition(found, asked.partition_index);
            places.extend(outcome.map(|it| (Arc::from(topic.name.as_str()), it.index)));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&outcome))
        });
        let answer = OffsetDeleteResponseTopic::default().with_partitions(partitions.collect());
        topics.push(answer.with_name(topic.name));
    }
    let group = request.group_id.clone();
    let outcomes = call.ask_group(&request.group_id, async move |coordinator| {
        check_named(&group)?;
        coordinator.write(|groups, context| groups.delete_offsets(context, &group, &places)).await?
    });
    match outcomes.await {
        Err(error) => OffsetDeleteResponse::default().with_error_code(error.code()),
        outcomes => {
            let answers = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            fill(answers.map(|answer| &mut answer.error_code), &outcomes);
            OffsetDeleteResponse::default().with_topics(topics)
        }
    }
}

fn partition(topic: Lookup<'_>, index: i32) -> Result<PartitionId, ErrorCode> {
    let topic = topic?;
    let exists = (0..topic.partitions.len() as i32).contains(&index);
    exists
        .then_some(PartitionId { topic: topic.id, index })
        .ok_or(ErrorCode::UnknownTopicOrPartition)
}

/// Gives the coordinator's outcomes to the partitions that have no error yet, and so went to it.
fn fill<'a>(
    codes: impl Iterator<Item = &'a mut i16>,
    outcomes: &Result<Vec<Result<(), ErrorCode>>, ErrorCode>,
) {
    for (place, error_code) in codes.filter(|code| **code == 0).enumerate() {
        *error_code = outcomes.as_ref().map_or_else(|error| error.code(), |all| code(&all[place]));
    }
}
