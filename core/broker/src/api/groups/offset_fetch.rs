//! OffsetFetch. A partition with no commit has offset -1, and no error.

use futures_util::future::join_all;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_coordinator::groups::{Committed, Offsets};
use ottla_wire::ErrorCode;

use super::code;
use crate::api::{Call, metadata, repeats};
use crate::routing;

/// From this version on, a request has several groups.
const BATCHES: i16 = 8;

pub(in crate::api) async fn handle(
    call: &Call,
    mut request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if call.version >= BATCHES {
        // A few bytes could otherwise ask for a large group's offsets again and again.
        repeats::merge(&mut request.groups, |group| group.group_id.clone(), |_, _| {});
        let answers = request.groups.into_iter().map(async |asked| {
            let answer = OffsetFetchResponseGroup::default().with_group_id(asked.group_id.clone());
            let outcome = fetch(call, asked).await;
            answer.with_error_code(code(&outcome)).with_topics(outcome.unwrap_or_default())
        });
        return OffsetFetchResponse::default().with_groups(join_all(answers).await);
    }
    let newer = |name, indexes| {
        OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(indexes)
    };
    let topics = request
        .topics
        .map(|all| all.into_iter().map(|it| newer(it.name, it.partition_indexes)).collect());
    let asked =
        OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics);
    let topics = match fetch(call, asked.clone()).await {
        Ok(topics) => topics,
        // The first version has no error but those of its partitions.
        Err(error) if call.version < 2 => {
            asked.topics.into_iter().flatten().map(|it| answer(it, |_| Err(error))).collect()
        }
        Err(error) => return OffsetFetchResponse::default().with_error_code(error.code()),
    };
    OffsetFetchResponse::default().with_topics(topics.into_iter().map(older).collect())
}

async fn fetch(
    call: &Call,
    mut asked: OffsetFetchRequestGroup,
) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
    if let Some(topics) = &mut asked.topics {
        let key = |topic: &OffsetFetchRequestTopics| (topic.name.clone(), topic.topic_id);
        repeats::merge(topics, key, |first, again| {
            first.partition_indexes.extend(again.partition_indexes);
        });
    }
    let (group, by_id) = (asked.group_id.clone(), call.version >= 10);
    call.ask_group(&group, async move |coordinator| {
        let OffsetFetchRequestGroup { group_id, member_id, member_epoch, topics, .. } = asked;
        let member = (member_id.is_some() || member_epoch >= 0)
            .then_some((member_id.as_deref().unwrap_or_default(), member_epoch));
        let read = coordinator.read(|groups, context| {
            let offsets = groups.offsets(context, &group_id, member)?;
            Ok(match topics {
                Some(topics) => topics.into_iter().map(|it| named(&offsets, it, by_id)).collect(),
                None => all(&offsets),
            })
        });
        read.await?
    })
    .await
}

fn named(
    offsets: &Offsets<'_>,
    mut asked: OffsetFetchRequestTopics,
    by_id: bool,
) -> OffsetFetchResponseTopics {
    repeats::merge(&mut asked.partition_indexes, |index| *index, |_, _| {});
    let topic = match by_id {
        true => routing::by_id(offsets.image, asked.topic_id).map(Some),
        false => Ok(offsets.image.topic(&asked.name)),
    };
    answer(asked, |index| Ok(topic?.and_then(|topic| offsets.get(topic, index))))
}

fn all(offsets: &Offsets<'_>) -> Vec<OffsetFetchResponseTopics> {
    let all = Vec::from_iter(offsets.all());
    let topics = all.chunk_by(|one, next| one.0.id == next.0.id).map(|run| {
        OffsetFetchResponseTopics::default()
            .with_name(metadata::name_of(run[0].0))
            .with_topic_id(run[0].0.id.0)
            .with_partitions(
                run.iter().map(|(_, index, it)| partition(*index, Ok(Some(it)))).collect(),
            )
    });
    topics.collect()
}

fn answer<'a>(
    asked: OffsetFetchRequestTopics,
    find: impl Fn(i32) -> Result<Option<&'a Committed>, ErrorCode>,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(asked.name)
        .with_topic_id(asked.topic_id)
        .with_partitions(
            asked.partition_indexes.into_iter().map(|it| partition(it, find(it))).collect(),
        )
}

fn partition(
    index: i32,
    found: Result<Option<&Committed>, ErrorCode>,
) -> OffsetFetchResponsePartitions {
    let committed = found.unwrap_or_default();
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |it| it.offset))
        .with_committed_leader_epoch(committed.map_or(-1, |it| it.leader_epoch))
        .with_metadata(Some(
            committed.map_or_else(StrBytes::new, |it| it.metadata.to_string().into()),
        ))
        .with_error_code(code(&found))
}

fn older(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|it| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
