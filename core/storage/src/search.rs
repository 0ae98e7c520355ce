//! Finds records by their timestamps.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use ottla_wire::{BatchError, BatchHeader, LeaderEpoch, Offset, Timestamp, find_timestamp};

use crate::layout::SegmentFile;
use crate::read::{StoredSegment, detach};
use crate::scan::{Interest, Visitor};
use crate::segment::Segment;
use crate::{Ledger, Log, LogError};

/// An index entry is rarely more than a batch or two from the record.
const WINDOW_BYTES: u64 = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub leader_epoch: Option<LeaderEpoch>,
}

impl<L: Ledger> Log<L> {
    /// The first record below `end` whose timestamp is at least this.
    pub async fn find_time(
        self: &Rc<Self>,
        at_least: Timestamp,
        end: Offset,
    ) -> Result<Option<Found>, LogError> {
        let offsets = self.start()..end;
        detach(self, |log| search(log, at_least, offsets)).await
    }

    /// The first record with the greatest timestamp among the segments that the log still has.
    /// It may not be committed yet, and as in Kafka it may lie below the log's start.
    pub async fn find_greatest_time(self: &Rc<Self>) -> Result<Option<Found>, LogError> {
        loop {
            self.check_readable()?;
            let start = self.start();
            let greatest = (self.contents.borrow().segments_from(start))
                .filter_map(|segment| Some((segment.greatest?.timestamp, Reverse(segment.base))))
                .max();
            let Some((timestamp, Reverse(base))) = greatest else { return Ok(None) };
            let offsets = base..self.end();
            let found = detach(self, |log| search(log, timestamp, offsets)).await?;
            // If that segment was deleted under the search, another now has the greatest.
            if found.is_some() || self.start() == start {
                return Ok(found);
            }
        }
    }
}

async fn search<L: Ledger>(
    log: Rc<Log<L>>,
    at_least: Timestamp,
    offsets: Range<Offset>,
) -> Result<Option<Found>, LogError> {
    let mut finder = Finder { at_least, offsets, found: Ok(None) };
    while finder.found == Ok(None) {
        log.check_readable()?;
        let is_late_enough = |segment: &&Segment| {
            segment.greatest.is_some_and(|greatest| greatest.timestamp >= at_least)
        };
        let from = finder.offsets.start;
        let base = log.contents.borrow().segments_from(from).find(is_late_enough).map(|s| s.base);
        let Some(from) = base.map(|base| base.max(from)).filter(|from| *from < finder.offsets.end)
        else {
            break;
        };
        let Some(stored) = StoredSegment::holding(&log, from) else {
            finder.search_tail(&log);
            break;
        };
        finder = match search_segment(&log, stored, from, finder.clone()).await {
            Err(LogError::OutOfRange) => finder,
            searched => searched?,
        };
        finder.offsets.start = stored.end;
    }
    let found = finder.found.map_err(|_| LogError::Damaged)?;
    let epochs = log.epochs();
    Ok(found.map(|(offset, timestamp)| Found {
        offset,
        timestamp,
        leader_epoch: epochs.at(offset),
    }))
}

async fn search_segment<L: Ledger>(
    log: &Log<L>,
    stored: StoredSegment,
    mut from: Offset,
    finder: Finder,
) -> Result<Finder, LogError> {
    // Every record up to an entry's offset is no later than its key.
    if let Ok(key) = u64::try_from(finder.at_least.0.saturating_sub(1)) {
        let floor = |segment: &Segment| segment.times.floor(key);
        if let Some(entry) = stored.look_up(log, SegmentFile::TimeIndex, key, floor).await {
            from = from.max(stored.base + i64::from(entry.value) + 1);
        }
    }
    if from >= stored.end {
        return Ok(finder);
    }
    let scanned = stored.scan(log, from, WINDOW_BYTES, finder).await?;
    if scanned.is_damaged { Err(LogError::Damaged) } else { Ok(scanned.visitor) }
}

#[derive(Clone)]
struct Finder {
    at_least: Timestamp,
    offsets: Range<Offset>,
    found: Result<Option<(Offset, Timestamp)>, BatchError>,
}

impl Finder {
    fn search_tail<L: Ledger>(&mut self, log: &Log<L>) {
        for batch in log.tail.borrow().batches_from(self.offsets.start) {
            let header = BatchHeader::parse(&batch.bytes).expect("the tail holds admitted batches");
            if batch.base >= self.offsets.end || self.read(0, &header, &batch.bytes).is_break() {
                break;
            }
        }
    }
}

impl Visitor for Finder {
    /// A batch that seems too early is checked all the same, since its header may be what rotted.
    fn interest(&self, header: &BatchHeader) -> Interest {
        if header.base_offset >= self.offsets.end {
            Interest::Stop
        } else if header.next_offset() <= self.offsets.start {
            Interest::Skip
        } else {
            Interest::Read
        }
    }

    fn read(&mut self, _: u64, header: &BatchHeader, batch: &[u8]) -> ControlFlow<()> {
        if header.max_timestamp >= self.at_least {
            self.found = find_timestamp(batch, self.at_least, self.offsets.start);
        }
        if self.found == Ok(None) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}
