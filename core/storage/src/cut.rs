//! Changes to a log other than an append: giving up its end, or all of it, or leaving a gap.
//!
//! A cut is made in memory, then in a checkpoint, and only then in the files. The checkpoint retires
//! every journal entry from before the cut, so replay cannot revive old bytes under new ones. A crash
//! before the files are cut brings back some of the old end, which is harmless: nothing has been
//! appended since, and the log is one that it has been before.

use std::ops::ControlFlow;
use std::rc::Rc;

use ottla_machine::sync::promise;
use ottla_machine::{DiskError, FilePath, probe};
use ottla_wire::{BatchHeader, LeaderEpoch, Offset, Timestamp};

use crate::contents::Contents;
use crate::layout::SegmentFile;
use crate::scan::{Interest, Scan, Visitor, WINDOW_BYTES};
use crate::segment::Segment;
use crate::{Ledger, Log, LogError, checkpoint, commit, compaction, relocation, write_behind};

pub enum Cut<L> {
    /// Gives up the batches from this offset on. It is not below the log's start.
    Truncate(Offset),
    /// Goes on at a later offset. A log with no batches then starts there.
    Skip(Offset),
    /// The same, but the log keeps its start, as the log that it copies has.
    Gap(Offset),
    /// Gives up all batches, and goes on as a log whose earlier ones have been deleted.
    Restart { base: Offset, previous_epoch: Option<LeaderEpoch>, ledger: L },
}

impl<L: Ledger> Log<L> {
    /// The log takes no append and serves no read until the cut is durable. It goes on if this is
    /// dropped: see [`Log::wait_for_cut`].
    pub async fn cut(self: &Rc<Self>, cut: Cut<L>) -> Result<(), LogError> {
        self.check_writable()?;
        self.is_cutting.set(true);
        let (log, (promise, outcome)) = (self.clone(), promise());
        self.io().spawn(async move {
            let outcome = run(&log, cut).await;
            log.is_cutting.set(false);
            log.notify();
            promise.keep(outcome);
        });
        outcome.await
    }

    /// A cut whose directory fails never ends, and no longer counts.
    pub fn is_being_cut(&self) -> bool {
        self.is_cutting.get() && self.check_readable().is_ok()
    }

    pub async fn wait_for_cut(&self) {
        self.progress.wait_while(|| self.is_being_cut()).await;
    }
}

async fn run<L: Ledger>(log: &Rc<Log<L>>, cut: Cut<L>) -> Result<(), LogError> {
    relocation::make_way_for_cut(log).await;
    compaction::make_way(log).await;
    write_behind::start(log);
    write_behind::wait_written(log, log.end()).await;
    commit::withdraw(log).await;

    let checkpoints = &log.directory().checkpoints;
    let turn = checkpoints.keep_out().await;
    log.wait_unused().await;
    log.check_readable()?;
    let old = log.contents.borrow().clone();
    let old_segments = old.segments.clone();
    let keeps_start = matches!(cut, Cut::Gap(_) | Cut::Truncate(_));
    log.replace_contents(apply(log, old, cut).await?, keeps_start);
    checkpoint::handle_change(log);
    drop(turn);

    checkpoints.wait_for_next().await;
    let _turn = checkpoints.keep_out().await;
    log.change_files(async || cut_files(log, old_segments.iter()).await).await;
    log.check_readable()
}

async fn apply<L: Ledger>(
    log: &Rc<Log<L>>,
    mut contents: Contents<L>,
    cut: Cut<L>,
) -> Result<Contents<L>, LogError> {
    match cut {
        Cut::Truncate(end) => {
            probe!("log truncated");
            assert!(log.start() <= end && end <= contents.end(), "a cut is within the log");
            if let Some(straddling) = contents.truncate(end) {
                let shortened = shorten(log, straddling, end).await?;
                contents.segments.push_back(shortened);
            }
        }
        Cut::Skip(base) | Cut::Gap(base) => contents.roll(base),
        Cut::Restart { base, previous_epoch, ledger } => {
            probe!("log restarted");
            contents.cleaned.truncate(Offset(0));
            contents = Contents { ledger, cleaned: contents.cleaned, ..Contents::new(base) };
            previous_epoch.into_iter().for_each(|epoch| contents.epochs.record(epoch, base + -1));
        }
    }
    Ok(contents)
}

/// Takes a segment back to its last index entry before the end, and reads forward from there.
async fn shorten<L: Ledger>(
    log: &Rc<Log<L>>,
    mut segment: Segment,
    end: Offset,
) -> Result<Segment, LogError> {
    let _in_use = log.hold().ok_or(LogError::Deleted)?;
    let (disk, base, len) = (log.io().disk(), segment.base, segment.len);
    let read = async |file: SegmentFile, len| match len {
        0 => Vec::new(),
        _ => (disk.inspect(file.path(&log.folder(), base), 0..len, <[u8]>::to_vec).await)
            .map_or_else(|_| Vec::new(), |(bytes, _)| bytes),
    };
    let offsets = read(SegmentFile::OffsetIndex, segment.offsets.stored_len()).await;
    let times = read(SegmentFile::TimeIndex, segment.times.stored_len()).await;
    let from = segment.rewind(end, &offsets, &times);

    let path = SegmentFile::Log.path(&log.folder(), base).into();
    let (index_interval, now) = (log.config().index_interval_bytes, log.io().wall_clock());
    let replayer = Replayer { segment, end, index_interval, now };
    let scanned = Scan { path, from, end: len, window_bytes: WINDOW_BYTES }.run(disk, replayer);
    match scanned.await.map(|scanned| scanned.visitor.segment) {
        Ok(segment) if segment.end == end => Ok(segment),
        _ => {
            tracing::error!("{:?} cannot be read up to offset {end}", log.folder());
            log.handle_rot();
            Err(LogError::Damaged)
        }
    }
}

struct Replayer {
    segment: Segment,
    end: Offset,
    index_interval: u64,
    now: Timestamp,
}

impl Visitor for Replayer {
    fn interest(&self, header: &BatchHeader) -> Interest {
        if header.next_offset() <= self.end { Interest::Read } else { Interest::Stop }
    }

    fn read(&mut self, _: u64, header: &BatchHeader, _: &[u8]) -> ControlFlow<()> {
        // The index knows only the last offset of the first batch.
        self.segment.end = header.base_offset;
        self.segment.append(header, self.index_interval, self.now);
        ControlFlow::Continue(())
    }
}

/// Durably takes from the files whatever the log no longer holds.
async fn cut_files<L: Ledger>(
    log: &Log<L>,
    old_segments: impl Iterator<Item = &Segment>,
) -> Result<(), DiskError> {
    let (disk, mut changed) = (log.io().disk(), vec![log.folder()]);
    for old in old_segments {
        for file in SegmentFile::ALL {
            let path = FilePath::from(file.path(&log.folder(), old.base));
            let kept = log.contents.borrow_mut().segment_mut(old.base).map(|it| it.file_len(file));
            match kept.unwrap_or(0) {
                len if len >= old.file_len(file) => {}
                0 => disk.remove(path).await?,
                len => {
                    disk.truncate(path.clone(), len).await?;
                    changed.push(path);
                }
            }
        }
    }
    disk.sync(changed).await
}
