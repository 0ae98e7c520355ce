//! All of one shard's logs, over all data directories.

use std::path::PathBuf;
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
use crate::directory::{Condition, Directory};
use crate::folder::{self, LogId};
use crate::log::Stage;
use crate::{Ledger, Log, LogSpec, Recovered, limits};

/// Places logs in directories. Whoever is given a log keeps it alive until they remove it.
pub struct Store<L: Ledger> {
    directories: Vec<Rc<Directory<L>>>,
    broke: Rc<Signal>,
}

/// What one shard keeps in one data directory.
pub struct DirectoryUsage {
    pub path: PathBuf,
    /// `None` if the directory is offline.
    pub space: Option<Space>,
    pub log_bytes: Vec<(PartitionId, u64)>,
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
        let open =
            |found| Directory::open(io, found, cache.clone(), broke.clone(), config.scrub_interval);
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
        (Store { directories, broke }, logs)
    }

    /// Makes an empty log for each spec, in the healthiest directory that has the fewest.
    ///
    /// A log whose disk is full or has failed comes back too, and refuses appends.
    pub async fn create(&self, specs: &[LogSpec], metadata_version: u64) -> Vec<Rc<Log<L>>> {
        let create = |spec: &LogSpec| {
            let id = LogId { partition: spec.partition, incarnation: metadata_version };
            Log::new(
                self.emptiest(),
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
        let remove = async |(directory, logs): (_, Vec<_>)| folder::remove(directory, &logs).await;
        join_all(self.by_directory(logs).map(remove)).await;
    }

    pub async fn usage(&self) -> Vec<DirectoryUsage> {
        let usage = self.directories.iter().map(async |directory| {
            let space = directory.io.disk().space(&*directory.path).await.ok();
            let sizes =
                directory.logs().into_iter().map(|log| (log.id.partition, log.size_bytes()));
            DirectoryUsage {
                path: directory.path.clone(),
                space: space.filter(|_| directory.check_online().is_ok()),
                log_bytes: sizes.collect(),
            }
        });
        join_all(usage).await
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
        let stop = async |directory: &Rc<Directory<L>>| {
            checkpoint::take_last(directory).await
                && !directory.logs().iter().any(|log| log.is_broken())
        };
        join_all(self.directories.iter().map(stop)).await.into_iter().all(|is_clean| is_clean)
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
            let here = logs.iter().filter(|log| Rc::ptr_eq(&log.directory, directory));
            let here: Vec<_> = here.cloned().collect();
            (!here.is_empty()).then_some((directory, here))
        })
    }
}
