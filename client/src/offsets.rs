//! Looks up offsets, for the consumer and the admin alike.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_wire::{LeaderEpoch, Offset, Timestamp};

use crate::cluster::wire_millis;
use crate::connection::Connection;
use crate::error::check;
use crate::topic::{Route, topic_name};
use crate::{Error, TopicPartition};

/// Which offset of a partition to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    /// That of the oldest record still kept.
    Earliest,
    /// The one after the last record that can be read.
    Latest,
    /// That of the first record whose time is this or later.
    Time(Timestamp),
    /// That of the record with the greatest timestamp.
    GreatestTimestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedOffset {
    pub offset: Offset,
    /// The record's time, if the query was about time.
    pub timestamp: Option<Timestamp>,
    pub leader_epoch: Option<LeaderEpoch>,
}

/// Asks one leader, and gives an answer for each query, in order. Queries of one topic must be
/// next to each other.
pub(crate) async fn list_offsets(
    leader: &Connection,
    queries: &[(TopicPartition, Route, OffsetQuery)],
    timeout: Duration,
) -> Result<Vec<Result<Option<ListedOffset>, Error>>, Error> {
    let topics = queries.chunk_by(|a, b| a.0.topic == b.0.topic).map(|queries| {
        let partitions = queries.iter().map(|(partition, route, query)| {
            ListOffsetsPartition::default()
                .with_partition_index(partition.index)
                .with_current_leader_epoch(LeaderEpoch::to_wire(route.leader_epoch))
                .with_timestamp(match query {
                    OffsetQuery::Time(time) => time.0.max(0),
                    OffsetQuery::Latest => -1,
                    OffsetQuery::Earliest => -2,
                    OffsetQuery::GreatestTimestamp => -3,
                })
        });
        ListOffsetsTopic::default()
            .with_name(topic_name(&queries[0].0.topic))
            .with_partitions(partitions.collect())
    });
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(wire_millis(timeout))
        .with_topics(topics.collect());
    let response = leader.call(&request).await?;

    let mut answers = BTreeMap::new();
    for topic in &response.topics {
        let name = topic.name.as_str();
        answers
            .extend(topic.partitions.iter().map(|answer| ((name, answer.partition_index), answer)));
    }
    let answers = queries.iter().map(|(partition, ..)| {
        let answer = answers.get(&(&*partition.topic, partition.index));
        let answer = answer.ok_or_else(|| Error::unanswered(partition))?;
        check(partition, answer.error_code, None)?;
        Ok(Offset::from_wire(answer.offset).map(|offset| ListedOffset {
            offset,
            timestamp: Timestamp::from_wire(answer.timestamp),
            leader_epoch: LeaderEpoch::from_wire(answer.leader_epoch),
        }))
    });
    Ok(answers.collect())
}
