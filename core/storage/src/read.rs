//! Reads batches from an offset: from the tail if they are there, and else from their segment.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_machine::sync::{Promised, promise};
use ottla_machine::{Chunk, DiskErrorKind, Instant, probe};
use ottla_wire::{BATCH_HEADER_BYTES, BatchHeader, Offset};

use crate::index::{DamagedIndex, Entry, Floor};
use crate::layout::SegmentFile;
use crate::scan::{Cursor, Expect, Interest, Scan, Scanned, Visitor, WINDOW_BYTES};
use crate::segment::Segment;
use crate::{Epochs, Ledger, Log, LogError, checkpoint, compaction};

/// A log that was read in its tail this recently keeps its batches in the cache.
const FOLLOW: Duration = Duration::from_secs(5);

/// How many catch-up readers of one log go on without an index look-up.
const BOOKMARKS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// No batch at or past this offset is read.
    pub end: Offset,
    pub max_bytes: usize,
    /// Whether the first batch is read whatever its size, so that no reader is stuck behind it.
    pub oversize_first: bool,
}

/// Whole batches, of which the first holds the offset that was asked for.
#[derive(Default)]
pub struct Records {
    pub chunks: Vec<Chunk>,
    pub len: usize,
    /// From the first batch's base to the last one's end.
    pub offsets: Range<Offset>,
    /// Whether there is more to read below the end that was given.
    pub has_more: bool,
    /// Compaction has left none of these batches a record.
    pub is_hollow: bool,
}

pub enum Read {
    Ready(Records),
    /// The disk is being read. But for an oversize first batch, it gives no more than so many bytes.
    Started {
        max_bytes: usize,
        records: Promised<Result<Records, LogError>>,
    },
}

/// What a log remembers of those who read it.
#[derive(Default)]
pub(crate) struct Readers {
    last_in_tail: Cell<Option<Instant>>,
    /// Where recent reads ended: an offset, its segment, and its position there.
    bookmarks: RefCell<VecDeque<(Offset, Offset, u64)>>,
    /// So that a reader that retries does not fill the node's log.
    last_failure: Cell<Option<(Offset, u64)>>,
}

impl Read {
    pub async fn finish(self) -> Result<Records, LogError> {
        match self {
            Read::Ready(records) => Ok(records),
            Read::Started { records, .. } => records.await,
        }
    }
}

impl Readers {
    pub(crate) fn is_followed(&self, now: Instant) -> bool {
        self.last_in_tail.get().is_some_and(|last| now - last < FOLLOW)
    }

    pub(crate) fn forget_bookmarks(&self) {
        self.bookmarks.take();
    }

    fn bookmark(&self, offset: Offset, segment: Offset) -> Option<Cursor> {
        let bookmarks = self.bookmarks.borrow();
        let found = bookmarks.iter().find(|bookmark| (bookmark.0, bookmark.1) == (offset, segment));
        found.map(|&(offset, _, position)| Cursor::new(position, offset))
    }

    fn move_bookmark(&self, from: Offset, to: (Offset, Offset, u64)) {
        let mut bookmarks = self.bookmarks.borrow_mut();
        bookmarks.retain(|bookmark| bookmark.0 != from);
        bookmarks.truncate(BOOKMARKS - 1);
        bookmarks.push_front(to);
    }
}

impl ReadLimits {
    fn allow(&self, taken_bytes: usize, base: Offset, len: usize) -> bool {
        let fits = taken_bytes + len <= self.max_bytes || (taken_bytes == 0 && self.oversize_first);
        base < self.end && fits
    }
}

impl<L: Ledger> Log<L> {
    /// Whether a read from here would be [`Read::Ready`].
    pub fn is_in_memory(&self, offset: Offset) -> bool {
        offset >= self.tail.borrow().base()
    }

    pub fn read(self: &Rc<Self>, offset: Offset, limits: ReadLimits) -> Result<Read, LogError> {
        self.start_read(offset, limits, false)
    }

