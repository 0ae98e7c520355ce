//! The future folder of a log that is being moved, and how the log's files get there.
//!
//! But for a cut, those files only grow or go. So it is enough to know how much of each is copied.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use ottla_machine::{DiskError, DiskErrorKind, FilePath, WriteMode, probe};
use ottla_wire::{BATCH_HEADER_BYTES, BatchHeader, Offset};

use super::Halt;
use crate::directory::Directory;
use crate::folder::LogId;
use crate::layout::{self, SegmentFile};
use crate::scan::{Cursor, Interest, Scan, Visitor};
use crate::{Epochs, Ledger, Log};

/// A copy is synced after so many steps, so that no one sync keeps the disk from its commits.
const STEPS_PER_SYNC: u64 = 16;

pub(super) struct FutureFolder<L: Ledger> {
    pub(super) log: Rc<Log<L>>,
    pub(super) target: Rc<Directory<L>>,
    pub(super) id: LogId,
    pub(super) folder: FilePath,
    /// The name that the folder gets at the switch.
    pub(super) final_folder: FilePath,
    lens: BTreeMap<(Offset, SegmentFile), u64>,
    /// The offset after the last batch that is copied.
    end: Offset,
    unsynced: BTreeSet<FilePath>,
    unsynced_bytes: u64,
}

/// Part of one of the log's files that the copy lacks.
struct Gap {
    base: Offset,
    file: SegmentFile,
    from: u64,
    to: u64,
}

impl<L: Ledger> FutureFolder<L> {
    pub(super) fn new(log: &Rc<Log<L>>, target: &Rc<Directory<L>>) -> FutureFolder<L> {
        let (id, old) = (LogId { moves: log.id().moves + 1, ..log.id() }, log.folder());
        let final_folder = target.path.join(old.file_name().expect("a folder has a name"));
        let (lens, end, unsynced, unsynced_bytes) = Default::default();
        FutureFolder {
            log: log.clone(),
            target: target.clone(),
            id,
            folder: layout::future_folder(&final_folder, id).into(),
            final_folder: final_folder.into(),
            lens,
            end,
            unsynced,
            unsynced_bytes,
        }
    }

    pub(super) fn check(&self) -> Result<(), Halt> {
        super::check(&self.log, &self.target)
    }

    /// A creation that was cut short may have left a folder of the final name.
    pub(super) async fn create(&self) -> Result<(), Halt> {
        self.check()?;
        let (disk, _in_use) = (self.log.io().disk(), self.log.hold());
        self.judge(disk.remove(self.final_folder.clone()).await)?;
        self.judge(disk.create_directory(self.folder.clone()).await)
    }

    pub(super) async fn discard(&self) {
        if self.target.check_online().is_ok() {
            _ = self.judge(self.log.io().disk().remove(self.folder.clone()).await);
        }
    }

    /// How much of the log's files is yet to be copied.
    pub(super) fn missing_bytes(&self) -> u64 {
        self.gaps().iter().map(|gap| gap.to - gap.from).sum()
    }

    /// Copies about this much, or one batch if that is more, and says how much it was.
    pub(super) async fn step(&mut self, max_bytes: u64) -> Result<u64, Halt> {
        self.drop_deleted_segments().await?;
        self.check()?;
        let Some(gap) = self.gaps().into_iter().next() else { return Ok(0) };
        let (len, bytes) = match gap.file {
            SegmentFile::Log => {
                self.read_batches(&gap, max_bytes).await.map(|bytes| (bytes.len() as u64, bytes))?
            }
            _ => self.read_index(&gap, max_bytes).await,
        };
        let path = gap.file.path(&self.folder, gap.base).into();
        self.write(path, gap.from, vec![bytes]).await?;
        self.lens.insert((gap.base, gap.file), gap.from + len);
        let batches = self.lens.iter().filter(|((_, file), _)| *file == SegmentFile::Log);
        self.log.relocation.copied.set((batches.map(|(_, len)| len).sum(), self.end));
        self.unsynced_bytes += len;
        if self.unsynced_bytes >= STEPS_PER_SYNC * self.target.limits.write_bytes {
            self.sync().await?;
        }
        Ok(len)
    }

    /// Leaves the copy just as the log's files are, if those stand still.
    pub(super) async fn finish(&mut self) -> Result<(), Halt> {
        while self.step(self.target.limits.write_bytes).await? > 0 {}
        Ok(())
    }

    pub(super) async fn write(
        &mut self,
        path: FilePath,
        position: u64,
        chunks: Vec<Bytes>,
    ) -> Result<(), Halt> {
        self.unsynced.insert(path.clone());
        self.judge(self.log.io().disk().write(path, position, chunks, WriteMode::Cached).await)
    }

