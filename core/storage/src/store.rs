//! All of one shard's logs, over all data directories.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, select};
use ottla_config::NodeConfig;
use ottla_machine::sync::{Notified, Signal, promise};
use ottla_machine::{Io, Space};
use ottla_wire::PartitionId;

use crate::cache::Cache;
use crate::checkpoint::{self, Saved};
use crate::contents::Contents;
use crate::directory::{Condition, Directory, Offline};
use crate::folder::{self, LogId};
use crate::log::Stage;
use crate::relocation::{self, Mover};
use crate::{Ledger, Log, LogSpec, Recovered, limits};

/// How long a stop waits for a log that is changing its directory.
const SWITCH_PATIENCE: Duration = Duration::from_secs(10);

/// Places logs in directories. Whoever is given a log keeps it alive until they remove it.
pub struct Store<L: Ledger> {
    directories: Vec<Rc<Directory<L>>>,
    broke: Rc<Signal>,
    mover: Rc<Mover>,
    is_stopping: Cell<bool>,
}

/// What one shard keeps in one data directory.
pub struct DirectoryUsage {
    pub path: PathBuf,
    /// `None` if the directory is offline.
    pub space: Option<Space>,
    pub logs: Vec<LogUsage>,
}

pub struct LogUsage {
    pub partition: PartitionId,
    pub bytes: u64,
    /// If this is the copy of a log that is being moved here, how many offsets it lacks.
    pub future_lag: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveError {
    UnknownDirectory,
    /// The log is broken, or the directory is full or has failed.
    Storage,
}

impl<L: Ledger> Store<L> {
    /// Takes over this shard's part of what recovery found.
    pub fn open(
        io: &Io,
        config: &NodeConfig,
        recovered: Recovered<L>,
    ) -> (Store<L>, Vec<Rc<Log<L>>>) {
        let cache = Rc::new(Cache::new(limits::cache_bytes(config)));
        let broke = Rc::<Signal>::default();
        let open = |found| Directory::open(io, found, cache.clone(), broke.clone(), config);
        let directories: Vec<_> = recovered.directories.into_iter().map(open).collect();
        let logs = recovered.logs.into_iter().map(|found| {
            let log =
                Log::new(&directories[found.directory], &found.spec, found.saved, found.stage);
            if log.is_open() {
                checkpoint::handle_new_start(&log);
            }
            log
        });
        let logs = logs.collect();
        (Store { directories, broke, mover: Rc::default(), is_stopping: Cell::new(false) }, logs)
    }

    /// Makes an empty log for each spec, in the directory at the place that is wished for if that
    /// takes writes, and else in the healthiest that has the fewest.
    ///
    /// A log whose disk is full or has failed comes back too, and refuses appends.
    pub async fn create(
        &self,
        specs: &[(LogSpec, Option<usize>)],
        metadata_version: u64,
    ) -> Vec<Rc<Log<L>>> {
        let create = |(spec, wish): &(LogSpec, Option<usize>)| {
            let id = LogId { partition: spec.partition, incarnation: metadata_version, moves: 0 };
            let wished = wish.map(|place| &self.directories[place]);
            Log::new(
                wished.filter(|it| it.condition() == Condition::Online).unwrap_or(self.emptiest()),
                spec,
                Saved::new(id, Contents::new(spec.start), spec.start),
                Stage::Creating,
            )
        };
        let logs: Vec<_> = specs.iter().map(create).collect();
        let created = self.by_directory(&logs).map(async |(directory, logs)| {
            let (done, created) = promise();
            let owner = directory.clone();
            directory
                .spawn(async move { folder::create(&owner, &logs).await.map(|()| done.keep(())) });
            // Waiting for room would hold up the deletions that make it.
            let is_online = || directory.condition() == Condition::Online;
            select(created, pin!(directory.condition_changed.wait_while(is_online))).await;
        });
        join_all(created).await;
        logs
    }

    /// Deletes logs whose deletion is committed. Their names are free when this ends.
    pub async fn remove(&self, logs: &[Rc<Log<L>>]) {
        logs.iter().for_each(folder::close);
        for log in logs {
            relocation::wait_for_switch(log).await;
        }
        let remove = async |(directory, logs): (_, Vec<Rc<Log<L>>>)| {
            join_all(logs.iter().map(|log| log.wait_unused())).await;
            folder::remove(directory, &Vec::from_iter(logs.iter().map(|log| log.home()))).await
        };
        join_all(self.by_directory(logs).map(remove)).await;
    }

