//! A partition that this broker leads, for one leader epoch.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ottla_machine::probe;
use ottla_storage::{Log, LogError};
use ottla_wire::{
    AdmittedBatch, ApiError, BatchHeader, ErrorCode, LeaderEpoch, Offset, ProducerId,
    ProducerStamp, Timestamp, TimestampType,
};

use crate::Producers;
use crate::producers::{Verdict, expect_sequence};

pub struct Leader {
    log: Rc<Log<Producers>>,
    epoch: LeaderEpoch,
    /// The log's end when the epoch began. The log learns of the epoch with its first record.
    epoch_start: Offset,
    /// The first batch of each unknown producer that was told to try again.
    turned_away: RefCell<BTreeMap<ProducerId, ProducerStamp>>,
}

/// Where a batch is in the log. It may be acknowledged once [`Leader::committed`] says so.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: Offset,
    pub log_append_time: Option<Timestamp>,
    end: Offset,
}

impl Leader {
    pub fn new(log: Rc<Log<Producers>>, epoch: LeaderEpoch) -> Leader {
        assert!(log.epochs().latest() < Some(epoch), "a leader takes a new epoch");
        Leader { epoch_start: log.end(), log, epoch, turned_away: RefCell::default() }
    }

    pub fn log(&self) -> &Rc<Log<Producers>> {
        &self.log
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Consumers see nothing at or above this.
    pub fn high_watermark(&self) -> Offset {
        self.log.committed()
    }

    /// Checks that the partition serves, and that the client's idea of its epoch is the leader's.
    pub fn check(&self, known_epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        self.log.check_readable().map_err(error_code)?;
        match known_epoch.map_or(Ordering::Equal, |known| known.cmp(&self.epoch)) {
            Ordering::Less => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
        }
    }

    /// Appends a batch, unless it is a retry of one that is there.
    pub fn append(&self, batch: AdmittedBatch, now: Timestamp) -> Result<Appended, ApiError> {
        let header = *batch.header();
        self.log.check_readable().map_err(api_error)?;
        let segment_bytes = self.log.config().segment_bytes;
        if header.len as u64 > segment_bytes {
            let message =
                format!("the batch has {} bytes, and a segment {segment_bytes}", header.len);
            return Err(ApiError::new(ErrorCode::RecordListTooLarge, message));
        }
        if let Some(original) = self.find_original(&header)? {
            return Ok(original);
        }
        self.log.check_writable().map_err(api_error)?;
        let (header, bytes) = batch.stamp(self.log.end(), self.epoch, now);
        self.log.append(&header, bytes);
        let is_brokers_time = header.timestamp_type == TimestampType::LogAppendTime;
        Ok(Appended {
            base_offset: header.base_offset,
            log_append_time: is_brokers_time.then_some(header.max_timestamp),
            end: header.next_offset(),
        })
    }

    /// Waits for the high watermark to pass a batch. A retry waits like its original.
    pub async fn committed(&self, appended: Appended) -> Result<(), ApiError> {
        self.log.wait_committed(appended.end).await.map_err(api_error)
    }

    /// The epoch in which the record at this offset was appended, or would be.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        if offset >= self.epoch_start { Some(self.epoch) } else { self.log.epochs().at(offset) }
    }

    /// The greatest epoch that is not above this one, and where the next epoch starts. Whoever
    /// has read past that offset in this epoch has read records that the log no longer holds.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        match epoch.cmp(&self.epoch) {
            Ordering::Greater => None,
            Ordering::Equal => Some((epoch, self.log.end())),
            Ordering::Less => {
                let (floor, next_start) = self.log.epochs().around(epoch);
                let end = next_start.unwrap_or(self.epoch_start).max(self.log.start());
                Some((floor.unwrap_or(epoch), end))
            }
        }
    }

    pub fn expire_producers(&self, now: Timestamp, after: Duration) {
        self.log.ledger().expire(now, after);
        if self.log.check_writable().is_ok() {
            self.turned_away.borrow_mut().clear();
        }
    }

    /// Checks a batch against its producer's history, and finds it there if it is a retry.
    fn find_original(&self, header: &BatchHeader) -> Result<Option<Appended>, ApiError> {
        let Some(stamp) = header.producer else { return Ok(None) };
        let verdict = self.log.ledger().judge(stamp, header.last_offset_delta)?;
        match verdict {
            Verdict::Next => Ok(None),
            Verdict::UnknownProducer => self.check_first_batch(stamp).map(|()| None),
            Verdict::Duplicate(original) => {
                probe!("retry recognised");
                Ok(Some(Appended {
                    base_offset: original.base_offset,
                    log_append_time: Some(original.max_timestamp),
                    end: original.base_offset + i64::from(original.last_offset_delta) + 1,
                }))
            }
        }
    }

    /// A producer that is not known may have expired, so as a rule it may start anywhere. That
    /// must not let its second batch overtake its first:
    ///
    /// 1. Batch A, from sequence 0, gets a retriable error.
    /// 2. The cause passes, and batch B, already in flight, is taken as the producer's first.
    /// 3. The retry of A is out of order for ever, and B is stored without it.
    ///
    /// The cause is a partition that is still being made, and so has never held a record, or a
    /// full disk, in which case A is remembered here. So is a refusal by an empty log, since another
    /// producer may end its emptiness before the next batch comes.
    fn check_first_batch(&self, stamp: ProducerStamp) -> Result<(), ApiError> {
        let mut turned_away = self.turned_away.borrow_mut();
        let first = turned_away.get(&stamp.id).filter(|first| first.epoch == stamp.epoch);
        let never_held_a_record = self.log.end() == Offset(0);
        if let Some(expected) =
            first.map(|first| first.base_sequence).or(never_held_a_record.then_some(0))
        {
            expect_sequence(stamp, expected).inspect_err(|_| {
                probe!("first batch overtaken");
                turned_away.insert(stamp.id, ProducerStamp { base_sequence: expected, ..stamp });
            })?;
        }
        match self.log.check_writable() {
            Ok(()) => turned_away.remove(&stamp.id),
            Err(_) => turned_away.insert(stamp.id, stamp),
        };
        Ok(())
    }
}

/// What Kafka's clients are told of a log's error.
pub fn error_code(error: LogError) -> ErrorCode {
    match error {
        LogError::Deleted => ErrorCode::UnknownTopicOrPartition,
        LogError::Full | LogError::Offline => ErrorCode::KafkaStorageError,
        LogError::OutOfRange => ErrorCode::OffsetOutOfRange,
        LogError::Damaged => ErrorCode::CorruptMessage,
    }
}

fn api_error(error: LogError) -> ApiError {
    ApiError::new(error_code(error), error.to_string())
}
