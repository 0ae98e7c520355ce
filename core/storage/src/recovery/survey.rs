//! The first step of recovery: read the checkpoints, and match folders with the metadata.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use ottla_machine::format::FormatError;
use ottla_machine::{Disk, DiskError, DiskErrorKind, ShardId, probe};
use ottla_wire::{Offset, PartitionId};
use serde::de::DeserializeOwned;

use super::{CONCURRENT_LOGS, Recovery, StartError, with_room};
use crate::checkpoint::{self, Saved, StartHeader};
use crate::contents::Contents;
use crate::folder::{self, LogId};
use crate::journal::{BootId, Generation};
use crate::layout::{self, SegmentFile};
use crate::{Ledger, LogSpec};

/// What one data directory's checkpoints say.
pub(super) struct Survey<L: Ledger> {
    pub(super) path: PathBuf,
    /// Each shard of the last run, with the oldest generation of its journal that is needed.
    pub(super) journals: Vec<(ShardId, Generation)>,
    /// Those whose checkpoints are lost, so that their journals may hold what has been retired.
    pub(super) unsure: Vec<ShardId>,
    /// How long each of their files was at the start of that run.
    pub(super) journal_len: u64,
    /// `None` if the checkpoints cannot be relied on to list the logs up to some version.
    metadata_version: Option<u64>,
    saved: BTreeMap<PartitionId, Saved<L>>,
}

/// A log of the catalog that has existed on this node.
pub(super) struct Folder<L: Ledger> {
    pub(super) spec: LogSpec,
    pub(super) id: LogId,
    pub(super) directory: usize,
    pub(super) origin: Origin,
    /// As of its last checkpoint.
    pub(super) contents: Option<Contents<L>>,
    /// Below this, damage is not a torn tail.
    pub(super) durable: Offset,
    pub(super) watermark: Offset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Checkpointed,
    /// Created since the last checkpoint, or with its id to be written again.
    Unsettled,
    /// Older than a checkpoint that does not have it, so it was brought here whole.
    Moved,
    Missing,
}

impl<L: Ledger> Survey<L> {
    pub(super) async fn take(
        recovery: &Recovery<'_>,
        path: &Path,
        is_used: bool,
    ) -> Result<Survey<L>, StartError> {
        let (disk, journal) = (recovery.io.disk(), path.join(layout::JOURNAL));
        with_room(recovery.io, async || disk.create_directory(journal.as_path()).await).await?;
        // Recovery may need the room, and the shards take it back.
        for entry in disk.list(journal.as_path()).await? {
            if entry.name.ends_with(layout::RESERVE_SUFFIX) {
                disk.remove(journal.join(entry.name)).await?;
            }
        }
        // A process that was killed may have left renames that a power cut would yet undo.
        disk.sync([path, &journal]).await?;

        let (journals, unsure, journal_len, metadata_version, saved) = Default::default();
        let mut survey =
            Survey { path: path.into(), journals, unsure, journal_len, metadata_version, saved };
        let file = layout::start_checkpoint(path);
        let start = read_checkpoint::<StartHeader, L>(disk, &file, is_used).await;
        let Some((start, logs)) = recovery.tolerate(start)?.flatten() else { return Ok(survey) };
        survey.metadata_version = Some(start.metadata_version);
        survey.journal_len = start.journal_len;
        for shard in (1..=start.shards).map(ShardId) {
            let file = layout::shard_checkpoint(path, shard);
            let own = read_checkpoint::<Generation, L>(disk, &file, true).await;
            let mut oldest = Generation { boot: start.boot, sequence: 0 };
            match recovery.tolerate(own)? {
                Some(Some((generation, logs))) if generation.boot == start.boot => {
                    oldest = generation;
                    survey.add(logs);
                }
                Some(_) => {}
                None => survey.unsure.push(shard),
            }
            survey.journals.push((shard, oldest));
        }
        let is_sure = survey.unsure.is_empty();
        survey.metadata_version.take_if(|_| !is_sure);
        for saved in logs.into_iter().filter(|it| is_sure || !recovery.may_rewrite(it.id)) {
            survey.saved.entry(saved.id.partition).or_insert(saved);
        }
        Ok(survey)
    }

    /// The last run's, if its checkpoints are all there.
    fn boot(&self) -> Option<BootId> {
        self.metadata_version.and(self.journals.first()).map(|(_, oldest)| oldest.boot)
    }

