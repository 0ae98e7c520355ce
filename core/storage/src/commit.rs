//! Group commit: makes appends durable at a cost that does not grow with the number of logs.
//!
//! A log is in one round or one sync of its own at a time, and each starts where the log is
//! durable. So a journal entry also vouches for everything before it in its log.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use ottla_machine::sync::{Signal, yield_now};
use ottla_machine::{FilePath, probe};
use ottla_wire::Offset;

use crate::directory::{Directory, Offline};
use crate::folder::LogId;
use crate::journal::{self, MAX_ROUND_WEIGHT, Mark, Round};
use crate::layout::SegmentFile;
use crate::muster::Muster;
use crate::tail::BATCH_OVERHEAD_BYTES;
use crate::{Ledger, Log, write_behind};

/// How many logs may choose to sync their own segments at one time.
const DIRECT_SYNCS: usize = 8;

/// How long the mark of such a sync waits for a round to ride in.
const MARK_LINGER: Duration = Duration::from_millis(100);

/// A log, as far as an offset.
pub(crate) type UpTo<L> = (Rc<Log<L>>, Offset);

/// The logs of one directory that wait to be durable.
pub(crate) struct Commits<L: Ledger> {
    queue: RefCell<VecDeque<Weak<Log<L>>>>,
    /// How far logs have synced themselves. Until the journal says so, recovery would take damage
    /// there for a torn tail. Some only bring a watermark.
    marks: RefCell<BTreeMap<LogId, Mark>>,
    direct_syncs: Cell<usize>,
    has_work: Signal,
    muster: Muster,
    is_writing: Cell<bool>,
    round_ended: Signal,
}

/// One log's part.
pub(crate) struct CommitState {
    /// The log commits again and again until it is durable up to here.
    wanted: Cell<Offset>,
    is_committing: Cell<bool>,
    has_flush_timer: Cell<bool>,
    /// How far the segments themselves are synced, with their names.
    synced: Cell<Offset>,
    is_syncing: Cell<bool>,
}

impl<L: Ledger> Default for Commits<L> {
    fn default() -> Self {
        Commits {
            queue: RefCell::default(),
            marks: RefCell::default(),
            direct_syncs: Cell::new(0),
            has_work: Signal::default(),
            muster: Muster::default(),
            is_writing: Cell::new(false),
            round_ended: Signal::default(),
        }
    }
}

impl CommitState {
    pub(crate) fn new(end: Offset) -> CommitState {
        CommitState {
            wanted: Cell::new(end),
            is_committing: Cell::new(false),
            has_flush_timer: Cell::new(false),
            synced: Cell::new(end),
            is_syncing: Cell::new(false),
        }
    }

    /// Nothing is in flight, and a checkpoint is about to sync what is left.
    pub(crate) fn handle_cut(&self, end: Offset, first_base: Offset) {
        self.wanted.set(end);
        self.synced.update(|synced| synced.clamp(first_base, end));
    }

    /// Nothing is in flight, and the log's new files are synced this far.
    pub(crate) fn handle_moved(&self, end: Offset) {
        self.synced.set(end);
    }

    pub(crate) fn is_committing(&self) -> bool {
        self.is_committing.get()
    }

    /// Whether a batch that ends here is the one that `flush.messages` makes wait for a sync.
    pub(crate) fn is_due(&self, end: Offset, flush_messages: u64) -> bool {
        (end - self.wanted.get()) as u64 >= flush_messages
    }
}

pub(crate) fn handle_append<L: Ledger>(log: &Rc<Log<L>>, needs_sync: bool) {
    if needs_sync {
        log.directory().commits.muster.handle_append();
        request(log);
    } else if let Some(interval) = log.config().flush_interval
        && !log.commit.has_flush_timer.replace(true)
    {
        let io = log.io();
        let (timer, log) = (io.sleep(interval), Rc::downgrade(log));
        io.spawn(async move {
            timer.await;
            if let Some(log) = log.upgrade() {
                log.commit.has_flush_timer.set(false);
                request(&log);
            }
        });
    }
}

