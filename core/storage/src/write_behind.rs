//! Writes batches to their segments, in pieces as large as memory allows.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use ottla_machine::sync::Signal;
use ottla_machine::{FilePath, Instant, WriteMode, probe};
use ottla_wire::Offset;

use crate::directory::{Directory, Offline};
use crate::layout::SegmentFile;
use crate::{Ledger, Log};

/// How long a journaled batch waits for company, at most.
const LINGER: Duration = Duration::from_secs(1);

/// The logs of one directory that have something unwritten.
pub(crate) struct WriteBehind<L: Ledger> {
    /// In the order in which they began to wait. Under even load the first has the most.
    lingering: RefCell<VecDeque<(Instant, Weak<Log<L>>)>>,
    lingering_bytes: Cell<u64>,
    /// What lingers, and what is being written.
    unwritten_bytes: Cell<u64>,
    began_lingering: Signal,
    written: Signal,
}

/// One log's part.
pub(crate) struct WriteState {
    /// The writer goes on until it has reached this.
    wanted: Cell<Offset>,
    is_running: Cell<bool>,
    is_listed: Cell<bool>,
    lingering_bytes: Cell<u64>,
    /// The file last written, by its segment's base.
    file: RefCell<Option<(Offset, FilePath)>>,
}

impl<L: Ledger> Default for WriteBehind<L> {
    fn default() -> Self {
        WriteBehind {
            lingering: RefCell::default(),
            lingering_bytes: Cell::new(0),
            unwritten_bytes: Cell::new(0),
            began_lingering: Signal::default(),
            written: Signal::default(),
        }
    }
}

impl<L: Ledger> WriteBehind<L> {
    /// Holds back commits, and so producers, while the segments fall behind.
    pub(crate) async fn wait_within(&self, limit_bytes: u64) {
        self.written.wait_while(|| self.unwritten_bytes.get() > limit_bytes).await;
    }

    /// Starts writing the logs that have waited longest, for as long as the condition holds.
    fn start_oldest_while(&self, condition: impl Fn(Instant) -> bool) {
        let next = || self.lingering.borrow_mut().pop_front_if(|(since, _)| condition(*since));
        for log in std::iter::from_fn(next).filter_map(|(_, log)| log.upgrade()) {
            log.write.is_listed.set(false);
            start(&log);
        }
    }

    fn handle_written(&self, weight: u64) {
        self.unwritten_bytes.update(|bytes| bytes - weight);
        self.written.notify();
    }
}

impl WriteState {
    pub(crate) fn handle_cut(&self, end: Offset) {
        self.wanted.set(end);
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_running.get()
    }

    pub(crate) fn new(end: Offset) -> WriteState {
        WriteState {
            wanted: Cell::new(end),
            is_running: Cell::new(false),
            is_listed: Cell::new(false),
            lingering_bytes: Cell::new(0),
            file: RefCell::default(),
        }
    }
}

pub(crate) async fn run<L: Ledger>(directory: Rc<Directory<L>>) -> Result<(), Offline> {
    let Directory { io, write_behind, .. } = &*directory;
    loop {
        let oldest = || write_behind.lingering.borrow().front().map(|(since, _)| *since);
        io.sleep_until(write_behind.began_lingering.until(oldest).await + LINGER).await;
        directory.check_online()?;
        write_behind.start_oldest_while(|since| since + LINGER <= io.now());
    }
}

/// A batch that is not synced counts once it is written, so it does not linger.
pub(crate) fn handle_append<L: Ledger>(log: &Rc<Log<L>>, weight: u64, may_linger: bool) {
    let Directory { io, write_behind, limits, .. } = &*log.directory();
    write_behind.unwritten_bytes.update(|bytes| bytes + weight);
    write_behind.lingering_bytes.update(|bytes| bytes + weight);
    log.write.lingering_bytes.update(|bytes| bytes + weight);
    if !may_linger || log.write.lingering_bytes.get() >= limits.write_bytes {
        return start(log);
    }
    if !log.write.is_listed.replace(true) {
        write_behind.lingering.borrow_mut().push_back((io.now(), Rc::downgrade(log)));
        write_behind.began_lingering.notify();
    }
    // Starting an eighth at a time lets the driver take many writes in one hand-over.
    let eighth = limits.unwritten_bytes / 8;
    if write_behind.lingering_bytes.get() > 7 * eighth {
        probe!("write-behind at its memory limit");
        write_behind.start_oldest_while(|_| write_behind.lingering_bytes.get() > 6 * eighth);
    }
}

