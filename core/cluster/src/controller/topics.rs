//! Creating topics, adding to them and deleting them.
//!
//! Where a request is wrong in several ways, the checks come in Kafka's order, so that it gets
//! Kafka's error.

use std::collections::BTreeMap;

use ottla_config::Overrides;
use ottla_machine::Io;
use ottla_wire::{ApiError, ErrorCode, TopicId};
use serde::{Deserialize, Serialize};

use super::placement;
use crate::{Assignment, Decision, Image, Operation, Record, Topic, topic_name};

/// Kafka's bound on the partitions that one request may create.
pub const MAX_NEW_PARTITIONS: usize = 10_000;

/// A partition lives in the directory `<topic>-<index>`.
const MAX_FILE_NAME_BYTES: usize = 255;

/// Replies with one result for each topic, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateTopics {
    pub topics: Vec<NewTopic>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    pub layout: Layout,
    pub settings: Overrides,
}

/// A new topic's partitions, as the client asked for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    /// The controller chooses the brokers. With no replication factor, it chooses that too.
    Counted { partitions: i32, replication_factor: Option<i16> },
    /// Each partition's index and brokers.
    Assigned(Vec<(i32, Assignment)>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedTopic {
    pub id: TopicId,
    pub partitions: usize,
    pub replication_factor: usize,
    pub settings: Overrides,
}

/// Replies with one result for each topic, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreatePartitions {
    pub topics: Vec<MorePartitions>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MorePartitions {
    pub topic: String,
    /// How many partitions the topic is to have, the present ones included.
    pub total: i32,
    /// The brokers of each new partition, unless the controller is to choose.
    pub assignments: Option<Vec<Assignment>>,
}

/// Replies with one result for each topic, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteTopics(pub Vec<TopicId>);

impl Operation for CreateTopics {
    type Reply = Vec<Result<CreatedTopic, ApiError>>;

    fn decide(self, image: &Image, io: &Io) -> Result<Decision<Self::Reply>, ApiError> {
        check_new_partitions(self.topics.iter().map(|topic| topic.layout.partitions()))?;
        Ok(decide_each(image, self.topics, self.validate_only, |image, topic| {
            let assignments = topic.check(image)?;
            let NewTopic { name, mut settings, layout } = topic;
            // Whoever creates it, retention must not take a quiet group's offsets.
            if topic_name::is_internal(&name) {
                for (name, value) in [("cleanup.policy", "compact"), ("flush.messages", "1")] {
                    settings.entry(name.to_owned()).or_insert_with(|| value.to_owned());
                }
            }
            let grows = matches!(layout, Layout::Counted { replication_factor: None, .. });
            let id = TopicId::from_random(io.random());
            let created = CreatedTopic {
                id,
                partitions: assignments.len(),
                replication_factor: assignments[0].len(),
                settings: settings.clone(),
            };
            let name = name.into();
            Ok((Record::TopicCreated { id, name, assignments, grows, settings }, created))
        }))
    }
}

impl Operation for CreatePartitions {
    type Reply = Vec<Result<(), ApiError>>;

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<Self::Reply>, ApiError> {
        let added = |more: &MorePartitions| Some(more.added_to(image.topic(&more.topic)?));
        check_new_partitions(self.topics.iter().filter_map(added))?;
        Ok(decide_each(image, self.topics, self.validate_only, |image, more| {
            let topic = image.topic(&more.topic).ok_or(ErrorCode::UnknownTopicOrPartition)?;
            if topic_name::is_internal(&topic.name) {
                let message = "An internal topic cannot grow, since each of its keys would move.";
                return Err(ApiError::new(ErrorCode::InvalidPartitions, message));
            }
            let assignments = more.check(image, topic)?;
            Ok((Record::PartitionsAdded { topic: topic.id, assignments }, ()))
        }))
    }
}

impl Operation for DeleteTopics {
    type Reply = Vec<Result<(), ApiError>>;

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<Self::Reply>, ApiError> {
        Ok(decide_each(image, self.0, false, |image, id| {
            image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId)?;
            Ok((Record::TopicDeleted(id), ()))
        }))
    }
}

/// Decides each item of a request by itself, against an image that holds the items before it.
fn decide_each<Item, Reply>(
    image: &Image,
    items: Vec<Item>,
    validate_only: bool,
    decide: impl Fn(&Image, Item) -> Result<(Record, Reply), ApiError>,
) -> Decision<Vec<Result<Reply, ApiError>>> {
    let (mut draft, mut records) = (image.clone(), Vec::new());
    let decide_next = |item| {
        let (record, reply) = decide(&draft, item)?;
        draft.replay(&record);
        records.extend((!validate_only).then_some(record));
        Ok(reply)
    };
    let reply = items.into_iter().map(decide_next).collect();
    Decision { records, reply }
}

