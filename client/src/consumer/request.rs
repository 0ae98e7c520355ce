//! The three things that a consumer asks of a leader.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{FetchRequest, OffsetForLeaderEpochRequest};
use ottla_wire::{BrokerId, LeaderEpoch, Offset, TopicId};

use super::ConsumerConfig;
use crate::cluster::{Pool, wire_millis};
use crate::connection::Connection;
use crate::error::check;
use crate::offsets::list_offsets;
use crate::topic::{Route, topic_name};
use crate::{Error, OffsetQuery, TopicPartition};

/// What one partition needs next.
pub(super) enum Need {
    Offset(OffsetQuery),
    /// Where an epoch ends in a new leader's log, which shows whether that lacks what was read.
    EndOfEpoch(LeaderEpoch),
    Records(Offset),
}

#[derive(Clone)]
pub(super) enum Answer {
    Offset(Option<Offset>),
    EndOfEpoch(Option<Offset>),
    Records(Bytes),
}

type Entries<T> = Vec<(TopicPartition, Route, T)>;
type Answers = Result<Vec<Result<Answer, Error>>, Error>;

/// What one leader's partitions need, added in order.
#[derive(Default)]
pub(super) struct Needs {
    offsets: Entries<OffsetQuery>,
    epochs: Entries<LeaderEpoch>,
    records: Entries<Offset>,
}

pub(super) enum Request {
    Offsets(Entries<OffsetQuery>),
    Epochs(Entries<LeaderEpoch>),
    Records(Entries<Offset>),
}

impl Needs {
    pub(super) fn add(&mut self, partition: &TopicPartition, route: Route, need: Need) {
        let partition = partition.clone();
        match need {
            Need::Offset(query) => self.offsets.push((partition, route, query)),
            Need::EndOfEpoch(epoch) => self.epochs.push((partition, route, epoch)),
            Need::Records(offset) => self.records.push((partition, route, offset)),
        }
    }

    /// The look-ups go first, because a broker answers them at once.
    pub(super) fn into_request(mut self, random: u64) -> Request {
        if !self.offsets.is_empty() {
            return Request::Offsets(self.offsets);
        }
        if !self.epochs.is_empty() {
            return Request::Epochs(self.epochs);
        }
        // A broker fills its reply in the order of the request, so a fixed order would starve some.
        let first = random % self.records.len() as u64;
        self.records.rotate_left(first as usize);
        Request::Records(self.records)
    }
}

impl Request {
    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        fn of<T>(entries: &Entries<T>) -> Vec<TopicPartition> {
            entries.iter().map(|(partition, ..)| partition.clone()).collect()
        }
        match self {
            Self::Offsets(entries) => of(entries),
            Self::Epochs(entries) => of(entries),
            Self::Records(entries) => of(entries),
        }
    }

    pub(super) async fn send(
        self,
        pool: &Pool,
        leader: BrokerId,
        config: &ConsumerConfig,
    ) -> Vec<(TopicPartition, Result<Answer, Error>)> {
        let answers = async {
            let leader = pool.get_or_open(leader).await?;
            match &self {
                Self::Offsets(entries) => {
                    let timeout = pool.cluster.config.request_timeout;
                    let listed = list_offsets(&leader, entries, timeout).await?.into_iter();
                    Ok(listed.map(|found| Ok(Answer::Offset(found?.map(|at| at.offset)))).collect())
                }
                Self::Epochs(entries) => find_epoch_ends(&leader, entries).await,
                Self::Records(entries) => fetch(&leader, entries, config).await,
            }
        };
        let partitions = self.partitions();
        let answers = answers.await.unwrap_or_else(|error| vec![Err(error); partitions.len()]);
        partitions.into_iter().zip(answers).collect()
    }
}

async fn find_epoch_ends(leader: &Connection, entries: &Entries<LeaderEpoch>) -> Answers {
    let topics = entries.chunk_by(|a, b| a.0.topic == b.0.topic).map(|entries| {
        let partitions = entries.iter().map(|(partition, route, epoch)| {
            OffsetForLeaderPartition::default()
                .with_partition(partition.index)
                .with_current_leader_epoch(LeaderEpoch::to_wire(route.leader_epoch))
                .with_leader_epoch(epoch.0)
        });
        OffsetForLeaderTopic::default()
            .with_topic(topic_name(&entries[0].0.topic))
            .with_partitions(partitions.collect())
    });
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id((-1).into())
        .with_topics(topics.collect());
    let response = leader.call(&request).await?;

    let mut answers = BTreeMap::new();
    for topic in &response.topics {
        let name = topic.topic.as_str();
        answers.extend(topic.partitions.iter().map(|answer| ((name, answer.partition), answer)));
    }
    let answers = entries.iter().map(|(partition, ..)| {
        let answer = answers.get(&(&*partition.topic, partition.index));
        let answer = answer.ok_or_else(|| Error::unanswered(partition))?;
        check(partition, answer.error_code, None)?;
        Ok(Answer::EndOfEpoch(Offset::from_wire(answer.end_offset)))
    });
    Ok(answers.collect())
}

async fn fetch(leader: &Connection, entries: &Entries<Offset>, config: &ConsumerConfig) -> Answers {
    let is_same_topic = |a: &(TopicPartition, Route, _), b: &(TopicPartition, Route, _)| {
        a.0.topic == b.0.topic && a.1.topic_id == b.1.topic_id
    };
    let topics = entries.chunk_by(is_same_topic).map(|entries| {
        let partitions = entries.iter().map(|(partition, route, offset)| {
            FetchPartition::default()
                .with_partition(partition.index)
                .with_current_leader_epoch(LeaderEpoch::to_wire(route.leader_epoch))
                .with_fetch_offset(offset.0)
                .with_partition_max_bytes(config.max_partition_bytes)
        });
        let (partition, route, _) = &entries[0];
        FetchTopic::default()
            .with_topic(topic_name(&partition.topic))
            .with_topic_id(route.topic_id.0)
            .with_partitions(partitions.collect())
    });
    let request = FetchRequest::default()
        .with_max_wait_ms(wire_millis(config.max_wait))
        .with_min_bytes(config.min_bytes)
        .with_max_bytes(config.max_bytes)
        .with_topics(topics.collect());
    let response = leader.call_waiting(&request, config.max_wait).await?;
    check("the fetch", response.error_code, None)?;

    // A topic comes back by name or by id, as the version has it, and the other is left blank.
    let mut answers = BTreeMap::new();
    for topic in &response.responses {
        let key = |index| (topic.topic.as_str(), TopicId::from_wire(topic.topic_id), index);
        answers.extend(topic.partitions.iter().map(|answer| (key(answer.partition_index), answer)));
    }
    let answers = entries.iter().map(|(partition, route, _)| {
        let answer = answers
            .get(&("", Some(route.topic_id), partition.index))
            .or_else(|| answers.get(&(&*partition.topic, None, partition.index)))
            .ok_or_else(|| Error::unanswered(partition))?;
        check(partition, answer.error_code, None)?;
        Ok(Answer::Records(answer.records.clone().unwrap_or_default()))
    });
    Ok(answers.collect())
}