    fn add(&mut self, logs: Vec<Saved<L>>) {
        self.saved.extend(logs.into_iter().map(|saved| (saved.id.partition, saved)));
    }
}

async fn read_checkpoint<H: DeserializeOwned + Send + 'static, L: Ledger>(
    disk: Disk<'_>,
    file: &Path,
    must_exist: bool,
) -> Result<Option<(H, Vec<Saved<L>>)>, StartError> {
    match disk.inspect(file, 0..u64::MAX, checkpoint::decode).await {
        Err(error) if error.kind == DiskErrorKind::NotFound => match must_exist {
            true => Err(StartError::Damaged { file: file.into() }),
            false => Ok(None),
        },
        read => read?.0.map(Some).map_err(|cause| StartError::unreadable(file.into(), cause)),
    }
}

impl<L: Ledger> Folder<L> {
    /// A log of which there is a trace, and no folder.
    pub(super) fn missing(spec: &LogSpec, directory: usize, id: Option<LogId>) -> Folder<L> {
        let id = id.unwrap_or(LogId { partition: spec.partition, incarnation: 0, moves: 0 });
        let (spec, origin) = (spec.clone(), Origin::Missing);
        let (durable, watermark) = Default::default();
        Folder { spec, id, directory, origin, contents: None, durable, watermark }
    }

    pub(super) fn path(&self, recovery: &Recovery<'_>) -> PathBuf {
        recovery.config.log_dirs[self.directory].join(self.spec.folder_name())
    }

    fn adopt(&mut self, saved: Saved<L>) {
        (self.contents, self.durable) = (Some(saved.contents), saved.durable);
        self.watermark = saved.watermark;
    }
}

/// Finds the catalog's logs, and removes those that were deleted while the node was down.
pub(super) async fn find_folders<L: Ledger>(
    recovery: &Recovery<'_>,
    surveys: &mut [Survey<L>],
) -> Result<BTreeMap<PartitionId, Folder<L>>, StartError> {
    let disk = recovery.io.disk();
    let mut folders = BTreeMap::<_, Folder<L>>::new();
    for (directory, survey) in surveys.iter_mut().enumerate() {
        let mut names = Vec::new();
        for entry in disk.list(survey.path.as_path()).await?.into_iter().filter(|e| e.is_directory)
        {
            if entry.name.ends_with(layout::DELETED_SUFFIX) {
                disk.remove(survey.path.join(entry.name)).await?;
            } else if entry.name.ends_with(layout::FUTURE_SUFFIX) {
                probe!("future folder found at start-up");
                disk.remove(survey.path.join(entry.name)).await?;
            } else if layout::is_partition_folder(&entry.name) {
                names.push(entry.name);
            }
        }
        let found = stream::iter(names).map(|name| identify(recovery, survey, directory, name));
        let found: Vec<_> = found.buffered(CONCURRENT_LOGS).try_collect().await?;
        for mut folder in found.into_iter().flatten() {
            let partition = folder.id.partition;
            if let Some(saved) = survey.saved.remove(&partition).filter(|old| old.id == folder.id) {
                folder.adopt(saved);
            }
            if let Some(other) = folders.remove(&partition) {
                folder = keep_newer(recovery, other, folder).await?;
            }
            folders.insert(partition, folder);
        }
    }
    // What is left in the checkpoints has no folder there: it is deleted, moved or lost.
    for (directory, survey) in surveys.iter_mut().enumerate() {
        for (partition, saved) in std::mem::take(&mut survey.saved) {
            let Some((spec, _)) = recovery.catalog.logs.get(&partition) else { continue };
            let missing = || Folder::missing(spec, directory, Some(saved.id));
            let folder = folders.entry(partition).or_insert_with(missing);
            if folder.id == saved.id && folder.contents.is_none() {
                folder.adopt(saved);
            }
        }
    }
    Ok(folders)
}

