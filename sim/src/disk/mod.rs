//! A host's disks, as kind as [`DiskOp`] promises and no kinder.
//!
//! An operation is started, takes effect, and ends, in three calls. The caller chooses when, and
//! so in what order. Where the core breaks its side of the contract, the model panics.

mod file;
mod file_system;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ottla_machine::{
    BLOCK_BYTES, DiskError, DiskErrorKind, DiskOp, DiskOutput, FilePath, OpenFile, WriteMode,
};
use tracing::{info, trace};

use self::file_system::{FileSystem, Refusal};
use crate::Dice;

const BROKEN: Refusal = (DiskErrorKind::Other, "input/output error");

pub struct Disk {
    files: FileSystem,
    dice: Dice,
    in_flight: BTreeMap<Operation, InFlight>,
    started: u64,
    /// A failure to come, and how many operations of its kind pass first.
    armed: Option<(Failure, u64)>,
    has_failed: bool,
}

/// An operation in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Operation(u64);

/// The kinds of operation that can meet an I/O error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Sync,
    Write,
    Read,
}

struct InFlight {
    /// `None` once it has taken effect.
    op: Option<DiskOp>,
    claim: Option<(FilePath, Claim)>,
}

/// Two things that must not happen to one file at once: a mapped page that is cut off kills the
/// process that touches it.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Inspects,
    Shortens,
}

impl Disk {
    pub(crate) fn new(volumes: &[PathBuf], mut dice: Dice) -> Disk {
        let mut files = FileSystem::default();
        files.has_quotas = dice.chance(0.5);
        volumes.iter().for_each(|volume| files.mount(volume));
        Disk { files, dice, in_flight: BTreeMap::new(), started: 0, armed: None, has_failed: false }
    }

    /// Makes one operation fail, after this many of its kind have passed.
    pub fn fail(&mut self, failure: Failure, after: u64) {
        self.armed = Some((failure, after));
    }

    /// Calls off a failure that has not happened yet.
    pub fn spare(&mut self) {
        self.armed = None;
    }

    /// Leaves this much room on the volume that holds the path. Removing files makes more.
    pub fn fill(&mut self, path: &Path, room_bytes: usize) {
        info!(target: "fault", "the volume of {path:?} has room for {room_bytes} more bytes");
        self.files.fill(path, room_bytes);
    }

    pub fn make_room(&mut self) {
        if self.is_filled() {
            info!("every volume has room again");
            self.files.make_room();
        }
    }

    pub fn is_filled(&self) -> bool {
        self.files.is_filled()
    }