    /// The place in `log.dirs` of a directory that has not failed.
    pub fn find_directory(&self, path: &Path) -> Result<usize, MoveError> {
        let place = self.directories.iter().position(|directory| directory.path == path);
        let place = place.ok_or(MoveError::UnknownDirectory)?;
        self.directories[place].check_online().map_err(|Offline| MoveError::Storage)?;
        Ok(place)
    }

    /// Starts moving a log to the directory at this place, and ends any move to another.
    pub fn relocate(&self, log: &Rc<Log<L>>, place: usize) -> Result<(), MoveError> {
        let target = &self.directories[place];
        let is_possible = match Rc::ptr_eq(target, &log.directory()) {
            true => log.check_readable().is_ok(),
            false => log.is_open() && !log.is_broken() && target.condition() == Condition::Online,
        };
        if !is_possible || self.is_stopping.get() {
            return Err(MoveError::Storage);
        }
        relocation::request(&self.mover, log, target);
        Ok(())
    }

    /// Limits what this shard's moves copy, all together.
    pub fn set_move_rate(&self, bytes_per_second: Option<u64>) {
        self.mover.bytes_per_second.set(bytes_per_second);
    }

    /// The logs are as of one instant, so one that moves is in just one directory.
    pub async fn usage(&self) -> Vec<DirectoryUsage> {
        let space = async |it: &Rc<Directory<L>>| it.io.disk().space(&*it.path).await.ok();
        let spaces = join_all(self.directories.iter().map(space)).await;
        let logs = self.logs();
        let usage = self.directories.iter().zip(spaces).map(|(directory, space)| {
            let usage = |log: &Rc<Log<L>>| {
                let partition = log.partition();
                if Rc::ptr_eq(&log.directory(), directory) {
                    return Some(LogUsage { partition, bytes: log.size_bytes(), future_lag: None });
                }
                let (target, bytes, lag) = relocation::progress(log)?;
                let future = LogUsage { partition, bytes, future_lag: Some(lag) };
                Rc::ptr_eq(&target, directory).then_some(future)
            };
            DirectoryUsage {
                path: directory.path.clone(),
                space: space.filter(|_| directory.check_online().is_ok()),
                logs: logs.iter().filter_map(usage).collect(),
            }
        });
        usage.collect()
    }

    /// Ends when some log has become [broken](Log::is_broken).
    pub fn broke(&self) -> Notified {
        self.broke.notified()
    }

    /// Whether a new log would find a directory that takes writes.
    pub fn has_room(&self) -> bool {
        self.emptiest().condition() == Condition::Online
    }

    /// Whether some directory is full, or has been stalled for this long.
    pub fn is_ailing(&self, patience: Duration) -> bool {
        self.directories.iter().any(|directory| match directory.condition() {
            Condition::Online => directory.is_stalled(patience),
            Condition::Full => true,
            Condition::Offline => false,
        })
    }

    /// Leaves the next start nothing to recover, as far as the disks allow. Says whether every log
    /// is whole and synced.
    pub async fn stop(&self) -> bool {
        self.is_stopping.set(true);
        let (io, logs) = (&self.directories[0].io, self.logs());
        logs.iter().for_each(|log| relocation::call_off(log));
        let switches = join_all(logs.iter().map(|log| relocation::wait_for_switch(log)));
        if io.before(io.now() + SWITCH_PATIENCE, switches).await.is_none() {
            return false;
        }
        let stop = async |directory: &Rc<Directory<L>>| {
            checkpoint::take_last(directory).await
                && !directory.logs().iter().any(|log| log.is_broken())
        };
        join_all(self.directories.iter().map(stop)).await.into_iter().all(|is_clean| is_clean)
    }

    fn logs(&self) -> Vec<Rc<Log<L>>> {
        self.directories.iter().flat_map(|directory| directory.logs()).collect()
    }

    /// Shards break ties in different orders, so that even a few logs spread over the disks.
    fn emptiest(&self) -> &Rc<Directory<L>> {
        let first = self.directories[0].io.shard().0 - 1;
        let in_turn = self.directories.iter().cycle().skip(first).take(self.directories.len());
        in_turn
            .min_by_key(|directory| (directory.condition(), directory.log_count()))
            .expect("a node has a data directory")
    }

    fn by_directory(
        &self,
        logs: &[Rc<Log<L>>],
    ) -> impl Iterator<Item = (&Rc<Directory<L>>, Vec<Rc<Log<L>>>)> {
        self.directories.iter().filter_map(move |directory| {
            let here = logs.iter().filter(|log| Rc::ptr_eq(&log.directory(), directory));
            let here: Vec<_> = here.cloned().collect();
            (!here.is_empty()).then_some((directory, here))
        })
    }
}
