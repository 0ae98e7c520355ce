//! DeleteRecords: move a partition's start. The leader checks the offset, and the controller
//! stores it, which works on a full disk too.

use std::rc::Rc;

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use ottla_cluster::AdvanceLogStart;
use ottla_replication::Leader;
use ottla_wire::{ErrorCode, LeaderEpoch, Offset, PartitionId};

use super::{Call, repeats};
use crate::routing;

const UP_TO_HIGH_WATERMARK: i64 = -1;

pub(super) async fn handle(
    call: &Call,
    mut request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    repeats::merge_topics(&mut request.topics, |topic| topic.name.clone(), |it| &mut it.partitions);
    for topic in &mut request.topics {
        repeats::merge(&mut topic.partitions, |it| it.partition_index, |kept, last| *kept = last);
    }
    let (broker, image) = (&call.broker, call.broker.image());
    let questions = request.topics.iter().flat_map(|topic| {
        let found = routing::by_name(&image, &topic.name);
        topic.partitions.iter().map(move |partition| {
            let route = broker.route(found, partition.partition_index)?;
            Ok((route, (route.partition, partition.offset)))
        })
    });
    let starts = broker.ask_leaders(questions.collect(), new_start).await;
    let stored = broker.submit(AdvanceLogStart(starts.iter().flatten().copied().collect())).await;

    let mut starts = starts.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut starts).map(|(partition, start)| {
            let answer = DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index);
            match (start, &stored) {
                (Ok((_, _, start)), Ok(())) => answer.with_low_watermark(start.0),
                (Err(code), _) | (_, &Err(ottla_wire::ApiError { code, .. })) => {
                    answer.with_low_watermark(-1).with_error_code(code.code())
                }
            }
        });
        DeleteRecordsTopicResult::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

async fn new_start(
    leader: Rc<Leader>,
    (partition, offset): (PartitionId, i64),
) -> Result<(PartitionId, LeaderEpoch, Offset), ErrorCode> {
    leader.check(None)?;
    let config = leader.log().config();
    if !config.deletes && config.batch.requires_key {
        return Err(ErrorCode::PolicyViolation);
    }
    let high_watermark = leader.high_watermark();
    let start = match offset {
        UP_TO_HIGH_WATERMARK => high_watermark,
        0.. if offset <= high_watermark.0 => Offset(offset),
        _ => return Err(ErrorCode::OffsetOutOfRange),
    };
    Ok((partition, leader.epoch(), start.max(leader.log().start())))
}
