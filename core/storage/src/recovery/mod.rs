//! Start-up: from what is on disk to logs that are whole, synced and checkpointed.
//!
//! It covers the whole node at once, since the last run may have had other shards. Until the new
//! checkpoint is durable it destroys nothing that the old one needs, so it may crash at any step.

mod error;
mod log;
mod replay;
mod survey;

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use ottla_config::NodeConfig;
use ottla_machine::{DiskError, DiskErrorKind, FilePath, Io, ShardId, probe};
use ottla_wire::{ClusterId, PartitionId, RunId};

pub use self::error::StartError;
use self::survey::{Folder, Origin, Survey};
use crate::checkpoint::{self, Saved, StartHeader};
use crate::directory::FULL_RETRY;
use crate::folder::LogId;
use crate::journal::{BootId, Generation};
use crate::limits::Limits;
use crate::log::Stage;
use crate::{Claim, Ledger, LogSpec, clean_stop, layout};

/// How many logs are worked on at a time.
const CONCURRENT_LOGS: usize = 16;

/// What the committed metadata says that this node holds.
pub struct Catalog {
    pub cluster: ClusterId,
    pub metadata_version: u64,
    /// Each log, with the data shard that is to own it.
    pub logs: BTreeMap<PartitionId, (LogSpec, ShardId)>,
}

/// What recovery found.
pub struct Findings<L: Ledger> {
    /// In the order of the data shards.
    pub shards: Vec<Recovered<L>>,
    /// The run that left the logs just as they are, if it stopped cleanly and all are whole.
    pub cleanly_stopped: Option<RunId>,
}

/// One shard's part of what recovery found, for [`crate::Store::open`].
pub struct Recovered<L: Ledger> {
    pub(crate) directories: Vec<RecoveredDirectory>,
    pub(crate) logs: Vec<RecoveredLog<L>>,
}

#[derive(Clone)]
pub(crate) struct RecoveredDirectory {
    pub(crate) path: PathBuf,
    pub(crate) limits: Limits,
    pub(crate) boot: BootId,
}

pub(crate) struct RecoveredLog<L: Ledger> {
    pub(crate) spec: LogSpec,
    pub(crate) directory: usize,
    pub(crate) saved: Saved<L>,
    pub(crate) stage: Stage,
}

/// What every step of recovery goes by.
struct Recovery<'a> {
    io: &'a Io,
    config: &'a NodeConfig,
    catalog: &'a Catalog,
    /// Go on without whatever is damaged or missing, instead of stopping at it.
    accept_loss: bool,
}

/// A log in the catalog that has never existed is left for its shard to create.
pub async fn recover<L: Ledger>(
    io: &Io,
    config: &NodeConfig,
    claim: Claim,
    catalog: &Catalog,
    accept_loss: bool,
) -> Result<Findings<L>, StartError> {
    claim.check_cluster(catalog.cluster)?;
    let recovery = &Recovery { io, config, catalog, accept_loss };
    let surveys =
        config.log_dirs.iter().map(|path| Survey::take(recovery, path, claim.is_used(path)));
    let mut surveys: Vec<Survey<L>> = try_join_all(surveys).await?;
    let mut folders = survey::find_folders(recovery, &mut surveys).await?;
    for (directory, survey) in surveys.iter().enumerate() {
        replay::drain(recovery, directory, survey, &mut folders).await?;
    }
    if claim.misses_a_directory() {
        tracing::warn!("one of this node's data directories is missing from log.dirs, or is blank");
        for (spec, _) in catalog.logs.values() {
            let missing = || Folder::missing(spec, 0, None);
            let folder = folders.entry(spec.partition).or_insert_with(missing);
            // It is made anew, and must count as the newer if the directory comes back.
            if accept_loss && folder.origin == Origin::Missing {
                folder.id.incarnation = catalog.metadata_version + 1;
            }
        }
    }

    let restored = stream::iter(folders.into_values()).map(|folder| log::restore(recovery, folder));
    let restored: Vec<_> = restored.buffered(CONCURRENT_LOGS).try_collect().await?;
    let (logs, changed): (Vec<_>, Vec<Vec<FilePath>>) = restored.into_iter().unzip();
    let roots = config.log_dirs.iter().map(|path| path.as_path().into());
    io.disk().sync(changed.into_iter().flatten().chain(roots)).await?;

    let begun = surveys.iter().enumerate().map(|(place, survey)| {
        let saved = logs.iter().filter(|log| log.directory == place).map(|log| &log.saved);
        begin_boot(recovery, survey, saved.map(Saved::encode).collect())
    });
    let directories = try_join_all(begun).await?;
    claim.stamp(io, catalog.cluster).await?;

    let is_whole = !accept_loss && logs.iter().all(|log| log.stage == Stage::Open);
    let cleanly_stopped = clean_stop::read(io, config).await.filter(|_| is_whole);
    let new_shard = || Recovered { directories: directories.clone(), logs: Vec::new() };
    let mut shards: Vec<_> = std::iter::repeat_with(new_shard).take(config.shards).collect();
    for log in logs {
        let ShardId(shard) = catalog.logs[&log.spec.partition].1;
        shards[shard - 1].logs.push(log);
    }
    Ok(Findings { shards, cleanly_stopped })
}

