//! What a partition remembers of idempotent producers, so that a retry is stored once.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ottla_storage::Ledger;
use ottla_wire::{
    ApiError, BatchHeader, ErrorCode, Offset, ProducerEpoch, ProducerId, ProducerStamp, Timestamp,
    sequence_after,
};
use serde::{Deserialize, Serialize};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

/// Outlives the records that it describes: retention does not make a retry look new.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Producers(BTreeMap<ProducerId, Producer>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Producer {
    /// Oldest first, and never empty: the last few below the high watermark, and all from there on,
    /// which a truncation may undo.
    recent: VecDeque<StoredBatch>,
    /// By the broker's clock, so that a producer of old records does not expire at once.
    seen_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredBatch {
    pub(crate) base_offset: Offset,
    pub(crate) last_offset_delta: i32,
    pub(crate) max_timestamp: Timestamp,
    epoch: ProducerEpoch,
    base_sequence: i32,
}

/// What a batch is to the producer's history.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Next,
    Duplicate(StoredBatch),
    UnknownProducer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub last_sequence: i32,
    pub last_timestamp: Timestamp,
}

impl Producers {
    pub fn active(&self) -> impl Iterator<Item = ActiveProducer> {
        self.0.iter().map(|(&id, producer)| ActiveProducer {
            id,
            epoch: producer.last().epoch,
            last_sequence: producer.last().last_sequence(),
            last_timestamp: producer.last().max_timestamp,
        })
    }

    pub(crate) fn judge(&self, stamp: ProducerStamp, last_delta: i32) -> Result<Verdict, ApiError> {
        let ProducerStamp { id, epoch, base_sequence } = stamp;
        let Some(producer) = self.0.get(&id) else { return Ok(Verdict::UnknownProducer) };
        let current = producer.last().epoch;
        if epoch < current {
            let message = format!("producer {id} has moved on from epoch {epoch} to {current}");
            return Err(ApiError::new(ErrorCode::InvalidProducerEpoch, message));
        }
        if epoch > current {
            return expect_sequence(stamp, 0);
        }
        let is_same = |batch: &&StoredBatch| {
            (batch.epoch, batch.base_sequence, batch.last_offset_delta)
                == (epoch, base_sequence, last_delta)
        };
        match producer.recent.iter().rev().take(REMEMBERED_BATCHES).find(is_same) {
            Some(original) => Ok(Verdict::Duplicate(*original)),
            None => expect_sequence(stamp, sequence_after(producer.last().last_sequence(), 1)),
        }
    }

    pub(crate) fn knows(&self, id: ProducerId) -> bool {
        self.0.contains_key(&id)
    }

    /// As they were at this offset, as far as that is still known.
    pub(crate) fn below(&self, end: Offset) -> Producers {
        let mut earlier = self.clone();
        earlier.truncate(end);
        earlier
    }

    pub(crate) fn expire(&mut self, now: Timestamp, after: Duration, high_watermark: Offset) {
        self.0.values_mut().for_each(|producer| producer.forget_below(high_watermark));
        let idle_ms = |producer: &Producer| now.0.saturating_sub(producer.seen_at.0).max(0) as u128;
        self.0.retain(|_, producer| idle_ms(producer) < after.as_millis());
    }
}

pub(crate) fn expect_sequence(stamp: ProducerStamp, expected: i32) -> Result<Verdict, ApiError> {
    let ProducerStamp { id, base_sequence, .. } = stamp;
    if base_sequence == expected {
        return Ok(Verdict::Next);
    }
    let message = format!("producer {id} sent sequence {base_sequence} where {expected} is next");
    Err(ApiError::new(ErrorCode::OutOfOrderSequenceNumber, message))
}

impl Ledger for Producers {
    fn record(&mut self, batch: &BatchHeader, now: Timestamp, high_watermark: Offset) {
        let Some(ProducerStamp { id, epoch, base_sequence }) = batch.producer else { return };
        let producer =
            self.0.entry(id).or_insert(Producer { recent: VecDeque::new(), seen_at: now });
        let &BatchHeader { base_offset, last_offset_delta, max_timestamp, .. } = batch;
        let stored =
            StoredBatch { base_offset, last_offset_delta, max_timestamp, epoch, base_sequence };
        producer.recent.push_back(stored);
        producer.seen_at = now;
        producer.forget_below(high_watermark);
    }

    fn truncate(&mut self, end: Offset) {
        self.0.retain(|_, producer| {
            producer.recent.retain(|batch| batch.base_offset < end);
            !producer.recent.is_empty()
        });
    }