/// Starts writing all that the log has.
pub(crate) fn start<L: Ledger>(log: &Rc<Log<L>>) {
    let lingered = log.write.lingering_bytes.take();
    if lingered == 0 {
        return;
    }
    log.directory().write_behind.lingering_bytes.update(|bytes| bytes - lingered);
    log.write.wanted.set(log.end());
    spawn_writer(log);
}

/// Goes on after a switch has held the log's writes back.
pub(crate) fn resume<L: Ledger>(log: &Rc<Log<L>>) {
    start(log);
    spawn_writer(log);
}

/// Has what the log has yet to write count in the directory that it moves to. Its writes are held.
pub(crate) fn hand_over<L: Ledger>(log: &Rc<Log<L>>, target: &Directory<L>) {
    start(log);
    log.write.is_listed.set(false);
    log.write.file.take();
    let tail = log.tail.borrow();
    let weight = tail.weight_from(tail.written());
    log.directory().write_behind.handle_written(weight);
    target.write_behind.unwritten_bytes.update(|bytes| bytes + weight);
}

/// A switch has put the log in its segments, and synced it, up to this offset.
pub(crate) fn handle_copied<L: Ledger>(log: &Rc<Log<L>>, end: Offset) {
    log.advance(|tail| {
        if tail.written() < end {
            let weight = tail.weight_from(tail.written()) - tail.weight_from(end);
            log.directory().write_behind.handle_written(weight);
            tail.handle_written(end);
        }
        tail.handle_durable(end);
    });
}

fn spawn_writer<L: Ledger>(log: &Rc<Log<L>>) {
    if !log.relocation.holds_writes() && !log.write.is_running.replace(true) {
        log.io().spawn(write(log.clone()));
    }
}

/// Waits until the log is written up to this offset, or will never be.
pub(crate) async fn wait_written<L: Ledger>(log: &Log<L>, end: Offset) {
    let is_writing = || log.tail.borrow().written() < end && log.check_readable().is_ok();
    log.progress.wait_while(is_writing).await;
}

/// One write at a time, so that `written` needs no order from the driver, and so that whatever is
/// appended meanwhile goes in one piece.
async fn write<L: Ledger>(log: Rc<Log<L>>) {
    let write_behind = &log.directory().write_behind;
    let mut written = log.tail.borrow().written();
    while written < log.write.wanted.get() && !log.relocation.holds_writes() {
        let run = log.tail.borrow().run_from(written).expect("what is unwritten is in the tail");
        let (disk, path) = (log.io().disk(), segment_file(&log, run.segment));
        let write = async || {
            disk.write(path.clone(), run.position, run.chunks.clone(), WriteMode::Cached).await
        };
        if log.change_files(write).await.is_none() {
            return abandon(&log);
        }
        let tail = log.tail.borrow();
        let unwritten = tail.weight_from(run.end);
        write_behind.handle_written(tail.weight_from(written) - unwritten);
        drop(tail);
        // The run may have taken along batches that were lingering.
        let lingering = log.write.lingering_bytes.get();
        let taken_along = lingering.saturating_sub(unwritten);
        log.write.lingering_bytes.set(lingering - taken_along);
        write_behind.lingering_bytes.update(|bytes| bytes - taken_along);
        written = run.end;
        log.advance(|tail| tail.handle_written(written));
    }
    log.write.is_running.set(false);
    if log.relocation.holds_writes() {
        log.progress.notify();
    }
}

/// The log is deleted or offline, so what it has not written no longer counts against the others.
/// Its writer stays marked as running, and is never started again.
fn abandon<L: Ledger>(log: &Rc<Log<L>>) {
    start(log);
    let tail = log.tail.borrow();
    log.directory().write_behind.handle_written(tail.weight_from(tail.written()));
}

fn segment_file<L: Ledger>(log: &Log<L>, base: Offset) -> FilePath {
    let mut file = log.write.file.borrow_mut();
    file.take_if(|(segment, _)| *segment != base);
    file.get_or_insert_with(|| (base, SegmentFile::Log.path(&log.folder(), base).into())).1.clone()
}
