//! A partition that this broker leads, for one leader epoch.

use std::cell::{Cell, Ref, RefCell};
use std::cmp::Ordering;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use ottla_cluster::Image;
use ottla_machine::{Instant, Io, probe};
use ottla_storage::LogError;
use ottla_wire::{
    AdmittedBatch, ApiError, BatchBuilder, BatchHeader, BrokerId, ErrorCode, LeaderEpoch, Offset,
    Timestamp, TimestampType,
};

use crate::Log;
use crate::first_batches::FirstBatches;
use crate::host::Host;
use crate::isr::{Isr, Marks};
use crate::producers::Verdict;

/// What a batch above the high watermark costs in memory, counted on top of its length.
const BATCH_OVERHEAD_BYTES: usize = 512;

pub struct Leader {
    host: Rc<Host>,
    log: Rc<Log>,
    epoch: LeaderEpoch,
    /// The log's end when the epoch began. The log learns of the epoch with its first record.
    epoch_start: Offset,
    isr: RefCell<Isr>,
    unreplicated: RefCell<Unreplicated>,
    is_deposed: Cell<bool>,
}

/// Whose word a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

/// Where a batch is in the log. It may be acknowledged once [`Leader::committed`] says so.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: Offset,
    pub log_append_time: Option<Timestamp>,
    pub end: Offset,
}

/// The end and weight of each batch above the high watermark that nobody waits for.
#[derive(Default)]
struct Unreplicated {
    batches: VecDeque<(Offset, usize)>,
    bytes: usize,
}

