//! ListOffsets: a partition's first or last offset, or the offset for a time.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::list_offsets_request::ListOffsetsTopic;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use ottla_machine::{Io, probe};
use ottla_replication::{Acks, Leader, error_code};
use ottla_storage::Found;
use ottla_wire::{ErrorCode, LeaderEpoch, Timestamp};

use super::{Call, named_epoch, reads_committed, repeats};
use crate::routing;

/// How long the record with the greatest timestamp is waited for, if it is not committed yet.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Query {
    Latest,
    Earliest,
    GreatestTimestamp,
    Time(Timestamp),
    /// Asks of tiered storage, which holds nothing.
    Tiered,
}

pub(super) async fn handle(call: &Call, mut request: ListOffsetsRequest) -> ListOffsetsResponse {
    let (broker, image) = (&call.broker, call.broker.image());
    repeats::merge_topics(&mut request.topics, |topic| topic.name.clone(), |it| &mut it.partitions);
    let mut questions = Vec::new();
    for ListOffsetsTopic { name, partitions, .. } in &mut request.topics {
        let mut repeated = BTreeSet::new();
        repeats::merge(
            partitions,
            |it| it.partition_index,
            |it, _| {
                repeated.insert(it.partition_index);
            },
        );
        let found = routing::by_name(&image, name);
        questions.extend(partitions.iter().map(|partition| {
            reads_committed(request.isolation_level)?;
            if repeated.contains(&partition.partition_index) {
                return Err(ErrorCode::InvalidRequest);
            }
            let query = Query::parse(partition.timestamp, call.version)?;
            let route = broker.route(found, partition.partition_index)?;
            Ok((route, (named_epoch(partition.current_leader_epoch), query)))
        }));
    }
    let mut answers = broker.ask_leaders(questions, look_up).await.into_iter();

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
                Err(ErrorCode::OffsetNotAvailable) if call.version < 5 => {
                    answer.with_error_code(ErrorCode::LeaderNotAvailable.code())
                }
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
    if !matches!(query, Query::Earliest | Query::Tiered) && !leader.has_caught_up_with_predecessor()
    {
        probe!("offset withheld by a new leader");
        return Err(ErrorCode::OffsetNotAvailable);
    }
    match query {
        Query::Latest => at(leader.high_watermark()),
        Query::Earliest => at(log.start()),
        Query::Tiered => Ok(None),
        Query::Time(time) => log.find_time(time, leader.high_watermark()).await,
        Query::GreatestTimestamp => match log.find_greatest_time().await {
            Ok(Some(found)) => {
                let deadline = Io::current().now() + COMMIT_PATIENCE;
                let committed = leader.committed(found.offset + 1, Acks::All, deadline).await;
                return committed.map(|()| Some(found)).map_err(|_| ErrorCode::OffsetNotAvailable);
            }
            // No record has a timestamp, so the first has the greatest. Accepted loss may have
            // left offsets and no record.
            Ok(None) if log.start() < leader.high_watermark() && log.size_bytes() > 0 => {
                at(log.start())
            }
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
