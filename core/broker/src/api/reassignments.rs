//! AlterPartitionReassignments, which starts or cancels moves of replicas, and
//! ListPartitionReassignments, which tells of those under way.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use ottla_cluster::{CatchUp, ReassignPartitions, Topic};
use ottla_wire::BrokerId;

use super::Call;
use super::changes::{error_fields, explained_error_fields, partition_id, submit_each, within};
use super::metadata::{broker_ids, name_of};

pub(super) async fn alter(
    call: &Call,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let image = call.broker.image();
    let targets = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let target = partition.replicas.as_ref();
            let target = target.map(|ids| ids.iter().map(|id| BrokerId(id.0)).collect());
            Ok((partition_id(&image, &topic.name, partition.partition_index)?, target))
        })
    });
    let may_change_replication_factor = request.allow_replication_factor_change;
    let reassign = |targets| ReassignPartitions { targets, may_change_replication_factor };
    let results = submit_each(&call.broker, request.timeout_ms, targets.collect(), reassign).await;

    let mut results = results.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(partition, result)| {
            let (code, message) = explained_error_fields(&result);
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        let partitions = partitions.collect();
        ReassignableTopicResponse::default().with_name(topic.name).with_partitions(partitions)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_allow_replication_factor_change(may_change_replication_factor)
        .with_responses(topics.collect())
}

/// Tools lift their throttles once this lists nothing, so it must not answer from old metadata.
pub(super) async fn list(
    call: &Call,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let caught_up = within(&call.broker, request.timeout_ms, call.broker.submit(CatchUp)).await;
    let (code, message) = error_fields(&caught_up);
    let response = ListPartitionReassignmentsResponse::default()
        .with_error_code(code)
        .with_error_message(message);
    if caught_up.is_err() {
        return response;
    }
    let image = call.broker.image();
    let Some(topics) = request.topics else {
        return response
            .with_topics(image.topics().filter_map(|it| ongoing(it, |_| true)).collect());
    };
    let mut asked = BTreeMap::<_, BTreeSet<_>>::new();
    for topic in topics {
        asked.entry(topic.name).or_default().extend(topic.partition_indexes);
    }
    let topics = asked.iter().filter_map(|(name, indexes)| {
        ongoing(image.topic(name)?, |index| indexes.contains(&index))
    });
    response.with_topics(topics.collect())
}

fn ongoing(topic: &Topic, is_asked: impl Fn(i32) -> bool) -> Option<OngoingTopicReassignment> {
    let moving = (topic.numbered_partitions())
        .filter(|(id, partition)| partition.reassignment.is_some() && is_asked(id.index));
    let partitions = moving.map(|(id, partition)| {
        OngoingPartitionReassignment::default()
            .with_partition_index(id.index)
            .with_replicas(broker_ids(partition.replicas.iter().copied()))
            .with_adding_replicas(broker_ids(partition.adding()))
            .with_removing_replicas(broker_ids(partition.removing()))
    });
    let partitions: Vec<_> = partitions.collect();
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default().with_name(name_of(topic)).with_partitions(partitions)
    })
}