    pub(super) async fn sync(&mut self) -> Result<(), Halt> {
        self.unsynced_bytes = 0;
        let files = std::mem::take(&mut self.unsynced).into_iter();
        self.judge(self.log.io().disk().sync(files.chain([self.folder.clone()])).await)
    }

    /// A copy does not wait for room: it would keep the target's own logs from having any.
    pub(super) fn judge(&self, outcome: Result<(), DiskError>) -> Result<(), Halt> {
        outcome.map_err(|error| {
            if error.kind != DiskErrorKind::Full {
                self.target.fail(&error);
            }
            Halt::Failed(error.to_string())
        })
    }

    /// In order of offset.
    fn gaps(&self) -> Vec<Gap> {
        let (contents, tail) = (self.log.contents.borrow(), self.log.tail.borrow());
        let unwritten = tail.batches_from(tail.written()).next();
        let mut gaps = Vec::new();
        for segment in &contents.segments {
            for file in SegmentFile::ALL {
                let base = segment.base;
                let to = match unwritten.filter(|_| file == SegmentFile::Log) {
                    Some(first) if first.segment == base => first.position,
                    Some(first) if first.segment < base => 0,
                    _ => segment.file_len(file),
                };
                let from = self.lens.get(&(base, file)).copied().unwrap_or(0);
                gaps.extend((from < to).then_some(Gap { base, file, from, to }));
            }
        }
        gaps
    }

    fn is_deleted(&self, base: Offset) -> bool {
        base < self.log.contents.borrow().segments[0].base
    }

    async fn drop_deleted_segments(&mut self) -> Result<(), Halt> {
        while let Some(&(base, file)) = self.lens.keys().next().filter(|it| self.is_deleted(it.0)) {
            probe!("segment deleted under a move");
            let path = FilePath::from(file.path(&self.folder, base));
            self.lens.remove(&(base, file));
            self.unsynced.remove(&path);
            self.judge(self.log.io().disk().remove(path).await)?;
        }
        Ok(())
    }

    /// Checks them as any read does. Gives none if the segment has been deleted meanwhile.
    async fn read_batches(&mut self, gap: &Gap, max_bytes: u64) -> Result<Bytes, Halt> {
        let (log, _in_use) = (&self.log, self.log.hold());
        let path = FilePath::from(gap.file.path(&log.folder(), gap.base));
        let next = if gap.from == 0 { gap.base } else { self.end };
        let (from, window_bytes) =
            (Cursor::new(gap.from, next), max_bytes.max(BATCH_HEADER_BYTES as u64));
        let (epochs, start) = (log.epochs().clone(), log.start());
        let reader = Reader { max_bytes, epochs, start, end: next, bytes: BytesMut::new() };
        let scan = Scan { path: path.clone(), from, end: gap.to, window_bytes };
        let cause = match scan.run(log.io().disk(), reader).await {
            _ if self.is_deleted(gap.base) => return Ok(Bytes::new()),
            Ok(scanned) if !scanned.is_damaged => {
                self.end = scanned.visitor.end;
                return Ok(scanned.visitor.bytes.freeze());
            }
            Ok(scanned) => format!("{path:?} is damaged at byte {}", scanned.cursor.position),
            Err(error) => error.to_string(),
        };
        probe!("move between directories meets damage");
        log.handle_rot();
        Err(Halt::Failed(cause))
    }

    /// Gives how much was to be read, and what could be. The index's checksum goes with the log, so
    /// a bad copy is found out like a bad original.
    async fn read_index(&self, gap: &Gap, max_bytes: u64) -> (u64, Bytes) {
        let (path, _in_use) = (gap.file.path(&self.log.folder(), gap.base), self.log.hold());
        let len = max_bytes.min(gap.to - gap.from);
        let disk = self.log.io().disk();
        let read = disk.inspect(path, gap.from..gap.from + len, Bytes::copy_from_slice).await;
        (len, read.map(|(bytes, _)| bytes).unwrap_or_default())
    }
}

struct Reader {
    max_bytes: u64,
    epochs: Epochs,
    /// The epochs below this may have been forgotten.
    start: Offset,
    end: Offset,
    bytes: BytesMut,
}

impl Visitor for Reader {
    fn interest(&self, header: &BatchHeader) -> Interest {
        let has_its_epoch = self.epochs.at(header.base_offset) == Some(header.leader_epoch);
        if !self.bytes.is_empty() && (self.bytes.len() + header.len) as u64 > self.max_bytes {
            Interest::Stop
        } else if has_its_epoch || header.next_offset() <= self.start {
            Interest::Read
        } else {
            Interest::Damaged
        }
    }

    fn read(&mut self, _: u64, header: &BatchHeader, batch: &[u8]) -> ControlFlow<()> {
        self.bytes.extend_from_slice(batch);
        self.end = header.next_offset();
        ControlFlow::Continue(())
    }
}
