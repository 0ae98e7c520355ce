//! One partition's batches, from their first record to their outcome.
//!
//! An idempotent producer stamps each batch with the next sequence numbers when it first sends it,
//! and a retry keeps its stamp. Three rules make that exactly once and in order:
//!
//! 1. Only the first [`MAX_IN_FLIGHT`] batches may be sent, since that is how many a broker
//!    remembers.
//! 2. A broker that knows nothing of a producer accepts any sequence number, so it could refuse one
//!    batch and store the next. Batches therefore go one at a time until one is acknowledged.
//! 3. When a stamped batch fails, it leaves a gap that no later one can cross. The sequence starts
//!    again under a higher epoch, which also fences the old one's stragglers. A batch that may have
//!    been stored is not stamped anew, since that could store it twice: it fails too.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use ottla_wire::{
    BatchBuilder, ErrorCode, ProducerEpoch, ProducerId, ProducerStamp, Timestamp, TopicId, restamp,
    sequence_after,
};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::delivery::{BatchOutcome, Stored};
use super::{Delivery, DeliveryError, Fate, ProducerConfig, ProducerRecord};
use crate::topic::Route;
use crate::{Error, TopicPartition};

pub(super) const MAX_IN_FLIGHT: usize = 5;

pub(super) struct Queue {
    pub(super) partition: TopicPartition,
    /// `None` until the partition's leader is known, and again after any failure.
    route: Option<Route>,
    topic_id: Option<TopicId>,
    /// Oldest first. One that has its outcome stays until those before it have theirs.
    batches: VecDeque<Batch>,
    /// The number of the first of `batches`.
    first_number: u64,
    sequence: Sequence,
    /// Whether the last answer was an acknowledgement (rule 2).
    may_pipeline: bool,
    failures: u32,
    retry_at: Duration,
    last_error: Option<Error>,
}

#[derive(Default)]
struct Sequence {
    next: Option<ProducerStamp>,
    /// Whether it must start again before anything more is sent (rule 3).
    is_broken: bool,
    /// An id whose epochs this partition has used up.
    spent_id: Option<ProducerId>,
}

struct Batch {
    content: Content,
    record_count: i32,
    /// Whether it takes no more records, and so has no reason to linger.
    is_closed: bool,
    is_stamped: bool,
    is_in_flight: bool,
    /// Whether an attempt has ended without showing that it stored nothing.
    is_in_doubt: bool,
    retries_left: u32,
    created_at: Duration,
    room: OwnedSemaphorePermit,
    outcome: BatchOutcome,
    /// `None` once the outcome has been given.
    reply: Option<oneshot::Sender<Result<Stored, DeliveryError>>>,
}

enum Content {
    Building(BatchBuilder),
    Finished(Bytes),
}

impl Queue {
    pub(super) fn new(partition: TopicPartition) -> Self {
        Self {
            partition,
            route: None,
            topic_id: None,
            batches: VecDeque::new(),
            first_number: 0,
            sequence: Sequence::default(),
            may_pipeline: false,
            failures: 0,
            retry_at: Duration::ZERO,
            last_error: None,
        }
    }

    /// Adds a record. Also tells whether it started a batch.
    pub(super) fn push(
        &mut self,
        record: &ProducerRecord,
        timestamp: Timestamp,
        room: OwnedSemaphorePermit,
        config: &ProducerConfig,
        now: impl FnOnce() -> Duration,
    ) -> (Delivery, bool) {
        let fits = |batch: &Batch| batch.len() + record.max_len() <= config.batch_bytes;
        let open = self.batches.back_mut().filter(|batch| !batch.is_closed && fits(batch));
        let is_new = open.is_none();
        if let Some(batch) = open {
            batch.room.merge(room);
        } else {
            self.close_batch();
            self.batches.push_back(Batch::new(config, room, now()));
        }
        let batch = self.batches.back_mut().expect("there is an open batch");
        let Content::Building(builder) = &mut batch.content else {
            unreachable!("a batch is closed before it is finished")
        };
        builder.push(timestamp, record.key.as_deref(), record.value.as_deref(), &record.headers);
        let index_in_batch = batch.record_count;
        batch.record_count += 1;
        batch.is_closed = batch.len() >= config.batch_bytes;
        let (batch, partition) = (batch.outcome.clone(), self.partition.index);
        (Delivery { batch, partition, index_in_batch, timestamp }, is_new)
    }

