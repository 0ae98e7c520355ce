//! OffsetForLeaderEpoch: where an epoch ends, so that a consumer can tell if the log was cut.

use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use ottla_replication::Leader;
use ottla_wire::{ErrorCode, LeaderEpoch, Offset};

use super::{Call, named_epoch};
use crate::routing;

pub(super) async fn handle(
    call: &Call,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let (broker, image) = (&call.broker, call.broker.image());
    let questions = request.topics.iter().flat_map(|topic| {
        let found = routing::by_name(&image, &topic.topic);
        topic.partitions.iter().map(move |partition| {
            let epochs = [partition.current_leader_epoch, partition.leader_epoch];
            Ok((broker.route(found, partition.partition)?, epochs.map(named_epoch)))
        })
    });
    let mut answers = broker.ask_leaders(questions.collect(), end_of_epoch).await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(partition, end)| {
            let answer = EpochEndOffset::default().with_partition(partition.partition);
            match end {
                Ok(Some((epoch, end))) => answer.with_leader_epoch(epoch.0).with_end_offset(end.0),
                Ok(None) => answer,
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

async fn end_of_epoch(
    leader: Rc<Leader>,
    [known, asked]: [Option<LeaderEpoch>; 2],
) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
    leader.check(known)?;
    Ok(asked.and_then(|epoch| leader.end_of_epoch(epoch)))
}