    /// Reads on until there is a committed record to show, since some clients never step past a
    /// reply that has none.
    pub async fn read_past_hollow(
        self: &Rc<Self>,
        mut records: Records,
        limits: ReadLimits,
    ) -> Result<Records, LogError> {
        while records.is_hollow && records.has_more {
            probe!("read passes what has been compacted away");
            let limits = ReadLimits { end: limits.end.min(self.watermark()), ..limits };
            records = self.read(records.offsets.end, limits)?.finish().await?;
        }
        Ok(records)
    }

    /// The next batches, in memory, for the node's own use.
    pub async fn copy_from(self: &Rc<Self>, offset: Offset) -> Result<Bytes, LogError> {
        let max_bytes = WINDOW_BYTES as usize;
        let limits = ReadLimits { end: self.end(), max_bytes, oversize_first: true };
        let records = self.start_read(offset, limits, true)?.finish().await?;
        let bytes = records.chunks.into_iter().map(|chunk| match chunk {
            Chunk::Bytes(bytes) => bytes,
            Chunk::File { .. } => unreachable!("a copy was asked for"),
        });
        Ok(Vec::from_iter(bytes).concat().into())
    }

    fn start_read(
        self: &Rc<Self>,
        offset: Offset,
        limits: ReadLimits,
        copies: bool,
    ) -> Result<Read, LogError> {
        self.check_readable()?;
        if self.is_cutting.get() {
            return Err(LogError::Cutting);
        }
        if offset < self.start() || offset > self.end() {
            return Err(LogError::OutOfRange);
        }
        let Some(stored) = StoredSegment::holding(self, offset) else {
            return Ok(Read::Ready(read_tail(self, offset, limits)));
        };
        if !limits.allow(0, offset, BATCH_HEADER_BYTES) {
            return Ok(Read::Ready(Records {
                has_more: offset < limits.end,
                ..Records::default()
            }));
        }
        let position =
            self.readers.bookmark(offset, stored.base).map_or(0, |cursor| cursor.position);
        let max_bytes = limits.max_bytes.min((stored.len - position) as usize);
        let swaps = self.contents.borrow().cleaned.swaps;
        let records = detach(self, async move |log: Rc<Log<L>>| {
            if log.contents.borrow().cleaned.swaps == swaps {
                return read_segment(log, stored, offset, limits, copies).await;
            }
            probe!("segment compacted under a read");
            let stored = StoredSegment::holding(&log, offset).ok_or(LogError::OutOfRange)?;
            read_segment(log, stored, offset, ReadLimits { max_bytes, ..limits }, copies).await
        });
        Ok(Read::Started { max_bytes, records })
    }
}

/// Runs a read in a flow of its own, so that a deletion or a cut waits for it even if its caller
/// is gone.
pub(crate) fn detach<L: Ledger, T: 'static, F: Future<Output = Result<T, LogError>> + 'static>(
    log: &Rc<Log<L>>,
    read: impl FnOnce(Rc<Log<L>>) -> F,
) -> Promised<Result<T, LogError>> {
    let (promise, result) = promise();
    let in_use = match log.is_cutting.get() {
        true => Err(LogError::Cutting),
        false => log.hold().ok_or(LogError::Deleted),
    };
    let read = read(log.clone());
    log.io().spawn(async move {
        promise.keep(match in_use {
            Ok(in_use) => compaction::between_swaps(&in_use.0, read).await,
            Err(error) => Err(error),
        });
    });
    result
}

fn read_tail<L: Ledger>(log: &Log<L>, offset: Offset, limits: ReadLimits) -> Records {
    log.readers.last_in_tail.set(Some(log.io().now()));
    let mut records = Records::default();
    for batch in log.tail.borrow().batches_from(offset) {
        if !limits.allow(records.len, batch.base, batch.bytes.len()) {
            records.has_more = batch.base < limits.end;
            break;
        }
        let base = if records.len == 0 { batch.base } else { records.offsets.start };
        records.is_hollow = (records.len == 0 || records.is_hollow)
            && BatchHeader::parse(&batch.bytes).is_ok_and(|header| header.record_count == 0);
        records.offsets = base..batch.end;
        records.len += batch.bytes.len();
        records.chunks.push(Chunk::Bytes(batch.bytes.clone()));
    }
    records
}