    /// Whether the running process has been given an I/O error.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Every file's path, in order.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.walk(Path::new("/"))
    }

    pub fn contents(&mut self, path: &Path) -> Option<&[u8]> {
        self.files.file(path).ok().map(|file| file.contents())
    }

    /// Changes a synced byte behind the core's back.
    pub fn flip_bit(&mut self, path: &Path, position: usize) {
        info!(target: "fault", "a bit flips at byte {position} of {path:?}");
        let bit = self.dice.range(0..8);
        self.files.file(path).expect("only a file can rot").flip_bit(position, bit);
    }

    /// Removes a file or a folder behind the core's back.
    pub fn remove(&mut self, path: &Path) {
        info!(target: "fault", "{path:?} is removed");
        self.files.remove(path);
        path.parent().inspect(|parent| _ = self.files.sync(parent));
    }

    /// Cuts a file short behind the core's back.
    pub fn shorten(&mut self, path: &Path, len: usize) {
        info!(target: "fault", "{path:?} is cut to {len} bytes");
        let file = self.files.file(path).expect("only a file can be cut short");
        file.resize(len);
        file.sync();
    }

    pub(crate) fn start(&mut self, op: DiskOp) -> Operation {
        let claim = match &op {
            DiskOp::Inspect { path, .. } => Some((path.clone(), Claim::Inspects)),
            DiskOp::Truncate { path, len } => {
                let shortens = self.contents(path).is_some_and(|old| old.len() as u64 > *len);
                shortens.then(|| (path.clone(), Claim::Shortens))
            }
            DiskOp::Write { path, position, chunks, mode: WriteMode::Through } => {
                self.check_write_through(path, *position as usize, chunks);
                None
            }
            _ => None,
        };
        if let Some((path, claim)) = &claim {
            let mut others = self.in_flight.values().filter_map(|other| other.claim.as_ref());
            let clash = others.any(|(other_path, other)| other_path == path && other != claim);
            assert!(!clash, "the core shortened {path:?} while inspecting it");
        }
        self.started += 1;
        self.in_flight.insert(Operation(self.started), InFlight { op: Some(op), claim });
        Operation(self.started)
    }

    pub(crate) fn take_effect(&mut self, operation: Operation) -> Result<DiskOutput, DiskError> {
        let op = self.in_flight.get_mut(&operation).and_then(|in_flight| in_flight.op.take());
        let op = op.expect("an operation takes effect once");
        let what = describe(&op);
        let result = match self.failure_of(&op) {
            Some(failure) => {
                info!(target: "fault", "an I/O error ({failure:?}) meets: {what}");
                self.botch(op, failure);
                Err(BROKEN)
            }
            None => self.apply(op),
        };
        trace!("{what}: {}", result.as_ref().map_or_else(|(_, cause)| *cause, |_| "done"));
        result
            .map_err(|(kind, cause)| DiskError { kind, message: format!("cannot {what}: {cause}") })
    }

    pub(crate) fn end(&mut self, operation: Operation) {
        self.in_flight.remove(&operation);
    }

    /// What the file holds now, which need not be what it held when it was inspected.
    pub(crate) fn read(&self, file: &OpenFile, range: Range<u64>) -> Option<&[u8]> {
        self.files.read(file, range.start as usize..range.end as usize)
    }

    /// How much of a file is synced, or zero if it is open.
    pub(crate) fn len_at_rest(&mut self, path: &Path) -> usize {
        let is_open = self.files.is_open(path);
        self.files.file(path).ok().filter(|_| !is_open).map_or(0, |file| file.settled_len())
    }

    /// Each operation in flight happens, partly happens or does not. The cache survives.
    pub(crate) fn end_process(&mut self) {
        let in_flight = std::mem::take(&mut self.in_flight).into_values();
        let mut ops: Vec<_> = in_flight.filter_map(|in_flight| in_flight.op).collect();
        self.dice.shuffle(&mut ops);
        for op in ops {
            let what = describe(&op);
            match self.dice.range(0..3) {
                0 => trace!("{what}: never happens"),
                1 => {
                    trace!("{what}: partly happens");
                    self.apply_partly(op);
                }
                _ => {
                    trace!("{what}: happens unseen");
                    _ = self.apply(op);
                }
            }
        }
        self.files.end_process();
        self.armed = None;
        self.has_failed = false;
    }

    pub(crate) fn cut_power(&mut self) {
        self.end_process();
        self.files.cut_power(&mut self.dice);
    }

    fn check_write_through(&mut self, path: &Path, position: usize, chunks: &[Bytes]) {
        let len: usize = chunks.iter().map(Bytes::len).sum();
        assert!(
            position.is_multiple_of(BLOCK_BYTES) && len.is_multiple_of(BLOCK_BYTES),
            "the core wrote {len} bytes through at {position} of {path:?}, not in whole blocks"
        );
        let settled = self.files.file(path).map_or(0, |file| file.settled_len());
        assert!(
            position + len <= settled,
            "the core wrote through past the {settled} allocated and synced bytes of {path:?}"
        );
    }

    fn failure_of(&mut self, op: &DiskOp) -> Option<Failure> {
        let (failure, after) = self.armed.as_mut()?;
        let applies = match (*failure, op) {
            (Failure::Sync, DiskOp::Write { mode, .. }) => *mode != WriteMode::Cached,
            (Failure::Sync, DiskOp::Sync { .. })
            | (Failure::Write, DiskOp::Write { .. })
            | (Failure::Read, DiskOp::Inspect { .. }) => true,
            _ => false,
        };
        if applies && *after == 0 {
            self.has_failed = true;
            return self.armed.take().map(|(failure, _)| failure);
        }
        *after -= u64::from(applies);
        None
    }

    fn apply(&mut self, op: DiskOp) -> Result<DiskOutput, Refusal> {
        let Disk { files, dice, .. } = self;
        match op {
            DiskOp::Lock { path } => {
                files.create(&path, dice)?;
                files.lock(&path)?;
            }
            DiskOp::CreateDirectory { path } => files.create_directory(&path)?,
            DiskOp::List { path } => {
                let mut entries = files.list(&path)?;
                dice.shuffle(&mut entries);
                return Ok(DiskOutput::Entries(entries));
            }
            DiskOp::Write { path, position, chunks, mode: WriteMode::Through } => {
                files.file(&path)?.write_through(position as usize, chunks.concat().into());
            }
            DiskOp::Write { path, position, chunks, mode } => {
                files.create(&path, dice)?;
                files.write(&path, position as usize, chunks.concat().into())?;
                if mode == WriteMode::Synced {
                    files.sync(&path)?;
                }
            }
            DiskOp::Allocate { path, len } => {
                files.create(&path, dice)?;
                files.allocate(&path, len as usize)?;
            }
            DiskOp::Truncate { path, len } => files.create(&path, dice)?.resize(len as usize),
            DiskOp::Sync { paths } => paths.iter().try_for_each(|path| files.sync(path))?,
            DiskOp::Rename { from, to } => files.rename(&from, &to)?,
            DiskOp::Remove { path } => files.remove(&path),
            DiskOp::Inspect { path, range, inspector } => {
                let contents = files.file(&path)?.contents();
                let end = range.end.min(contents.len() as u64);
                let value = inspector(&contents[range.start.min(end) as usize..end as usize]);
                return Ok(DiskOutput::Inspected { value, file: files.open(&path)? });
            }
            DiskOp::Space { path } => return files.space(&path).map(DiskOutput::Space),
        }
        Ok(DiskOutput::Done)
    }

    /// Does some of an operation that has several steps. Nobody hears whether they succeed.
    fn apply_partly(&mut self, op: DiskOp) {
        let Disk { files, dice, .. } = self;
        match op {
            DiskOp::Write { path, position, chunks, .. } => {
                let (start, bytes) = (position as usize, Bytes::from(chunks.concat()));
                let cut = dice.range(0..=bytes.len());
                let (len, kept) = dice.pick(&[(bytes.len(), 1.0), (cut, 1.0), (bytes.len(), 0.7)]);
                _ = files.create(&path, dice);
                for sector in file::sectors(start..start + len).filter(|_| dice.chance(kept)) {
                    let piece = bytes.slice(sector.start - start..sector.end - start);
                    _ = files.write(&path, sector.start, piece);
                }
            }
            DiskOp::Allocate { path, len } => {
                _ = files.create(&path, dice);
                _ = files.allocate(&path, dice.range(0..=len as usize));
            }
            DiskOp::Truncate { path, .. } => _ = files.create(&path, dice),
            DiskOp::Sync { paths } => {
                paths.iter().filter(|_| dice.chance(0.5)).for_each(|path| _ = files.sync(path));
            }
            DiskOp::CreateDirectory { path } => {
                path.parent().inspect(|parent| _ = files.create_directory(parent));
            }
            DiskOp::Remove { path } => {
                let doomed = files.walk(&path).into_iter().filter(|_| dice.chance(0.5));
                doomed.for_each(|path| files.remove(&path));
            }
            _ => {}
        }
    }

    /// Does what an operation that reports an I/O error may have done.
    fn botch(&mut self, op: DiskOp, failure: Failure) {
        let unwritten = match (failure, op) {
            (Failure::Sync, DiskOp::Sync { paths }) => paths,
            (Failure::Sync, DiskOp::Write { path, position, chunks, .. }) => {
                let mode = WriteMode::Cached;
                _ = self.apply(DiskOp::Write { path: path.clone(), position, chunks, mode });
                vec![path]
            }
            (_, op) => return self.apply_partly(op),
        };
        for path in unwritten {
            if let Ok(file) = self.files.file(&path) {
                file.fail_sync(&mut self.dice);
            }
        }
    }
}

/// Reads on from "cannot".
fn describe(op: &DiskOp) -> String {
    match op {
        DiskOp::Lock { path } => format!("lock {}", path.display()),
        DiskOp::CreateDirectory { path } => format!("create {}", path.display()),
        DiskOp::List { path } => format!("list {}", path.display()),
        DiskOp::Write { path, position, chunks, mode } => {
            let end = position + chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
            format!("write {position}..{end} of {} ({mode:?})", path.display())
        }
        DiskOp::Allocate { path, len } => format!("allocate {len} bytes of {}", path.display()),
        DiskOp::Truncate { path, len } => format!("truncate {} to {len}", path.display()),
        DiskOp::Sync { paths } => format!("sync {paths:?}"),
        DiskOp::Rename { from, to } => format!("rename {} to {}", from.display(), to.display()),
        DiskOp::Remove { path } => format!("remove {}", path.display()),
        DiskOp::Inspect { path, range, .. } => format!("read {range:?} of {}", path.display()),
        DiskOp::Space { path } => format!("measure {}", path.display()),
    }
}
