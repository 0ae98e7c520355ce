//! Walks a segment's batches away from the shard's thread, checking each that is wanted.
//!
//! A batch's checksum leaves out its base offset, its length and its leader epoch. The walk checks
//! the first by continuity and the second by the checksum's reach; visitors check the third.

use std::ops::ControlFlow;

use ottla_machine::{Disk, DiskError, FilePath, OpenFile};
use ottla_wire::{BATCH_HEADER_BYTES, BatchHeader, Offset};

/// How much is mapped at a time by a walk that may be long.
pub(crate) const WINDOW_BYTES: u64 = 4 * 1024 * 1024;

/// A place between two batches of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) position: u64,
    pub(crate) next_batch: Expect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expect {
    BaseOffset(Offset),
    /// This is what the offset index knows of a batch.
    LastOffset(Offset),
}

pub(crate) enum Interest {
    Skip,
    Read,
    Stop,
    /// The header cannot be right.
    Damaged,
}

pub(crate) trait Visitor: Send + 'static {
    /// May be asked twice of one batch.
    fn interest(&self, header: &BatchHeader) -> Interest;

    /// Is given a batch that is whole.
    fn read(&mut self, position: u64, header: &BatchHeader, batch: &[u8]) -> ControlFlow<()>;
}

pub(crate) struct Scan {
    pub(crate) path: FilePath,
    pub(crate) from: Cursor,
    /// Whole batches are expected up to this position.
    pub(crate) end: u64,
    pub(crate) window_bytes: u64,
}

pub(crate) struct Scanned<V> {
    pub(crate) visitor: V,
    /// Before the first batch that was neither skipped nor read.
    pub(crate) cursor: Cursor,
    /// The walk ended because what is at the cursor is not the batch that belongs there.
    pub(crate) is_damaged: bool,
    pub(crate) file: Option<OpenFile>,
}

enum Pause {
    Stopped,
    Damaged,
    /// The window ends before so many bytes from the cursor.
    Needs(usize),
}

impl Cursor {
    pub(crate) fn new(position: u64, base_offset: Offset) -> Cursor {
        Cursor { position, next_batch: Expect::BaseOffset(base_offset) }
    }
}

impl Scan {
    pub(crate) async fn run<V: Visitor>(
        self,
        disk: Disk<'_>,
        visitor: V,
    ) -> Result<Scanned<V>, DiskError> {
        let mut scanned = Scanned { visitor, cursor: self.from, is_damaged: false, file: None };
        let mut needed = BATCH_HEADER_BYTES as u64;
        while scanned.cursor.position < self.end {
            let start = scanned.cursor.position;
            if start + needed > self.end {
                scanned.is_damaged = true;
                break;
            }
            let window = start..self.end.min(start + self.window_bytes.max(needed));
            let window_len = (window.end - start) as usize;
            let inspect = move |bytes: &[u8]| {
                let pause = match walk(bytes, &mut scanned.cursor, &mut scanned.visitor) {
                    Pause::Needs(_) if bytes.len() < window_len => Pause::Damaged,
                    pause => pause,
                };
                (scanned, pause)
            };
            let ((walked, pause), file) = disk.inspect(self.path.clone(), window, inspect).await?;
            let is_damaged = matches!(pause, Pause::Damaged);
            scanned = Scanned { is_damaged, file: Some(file), ..walked };
            let Pause::Needs(bytes) = pause else { break };
            needed = bytes as u64;
        }
        scanned.is_damaged |= scanned.cursor.position > self.end;
        Ok(scanned)
    }
}

fn walk(mut bytes: &[u8], cursor: &mut Cursor, visitor: &mut impl Visitor) -> Pause {
    while bytes.len() >= BATCH_HEADER_BYTES {
        let Ok(header) = BatchHeader::parse(bytes) else { return Pause::Damaged };
        let is_expected = match cursor.next_batch {
            Expect::BaseOffset(offset) => header.base_offset == offset,
            Expect::LastOffset(offset) => header.last_offset() == offset,
        };
        let mut next = ControlFlow::Continue(());
        match if is_expected { visitor.interest(&header) } else { Interest::Damaged } {
            Interest::Skip => {}
            Interest::Stop => return Pause::Stopped,
            Interest::Damaged => return Pause::Damaged,
            Interest::Read => match bytes.get(..header.len) {
                None => return Pause::Needs(header.len),
                Some(batch) if BatchHeader::parse_checked(batch).is_err() => return Pause::Damaged,
                Some(batch) => next = visitor.read(cursor.position, &header, batch),
            },
        }
        *cursor = Cursor::new(cursor.position + header.len as u64, header.next_offset());
        if next.is_break() {
            return Pause::Stopped;
        }
        bytes = bytes.get(header.len..).unwrap_or_default();
    }
    Pause::Needs(BATCH_HEADER_BYTES)
}