async fn read_segment<L: Ledger>(
    log: Rc<Log<L>>,
    stored: StoredSegment,
    offset: Offset,
    mut limits: ReadLimits,
    copies: bool,
) -> Result<Records, LogError> {
    probe!("catch-up read");
    // A range above the watermark may be cut and written again before a socket has taken it.
    let copy = (copies || offset >= log.watermark()).then(BytesMut::new);
    if copy.is_none() {
        limits.end = limits.end.min(log.watermark());
    }
    let epochs = log.epochs().clone();
    let slack = log.config().index_interval_bytes + BATCH_HEADER_BYTES as u64;
    let window_bytes = (limits.max_bytes as u64 + slack).min(WINDOW_BYTES);
    let reader =
        Reader { offset, limits, epochs, range: 0..0, base: offset, is_hollow: true, copy };
    let scanned = stored.scan(&log, offset, window_bytes, reader).await?;
    let Scanned { visitor: Reader { range, base, is_hollow, copy, .. }, cursor, is_damaged, file } =
        scanned;
    // What is whole before the damage is served, and the read that follows gets the error.
    let (Some(file), Expect::BaseOffset(next), false) = (file, cursor.next_batch, range.is_empty())
    else {
        let nothing = Records { has_more: true, ..Records::default() };
        return if is_damaged { Err(LogError::Damaged) } else { Ok(nothing) };
    };
    log.readers.move_bookmark(offset, (next, stored.base, range.end));
    let chunk = copy.map_or(Chunk::File { file, range }, |copy| Chunk::Bytes(copy.freeze()));
    let has_more = next < limits.end;
    Ok(Records { len: chunk.len(), chunks: vec![chunk], offsets: base..next, has_more, is_hollow })
}

struct Reader {
    offset: Offset,
    limits: ReadLimits,
    epochs: Epochs,
    range: Range<u64>,
    base: Offset,
    is_hollow: bool,
    copy: Option<BytesMut>,
}

impl Visitor for Reader {
    fn interest(&self, header: &BatchHeader) -> Interest {
        let taken_bytes = (self.range.end - self.range.start) as usize;
        if header.next_offset() <= self.offset {
            Interest::Skip
        } else if !self.limits.allow(taken_bytes, header.base_offset, header.len) {
            Interest::Stop
        } else if self.epochs.at(header.base_offset) != Some(header.leader_epoch) {
            Interest::Damaged
        } else {
            Interest::Read
        }
    }

    fn read(&mut self, position: u64, header: &BatchHeader, batch: &[u8]) -> ControlFlow<()> {
        if self.range.is_empty() {
            (self.range.start, self.base) = (position, header.base_offset);
        }
        self.range.end = position + batch.len() as u64;
        self.is_hollow &= header.record_count == 0;
        self.copy.iter_mut().for_each(|copy| copy.extend_from_slice(batch));
        ControlFlow::Continue(())
    }
}

/// The part of a segment that has left the tail.
#[derive(Clone, Copy)]
pub(crate) struct StoredSegment {
    pub(crate) base: Offset,
    pub(crate) end: Offset,
    len: u64,
}

impl StoredSegment {
    /// The one with the first record at or after this offset, unless that record is in the tail.
    pub(crate) fn holding<L: Ledger>(log: &Log<L>, offset: Offset) -> Option<StoredSegment> {
        let tail = log.tail.borrow();
        if offset >= tail.base() {
            return None;
        }
        let &Segment { base, end, len, .. } = log.contents.borrow().segments_from(offset).next()?;
        let (end, len) = match tail.first() {
            Some(first) if first.segment == base => (first.base, first.position),
            _ => (end, len),
        };
        (len > 0).then_some(StoredSegment { base, end, len })
    }