    fn remembered_batches(&self) -> impl Iterator<Item = Offset> {
        self.0.values().flat_map(|producer| &producer.recent).map(|batch| batch.base_offset)
    }
}

impl Producer {
    fn forget_below(&mut self, high_watermark: Offset) {
        while self.recent.get(REMEMBERED_BATCHES).is_some_and(|it| it.base_offset < high_watermark)
        {
            self.recent.pop_front();
        }
    }

    fn last(&self) -> &StoredBatch {
        self.recent.back().expect("a producer is known by its batches")
    }
}

impl StoredBatch {
    fn last_sequence(&self) -> i32 {
        sequence_after(self.base_sequence, self.last_offset_delta)
    }
}

#[cfg(test)]
mod tests {
    use ottla_wire::{BatchBuilder, Compression};

    use super::*;

    fn stamp(epoch: i16, base_sequence: i32) -> ProducerStamp {
        ProducerStamp { id: ProducerId(7), epoch: ProducerEpoch(epoch), base_sequence }
    }

    /// Producers that have stored a batch of two records for each stamp, from offset zero.
    fn after(stamps: impl IntoIterator<Item = ProducerStamp>) -> Producers {
        let mut producers = Producers::default();
        for (base, stamp) in (0..).step_by(2).zip(stamps) {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.push(Timestamp(1), None, None, &[]);
            builder.push(Timestamp(1), None, None, &[]);
            let header = BatchHeader::parse(&builder.finish(Some(stamp))).unwrap();
            producers.record(
                &BatchHeader { base_offset: Offset(base), ..header },
                Timestamp(1000),
                Offset(0),
            );
        }
        producers
    }

    fn refusal(producers: &Producers, stamp: ProducerStamp) -> ErrorCode {
        producers.judge(stamp, 1).unwrap_err().code
    }

    #[test]
    fn a_retry_of_any_of_the_last_five_batches_gets_its_first_offset() {
        let producers = after((0..6).map(|batch| stamp(0, 2 * batch)));
        let Ok(Verdict::Duplicate(original)) = producers.judge(stamp(0, 2), 1) else { panic!() };
        assert_eq!(original.base_offset, Offset(2));
        assert_eq!(refusal(&producers, stamp(0, 0)), ErrorCode::OutOfOrderSequenceNumber);
    }

    #[test]
    fn truncation_brings_back_the_five_batches_before_the_cut() {
        let mut producers = after((0..12).map(|batch| stamp(0, 2 * batch)));
        producers.expire(Timestamp(1000), Duration::MAX, Offset(12));
        producers.truncate(Offset(12));
        assert!(matches!(producers.judge(stamp(0, 2), 1), Ok(Verdict::Duplicate(_))));
        assert_eq!(producers.judge(stamp(0, 12), 1), Ok(Verdict::Next));
    }

    #[test]
    fn truncation_undoes_a_new_epoch() {
        let mut producers = after([stamp(0, 0), stamp(1, 0)]);
        producers.truncate(Offset(2));
        assert_eq!(producers.judge(stamp(0, 2), 1), Ok(Verdict::Next));
    }

    #[test]
    fn a_gap_in_the_sequence_is_refused() {
        let producers = after([stamp(0, 0)]);
        assert_eq!(producers.judge(stamp(0, 2), 1), Ok(Verdict::Next));
        assert_eq!(refusal(&producers, stamp(0, 3)), ErrorCode::OutOfOrderSequenceNumber);
    }

    #[test]
    fn sequences_wrap_to_zero() {
        assert_eq!(after([stamp(0, i32::MAX - 1)]).judge(stamp(0, 0), 1), Ok(Verdict::Next));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old() {
        assert_eq!(
            refusal(&after([stamp(0, 0)]), stamp(1, 2)),
            ErrorCode::OutOfOrderSequenceNumber
        );
        let producers = after([stamp(0, 0), stamp(1, 0)]);
        assert_eq!(refusal(&producers, stamp(0, 2)), ErrorCode::InvalidProducerEpoch);
    }

    #[test]
    fn expiry_goes_by_the_brokers_clock_and_not_by_the_records() {
        let mut producers = after([stamp(0, 0)]);
        producers.expire(Timestamp(1099), Duration::from_millis(100), Offset(0));
        assert_eq!(producers.active().count(), 1);
        producers.expire(Timestamp(1100), Duration::from_millis(100), Offset(0));
        assert_eq!(producers.judge(stamp(0, 2), 1), Ok(Verdict::UnknownProducer));
    }
}