fn check_new_partitions(counts: impl Iterator<Item = usize>) -> Result<(), ApiError> {
    let total = counts.fold(0, usize::saturating_add);
    if total <= MAX_NEW_PARTITIONS {
        return Ok(());
    }
    let message = format!(
        "One request can create at most {MAX_NEW_PARTITIONS} partitions, and this asks for {total}."
    );
    Err(ApiError::new(ErrorCode::PolicyViolation, message))
}

impl NewTopic {
    fn check(&self, image: &Image) -> Result<Vec<Assignment>, ApiError> {
        let name = &self.name;
        topic_name::check(name)?;
        if name == topic_name::METADATA_LOG {
            let message = format!("The name {name} is reserved for the metadata log.");
            return Err(ApiError::new(ErrorCode::InvalidRequest, message));
        }
        match image.topic_resembling(name) {
            Some(same) if *same.name == **name => {
                let message = format!("A topic named '{name}' already exists.");
                return Err(ApiError::new(ErrorCode::TopicAlreadyExists, message));
            }
            Some(similar) => {
                let message = format!(
                    "Topic '{name}' collides with the topic '{}': names must differ by more than \
                     '.' and '_'.",
                    similar.name
                );
                return Err(ApiError::new(ErrorCode::InvalidTopicException, message));
            }
            None => {}
        }
        ottla_config::check_topic_overrides(&self.settings)?;
        self.layout.assignments(image)
    }
}

impl Layout {
    fn partitions(&self) -> usize {
        match self {
            Layout::Counted { partitions, .. } => usize::try_from(*partitions).unwrap_or(0),
            Layout::Assigned(assigned) => assigned.len(),
        }
    }

    fn assignments(&self, image: &Image) -> Result<Vec<Assignment>, ApiError> {
        match *self {
            Layout::Counted { replication_factor: Some(factor @ ..=0), .. } => {
                let message = format!("A replication factor is at least 1, and this is {factor}.");
                Err(ApiError::new(ErrorCode::InvalidReplicationFactor, message))
            }
            _ if self.partitions() == 0 => {
                let message = "A topic has at least one partition.";
                Err(ApiError::new(ErrorCode::InvalidPartitions, message))
            }
            Layout::Counted { replication_factor, .. } => {
                let automatic = placement::automatic_replication_factor(image);
                let replicas = replication_factor.map_or(automatic, |factor| factor as usize);
                placement::place(image, image.topics().len(), self.partitions(), replicas)
            }
            Layout::Assigned(ref assigned) => {
                let replicas = assigned[0].1.len();
                for (_, brokers) in assigned {
                    placement::check(image, brokers, replicas)?;
                }
                let by_index: BTreeMap<_, _> = assigned.iter().cloned().collect();
                if !by_index.keys().copied().eq(0..assigned.len() as i32) {
                    let message = "An assignment lists each partition once, from 0 with no gap.";
                    return Err(ApiError::new(ErrorCode::InvalidReplicaAssignment, message));
                }
                Ok(by_index.into_values().collect())
            }
        }
    }
}

impl MorePartitions {
    fn added_to(&self, topic: &Topic) -> usize {
        usize::try_from(self.total).unwrap_or(0).saturating_sub(topic.partitions.len())
    }

    fn check(self, image: &Image, topic: &Topic) -> Result<Vec<Assignment>, ApiError> {
        let (name, present, added) = (&topic.name, topic.partitions.len(), self.added_to(topic));
        if added == 0 {
            let message = format!(
                "Topic '{name}' has {present} partitions, so {} is no increase; a topic can only \
                 gain partitions.",
                self.total
            );
            return Err(ApiError::new(ErrorCode::InvalidPartitions, message));
        }
        if format!("{name}-{}", self.total - 1).len() > MAX_FILE_NAME_BYTES {
            let message = format!("This topic's name is too long for {} partitions.", self.total);
            return Err(ApiError::new(ErrorCode::InvalidPartitions, message));
        }
        let replicas = topic.partitions[0].target().len();
        let Some(assignments) = self.assignments else {
            let first = placement::turn_of(image, topic.partitions[0].target()[0]);
            return placement::place(image, first + present, added, replicas);
        };
        if assignments.len() != added {
            let given = assignments.len();
            let message = format!("The request adds {added} partitions, and assigns {given}.");
            return Err(ApiError::new(ErrorCode::InvalidReplicaAssignment, message));
        }
        assignments.iter().try_for_each(|brokers| placement::check(image, brokers, replicas))?;
        Ok(assignments)
    }
}
