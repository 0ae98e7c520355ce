//! The second step of recovery: copy what the journals hold into the segments.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use futures_util::future::try_join_all;
use ottla_machine::format::FormatError;
use ottla_machine::{BLOCK_BYTES, DiskError, DiskErrorKind, WriteMode, probe};
use ottla_wire::{Offset, PartitionId};

use super::survey::{Folder, Origin, Survey};
use super::{Recovery, StartError, with_room};
use crate::Ledger;
use crate::journal::{Entry, Extent, Generation, MAX_ROUND_BYTES, StoredRound};
use crate::layout::{self, SegmentFile};

/// Holds any round that starts in its first half, and the round after one that starts it.
const WINDOW_BYTES: usize = 2 * MAX_ROUND_BYTES;

type Folders<L> = BTreeMap<PartitionId, Folder<L>>;

/// Replays the two generations that each shard's last checkpoint does not cover.
pub(super) async fn drain<L: Ledger>(
    recovery: &Recovery<'_>,
    directory: usize,
    survey: &Survey<L>,
    folders: &mut Folders<L>,
) -> Result<(), StartError> {
    for &(shard, oldest) in &survey.journals {
        for sequence in [oldest.sequence, oldest.sequence + 1] {
            let file = layout::journal_file(&survey.path, shard, sequence);
            let generation = Generation { sequence, ..oldest };
            let journal = (&*file, generation, survey.unsure.contains(&shard));
            let replayed = replay(recovery, directory, journal, survey.journal_len, folders);
            recovery.tolerate(replayed.await)?;
        }
    }
    Ok(())
}

async fn replay<L: Ledger>(
    recovery: &Recovery<'_>,
    directory: usize,
    (file, generation, may_be_retired): (&Path, Generation, bool),
    mut file_len: u64,
    folders: &mut Folders<L>,
) -> Result<(), StartError> {
    let (mut position, mut is_damaged) = (0, false);
    loop {
        let range = position..position + WINDOW_BYTES as u64;
        let read = move |bytes: &[u8]| read_window(bytes, generation);
        let window = match recovery.io.disk().inspect(file, range, read).await {
            Err(error) if error.kind == DiskErrorKind::NotFound => Err(FormatError::Damaged),
            inspected => inspected?.0,
        };
        let mut window = window.map_err(|cause| StartError::unreadable(file.into(), cause))?;
        file_len = file_len.max(window.file_len);
        is_damaged |= window.is_damaged;
        if window.len == 0 || (is_damaged && !recovery.accept_loss) {
            break;
        }
        position += window.len as u64;
        window.entries.retain(|(entry, _)| !may_be_retired || !recovery.may_rewrite(entry.log));
        apply(recovery, directory, window.entries, folders).await?;
    }
    let is_short = is_shorter(recovery, file, file_len).await?;
    if is_damaged || is_short { Err(StartError::Damaged { file: file.into() }) } else { Ok(()) }
}

async fn is_shorter(recovery: &Recovery<'_>, file: &Path, len: u64) -> Result<bool, DiskError> {
    let Some(last) = len.checked_sub(1) else { return Ok(false) };
    match recovery.io.disk().inspect(file, last..len, <[u8]>::is_empty).await {
        Err(error) if error.kind == DiskErrorKind::NotFound => Ok(true),
        inspected => Ok(inspected?.0),
    }
}

/// The whole rounds at the start of some bytes.
#[derive(Default)]
struct Window {
    entries: Vec<(Entry, Bytes)>,
    len: usize,
    /// The greatest length that the file is stated to have.
    file_len: u64,
    /// The window holds no round, and reaches over damage to the next that is whole.
    is_damaged: bool,
}

/// Gives an empty window at the generation's end, which a torn round is too.
fn read_window(bytes: &[u8], generation: Generation) -> Result<Window, FormatError> {
    let stated = |start: usize| Extent::stated(bytes.get(start..)?, generation.boot);
    let mut window = Window { file_len: stated(0).unwrap_or(0), ..Window::default() };
    while let Ok(round) = StoredRound::decode(bytes.get(window.len..).unwrap_or_default())
        && round.generation == generation
    {
        let mut payload = Bytes::copy_from_slice(round.payload);
        let entries = round.entries.into_iter().map(|entry| (entry, payload.split_to(entry.len)));
        window.entries.extend(entries);
        window.file_len = window.file_len.max(stated(window.len).unwrap_or(0));
        window.len += round.len;
    }
    // A later round was written only after this one was durable. A later generation was begun only
    // after a checkpoint that is no longer there.
    let proves_damage = |start: usize| {
        let found = StoredRound::decode(&bytes[start..]).ok()?.generation;
        (found.boot == generation.boot && found.sequence >= generation.sequence)
            .then_some((start, found))
    };
    if window.len == 0
        && let Some((start, found)) = (0..bytes.len()).step_by(BLOCK_BYTES).find_map(proves_damage)
    {
        if found != generation {
            return Err(FormatError::Damaged);
        }
        (window.len, window.is_damaged) = (start, true);
    }
    Ok(window)
}

async fn apply<L: Ledger>(
    recovery: &Recovery<'_>,
    directory: usize,
    entries: Vec<(Entry, Bytes)>,
    folders: &mut Folders<L>,
) -> Result<(), StartError> {
    /// Entries that lie end to end in a segment, as one write.
    struct Stretch {
        position: u64,
        end: u64,
        chunks: Vec<Bytes>,
    }
    let mut writes = BTreeMap::<(PartitionId, Offset), Vec<Stretch>>::new();
    for (Entry { log, end, watermark, segment, position, len }, bytes) in entries {
        let Some((spec, _)) = recovery.catalog.logs.get(&log.partition) else { continue };
        let missing = || Folder::missing(spec, directory, Some(log));
        let folder = folders.entry(log.partition).or_insert_with(missing);
        if folder.id != log {
            continue;
        }
        folder.durable = folder.durable.max(end);
        folder.watermark = folder.watermark.max(watermark);
        // What the checkpoint covers is synced, and its segment may have been deleted since.
        let is_covered = folder.contents.as_ref().is_some_and(|contents| end <= contents.end());
        if len == 0 || is_covered || folder.origin == Origin::Missing {
            continue;
        }
        probe!("journal entry replayed");
        let stretches = writes.entry((log.partition, segment)).or_default();
        match stretches.last_mut().filter(|last| last.end == position) {
            Some(last) => {
                last.end += len as u64;
                last.chunks.push(bytes);
            }
            None => stretches.push(Stretch {
                position,
                end: position + len as u64,
                chunks: vec![bytes],
            }),
        }
    }
    let write =
        async |((partition, segment), stretches): (&(PartitionId, Offset), &Vec<Stretch>)| {
            let folder = &folders[partition];
            let path = SegmentFile::Log.path(&folder.path(recovery), *segment);
            // A write past the end of a segment that has been cut short would hide that.
            let mut known = folder.contents.iter().flat_map(|contents| &contents.segments);
            let len = known.rfind(|it| it.base == *segment).map_or(0, |it| it.len);
            if is_shorter(recovery, &path, len).await? {
                return Ok(());
            }
            for Stretch { position, chunks, .. } in stretches {
                let disk = recovery.io.disk();
                let write =
                    async || disk.write(&*path, *position, chunks.clone(), WriteMode::Cached).await;
                with_room(recovery.io, write).await?;
            }
            Ok::<_, StartError>(())
        };
    try_join_all(writes.iter().map(write)).await.map(drop)
}
