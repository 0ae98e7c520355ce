//! One shard's use of one data directory: its logs there, their shared queues, and its health.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::Duration;

use ottla_config::NodeConfig;
use ottla_machine::sync::Signal;
use ottla_machine::{DiskError, DiskErrorKind, Instant, Io, probe};

use crate::cache::Cache;
use crate::checkpoint::Checkpoints;
use crate::commit::Commits;
use crate::folder::LogId;
use crate::journal::Journal;
use crate::limits::Limits;
use crate::recovery::RecoveredDirectory;
use crate::write_behind::WriteBehind;
use crate::{Ledger, Log, checkpoint, commit, compaction, reserve, scrub, write_behind};

pub(crate) const FULL_RETRY: Duration = Duration::from_millis(100);

/// Logs hold their directory, so all that it holds of them is weak.
pub(crate) struct Directory<L: Ledger> {
    pub(crate) io: Io,
    pub(crate) path: PathBuf,
    pub(crate) limits: Limits,
    pub(crate) journal: Journal,
    pub(crate) commits: Commits<L>,
    pub(crate) write_behind: WriteBehind<L>,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) cache: Rc<Cache<L>>,
    /// The shard's. Notified when a log is found to be broken.
    pub(crate) broke: Rc<Signal>,
    /// The time of the first append since anything here was last committed.
    pub(crate) waiting_since: Cell<Option<Instant>>,
    logs: RefCell<BTreeMap<LogId, Weak<Log<L>>>>,
    condition: Cell<Condition>,
    /// An operation has run out of room since the reserve's flow last looked.
    pub(crate) is_starved: Cell<bool>,
    pub(crate) condition_changed: Signal,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Online,
    /// Appends are refused until there is room again.
    Full,
    /// An operation failed, and what the disk holds is unknown until recovery has looked.
    Offline,
}

/// The directory has failed, and the flow that is told so has nothing left to do.
pub(crate) struct Offline;

impl<L: Ledger> Directory<L> {
    /// Starts the directory's flows. Its journal files exist, and hold nothing of this boot.
    pub(crate) fn open(
        io: &Io,
        RecoveredDirectory { path, limits, boot }: RecoveredDirectory,
        cache: Rc<Cache<L>>,
        broke: Rc<Signal>,
        config: &NodeConfig,
    ) -> Rc<Directory<L>> {
        let directory = Rc::new(Directory {
            io: io.clone(),
            journal: Journal::new(&path, io.shard(), boot, &limits),
            path,
            limits,
            commits: Commits::default(),
            write_behind: WriteBehind::default(),
            checkpoints: Checkpoints::default(),
            cache,
            broke,
            waiting_since: Cell::new(None),
            logs: RefCell::default(),
            condition: Cell::new(Condition::Online),
            is_starved: Cell::new(false),
            condition_changed: Signal::default(),
        });
        directory.spawn(commit::run(directory.clone()));
        directory.spawn(write_behind::run(directory.clone()));
        directory.spawn(checkpoint::run(directory.clone()));
        directory.spawn(reserve::run(directory.clone()));
        directory.spawn(scrub::run(directory.clone(), config.scrub_interval));
        directory.spawn(compaction::run(directory.clone(), config.compaction_backoff));
        directory
    }

    pub(crate) fn spawn(&self, flow: impl Future<Output = Result<(), Offline>> + 'static) {
        self.io.spawn(async { flow.await.unwrap_or_default() });
    }

    pub(crate) fn add(&self, log: &Rc<Log<L>>) {
        self.logs.borrow_mut().insert(log.id(), Rc::downgrade(log));
    }

    pub(crate) fn remove(&self, log: &Log<L>) {
        self.logs.borrow_mut().remove(&log.id());
        self.waiting_since.set(None);
    }

    pub(crate) fn logs(&self) -> Vec<Rc<Log<L>>> {
        self.logs.borrow().values().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn log_count(&self) -> usize {
        self.logs.borrow().len()
    }

    pub(crate) fn condition(&self) -> Condition {
        self.condition.get()
    }

    /// Whether it has committed nothing of what waits for this long.
    pub(crate) fn is_stalled(&self, patience: Duration) -> bool {
        self.waiting_since.get().is_some_and(|since| self.io.now() - since >= patience)
    }

    /// Moves from one condition to another, if the directory is in the first.
    pub(crate) fn change_condition(&self, from: Condition, to: Condition) -> bool {
        let applies = self.condition.get() == from;
        if applies {
            self.condition.set(to);
            self.condition_changed.notify();
            self.logs().iter().for_each(|log| log.notify());
        }
        applies
    }

    pub(crate) fn check_online(&self) -> Result<(), Offline> {
        if self.condition() == Condition::Offline { Err(Offline) } else { Ok(()) }
    }

    /// Runs an operation until it has had room. Any other failure takes the directory offline.
    ///
    /// That is what a failed sync needs. The kernel may have marked the unwritten pages clean, so
    /// a second sync would succeed, and prove nothing.
    pub(crate) async fn persist<T>(
        &self,
        operation: impl AsyncFn() -> Result<T, DiskError>,
    ) -> Result<T, Offline> {
        loop {
            self.check_online()?;
            match operation().await {
                Ok(value) => return self.check_online().map(|()| value),
                Err(error) if error.kind == DiskErrorKind::Full => {
                    self.is_starved.set(true);
                    if self.change_condition(Condition::Online, Condition::Full) {
                        probe!("disk full");
                        tracing::warn!(
                            "{error}; writes to {:?} pause until there is room",
                            self.path
                        );
                    }
                    self.io.sleep(FULL_RETRY).await;
                }
                Err(error) => self.fail(&error),
            }
        }
    }

    pub(crate) fn fail(&self, error: &DiskError) {
        if self.check_online().is_ok() {
            self.change_condition(self.condition(), Condition::Offline);
            self.broke.notify();
            probe!("directory failed");
            tracing::error!(
                "{error}; this node's replicas in {:?} are offline until the disk is mended and the node \
                 restarted",
                self.path
            );
        }
    }
}