/// A round saves the watermark as it was before. So when the last records of a spell are committed
/// on all replicas, a mark says so, and a lone survivor can serve them.
pub(crate) fn handle_ceiling_reached<L: Ledger>(log: &Log<L>) {
    let watermark = log.watermark();
    if watermark == log.end() && watermark <= log.tail.borrow().durable() && !log.is_cutting.get() {
        let commits = &log.directory().commits;
        let (mut marks, end) = (commits.marks.borrow_mut(), Offset(0));
        if marks.is_empty() {
            commits.has_work.notify();
        }
        marks.entry(log.id()).or_insert(Mark { end, watermark }).watermark = watermark;
    }
}

/// What was appended under laxer settings is brought up to any new ones.
pub(crate) fn handle_new_config<L: Ledger>(log: &Rc<Log<L>>) {
    log.commit.has_flush_timer.set(false);
    request(log);
}

/// Waits until the journal will say no more of a log that is being cut.
pub(crate) async fn withdraw<L: Ledger>(log: &Log<L>) {
    let commits = &log.directory().commits;
    log.progress
        .wait_while(|| log.commit.is_committing.get() && log.check_readable().is_ok())
        .await;
    commits.marks.borrow_mut().remove(&log.id());
    if commits.is_writing.get() {
        commits.round_ended.notified().await;
    }
}

fn request<L: Ledger>(log: &Rc<Log<L>>) {
    if !log.is_cutting.get() {
        log.commit.wanted.set(log.end());
        enqueue(log);
    }
}

/// Has the log commit, if it has cause to.
pub(crate) fn enqueue<L: Ledger>(log: &Rc<Log<L>>) {
    let is_behind = log.tail.borrow().durable() < log.commit.wanted.get();
    if is_behind && !log.relocation.is_switching() && !log.commit.is_committing.replace(true) {
        log.directory().commits.queue.borrow_mut().push_back(Rc::downgrade(log));
        log.directory().commits.has_work.notify();
    }
}

fn handle_committed<L: Ledger>(log: &Rc<Log<L>>, end: Offset) {
    log.advance(|tail| tail.handle_durable(end));
    log.commit.is_committing.set(false);
    enqueue(log);
}

pub(crate) async fn run<L: Ledger>(directory: Rc<Directory<L>>) -> Result<(), Offline> {
    let Directory { io, commits, limits, .. } = &*directory;
    let no_logs = || commits.queue.borrow().is_empty();
    let mut marks_due = None;
    loop {
        commits.has_work.wait_while(|| no_logs() && commits.marks.borrow().is_empty()).await;
        if !commits.marks.borrow().is_empty() {
            let due = *marks_due.get_or_insert(io.now() + MARK_LINGER);
            io.before(due, commits.has_work.wait_while(no_logs)).await;
        }
        directory.write_behind.wait_within(limits.unwritten_bytes).await;
        // Requests that arrived along with the last round's result join this one.
        yield_now().await;

        let (round, members) = gather(&directory, marks_due.is_some_and(|due| due <= io.now()));
        let (began, appends) = (io.now(), commits.muster.dismiss());
        if !round.is_empty() {
            marks_due = None;
            commits.is_writing.set(true);
            journal::write(&directory, round).await?;
            commits.is_writing.set(false);
            commits.round_ended.notify();
        }
        members.iter().for_each(|(log, end)| handle_committed(log, *end));
        if !members.is_empty() {
            drop(members);
            commits.muster.wait(io, appends, io.now() - began).await;
        }
    }
}

/// Starts the syncs of the logs that skip the journal, and makes a round of the others.
fn gather<L: Ledger>(directory: &Directory<L>, marks_are_due: bool) -> (Round, Vec<UpTo<L>>) {
    let mut queue = directory.commits.queue.borrow_mut();
    let logs = queue.drain(..).filter_map(|log| log.upgrade()).filter(|log| log.is_open());
    let (mut round, mut members) = (Round::default(), Vec::new());
    let mut room = MAX_ROUND_WEIGHT;
    for (log, weight) in divert(directory, logs.collect()) {
        if weight > room {
            probe!("journal round is full");
            queue.push_back(Rc::downgrade(&log));
            continue;
        }
        room -= weight;
        let tail = log.tail.borrow();
        let mut end = tail.durable();
        while let Some(run) = tail.run_from(end) {
            end = run.end;
            round.add(log.id(), run, log.watermark());
        }
        drop(tail);
        members.push((log, end));
    }
    if marks_are_due || !round.is_empty() {
        let mut marks = directory.commits.marks.borrow_mut();
        let marks = std::iter::from_fn(|| marks.pop_first());
        marks
            .take((room / BATCH_OVERHEAD_BYTES) as usize)
            .for_each(|(id, mark)| round.mark(id, mark));
    }
    (round, members)
}

