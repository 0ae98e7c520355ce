//! A partition's folder: what names it, and how it comes and goes.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use ottla_config::TopicConfig;
use ottla_machine::format::{Format, FormatError};
use ottla_machine::{Disk, DiskError, DiskErrorKind, FilePath, WriteMode};
use ottla_wire::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::checkpoint::Saved;
use crate::directory::{Directory, Offline};
use crate::journal::BootId;
use crate::log::{Home, Stage};
use crate::{Ledger, Log, checkpoint, layout, relocation, write_behind};

const PARTITION_ID: Format = Format { magic: *b"OtPt", version: 1 };
const ARRIVAL: Format = Format { magic: *b"OtAr", version: 1 };

/// A log as the cluster's metadata has it.
#[derive(Clone, Debug)]
pub struct LogSpec {
    pub partition: PartitionId,
    /// A legal topic name, which cannot reach outside a directory.
    pub topic_name: Arc<str>,
    pub start: Offset,
    /// No batch in the log is of a later epoch.
    pub leader_epoch: LeaderEpoch,
    /// Whether other nodes hold the partition too.
    pub has_peers: bool,
    pub config: Arc<TopicConfig>,
}

/// Tells a log from any other that has had its folder's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LogId {
    pub(crate) partition: PartitionId,
    /// The version of the metadata on which the folder was made.
    pub(crate) incarnation: u64,
    /// How often the log has changed its directory since.
    pub(crate) moves: u32,
}

impl LogSpec {
    pub(crate) fn folder_name(&self) -> String {
        assert!(!self.topic_name.contains(['/', '\\', '\0']), "topic names are checked");
        format!("{}-{}", self.topic_name, self.partition.index)
    }
}

impl LogId {
    pub(crate) fn decode(file: &[u8]) -> Result<LogId, FormatError> {
        PARTITION_ID.decode(file).map(|(id, _)| id)
    }

    /// Makes the folder with its id in it, and gives what must be synced beside its parent.
    pub(crate) async fn write(
        self,
        disk: Disk<'_>,
        folder: &Path,
    ) -> Result<[FilePath; 2], DiskError> {
        let file = FilePath::from(folder.join(layout::PARTITION_ID));
        disk.create_directory(folder).await?;
        disk.write(file.clone(), 0, vec![PARTITION_ID.encode(&self)], WriteMode::Cached).await?;
        Ok([file, folder.into()])
    }
}

/// The `partition.id` of a log that is moved to a directory in this boot. Until a checkpoint there
/// has the log, the file stands in for one.
pub(crate) fn encode_arrival<L: Ledger>(boot: BootId, saved: &Saved<L>) -> Vec<Bytes> {
    vec![PARTITION_ID.encode(&saved.id), ARRIVAL.encode(&(boot, saved))]
}

/// The log as it arrived, if it did so in this boot.
pub(crate) fn decode_arrival<L: Ledger>(file: &[u8], boot: BootId) -> Option<Saved<L>> {
    let (_, rest) = PARTITION_ID.decode::<LogId>(file).ok()?;
    let ((arrived_in, saved), _) = ARRIVAL.decode::<(BootId, Saved<L>)>(rest).ok()?;
    (arrived_in == boot).then_some(saved)
}

/// Makes the folders of new logs durable, with one sync for all, and opens the logs.
pub(crate) async fn create<L: Ledger>(
    directory: &Directory<L>,
    logs: &[Rc<Log<L>>],
) -> Result<(), Offline> {
    let disk = directory.io.disk();
    let write = async |log: &Rc<Log<L>>| {
        log.change_files(async || log.id().write(disk, &log.folder()).await).await
    };
    let written = join_all(logs.iter().map(write)).await;
    let (held, files): (Vec<_>, Vec<_>) =
        logs.iter().zip(written).filter_map(|(log, files)| log.hold().zip(files)).unzip();
    let paths = || files.iter().flatten().cloned().chain([directory.path.as_path().into()]);
    directory.persist(async || disk.sync(paths()).await).await?;
    for log in held.iter().map(|held| &held.0).filter(|log| log.stage() == Stage::Creating) {
        log.set_stage(Stage::Open);
        checkpoint::handle_change(log);
    }
    Ok(())
}

/// Stops a log from serving and from starting any further disk operation.
pub(crate) fn close<L: Ledger>(log: &Rc<Log<L>>) {
    log.set_stage(Stage::Deleted);
    log.directory().remove(log);
    relocation::call_off(log);
    write_behind::start(log);
}

/// Durably frees the names of folders that are no longer in use, and then removes them in the background.
pub(crate) async fn remove<L: Ledger>(
    directory: &Rc<Directory<L>>,
    homes: &[Rc<Home<L>>],
) -> Result<(), Offline> {
    let disk = directory.io.disk();
    let rename = async |home: &Rc<Home<L>>| {
        let deleted = FilePath::from(layout::deleted_folder(&home.folder, home.id));
        let rename = async || match disk.rename(home.folder.clone(), deleted.clone()).await {
            Err(error) if error.kind == DiskErrorKind::NotFound => Ok(()),
            outcome => outcome,
        };
        directory.persist(rename).await.map(|()| deleted)
    };
    let deleted: Vec<_> =
        join_all(homes.iter().map(rename)).await.into_iter().collect::<Result<_, _>>()?;
    directory.persist(async || disk.sync([directory.path.as_path()]).await).await?;
    let owner = directory.clone();
    directory.spawn(async move {
        for folder in deleted {
            owner.persist(async || owner.io.disk().remove(folder.clone()).await).await?;
        }
        Ok(())
    });
    Ok(())
}
