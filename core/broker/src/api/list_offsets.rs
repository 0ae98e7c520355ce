//! ListOffsets: a partition's first or last offset, or the offset for a time.

use std::rc::Rc;

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use ottla_replication::{Leader, error_code};
use ottla_storage::Found;
use ottla_wire::{ErrorCode, LeaderEpoch, Timestamp};
use rustc_hash::FxHashMap;

use super::Call;
use crate::routing;

#[derive(Clone, Copy)]
enum Query {
    Latest,
    Earliest,
    GreatestTimestamp,
    Time(Timestamp),
    /// Asks of tiered storage, which holds nothing.
    Tiered,
}

pub(super) async fn handle(call: &Call, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let (broker, image) = (&call.broker, call.broker.image());
    let asked = || {
        request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |p| (&topic.name, p)))
    };
    let mut times_named = FxHashMap::<_, usize>::default();
    asked().for_each(|(name, partition)| {
        *times_named.entry((name, partition.partition_index)).or_default() += 1
    });
    let questions = asked().map(|(name, partition)| {
        if times_named[&(name, partition.partition_index)] > 1 {
            return Err(ErrorCode::InvalidRequest);
        }
        let query = Query::parse(partition.timestamp, call.version)?;
        let route = broker.route(routing::by_name(&image, name), partition.partition_index)?;
        Ok((route, (LeaderEpoch::from_wire(partition.current_leader_epoch), query)))
    });
    let mut answers = broker.ask_leaders(questions.collect(), look_up).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers).map(|(partition, found)| {
            let answer = ListOffsetsPartitionResponse::default()
                .with_partition_index(partition.partition_index);
            match found {
                Ok(Some(Found { offset, timestamp, leader_epoch })) => {
                    answer.with_offset(offset.0).with_timestamp(timestamp.0).with_leader_epoch(
                        LeaderEpoch::to_wire(leader_epoch.filter(|_| call.version >= 4)),
                    )
                }
                Ok(None) => answer,
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

async fn look_up(
    leader: Rc<Leader>,
    (known_epoch, query): (Option<LeaderEpoch>, Query),
) -> Result<Option<Found>, ErrorCode> {
    leader.check(known_epoch)?;
    let log = leader.log();
    let at = |offset| {
        Ok(Some(Found { offset, timestamp: Timestamp(-1), leader_epoch: leader.epoch_at(offset) }))
    };
    match query {
        Query::Latest => at(leader.high_watermark()),
        Query::Earliest => at(log.start()),
        Query::Tiered => Ok(None),
        Query::Time(time) => log.find_time(time, leader.high_watermark()).await,
        Query::GreatestTimestamp => match log.find_greatest_time().await {
            Ok(Some(found)) => log.wait_committed(found.offset + 1).await.map(|()| Some(found)),
            nothing => nothing,
        },
    }
    .map_err(error_code)
}

impl Query {
    fn parse(timestamp: i64, version: i16) -> Result<Query, ErrorCode> {
        match (timestamp, version) {
            (0.., _) => Ok(Query::Time(Timestamp(timestamp))),
            (-1, _) => Ok(Query::Latest),
            (-2, _) | (-4, 8..) => Ok(Query::Earliest),
            (-3, 7..) => Ok(Query::GreatestTimestamp),
            (-5, 9..) | (-6, 11..) => Ok(Query::Tiered),
            _ => Err(ErrorCode::UnsupportedVersion),
        }
    }
}