/// Sends to their own segments the logs that the journal cannot take, and a few of the largest,
/// which are then written only once. Gives the rest, each with the weight that it has to commit.
fn divert<L: Ledger>(directory: &Directory<L>, logs: Vec<Rc<Log<L>>>) -> Vec<(Rc<Log<L>>, u64)> {
    let mut journaled = Vec::with_capacity(logs.len());
    let mut large = Vec::new();
    for log in logs {
        let tail = log.tail.borrow();
        let (in_memory, weight) = (tail.base() <= tail.durable(), tail.weight_from(tail.durable()));
        drop(tail);
        if !in_memory || weight > MAX_ROUND_WEIGHT {
            start_direct(log);
        } else if weight >= directory.limits.direct_bytes && !log.commit.is_syncing.get() {
            large.push((log, weight));
        } else {
            journaled.push((log, weight));
        }
    }
    large.sort_by_key(|(_, weight)| Reverse(*weight));
    let free = DIRECT_SYNCS.saturating_sub(directory.commits.direct_syncs.get());
    large.drain(..free.min(large.len())).for_each(|(log, _)| start_direct(log));
    journaled.append(&mut large);
    journaled
}

fn start_direct<L: Ledger>(log: Rc<Log<L>>) {
    probe!("commit skips the journal");
    let directory = log.directory();
    directory.commits.direct_syncs.update(|count| count + 1);
    let end = log.end();
    write_behind::start(&log);
    directory.spawn(async move {
        let commits = &log.directory().commits;
        sync_segments(&log.directory(), &[(log.clone(), end)], Vec::new()).await?;
        commits.direct_syncs.update(|count| count - 1);
        if log.is_open() {
            commits.marks.borrow_mut().insert(log.id(), Mark { end, watermark: log.watermark() });
            commits.has_work.notify();
            handle_committed(&log, end);
        }
        Ok(())
    });
}

/// Waits until each log is written up to its offset, and then syncs it, along with other files
/// in the logs' folders. Logs that are deleted meanwhile are left out.
///
/// A log is in one sync at a time: the kernel reports a failed write-back once, so of two syncs
/// that overlap, one could succeed for bytes that never reached the disk.
pub(crate) async fn sync_segments<L: Ledger>(
    directory: &Directory<L>,
    logs: &[UpTo<L>],
    mut other_files: Vec<Vec<FilePath>>,
) -> Result<(), Offline> {
    for (log, end) in logs {
        write_behind::wait_written(log, *end).await;
    }
    for (log, _) in logs {
        let is_taken = || log.commit.is_syncing.get() && directory.check_online().is_ok();
        log.progress.wait_while(is_taken).await;
        log.commit.is_syncing.set(true);
    }
    other_files.resize_with(logs.len(), Vec::new);
    let (mut held, mut paths) = (Vec::new(), Vec::new());
    for ((log, end), mut files) in logs.iter().zip(other_files) {
        let Some(in_use) = log.hold() else { continue };
        held.push(in_use);
        files.extend(unsynced_files(log, *end));
        files.sort();
        files.dedup();
        paths.append(&mut files);
    }
    directory.persist(async || directory.io.disk().sync(paths.iter().cloned()).await).await?;
    for (log, end) in logs {
        log.commit.synced.update(|synced| synced.max(*end));
        log.commit.is_syncing.set(false);
        log.progress.notify();
    }
    Ok(())
}

fn unsynced_files<L: Ledger>(log: &Log<L>, end: Offset) -> Vec<FilePath> {
    let synced = log.commit.synced.get();
    let mut files = Vec::new();
    let contents = log.contents.borrow();
    for segment in contents.segments_from(synced).take_while(|new| new.base.max(synced) < end) {
        files.push(SegmentFile::Log.path(&log.folder(), segment.base).into());
        if segment.base >= synced {
            files.push(log.folder());
        }
    }
    files
}