    pub(super) fn close_batch(&mut self) {
        if let Some(batch) = self.batches.back_mut() {
            batch.is_closed = true;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn outcomes(&self) -> impl Iterator<Item = BatchOutcome> {
        self.batches.iter().map(|batch| batch.outcome.clone())
    }

    pub(super) fn route(&self) -> Option<Route> {
        self.route
    }

    pub(super) fn set_route(&mut self, route: Result<Route, Error>) {
        self.route = route.as_ref().ok().copied();
        match route {
            Ok(route) => {
                let is_recreated = self.topic_id.replace(route.topic_id) != Some(route.topic_id);
                self.sequence.is_broken |= is_recreated && self.sequence.next.is_some();
                self.tidy();
            }
            Err(error) => self.obstruct(error),
        }
    }

    /// Notes why nothing could be sent. The batches wait, unless waiting cannot help.
    pub(super) fn obstruct(&mut self, error: Error) {
        if !error.is_retriable() {
            for batch in &mut self.batches {
                self.sequence.is_broken |= batch.fail(error.clone());
            }
        }
        self.last_error = Some(error);
        self.tidy();
    }

    /// Waits before the next attempt, and has the leader looked up again meanwhile.
    pub(super) fn back_off(&mut self, retry_at: impl FnOnce(u32) -> Duration) {
        self.route = None;
        self.may_pipeline = false;
        self.retry_at = retry_at(self.failures);
        self.failures = self.failures.saturating_add(1);
    }

    /// Fails the batches whose time is up, and returns when the next one's will be.
    pub(super) fn expire(&mut self, now: Duration, timeout: Duration) -> Option<Duration> {
        let deadline = |batch: &Batch| batch.created_at.saturating_add(timeout);
        for batch in self.batches.iter_mut().take_while(|batch| deadline(batch) <= now) {
            let error = Error::timed_out(timeout, self.last_error.clone());
            self.sequence.is_broken |= batch.fail(error);
        }
        self.tidy();
        self.batches.iter().find(|batch| batch.reply.is_some()).map(deadline)
    }

    /// When the next batch may be sent, and its size. `None` if that depends on an answer.
    pub(super) fn next_due(&self, config: &ProducerConfig) -> Option<(Duration, usize)> {
        let batch = &self.batches[self.next_position(config)?];
        let linger = if batch.is_closed { Duration::ZERO } else { config.linger };
        Some((self.retry_at.max(batch.created_at.saturating_add(linger)), batch.len()))
    }

    pub(super) fn has_spent(&self, id: ProducerId) -> bool {
        self.sequence.next.is_none() && self.sequence.spent_id == Some(id)
    }

    /// Marks the batch that is due as in flight, and returns its number and its bytes. A new
    /// sequence would start from `first_stamp`.
    pub(super) fn take_next(
        &mut self,
        config: &ProducerConfig,
        first_stamp: Option<ProducerStamp>,
    ) -> (u64, Bytes) {
        let position = self.next_position(config).expect("a batch is due");
        let batch = &mut self.batches[position];
        let stamp = self.sequence.next.or(first_stamp).filter(|_| !batch.is_stamped);
        if let Some(stamp) = stamp {
            let base_sequence = sequence_after(stamp.base_sequence, batch.record_count);
            self.sequence.next = Some(ProducerStamp { base_sequence, ..stamp });
            batch.is_stamped = true;
        }
        let bytes =
            match (std::mem::replace(&mut batch.content, Content::Finished(Bytes::new())), stamp) {
                (Content::Building(builder), stamp) => builder.finish(stamp),
                (Content::Finished(bytes), Some(stamp)) => {
                    restamp(bytes, stamp).expect("it is ours")
                }
                (Content::Finished(bytes), None) => bytes,
            };
        batch.content = Content::Finished(bytes.clone());
        batch.is_closed = true;
        batch.is_in_flight = true;
        (self.first_number + position as u64, bytes)
    }

    /// Takes the answer to a batch in flight. Returns whether to back off.
    pub(super) fn settle(&mut self, number: u64, answer: Result<Stored, Error>) -> bool {
        let position = (number - self.first_number) as usize;
        let is_oldest = self.batches.iter().take(position).all(|batch| batch.reply.is_none());
        let batch = &mut self.batches[position];
        batch.is_in_flight = false;
        let mut should_back_off = false;
        match answer {
            Ok(stored) => {
                batch.finish(Ok(stored));
                (self.failures, self.last_error) = (0, None);
                self.may_pipeline = is_oldest;
            }
            Err(error) => {
                batch.is_in_doubt |= !proves_not_stored(&error);
                let is_out_of_sequence = matches!(
                    error.code(),
                    Some(ErrorCode::OutOfOrderSequenceNumber | ErrorCode::UnknownProducerId)
                );
                should_back_off = is_out_of_sequence || error.is_retriable();
                if is_out_of_sequence {
                    // Behind a batch that is to be retried, the gap will close by itself.
                    self.sequence.is_broken |= is_oldest;
                } else if error.is_retriable() && batch.retries_left > 0 {
                    batch.retries_left -= 1;
                } else {
                    self.sequence.is_broken |= batch.fail(error.clone());
                }
                if is_oldest || !is_out_of_sequence {
                    self.last_error = Some(error);
                }
                self.may_pipeline = false;
            }
        }
        self.tidy();
        should_back_off
    }

    fn next_position(&self, config: &ProducerConfig) -> Option<usize> {
        if self.sequence.is_broken {
            return None;
        }
        let in_order = if config.idempotent { MAX_IN_FLIGHT } else { 1 };
        let most = if self.may_pipeline { config.max_in_flight.unwrap_or(in_order) } else { 1 };
        let mut window = self.batches.iter().take(MAX_IN_FLIGHT);
        if window.clone().filter(|batch| batch.is_in_flight).count() >= most.max(1) {
            return None;
        }
        window.position(|batch| batch.reply.is_some() && !batch.is_in_flight)
    }

    fn has_in_flight(&self) -> bool {
        self.batches.iter().take(MAX_IN_FLIGHT).any(|batch| batch.is_in_flight)
    }

    /// Restarts a broken sequence once every answer is in, and drops the batches that are done.
    fn tidy(&mut self) {
        if self.sequence.is_broken && !self.has_in_flight() {
            self.restart_sequence();
        }
        let is_done = |batch: &mut Batch| batch.reply.is_none() && !batch.is_in_flight;
        while self.batches.pop_front_if(is_done).is_some() {
            self.first_number += 1;
        }
    }

    fn restart_sequence(&mut self) {
        for batch in self.batches.iter_mut().take(MAX_IN_FLIGHT) {
            if batch.is_in_doubt {
                let gap = || Error::broker(&self.partition, ErrorCode::OutOfOrderSequenceNumber);
                batch.fail(self.last_error.clone().unwrap_or_else(gap));
            }
            batch.is_stamped = false;
        }
        let old = self.sequence.next;
        let next = old.and_then(|old| {
            let epoch = ProducerEpoch(old.epoch.0.checked_add(1)?);
            Some(ProducerStamp { id: old.id, epoch, base_sequence: 0 })
        });
        self.sequence = Sequence { next, is_broken: false, spent_id: old.map(|old| old.id) };
        self.may_pipeline = false;
    }
}

impl Batch {
    fn new(config: &ProducerConfig, room: OwnedSemaphorePermit, now: Duration) -> Self {
        let (reply, outcome) = oneshot::channel();
        Self {
            content: Content::Building(BatchBuilder::new(config.compression)),
            record_count: 0,
            is_closed: false,
            is_stamped: false,
            is_in_flight: false,
            is_in_doubt: false,
            retries_left: config.retries,
            created_at: now,
            room,
            outcome: outcome.shared(),
            reply: Some(reply),
        }
    }

    fn len(&self) -> usize {
        match &self.content {
            Content::Building(builder) => builder.uncompressed_len(),
            Content::Finished(bytes) => bytes.len(),
        }
    }

    /// Gives up on the batch, unless it has its outcome. Returns whether that leaves a gap.
    fn fail(&mut self, cause: Error) -> bool {
        let leaves_gap = self.is_stamped && self.reply.is_some();
        let may_be_stored = self.is_in_doubt || self.is_in_flight;
        let fate = if may_be_stored { Fate::Unknown } else { Fate::NotStored };
        self.finish(Err(DeliveryError { fate, cause }));
        leaves_gap
    }

    fn finish(&mut self, outcome: Result<Stored, DeliveryError>) {
        self.is_closed = true;
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(outcome);
        }
    }
}

/// Whether a broker gives this error only before it appends. That is not so of
/// `NotLeaderOrFollower`, say, which is also the answer of a leader deposed after appending.
fn proves_not_stored(error: &Error) -> bool {
    use ErrorCode::*;
    matches!(error, Error::Invalid(_))
        || matches!(
            error.code(),
            Some(
                ClusterAuthorizationFailed
                    | CorruptMessage
                    | InvalidProducerEpoch
                    | InvalidRecord
                    | InvalidRequiredAcks
                    | InvalidTimestamp
                    | InvalidTopicException
                    | MessageTooLarge
                    | NotEnoughReplicas
                    | OutOfOrderSequenceNumber
                    | RecordListTooLarge
                    | TopicAuthorizationFailed
                    | UnknownProducerId
                    | UnsupportedCompressionType
            )
        )
}

#[cfg(test)]
mod tests;