    /// Walks the segment from shortly before this offset.
    pub(crate) async fn scan<L: Ledger, V: Visitor>(
        self,
        log: &Log<L>,
        offset: Offset,
        window_bytes: u64,
        visitor: V,
    ) -> Result<Scanned<V>, LogError> {
        let from = self.locate(log, offset).await;
        let path = SegmentFile::Log.path(&log.folder(), self.base);
        let scan = Scan { path: path.as_path().into(), from, end: self.len, window_bytes };
        let scanned = scan.run(log.io().disk(), visitor).await;
        log.check_readable()?;
        let is_news =
            |at| log.readers.last_failure.replace(Some((self.base, at))) != Some((self.base, at));
        // The log may start past its stored part, and still within it.
        let is_deleted =
            || log.contents.borrow().segments_from(log.start()).all(|it| it.base > self.base);
        match scanned {
            Err(_) if is_deleted() => {
                probe!("segment deleted under a read");
                Err(LogError::OutOfRange)
            }
            Err(error) => {
                if is_news(from.position) {
                    tracing::error!("{error}");
                }
                log.handle_rot();
                let is_gone = error.kind == DiskErrorKind::NotFound;
                Err(if is_gone { LogError::Damaged } else { LogError::Offline })
            }
            Ok(mut scanned) => {
                // No batch follows the last to show that its header was right to skip it.
                let Cursor { position, .. } = scanned.cursor;
                scanned.is_damaged |=
                    position == self.len && scanned.cursor != Cursor::new(position, self.end);
                if scanned.is_damaged && is_news(scanned.cursor.position) {
                    probe!("read meets damage");
                    log.handle_rot();
                    let batch = match scanned.cursor.next_batch {
                        Expect::BaseOffset(offset) => format!("starts at offset {offset}"),
                        Expect::LastOffset(offset) => format!("ends at offset {offset}"),
                    };
                    tracing::error!(
                        "{path:?} is damaged at byte {position}, and the batch that {batch} is not \
                         served; unless another replica has it, restore the file, or have consumers \
                         seek past it"
                    );
                }
                Ok(scanned)
            }
        }
    }

    async fn locate<L: Ledger>(self, log: &Log<L>, offset: Offset) -> Cursor {
        if let Some(cursor) = log.readers.bookmark(offset, self.base) {
            return cursor;
        }
        let key = (offset.max(self.base) - self.base) as u64;
        let floor = |segment: &Segment| segment.offsets.floor(key);
        match self.look_up(log, SegmentFile::OffsetIndex, key, floor).await {
            None => Cursor::new(0, self.base),
            Some(Entry { key, value }) => Cursor {
                position: value.into(),
                next_batch: Expect::LastOffset(self.base + key as i64),
            },
        }
    }

    /// The last index entry at or below a key. An index only saves time, so one that cannot be
    /// read gives no entry and no error.
    pub(crate) async fn look_up<L: Ledger, const KEY_BYTES: usize>(
        self,
        log: &Log<L>,
        file: SegmentFile,
        key: u64,
        floor: impl FnOnce(&Segment) -> Floor<KEY_BYTES>,
    ) -> Option<Entry> {
        let stored = match log.contents.borrow_mut().segment_mut(self.base) {
            Some(segment) if !segment.has_damaged_index => match floor(segment) {
                Floor::Known(entry) => return entry,
                Floor::InFile(stored) => stored,
            },
            _ => return None,
        };
        let path = file.path(&log.folder(), self.base);
        let search = move |file: &[u8]| stored.floor(file, key);
        match log.io().disk().inspect(path.as_path(), 0..stored.len, search).await {
            Ok((Ok(entry), _)) => return entry,
            Ok((Err(DamagedIndex), _)) => {}
            Err(error) if error.kind == DiskErrorKind::NotFound => {}
            Err(_) => return None,
        }
        if let Some(segment) = log.contents.borrow_mut().segment_mut(self.base)
            && !std::mem::replace(&mut segment.has_damaged_index, true)
        {
            probe!("index is damaged");
            tracing::warn!("{path:?} is damaged; reads do without it, and a restart rebuilds it");
            checkpoint::handle_change(log);
        }
        None
    }
}