/// A replica was moved and the node stopped before the old folder had gone. Or its directory failed
/// or was missing, it was made anew in another, and now the first is back.
async fn keep_newer<L: Ledger>(
    recovery: &Recovery<'_>,
    first: Folder<L>,
    second: Folder<L>,
) -> Result<Folder<L>, StartError> {
    if first.id == second.id {
        let (first, second) = (first.path(recovery), second.path(recovery));
        return Err(StartError::Duplicate { first, second });
    }
    probe!("superseded log found at start-up");
    let (older, newer) = if first.id < second.id { (first, second) } else { (second, first) };
    let path = older.path(recovery);
    if older.spec.has_peers || older.id.incarnation == newer.id.incarnation {
        delete(recovery, &path, older.id).await?;
    } else {
        set_aside(recovery, path, "has records that were given up for lost").await?;
    }
    Ok(newer)
}

async fn delete(
    Recovery { io, .. }: &Recovery<'_>,
    path: &Path,
    id: LogId,
) -> Result<(), DiskError> {
    let deleted = layout::deleted_folder(path, id);
    with_room(io, async || io.disk().rename(path, deleted.as_path()).await).await?;
    io.disk().sync(path.parent()).await?;
    io.disk().remove(deleted).await
}

/// Says which of the catalog's logs a folder holds, and disposes of it if none.
async fn identify<L: Ledger>(
    recovery: &Recovery<'_>,
    survey: &Survey<L>,
    directory: usize,
    name: String,
) -> Result<Option<Folder<L>>, StartError> {
    let Recovery { io, catalog, .. } = recovery;
    let path = survey.path.join(&name);
    let file = path.join(layout::PARTITION_ID);
    let spec_of = |id: LogId| catalog.logs.get(&id.partition).map(|(spec, _)| spec);
    let is_named = |id: &LogId| spec_of(*id).is_some_and(|spec| spec.folder_name() == name);
    let bytes = io.disk().read(file.as_path()).await?;
    let (id, is_whole) = match bytes.as_deref().map(LogId::decode) {
        Some(Ok(id)) => (Some(id), true),
        Some(Err(cause @ FormatError::Version { .. })) => {
            return Err(StartError::Version { file, cause });
        }
        // A log is checkpointed only once the name is durably its own.
        _ => (survey.saved.values().map(|saved| saved.id).find(is_named), false),
    };
    match id {
        Some(id) if is_named(&id) => {
            let is_saved = survey.saved.get(&id.partition).is_some_and(|saved| saved.id == id);
            let is_new = survey.metadata_version.is_some_and(|version| id.incarnation >= version);
            let unsaved = bytes.zip(survey.boot()).filter(|_| !is_saved);
            let arrival = unsaved.and_then(|(bytes, boot)| folder::decode_arrival(&bytes, boot));
            let origin = match (is_saved || arrival.is_some(), is_new) {
                (true, _) if is_whole => Origin::Checkpointed,
                (true, _) | (_, true) => Origin::Unsettled,
                _ => Origin::Moved,
            };
            let spec = spec_of(id).expect("a named log has a spec");
            let mut folder = Folder { origin, ..Folder::missing(spec, directory, Some(id)) };
            if let Some(saved) = arrival {
                probe!("moved log found before its first checkpoint");
                folder.adopt(saved);
            }
            return Ok(Some(folder));
        }
        // Metadata that is older than the folder does not say that it was deleted.
        Some(id) if spec_of(id).is_none() && id.incarnation <= catalog.metadata_version => {
            probe!("deleted log found at start-up");
            delete(recovery, &path, id).await?;
        }
        _ => handle_stranger(recovery, path, id.is_some()).await?,
    }
    Ok(None)
}

/// A folder without an id or segments is a creation that was cut short, and is left for reuse.
async fn handle_stranger(
    recovery: &Recovery<'_>,
    folder: PathBuf,
    has_id: bool,
) -> Result<(), StartError> {
    let entries = recovery.io.disk().list(folder.as_path()).await?;
    if !has_id && !entries.iter().any(|entry| SegmentFile::parse(&entry.name).is_some()) {
        probe!("half-made folder found at start-up");
        return Ok(());
    }
    if !recovery.accept_loss {
        return Err(StartError::Unaccounted { folder });
    }
    Ok(set_aside(recovery, folder, "is not accounted for").await?)
}

async fn set_aside(recovery: &Recovery<'_>, folder: PathBuf, why: &str) -> Result<(), DiskError> {
    let name = format!("{:016x}{}", recovery.io.random::<u64>(), layout::STRAY_SUFFIX);
    let aside = folder.with_file_name(name);
    tracing::warn!("{folder:?} {why}, and is set aside as {aside:?}");
    recovery.io.disk().rename(folder, aside).await
}
