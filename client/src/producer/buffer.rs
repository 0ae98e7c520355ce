//! The records that wait to be acknowledged, by topic and partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::ErrorCode;
use tokio::sync::OwnedSemaphorePermit;

use super::delivery::BatchOutcome;
use super::partitioner::{Sticky, partition_of_key};
use super::queue::Queue;
use super::{Delivery, ProducerRecord, Shared};
use crate::{Error, Topic, TopicPartition};

#[derive(Default)]
pub(super) struct Buffer {
    pub(super) topics: BTreeMap<Arc<str>, TopicQueues>,
    /// Whether every handle has gone, so that no more records will come.
    pub(super) is_closed: bool,
}

#[derive(Default)]
pub(super) struct TopicQueues {
    /// By index. If the topic was created anew with fewer partitions, the others' queues remain.
    pub(super) queues: Vec<Queue>,
    partitions: usize,
    pub(super) described_at: Duration,
    sticky: Sticky,
}

impl Buffer {
    /// Whether the record's topic is known, and the partition too if it names one.
    pub(super) fn knows(&self, record: &ProducerRecord) -> bool {
        let topic = self.topics.get(&record.topic);
        let index = usize::try_from(record.partition.unwrap_or(0));
        topic.is_some_and(|topic| index.is_ok_and(|index| index < topic.partitions))
    }

    pub(super) fn learn(&mut self, topic: &Topic, now: Duration) {
        let name: Arc<str> = topic.name.as_str().into();
        let known = self.topics.entry(name.clone()).or_default();
        if topic.partitions.len() != known.partitions {
            known.sticky = Sticky::default();
        }
        known.partitions = topic.partitions.len();
        known.described_at = now;
        let added = known.queues.len()..known.partitions;
        known.queues.extend(added.map(|i| Queue::new(TopicPartition::new(name.clone(), i as i32))));
        for queue in &mut known.queues {
            queue.set_route(topic.route(queue.partition.index));
        }
    }

    /// Notes why a topic could not be looked up. Its batches wait, unless waiting cannot help.
    pub(super) fn learn_failure(&mut self, name: &str, error: &Error, now: Duration) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        topic.described_at = now;
        let is_gone = error.code() == Some(ErrorCode::UnknownTopicOrPartition);
        for queue in topic.queues.iter_mut().filter(|queue| is_gone || queue.route().is_none()) {
            queue.set_route(Err(error.clone()));
        }
    }

    /// Adds a record whose topic is known. Also tells whether the sender has anything new to do.
    pub(super) fn push(
        &mut self,
        record: &ProducerRecord,
        room: OwnedSemaphorePermit,
        shared: &Shared,
    ) -> (Delivery, bool) {
        let runtime = &shared.cluster.runtime;
        let topic = self.topics.get_mut(&record.topic).expect("topics are never forgotten");
        let queues = &topic.queues[..topic.partitions];
        let index = match (record.partition, &record.key) {
            (Some(index), _) => index as usize,
            (None, Some(key)) => partition_of_key(key, queues.len()),
            (None, None) => {
                topic.sticky.choose(record.max_len(), shared.config.batch_bytes, || {
                    let start = (runtime.random() % queues.len() as u64) as usize;
                    let mut from_start = (start..queues.len()).chain(0..start);
                    from_start.find(|&index| queues[index].route().is_some()).unwrap_or(start)
                })
            }
        };
        let timestamp = record.timestamp.unwrap_or_else(|| runtime.wall_clock());
        topic.queues[index].push(record, timestamp, room, &shared.config, || runtime.now())
    }

    pub(super) fn queues(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.topics.values_mut().flat_map(|topic| &mut topic.queues)
    }

    pub(super) fn queue(&mut self, partition: &TopicPartition) -> &mut Queue {
        let topic = self.topics.get_mut(&partition.topic).expect("topics are never forgotten");
        &mut topic.queues[partition.index as usize]
    }

    pub(super) fn close_batches(&mut self) {
        self.queues().for_each(Queue::close_batch);
    }

    pub(super) fn outcomes(&mut self) -> Vec<BatchOutcome> {
        self.queues().flat_map(|queue| queue.outcomes()).collect()
    }
}
