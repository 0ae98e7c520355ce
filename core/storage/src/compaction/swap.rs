//! Puts a new segment in the place of those that it was made from.
//!
//! The file `<number>.swap` decides. It describes the new segment, whose files are synced by then, so
//! a start-up that finds it can finish the job. A log's contents count their swaps, so a file whose
//! swap is in the checkpoint already does nothing.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use ottla_machine::format::Format;
use ottla_machine::{Disk, DiskError, DiskErrorKind, FilePath, probe};

use super::{Halt, check, judge};
use crate::contents::Contents;
use crate::layout::SegmentFile;
use crate::segment::Segment;
use crate::{Ledger, Log, checkpoint};

const SWAP: Format = Format { magic: *b"OtSw", version: 1 };
const MARK: &str = ".swap";

pub(super) fn new_file(folder: &Path, number: u64, file: SegmentFile) -> PathBuf {
    folder.join(format!("{number}{MARK}-{}", file.extension()))
}

fn decision(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number}{MARK}"))
}

pub(super) async fn run<L: Ledger>(
    log: &Rc<Log<L>>,
    old: &[Segment],
    new: Segment,
) -> Result<(), Halt> {
    let (directory, disk, folder) = (log.directory(), log.io().disk(), log.folder());
    let _turn = directory.checkpoints.keep_out().await;
    check(log)?;
    // Retention may have been quicker.
    log.contents.borrow_mut().segment_mut(new.base).ok_or(Halt)?;
    let number = log.contents.borrow().cleaned.swaps + 1;
    let (path, in_use) = (decision(&folder, number), log.hold());
    let decided = judge(log, disk.replace(&path, vec![SWAP.encode(&new)]).await);
    drop(in_use);
    if decided.is_err() {
        let undo =
            async || disk.remove(path.as_path()).await.and(disk.sync([folder.clone()]).await);
        return log.change_files(undo).await.and(None).ok_or(Halt);
    }

    let state = &log.compaction;
    state.is_swapping.set(true);
    log.progress.wait_while(|| state.readers.get() > 0).await;
    let renamed = log.change_files(async || rename(disk, &folder, number, &new).await).await;
    if renamed.is_some() {
        log.tail.borrow_mut().evict_below(new.end);
        log.readers.forget_bookmarks();
        log.contents.borrow_mut().swap_in(new);
        checkpoint::handle_change(log);
    }
    state.is_swapping.set(false);
    log.progress.notify();
    renamed.ok_or(Halt)?;

    // Recovery removes those that come back.
    let paths =
        old[1..].iter().flat_map(|it| SegmentFile::ALL.map(|file| file.path(&folder, it.base)));
    for path in paths {
        log.change_files(async || disk.remove(path.as_path()).await).await.ok_or(Halt)?;
    }
    Ok(())
}

/// Removes what a pass has left.
pub(super) async fn tidy<L: Ledger>(log: &Rc<Log<L>>) {
    let (disk, folder, swaps) =
        (log.io().disk(), log.folder(), log.contents.borrow().cleaned.swaps);
    // These first, since the checkpoint may need their room.
    for path in SegmentFile::ALL.map(|file| new_file(&folder, swaps + 1, file)) {
        log.change_files(async || disk.remove(path.as_path()).await).await;
    }
    log.directory().checkpoints.wait_for_next().await;
    log.change_files(async || remove_all_but(disk, &folder, &[]).await).await;
}

/// At start-up, brings the checkpoint's contents and the files past every swap that was decided.
/// Without a checkpoint the segments are read afresh, and the old serve as well as the new.
pub(crate) async fn recover<L: Ledger>(
    disk: Disk<'_>,
    folder: &Path,
    mut contents: Option<&mut Contents<L>>,
) -> Result<(), DiskError> {
    let mut needed = Vec::new();
    while let Some(contents) = &mut contents {
        let number = contents.cleaned.swaps + 1;
        let path = decision(folder, number);
        let Some(file) = disk.read(path.as_path()).await? else { break };
        let Ok((new, _)) = SWAP.decode::<Segment>(&file) else { break };
        probe!("swap of segments finished at start-up");
        // After a failed sync, the decision may be in the cache alone.
        disk.sync([path.as_path(), folder]).await?;
        rename(disk, folder, number, &new).await?;
        contents.swap_in(new);
        needed.push(path);
    }
    remove_all_but(disk, folder, &needed).await
}

pub(crate) fn is_of_a_swap(name: &str) -> bool {
    name.contains(MARK)
}

/// It may have been done in part.
async fn rename(
    disk: Disk<'_>,
    folder: &Path,
    number: u64,
    new: &Segment,
) -> Result<(), DiskError> {
    for file in SegmentFile::ALL {
        match disk.rename(new_file(folder, number, file), file.path(folder, new.base)).await {
            Err(error) if error.kind == DiskErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    disk.sync([folder]).await
}

/// Durably, since the number of a swap that was not decided is used again.
async fn remove_all_but(
    disk: Disk<'_>,
    folder: &Path,
    needed: &[PathBuf],
) -> Result<(), DiskError> {
    let entries = disk.list(folder).await?.into_iter().filter(|entry| is_of_a_swap(&entry.name));
    for path in entries.map(|entry| folder.join(entry.name)).filter(|path| !needed.contains(path)) {
        disk.remove(FilePath::from(path)).await?;
    }
    disk.sync([folder]).await
}
