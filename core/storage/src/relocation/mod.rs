//! Moves a log to another data directory while it is written and read.
//!
//! Its files are first copied, step by step, to a *future* folder there (`copy`). When little is
//! left, the `switch` holds back commits, copies the rest, and gives the copy the log's name. It is
//! the same [`Log`] throughout, so its owner notices only that some commits take longer.
//!
//! Nothing is stored of a move before the switch. Start-up removes a future folder.

mod copy;
mod switch;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ottla_machine::sync::Budget;
use ottla_machine::{Io, probe};
use ottla_wire::Offset;

use self::copy::FutureFolder;
use crate::directory::{Condition, Directory};
use crate::{Ledger, Log, compaction};

/// How often a move that waits looks whether its rate still applies.
const RECHECK: Duration = Duration::from_millis(200);

/// What the moves of one shard share.
#[derive(Default)]
pub(crate) struct Mover {
    /// One step is taken at a time, which bounds both memory and the load on the disks.
    turn: Budget,
    pub(crate) bytes_per_second: Cell<Option<u64>>,
}

/// One log's part.
pub(crate) struct MoveState<L: Ledger> {
    wanted: RefCell<Option<Rc<Directory<L>>>>,
    is_running: Cell<bool>,
    /// The future folder's bytes of batches, and the offset that they reach.
    copied: Cell<(u64, Offset)>,
    /// The log has been cut since the copy began.
    is_stale: Cell<bool>,
    hold: Cell<Hold>,
}

/// What a switch keeps from starting. Appends and reads go on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    Nothing,
    Commits,
    CommitsAndWrites,
}

/// Why a copy is given up.
enum Halt {
    /// The log has been cut, or is wanted elsewhere.
    Overtaken,
    Failed(String),
}

impl<L: Ledger> Default for MoveState<L> {
    fn default() -> Self {
        let (wanted, is_running, copied, is_stale) = Default::default();
        MoveState { wanted, is_running, copied, is_stale, hold: Cell::new(Hold::Nothing) }
    }
}

impl<L: Ledger> MoveState<L> {
    pub(crate) fn is_switching(&self) -> bool {
        self.hold.get() != Hold::Nothing
    }

    pub(crate) fn holds_writes(&self) -> bool {
        self.hold.get() == Hold::CommitsAndWrites
    }

    fn wants(&self, directory: &Rc<Directory<L>>) -> bool {
        self.wanted.borrow().as_ref().is_some_and(|wanted| Rc::ptr_eq(wanted, directory))
    }
}

/// Says where the log is to be. A move to anywhere else ends, or is reversed if it is too late.
pub(crate) fn request<L: Ledger>(mover: &Rc<Mover>, log: &Rc<Log<L>>, target: &Rc<Directory<L>>) {
    log.relocation.wanted.replace(Some(target.clone()));
    log.progress.notify();
    if !log.relocation.is_running.replace(true) {
        log.io().spawn(run(mover.clone(), log.clone()));
    }
}

/// Leaves the log wherever it is when any switch has ended.
pub(crate) fn call_off<L: Ledger>(log: &Log<L>) {
    log.relocation.wanted.take();
    log.progress.notify();
}

/// Where the log is going, how many bytes are there, and how many offsets are not.
pub(crate) fn progress<L: Ledger>(log: &Log<L>) -> Option<(Rc<Directory<L>>, u64, i64)> {
    let (bytes, end) = log.relocation.copied.get();
    Some((destination(log)?, bytes, (log.end() - end.max(log.start())).max(0)))
}

pub(crate) fn is_under_way<L: Ledger>(log: &Log<L>) -> bool {
    log.relocation.is_running.get()
}

pub(crate) async fn wait_for_switch<L: Ledger>(log: &Log<L>) {
    log.progress.wait_while(|| log.relocation.is_switching()).await;
}

/// Waits until a cut may begin. What has been copied then counts for nothing.
pub(crate) async fn make_way_for_cut<L: Ledger>(log: &Log<L>) {
    wait_for_switch(log).await;
    log.relocation.is_stale.set(true);
}

fn destination<L: Ledger>(log: &Log<L>) -> Option<Rc<Directory<L>>> {
    log.relocation.wanted.borrow().clone().filter(|wanted| !Rc::ptr_eq(wanted, &log.directory()))
}

async fn run<L: Ledger>(mover: Rc<Mover>, log: Rc<Log<L>>) {
    let state = &log.relocation;
    loop {
        compaction::make_way(&log).await;
        log.wait_for_cut().await;
        let Some(target) = destination(&log) else { break };
        state.is_stale.set(false);
        let (from, mut future) = (log.folder(), FutureFolder::new(&log, &target));
        tracing::info!("{from:?} is being moved to {:?}", target.path);
        let outcome = attempt(&mover, &mut future).await;
        state.copied.take();
        let Err(halt) = outcome else { continue };
        match halt {
            Halt::Overtaken => probe!("move between directories overtaken"),
            Halt::Failed(cause) => {
                probe!("move between directories fails");
                tracing::warn!("{from:?} is not moved to {:?}: {cause}", target.path);
                state.wanted.borrow_mut().take_if(|wanted| Rc::ptr_eq(wanted, &target));
            }
        }
        future.discard().await;
    }
    state.wanted.take();
    state.is_running.set(false);
}

/// Catches up twice, so that the sync of the bulk is over before commits are held back.
async fn attempt<L: Ledger>(mover: &Mover, future: &mut FutureFolder<L>) -> Result<(), Halt> {
    let (log, mut has_caught_up) = (future.log.clone(), false);
    future.create().await?;
    loop {
        let _turn = mover.turn.take(1).await;
        let rate = mover.bytes_per_second.get().unwrap_or(u64::MAX);
        let step_bytes = future.target.limits.write_bytes.min(rate).max(1);
        let copied_bytes = future.step(step_bytes).await?;
        mover.pay(log.io(), copied_bytes, || future.check()).await?;
        if future.missing_bytes() > step_bytes {
            continue;
        }
        if std::mem::replace(&mut has_caught_up, true) {
            return switch::run(future).await;
        }
        future.sync().await?;
        // The switch would otherwise wait for a checkpoint that is under way.
        drop(log.directory().checkpoints.keep_out().await);
    }
}

impl Mover {
    /// Waits for as long as the bytes take at the rate, which may change meanwhile.
    async fn pay(
        &self,
        io: &Io,
        bytes: u64,
        check: impl Fn() -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let since = io.now();
        let due = |rate: u64| since + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
        while let Some(due) = self.bytes_per_second.get().map(due).filter(|due| *due > io.now()) {
            probe!("move between directories throttled");
            io.sleep_until(due.min(io.now() + RECHECK)).await;
            check()?;
        }
        Ok(())
    }
}

/// Whether a copy to this directory is still of use.
fn check<L: Ledger>(log: &Log<L>, target: &Rc<Directory<L>>) -> Result<(), Halt> {
    if !log.relocation.wants(target) || log.relocation.is_stale.get() {
        Err(Halt::Overtaken)
    } else if log.is_broken() {
        Err(Halt::Failed("it is damaged or offline".to_owned()))
    } else if target.condition() != Condition::Online {
        Err(Halt::Failed("that directory is full or offline".to_owned()))
    } else {
        Ok(())
    }
}
