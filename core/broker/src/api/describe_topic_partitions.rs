//! DescribeTopicPartitions: topics in order of name, a page of partitions at a time.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionAnswer,
    DescribeTopicPartitionsResponseTopic as TopicAnswer,
};
use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};
use ottla_cluster::{Image, Partition, topic_name};
use ottla_wire::{BrokerId, ErrorCode};

use super::Call;
use super::metadata::{
    TOPIC_OPERATIONS, broker_ids, find, is_reachable, name_of, offline_replicas,
};

pub(super) async fn handle(
    call: &Call,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let image = call.broker.image();
    let asked: BTreeSet<_> = request.topics.iter().map(|topic| &topic.name).collect();
    let Some(start) = starting_point(&request, &asked) else { return refuse(request) };
    let limit = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let limit = limit.min(call.broker.config().max_partitions_per_response).max(1);
    if asked.is_empty() {
        page(call, &image, image.topics_from(&start.0).map(|topic| name_of(topic)), &start, limit)
    } else {
        page(
            call,
            &image,
            asked.range::<TopicName, _>(&start.0..).map(|&name| name.clone()),
            &start,
            limit,
        )
    }
}

/// The first topic and partition of the page, unless the cursor is outside what is asked for.
fn starting_point(
    request: &DescribeTopicPartitionsRequest,
    asked: &BTreeSet<&TopicName>,
) -> Option<(TopicName, usize)> {
    let Some(cursor) = &request.cursor else { return Some(Default::default()) };
    let partition = usize::try_from(cursor.partition_index).ok()?;
    (asked.is_empty() || asked.contains(&cursor.topic_name))
        .then(|| (cursor.topic_name.clone(), partition))
}

fn page(
    call: &Call,
    image: &Image,
    names: impl Iterator<Item = TopicName>,
    (first_topic, first_partition): &(TopicName, usize),
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut page = DescribeTopicPartitionsResponse::default();
    let cursor = |name, index| Cursor::default().with_topic_name(name).with_partition_index(index);
    for name in names {
        if room == 0 {
            return page.with_next_cursor(Some(cursor(name, 0)));
        }
        let answer = TopicAnswer::default()
            .with_name(Some(name.clone()))
            .with_is_internal(topic_name::is_internal(&name))
            .with_topic_authorized_operations(TOPIC_OPERATIONS);
        let topic = match find(image, &name) {
            Ok(topic) => topic,
            Err(error) => {
                page.topics.push(answer.with_error_code(error.code()));
                continue;
            }
        };
        let skipped = if name == *first_topic { *first_partition } else { 0 };
        let mut rest = topic.partitions.iter().enumerate().skip(skipped);
        let describe = |(index, partition)| {
            describe_partition(call, image, partition).with_partition_index(index as i32)
        };
        let partitions: Vec<_> = rest.by_ref().take(room).map(describe).collect();
        room -= partitions.len();
        page.topics.push(answer.with_topic_id(topic.id.0).with_partitions(partitions));
        if let Some((index, _)) = rest.next() {
            return page.with_next_cursor(Some(cursor(name, index as i32)));
        }
    }
    page
}

/// Unlike in Metadata, a partition without a leader has no error.
fn describe_partition(call: &Call, image: &Image, partition: &Partition) -> PartitionAnswer {
    let leader = partition.leader.filter(|leader| is_reachable(call, image, *leader));
    PartitionAnswer::default()
        .with_leader_id(BrokerId::to_wire(leader).into())
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(partition.replicas.iter().copied()))
        .with_isr_nodes(broker_ids(partition.isr.iter().copied()))
        .with_eligible_leader_replicas(Some(broker_ids(partition.eligible.iter().copied())))
        .with_last_known_elr(Some(broker_ids(partition.last_known.keys().copied())))
        .with_offline_replicas(offline_replicas(call, image, partition))
}

fn refuse(request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let refusal = TopicAnswer::default().with_error_code(ErrorCode::InvalidRequest.code());
    let topics =
        request.topics.into_iter().map(|topic| refusal.clone().with_name(Some(topic.name)));
    DescribeTopicPartitionsResponse::default().with_topics(topics.collect())
}