/// Writes the checkpoint whose new boot id retires the old journals and checkpoints.
async fn begin_boot<L: Ledger>(
    Recovery { io, config, catalog, .. }: &Recovery<'_>,
    survey: &Survey<L>,
    logs: Vec<bytes::Bytes>,
) -> Result<RecoveredDirectory, StartError> {
    let (disk, path) = (io.disk(), &survey.path);
    let limits = Limits::new(config, disk.space(path.as_path()).await?);
    let journal_files = |shard| [0, 1].map(|side| layout::journal_file(path, ShardId(shard), side));
    let files: Vec<_> = (1..=config.shards).flat_map(journal_files).collect();
    for file in &files {
        with_room(io, async || disk.allocate(file.as_path(), limits.initial_journal_bytes()).await)
            .await?;
    }
    disk.sync(files.into_iter().chain([path.join(layout::JOURNAL)])).await?;
    // Every shard has a checkpoint, if only one of another boot, so that a missing one is a loss.
    let blank = checkpoint::encode(&Generation { boot: BootId(0), sequence: 0 }, Vec::new());
    let give_blank = async |shard| {
        let file = layout::shard_checkpoint(path, shard);
        with_room(io, async || disk.replace(&file, blank.clone()).await).await
    };
    try_join_all((survey.journals.len() + 1..=config.shards).map(ShardId).map(give_blank)).await?;

    let boot = BootId(io.random());
    let header = StartHeader {
        boot,
        shards: config.shards,
        metadata_version: catalog.metadata_version,
        journal_len: limits.initial_journal_bytes(),
    };
    let (file, chunks) = (layout::start_checkpoint(path), checkpoint::encode(&header, logs));
    with_room(io, async || disk.replace(&file, chunks.clone()).await).await?;

    // Any sooner, a crash would leave the old boot with a checkpoint that seems never to have moved.
    try_join_all(survey.unsure.iter().copied().map(give_blank)).await?;

    for (shard, _) in survey.journals.iter().filter(|(shard, _)| shard.0 > config.shards) {
        disk.remove(layout::shard_checkpoint(path, *shard)).await?;
        for file in journal_files(shard.0) {
            disk.remove(file).await?;
        }
    }
    Ok(RecoveredDirectory { path: path.clone(), limits, boot })
}

/// Runs an operation, waiting for room if the disk is full even without its reserves.
pub(crate) async fn with_room<T>(
    io: &Io,
    operation: impl AsyncFn() -> Result<T, DiskError>,
) -> Result<T, DiskError> {
    let mut has_warned = false;
    loop {
        match operation().await {
            Err(error) if error.kind == DiskErrorKind::Full => {
                if !std::mem::replace(&mut has_warned, true) {
                    probe!("start-up waits for room");
                    tracing::warn!("{error}; start-up goes on as soon as there is room");
                }
                io.sleep(FULL_RETRY).await;
            }
            outcome => return outcome,
        }
    }
}

impl Recovery<'_> {
    /// Whether a cut or compaction may have replaced the log's bytes. Only the checkpoint that follows
    /// tells of that, so without it nothing older can be trusted to describe the segments.
    fn may_rewrite(&self, log: LogId) -> bool {
        let spec = self.catalog.logs.get(&log.partition);
        spec.is_some_and(|(spec, _)| spec.has_peers || spec.config.compaction.is_some())
    }

    /// Lets damage pass, with a warning, if the operator has accepted the loss.
    fn tolerate<T>(&self, outcome: Result<T, StartError>) -> Result<Option<T>, StartError> {
        match outcome {
            Err(StartError::Damaged { file }) if self.accept_loss => {
                tracing::warn!("going on without what is damaged or missing of {file:?}");
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}
