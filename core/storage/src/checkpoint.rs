//! Checkpoints: sync the segments, save what is known of every log, and so free the journal.
//!
//! Start-up writes one for the whole directory. Each shard then keeps one of its own, which stands
//! in for the first as far as that shard's logs go.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use ottla_machine::format::{Format, FormatError};
use ottla_machine::sync::{Budget, Promised, Share, Signal};
use ottla_machine::{FilePath, probe};
use ottla_wire::Offset;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::contents::Contents;
use crate::directory::{Condition, Directory, Offline};
use crate::folder::LogId;
use crate::journal::BootId;
use crate::layout::{self, SegmentFile};
use crate::log::Stage;
use crate::{Ledger, Log, commit, write_behind};

const HEADER: Format = Format { magic: *b"OtCk", version: 1 };
const LOG: Format = Format { magic: *b"OtLg", version: 1 };

/// A change waits no longer than this for a checkpoint.
const INTERVAL: Duration = Duration::from_secs(30);

/// After a burst, this long without an append is a good moment for one.
const LULL: Duration = Duration::from_millis(500);

const CUTS_AT_ONCE: usize = 16;

/// Heads the checkpoint that start-up writes.
#[derive(Serialize, Deserialize)]
pub(crate) struct StartHeader {
    /// Journals and shards' checkpoints of any other boot are drained already.
    pub(crate) boot: BootId,
    pub(crate) shards: usize,
    /// A log that is missing here, and of this incarnation or a later one, was created since.
    pub(crate) metadata_version: u64,
    /// Every journal file is durably at least this long.
    pub(crate) journal_len: u64,
}

/// One log in a checkpoint.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Saved<L: Ledger> {
    pub(crate) id: LogId,
    /// All of it is in synced files.
    pub(crate) contents: Contents<L>,
    /// How far the log is known to have been durable. Only a damaged log falls short of it.
    pub(crate) durable: Offset,
    pub(crate) watermark: Offset,
}

impl<L: Ledger> Saved<L> {
    pub(crate) fn new(id: LogId, contents: Contents<L>, watermark: Offset) -> Saved<L> {
        Saved { id, durable: contents.end(), contents, watermark }
    }

    pub(crate) fn encode(&self) -> Bytes {
        LOG.encode(self)
    }
}

/// A checkpoint file: its header, and then its logs as [`Saved::encode`] gave them. A shard's
/// header is the oldest journal generation that is still needed.
pub(crate) fn encode(header: &impl Serialize, mut logs: Vec<Bytes>) -> Vec<Bytes> {
    logs.insert(0, HEADER.encode(&(header, logs.len())));
    logs
}

pub(crate) fn decode<H: DeserializeOwned, L: Ledger>(
    file: &[u8],
) -> Result<(H, Vec<Saved<L>>), FormatError> {
    let ((header, count), mut rest) = HEADER.decode::<(H, usize)>(file)?;
    let logs = (0..count).map(|_| {
        let saved;
        (saved, rest) = LOG.decode(rest)?;
        Ok(saved)
    });
    Ok((header, logs.collect::<Result<_, _>>()?))
}

/// When one directory's next checkpoint is due.
#[derive(Default)]
pub(crate) struct Checkpoints {
    turns: Turns,
    has_changes: Cell<bool>,
    is_requested: Cell<bool>,
    is_last: Cell<bool>,
    appended_bytes: Cell<u64>,
    started: Cell<u64>,
    finished: Cell<u64>,
    changed: Signal,
}

/// A cut takes one, and a checkpoint all.
struct Turns(Budget);

impl Default for Turns {
    fn default() -> Turns {
        Turns(Budget::new(CUTS_AT_ONCE))
    }
}

/// One log's part.
pub(crate) struct CheckpointState {
    has_changes: Cell<bool>,
    /// Kept so that a log that has not changed costs a checkpoint no work.
    encoded: RefCell<Bytes>,
}

impl Checkpoints {
    pub(crate) fn request(&self) {
        self.is_requested.set(true);
        self.changed.notify();
    }

    /// No checkpoint is taken while the share lives.
    pub(crate) fn keep_out(&self) -> Promised<Share> {
        self.turns.0.take(1)
    }

    /// Brings about a checkpoint that starts after this call. On a failed disk it never ends.
    pub(crate) async fn wait_for_next(&self) {
        self.request();
        let next = self.started.get() + 1;
        self.changed.wait_while(|| self.finished.get() < next).await;
    }

    async fn wait_until_due(&self, io: &ottla_machine::Io, burst_bytes: u64) {
        self.changed.wait_while(|| !self.has_changes.get() && !self.is_requested.get()).await;
        let deadline = io.now() + INTERVAL;
        while io.now() < deadline && !self.is_requested.get() {
            let appended = self.appended_bytes.get();
            io.before(io.now() + LULL, self.changed.wait_while(|| !self.is_requested.get())).await;
            if appended >= burst_bytes && appended == self.appended_bytes.get() {
                break;
            }
        }
    }
}

impl CheckpointState {
    pub(crate) fn new<L: Ledger>(saved: &Saved<L>) -> CheckpointState {
        CheckpointState { has_changes: Cell::new(false), encoded: RefCell::new(saved.encode()) }
    }
}

pub(crate) fn handle_change<L: Ledger>(log: &Log<L>) {
    log.checkpoint.has_changes.set(true);
    if !log.directory().checkpoints.has_changes.replace(true) {
        log.directory().checkpoints.changed.notify();
    }
}

