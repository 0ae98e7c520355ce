//! The end of a move: the copy becomes the log.
//!
//! The rename of the future folder decides. The copy is synced by then, and its `partition.id` holds
//! all that a checkpoint would. Its id is the greater, so a start-up that finds both folders keeps
//! it. From the snapshot until the old folder is gone nothing is committed, so whichever folder a
//! start-up finds has all that was acknowledged.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};
use ottla_machine::sync::Share;
use ottla_machine::{DiskErrorKind, probe};

use super::copy::FutureFolder;
use super::{Halt, Hold};
use crate::checkpoint::Saved;
use crate::layout::{self, SegmentFile};
use crate::log::{Home, Stage};
use crate::{Ledger, Log, checkpoint, commit, folder, write_behind};

pub(super) async fn run<L: Ledger>(future: &mut FutureFolder<L>) -> Result<(), Halt> {
    future.check()?;
    let log = future.log.clone();
    log.relocation.hold.set(Hold::Commits);
    let outcome = switch(&log, future).await;
    log.relocation.hold.set(Hold::Nothing);
    write_behind::resume(&log);
    commit::enqueue(&log);
    log.notify();
    outcome
}

async fn switch<L: Ledger>(log: &Rc<Log<L>>, future: &mut FutureFolder<L>) -> Result<(), Halt> {
    let turn = {
        let halted = log.progress.until(|| future.check().err());
        match select(pin!(come_to_rest(log)), pin!(halted)).await {
            Either::Left((turn, _)) => turn,
            Either::Right((halt, _)) => return Err(halt),
        }
    };
    future.finish().await?;
    let saved = complete(log, future).await?;
    rename(log, future).await?;

    let old = log.home();
    rehome(log, future, &saved);
    drop(turn);
    log.progress.wait_while(|| old.is_in_use()).await;
    // If this fails, the old folder stays in a failed directory until a start-up removes it.
    _ = folder::remove(&old.directory, std::slice::from_ref(&old)).await;
    write_behind::handle_copied(log, saved.durable);
    probe!("log moved between directories");
    tracing::info!("{:?} has been moved to {:?}", old.folder, future.target.path);
    Ok(())
}

/// Waits until nothing changes the log's files, which lasts while the share does.
///
/// A commit may need a checkpoint, and both may need writes. Hence the order.
async fn come_to_rest<L: Ledger>(log: &Log<L>) -> Share {
    log.progress.wait_while(|| log.commit.is_committing()).await;
    let turn = log.directory().checkpoints.keep_out().await;
    log.relocation.hold.set(Hold::CommitsAndWrites);
    log.progress.wait_while(|| log.write.is_running()).await;
    turn
}

/// Adds what is only in memory, and makes the copy durable. Gives the log as it is there.
async fn complete<L: Ledger>(log: &Log<L>, future: &mut FutureFolder<L>) -> Result<Saved<L>, Halt> {
    let saved = Saved::new(future.id, log.contents.borrow().clone(), log.watermark());
    let unwritten: Vec<_> = {
        let tail = log.tail.borrow();
        std::iter::successors(tail.run_from(tail.written()), |run| tail.run_from(run.end)).collect()
    };
    for run in unwritten {
        probe!("unwritten batches moved between directories");
        let path = SegmentFile::Log.path(&future.folder, run.segment).into();
        future.write(path, run.position, run.chunks).await?;
    }
    let arrival = folder::encode_arrival(future.target.journal.boot(), &saved);
    future.write(future.folder.join(layout::PARTITION_ID).into(), 0, arrival).await?;
    future.sync().await?;
    Ok(saved)
}

/// If this fails halfway, only a start-up can tell which folder is the log. Neither may go on, and
/// the old one's journal must be kept, so both directories go offline.
async fn rename<L: Ledger>(log: &Log<L>, future: &FutureFolder<L>) -> Result<(), Halt> {
    future.check()?;
    let (disk, target) = (log.io().disk(), &future.target);
    let synced = match disk.rename(future.folder.clone(), future.final_folder.clone()).await {
        Err(error) if error.kind == DiskErrorKind::Full => return future.judge(Err(error)),
        Err(error) => Err(error),
        Ok(()) => disk.sync([target.path.as_path()]).await,
    };
    synced.map_err(|error| {
        probe!("switch between directories left in doubt");
        target.fail(&error);
        log.directory().fail(&error);
        Halt::Failed("the next start keeps it in one of the two directories".to_owned())
    })
}

fn rehome<L: Ledger>(log: &Rc<Log<L>>, future: &FutureFolder<L>, saved: &Saved<L>) {
    let (was_broken, target) = (log.is_broken(), &future.target);
    write_behind::hand_over(log, target);
    log.directory().remove(log);
    log.set_home(Home::new(future.id, future.final_folder.clone(), target));
    log.commit.handle_moved(saved.durable);
    if log.stage() != Stage::Deleted {
        target.add(log);
        checkpoint::handle_arrival(log, saved);
    }
    // Its owner may have given it up already, or must yet hear that the target has failed.
    if was_broken || log.is_broken() {
        log.handle_rot();
    }
}