impl Leader {
    pub(crate) fn new(host: &Rc<Host>, log: &Rc<Log>, epoch: LeaderEpoch) -> Leader {
        assert!(log.epochs().latest() < Some(epoch), "a leader takes a new epoch");
        let (host, log, epoch_start) = (host.clone(), log.clone(), log.end());
        let (isr, unreplicated, is_deposed) = Default::default();
        Leader { host, log, epoch, epoch_start, isr, unreplicated, is_deposed }
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Consumers see nothing at or above this.
    pub fn high_watermark(&self) -> Offset {
        self.log.watermark()
    }

    /// Until then, the last leader may have told clients of a greater high watermark.
    pub fn has_caught_up_with_predecessor(&self) -> bool {
        self.high_watermark() >= self.epoch_start
    }

    /// Checks that the partition serves, and that the client's idea of its epoch is the leader's.
    pub fn check(&self, known_epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        self.log.check_readable().map_err(error_code)?;
        check_epoch(known_epoch, self.epoch)?;
        if self.is_deposed() { Err(ErrorCode::NotLeaderOrFollower) } else { Ok(()) }
    }

    /// Waits until the records below this offset are as safe as was asked. A retry waits like its
    /// original. After an error they may be committed yet.
    ///
    /// Being deposed is looked at first, since the log may by now hold other records there.
    pub async fn committed(
        &self,
        end: Offset,
        acks: Acks,
        deadline: Instant,
    ) -> Result<(), ApiError> {
        let wait = async {
            loop {
                self.check(None)?;
                let (reached, changed) = match acks {
                    Acks::Leader => (self.log.committed(), self.log.progressed()),
                    Acks::All => (self.high_watermark(), self.log.changed()),
                };
                if reached >= end {
                    return Ok(());
                }
                self.log.check_writable().map_err(api_error)?;
                if acks == Acks::All && self.isr().is_too_small() {
                    probe!("ISR shrinks under a write");
                    return Err(ErrorCode::NotEnoughReplicasAfterAppend.into());
                }
                self.check_prospects(acks)?;
                changed.await;
            }
        };
        if !self.isr().has_followers() {
            return wait.await;
        }
        self.host.io.before(deadline, wait).await.unwrap_or(Err(ErrorCode::RequestTimedOut.into()))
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

    /// An in-sync follower in this rack that has the offset, unless the leader is there itself.
    pub fn follower_in_rack(&self, rack: &str, offset: Offset) -> Option<BrokerId> {
        let image = self.host.image();
        let is_there =
            |id: &BrokerId| image.broker(*id).is_some_and(|it| it.rack.as_deref() == Some(rack));
        self.isr().holding(offset).find(is_there).filter(|_| !is_there(&self.host.id))
    }

    /// Appends a batch, unless it is a retry of one that is there.
    pub(crate) fn append(
        &self,
        batch: AdmittedBatch,
        acks: Acks,
        first_batches: &mut FirstBatches,
    ) -> Result<Appended, ApiError> {
        let header = *batch.header();
        self.log.check_readable().map_err(api_error)?;
        let segment_bytes = self.log.config().segment_bytes;
        if header.len as u64 > segment_bytes {
            let message =
                format!("the batch has {} bytes, and a segment {segment_bytes}", header.len);
            return Err(ApiError::new(ErrorCode::RecordListTooLarge, message));
        }
        if let Some(original) = self.find_original(&header, first_batches)? {
            return Ok(original);
        }
        self.log.check_writable().map_err(api_error)?;
        self.check_prospects(acks)?;
        self.check_replication(&header, acks)?;
        let (header, bytes) = batch.stamp(self.log.end(), self.epoch, self.host.io.wall_clock());
        self.log.append(&header, bytes);
        let is_brokers_time = header.timestamp_type == TimestampType::LogAppendTime;
        Ok(Appended {
            base_offset: header.base_offset,
            log_append_time: is_brokers_time.then_some(header.max_timestamp),
            end: header.next_offset(),
        })
    }

    /// Whether [`Leader::append_own`] may be called now.
    pub fn check_takes_own(&self) -> Result<(), ErrorCode> {
        self.check(None)?;
        self.log.check_writable().map_err(error_code)?;
        self.check_prospects(Acks::All).map_err(|error| error.code)?;
        if self.isr().is_too_small() { Err(ErrorCode::NotEnoughReplicas) } else { Ok(()) }
    }

    /// Appends a coordinator's records, which no limit of the topic's applies to.
    pub fn append_own(&self, batch: BatchBuilder) {
        let (header, bytes) = batch.finish_at(self.log.end(), self.epoch);
        self.log.append(&header, bytes);
    }

    /// The metadata from which its role follows.
    pub fn image(&self) -> Arc<Image> {
        self.host.image()
    }

    pub fn io(&self) -> &Io {
        &self.host.io
    }

    pub fn id(&self) -> BrokerId {
        self.host.id
    }

    pub(crate) fn isr(&self) -> Ref<'_, Isr> {
        self.isr.borrow()
    }

    /// The only way to change the ISR's state, so that the high watermark always follows at once.
    pub(crate) fn update_isr(&self, change: impl FnOnce(&mut Isr, Marks)) {
        if self.is_deposed() {
            return;
        }
        let marks = Marks { epoch_start: self.epoch_start, high_watermark: self.high_watermark() };
        let mut isr = self.isr.borrow_mut();
        let was_too_small = isr.is_too_small();
        change(&mut isr, marks);
        if isr.propose(marks) {
            self.host.ask_for_report(self.log.partition());
        }
        self.log.set_ceiling(isr.ceiling());
        self.log.set_peers_cleaned(isr.least_cleaned());
        if isr.is_too_small() != was_too_small {
            self.log.notify();
        }
    }

    pub fn is_deposed(&self) -> bool {
        self.is_deposed.get()
    }

    pub(crate) fn depose(&self) {
        self.is_deposed.set(true);
        self.log.set_ceiling(Offset(0));
        self.log.notify();
    }

    /// A producer that waits for all is held back by its own requests in flight. Any other could
    /// put more and more above the high watermark, all of which must stay ready to be undone.
    fn check_replication(&self, header: &BatchHeader, acks: Acks) -> Result<(), ApiError> {
        let refuse = |message| Err(ApiError::new(ErrorCode::NotEnoughReplicas, message));
        match acks {
            Acks::All if self.isr().is_too_small() => {
                probe!("write refused below the minimum ISR");
                refuse("fewer replicas are in sync than min.insync.replicas")
            }
            Acks::Leader if self.isr().has_followers() => {
                let Unreplicated { batches, bytes } = &mut *self.unreplicated.borrow_mut();
                while let Some((_, weight)) =
                    batches.pop_front_if(|it| it.0 <= self.high_watermark())
                {
                    *bytes -= weight;
                }
                if *bytes > 2 * self.host.memory_bytes {
                    probe!("too much above the high watermark");
                    return refuse("too much of the partition is not yet on its followers");
                }
                let weight = header.len + BATCH_OVERHEAD_BYTES;
                batches.push_back((self.log.end() + i64::from(header.record_count), weight));
                *bytes += weight;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A leader that is cut off, or whose disk has stalled, commits nothing and may never hear that
    /// it has been deposed. So the producer is sent to look for another, and not left to time out.
    fn check_prospects(&self, acks: Acks) -> Result<(), ApiError> {
        let Host { is_out_of_touch, downlinks, stall_limit, .. } = &*self.host;
        let is_unlinked = |(follower, _)| !downlinks.borrow().contains(&follower);
        let message = if acks == Acks::All
            && is_out_of_touch.get()
            && self.isr().awaited().any(is_unlinked)
        {
            probe!("leader is cut off");
            "this broker reaches neither the controller nor every in-sync replica"
        } else if self.log.is_stalled(*stall_limit) && self.isr().awaited().next().is_some() {
            probe!("leader's disk has stalled");
            "this broker's disk has stalled"
        } else {
            return Ok(());
        };
        Err(ApiError::new(ErrorCode::NotLeaderOrFollower, message))
    }

    /// Checks a batch against its producer's history, and finds it there if it is a retry.
    fn find_original(
        &self,
        header: &BatchHeader,
        first_batches: &mut FirstBatches,
    ) -> Result<Option<Appended>, ApiError> {
        let Some(stamp) = header.producer else { return Ok(None) };
        let verdict = self.log.ledger().judge(stamp, header.last_offset_delta)?;
        match verdict {
            Verdict::Next => Ok(None),
            Verdict::UnknownProducer => {
                first_batches.check(stamp, self.log.end() == Offset(0)).map(|()| None)
            }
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
}

pub(crate) fn check_epoch(known: Option<LeaderEpoch>, epoch: LeaderEpoch) -> Result<(), ErrorCode> {
    match known.map_or(Ordering::Equal, |known| known.cmp(&epoch)) {
        Ordering::Less => Err(ErrorCode::FencedLeaderEpoch),
        Ordering::Equal => Ok(()),
        Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
    }
}

/// What Kafka's clients are told of a log's error.
pub fn error_code(error: LogError) -> ErrorCode {
    match error {
        LogError::Deleted => ErrorCode::UnknownTopicOrPartition,
        LogError::Full | LogError::Offline => ErrorCode::KafkaStorageError,
        LogError::Cutting => ErrorCode::NotLeaderOrFollower,
        LogError::OutOfRange => ErrorCode::OffsetOutOfRange,
        LogError::Damaged => ErrorCode::CorruptMessage,
    }
}

fn api_error(error: LogError) -> ApiError {
    ApiError::new(error_code(error), error.to_string())
}