/// The log has been moved here, and its synced files hold this much.
pub(crate) fn handle_arrival<L: Ledger>(log: &Log<L>, saved: &Saved<L>) {
    log.checkpoint.encoded.replace(saved.encode());
    handle_change(log);
    handle_new_start(log);
}

pub(crate) fn handle_append<L: Ledger>(log: &Log<L>, weight: u64) {
    let Directory { checkpoints, limits, .. } = &*log.directory();
    handle_change(log);
    checkpoints.appended_bytes.update(|bytes| bytes + weight);
    if checkpoints.appended_bytes.get() >= limits.checkpoint_bytes {
        checkpoints.request();
    }
}

/// A segment that is below the start goes after the next checkpoint. Until then recovery may need
/// it, to bring the ledger up to date.
pub(crate) fn handle_new_start<L: Ledger>(log: &Log<L>) {
    let contents = log.contents.borrow();
    if contents.segments.len() > 1 && contents.segments[0].end <= log.start() {
        handle_change(log);
        log.directory().checkpoints.request();
    }
}

/// Takes a checkpoint that leaves every index file whole, and recovery nothing to do. On a disk
/// that is full or has failed it gives up, which loses nothing either. Says whether it was taken.
pub(crate) async fn take_last<L: Ledger>(directory: &Directory<L>) -> bool {
    let checkpoints = &directory.checkpoints;
    for log in directory.logs() {
        if log.is_open() && log.contents.borrow().active().unstored_entries() > 0 {
            handle_change(&log);
        }
    }
    checkpoints.is_last.set(true);
    let finished = checkpoints.wait_for_next();
    let is_online = || directory.condition() == Condition::Online;
    let failed = directory.condition_changed.wait_while(is_online);
    futures_util::future::select(std::pin::pin!(finished), std::pin::pin!(failed)).await;
    is_online()
}

pub(crate) async fn run<L: Ledger>(directory: Rc<Directory<L>>) -> Result<(), Offline> {
    let Directory { io, checkpoints, limits, .. } = &*directory;
    loop {
        checkpoints.wait_until_due(io, limits.journal_bytes / 64).await;
        let _all_turns = checkpoints.turns.0.take(CUTS_AT_ONCE).await;
        checkpoints.has_changes.set(false);
        checkpoints.is_requested.set(false);
        checkpoints.appended_bytes.set(0);
        checkpoints.started.update(|count| count + 1);
        take(&directory).await?;
        checkpoints.finished.update(|count| count + 1);
        checkpoints.changed.notify();
    }
}

async fn take<L: Ledger>(directory: &Directory<L>) -> Result<(), Offline> {
    probe!("checkpoint");
    let Directory { io, checkpoints, limits, .. } = directory;
    // All that the old generation holds was appended before this, so the snapshots cover it.
    let generation = directory.journal.rotate();
    let mut changed = directory.logs();
    changed.retain(|log| log.checkpoint.has_changes.take());

    let active_entries = if checkpoints.is_last.get() { 1 } else { limits.index_entries };
    let index_files = join_all(changed.iter().map(|log| write_indexes(log, active_entries))).await;
    let (ends, active_bases): (Vec<_>, Vec<_>) = changed.iter().map(snapshot).unzip();
    commit::sync_segments(directory, &ends, index_files).await?;

    let logs = directory.logs().into_iter().filter(|log| log.stage() != Stage::Creating);
    let file =
        encode(&generation, logs.map(|log| log.checkpoint.encoded.borrow().clone()).collect());
    let path = layout::shard_checkpoint(&directory.path, io.shard());
    directory.persist(async || io.disk().replace(&path, file.clone()).await).await?;

    for (log, end) in ends.iter().filter(|(log, _)| log.is_open()) {
        log.advance(|tail| tail.handle_durable(*end));
    }
    join_all(changed.iter().zip(active_bases).map(|(log, base)| delete_segments(log, base))).await;
    Ok(())
}

/// Gives the files that are to be synced.
async fn write_indexes<L: Ledger>(log: &Rc<Log<L>>, active_entries: usize) -> Vec<FilePath> {
    let writes: Vec<_> = log.contents.borrow().index_writes(active_entries).collect();
    let mut files = Vec::new();
    for write in writes {
        let run = async || write.run(log.io().disk(), &log.folder()).await;
        let Some(written) = log.change_files(run).await else { break };
        log.contents.borrow_mut().handle_index_written(&write);
        files.extend(written);
    }
    files
}

/// Encodes the log as it is, and starts writing it that far. Gives its end and its active segment.
fn snapshot<L: Ledger>(log: &Rc<Log<L>>) -> (commit::UpTo<L>, Offset) {
    write_behind::start(log);
    let contents = log.contents.borrow();
    log.checkpoint
        .encoded
        .replace(Saved::new(log.id(), contents.clone(), log.watermark()).encode());
    ((log.clone(), contents.end()), contents.active().base)
}

/// Removes the segments below the log's start that the checkpoint knows to be sealed. Recovery
/// drops the same ones, so the removals need no sync.
async fn delete_segments<L: Ledger>(log: &Rc<Log<L>>, checkpointed_active: Offset) {
    let bases = log.contents.borrow_mut().drop_segments(log.start(), checkpointed_active);
    for base in bases {
        probe!("segment deleted");
        let remove = async || {
            for file in SegmentFile::ALL {
                log.io().disk().remove(file.path(&log.folder(), base)).await?;
            }
            Ok(())
        };
        log.change_files(remove).await;
    }
}
