//! Topics and partitions, as brokers describe them.

use std::fmt;
use std::sync::Arc;

use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{self, TopicName};
use ottla_wire::{BrokerId, ErrorCode, LeaderEpoch, TopicId};

use crate::Error;
use crate::error::check;

/// Names one partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub index: i32,
}

/// A topic as one broker saw it at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    /// All zeros from a broker that is too old to have topic ids.
    pub id: TopicId,
    pub is_internal: bool,
    /// In order of index, from zero.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    pub leader: Option<BrokerId>,
    pub leader_epoch: Option<LeaderEpoch>,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
}

/// Where requests for a partition go, and what they must say to be accepted there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) topic_id: TopicId,
    pub(crate) leader: BrokerId,
    pub(crate) leader_epoch: Option<LeaderEpoch>,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "partition {} of {}", self.index, TopicSubject(&self.topic))
    }
}

impl Topic {
    pub(crate) fn from_wire(name: &str, topic: &MetadataResponseTopic) -> Result<Self, Error> {
        check(TopicSubject(name), topic.error_code, None)?;
        let brokers = |ids: &[messages::BrokerId]| ids.iter().map(|id| BrokerId(id.0)).collect();
        let partitions = topic.partitions.iter().map(|partition| Partition {
            index: partition.partition_index,
            leader: BrokerId::from_wire(partition.leader_id.0),
            leader_epoch: LeaderEpoch::from_wire(partition.leader_epoch),
            replicas: brokers(&partition.replica_nodes),
            isr: brokers(&partition.isr_nodes),
        });
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort_by_key(|partition| partition.index);
        if partitions.is_empty() || (0..).zip(&partitions).any(|(index, p)| p.index != index) {
            return Err(Error::broker(TopicSubject(name), ErrorCode::LeaderNotAvailable));
        }
        let id = TopicId(topic.topic_id);
        Ok(Self { name: name.into(), id, is_internal: topic.is_internal, partitions })
    }

    pub(crate) fn route(&self, index: i32) -> Result<Route, Error> {
        let error = |code| Error::broker(TopicPartition::new(&*self.name, index), code);
        let partition = usize::try_from(index)
            .ok()
            .and_then(|index| self.partitions.get(index))
            .ok_or_else(|| error(ErrorCode::UnknownTopicOrPartition))?;
        let leader = partition.leader.ok_or_else(|| error(ErrorCode::LeaderNotAvailable))?;
        Ok(Route { topic_id: self.id, leader, leader_epoch: partition.leader_epoch })
    }
}

/// How errors name a topic.
pub(crate) struct TopicSubject<'a>(pub(crate) &'a str);

impl fmt::Display for TopicSubject<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "topic {:?}", self.0)
    }
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}
