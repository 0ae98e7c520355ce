//! Compaction: of each key's records in the sealed segments, only the last is kept.
//!
//! A pass reads the keys of the part that is not clean yet, as many as its memory holds (`keys`). It
//! then writes each run of segments anew without the records that those supersede (`rewrite`), and
//! puts the new segment in their place (`swap`). The work on batches is done off the shard's thread.
//!
//! Every offset stays covered by some batch, if only by an empty one. So reads and recovery check
//! continuity as in any log.

mod keys;
mod marks;
mod rewrite;
pub(crate) mod swap;

use std::cell::Cell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use ottla_config::CompactionConfig;
use ottla_machine::{DiskError, DiskErrorKind, probe};
use ottla_wire::{BatchHeader, Offset, Timestamp};

use self::keys::Keys;
pub(crate) use self::marks::Cleaned;
use crate::directory::{Directory, Offline};
use crate::layout::SegmentFile;
use crate::scan::{Cursor, Interest, Scan, Visitor};
use crate::segment::Segment;
use crate::{Ledger, Log, checkpoint, relocation};

/// One log's part.
#[derive(Default)]
pub(crate) struct CompactionState {
    is_running: Cell<bool>,
    is_swapping: Cell<bool>,
    readers: Cell<usize>,
    /// Every other replica has compacted its log this far.
    peers_cleaned: Cell<Offset>,
}

/// The pass is given up, and the log is as it was or further on.
struct Halt;

/// What one pass works on.
struct Plan {
    /// Sealed and committed, from the log's start on.
    segments: Vec<Segment>,
    cleaned: Offset,
    /// Tombstones below this go. It is 0 unless there is one.
    purge_below: Offset,
}

impl<L: Ledger> Log<L> {
    /// Below this, no record is superseded by another that is below it too.
    pub fn cleaned(&self) -> Offset {
        self.contents.borrow().cleaned.end().max(self.start())
    }

    /// A tombstone stays until every replica has compacted past it. No timer would do:
    ///
    /// 1. A follower holds a key's value, and is away while the tombstone is written and purged.
    /// 2. It returns, and copies a log that says nothing of the key.
    /// 3. It leads, and the key is back.
    pub fn set_peers_cleaned(&self, offset: Offset) {
        self.compaction.peers_cleaned.set(offset);
    }

    /// A log that ends below this may hold a record whose tombstone this one no longer has, unless
    /// it has the same mark.
    pub fn purged(&self) -> Offset {
        self.contents.borrow().cleaned.purged
    }

    /// An empty log that is to be a copy of another takes that one's mark.
    pub fn set_purged(self: &Rc<Self>, offset: Offset) {
        if std::mem::replace(&mut self.contents.borrow_mut().cleaned.purged, offset) != offset {
            checkpoint::handle_change(self);
        }
    }

    /// How far this replica and all others are known to have compacted.
    pub fn cleaned_everywhere(&self) -> Offset {
        self.cleaned().min(self.compaction.peers_cleaned.get())
    }
}

/// A pass notices that the log is being cut or moved, and ends.
pub(crate) async fn make_way<L: Ledger>(log: &Log<L>) {
    log.progress
        .wait_while(|| log.compaction.is_running.get() && log.check_readable().is_ok())
        .await;
}

/// No segment is replaced under this read.
pub(crate) async fn between_swaps<L: Ledger, T>(log: &Log<L>, read: impl Future<Output = T>) -> T {
    let state = &log.compaction;
    log.progress.wait_while(|| state.is_swapping.get() && log.check_readable().is_ok()).await;
    state.readers.update(|readers| readers + 1);
    let outcome = read.await;
    state.readers.update(|readers| readers - 1);
    outcome
}

pub(crate) async fn run<L: Ledger>(
    directory: Rc<Directory<L>>,
    backoff: Duration,
) -> Result<(), Offline> {
    let mut has_keys_left = false;
    loop {
        if !std::mem::take(&mut has_keys_left) {
            directory.io.sleep(backoff).await;
        }
        // One pass each, so that a busy log starves no other.
        for log in directory.logs() {
            directory.check_online()?;
            if Rc::ptr_eq(&log.directory(), &directory)
                && let Some(plan) = Plan::of(&log)
            {
                log.compaction.is_running.set(true);
                match pass(&log, &plan).await {
                    Ok(end) => has_keys_left |= plan.segments.iter().any(|it| it.end > end),
                    Err(Halt) => probe!("compaction given up"),
                }
                swap::tidy(&log).await;
                log.compaction.is_running.set(false);
                log.notify();
            }
        }
    }
}

impl Plan {
    /// `None` if a pass is not worth its while yet.
    fn of<L: Ledger>(log: &Log<L>) -> Option<Plan> {
        let CompactionConfig { min_lag_ms, max_lag_ms, min_dirty_ratio, tombstone_ms } =
            log.config().compaction?;
        check(log).ok()?;
        let (now, cleaned) = (log.io().wall_clock(), log.cleaned());
        let ago = |ms: i64| Timestamp(now.0.saturating_sub(ms));
        let is_overdue =
            |segment: &Segment| segment.oldest_time().is_some_and(|it| it <= ago(max_lag_ms));
        if is_overdue(log.contents.borrow().active()) {
            probe!("segment rolled for compaction");
            log.contents.borrow_mut().roll(log.end());
            checkpoint::handle_change(log);
        }
        let everywhere = log.cleaned_everywhere();
        let contents = log.contents.borrow();
        let is_ripe = |segment: &&Segment| {
            segment.base < contents.active().base
                && segment.end <= log.watermark()
                && (segment.end <= cleaned
                    || min_lag_ms == 0
                    || segment.newest_time() <= ago(min_lag_ms))
        };
        let ripe = Vec::from_iter(contents.segments_from(log.start()).take_while(is_ripe));
        let dirty = || ripe.iter().filter(|segment| segment.end > cleaned);
        let (dirty_bytes, all_bytes): (u64, u64) =
            (dirty().map(|it| it.len).sum(), ripe.iter().map(|it| it.len).sum());
        let purge_below = contents.cleaned.as_of(ago(tombstone_ms)).min(everywhere);
        let purges = ripe.iter().any(|segment| segment.has_tombstone_below(purge_below));
        let is_worth_it = (dirty_bytes > 0
            && dirty_bytes as f64 >= min_dirty_ratio * all_bytes as f64)
            || dirty().any(|segment| is_overdue(segment))
            || purges;
        is_worth_it.then(|| Plan {
            segments: ripe.into_iter().cloned().collect(),
            cleaned,
            purge_below: if purges { purge_below } else { Offset(0) },
        })
    }
}

/// Gives the offset up to which the log is then clean.
async fn pass<L: Ledger>(log: &Rc<Log<L>>, plan: &Plan) -> Result<Offset, Halt> {
    log.set_purged(log.purged().max(plan.purge_below));
    // From then on that is durable, the journal has nothing for these segments, and their files are
    // whole.
    log.directory().checkpoints.wait_for_next().await;
    probe!("compaction begins");
    let mut keys = Keys::gather(log, plan).await?;
    let end = keys.end();
    let mut rest = &plan.segments[..plan.segments.partition_point(|segment| segment.base < end)];
    let segment_bytes = log.config().segment_bytes;
    while !rest.is_empty() {
        let (run, segment);
        (run, rest) = rest.split_at(rewrite::run_len(rest, segment_bytes));
        if let [only] = run
            && end == plan.cleaned
            && !only.has_tombstone_below(plan.purge_below)
        {
            continue;
        }
        (segment, keys) = rewrite::run(log, run, keys, plan.purge_below).await?;
        swap::run(log, run, segment).await?;
    }
    probe!("log compacted");
    log.contents.borrow_mut().cleaned.note(end, log.io().wall_clock());
    checkpoint::handle_change(log);
    Ok(end)
}

fn check<L: Ledger>(log: &Log<L>) -> Result<(), Halt> {
    let is_free =
        log.check_writable().is_ok() && !log.is_broken() && !relocation::is_under_way(log);
    is_free.then_some(()).ok_or(Halt)
}

/// Walks on through a segment for a [`Stint`], unless the visitor stops sooner.
async fn scan<L: Ledger, V: Visitor>(
    log: &Rc<Log<L>>,
    segment: &Segment,
    from: Cursor,
    visitor: V,
) -> Result<(V, Cursor), Halt> {
    check(log)?;
    let (path, _in_use) = (SegmentFile::Log.path(&log.folder(), segment.base), log.hold());
    let window_bytes = log.directory().limits.write_bytes;
    let scan = Scan { path: path.as_path().into(), from, end: segment.len, window_bytes };
    let stint = Stint { visitor, bytes_left: 4 * window_bytes as usize };
    let cause = match scan.run(log.io().disk(), stint).await {
        _ if segment.end <= log.start() => return Err(Halt),
        Ok(scanned) if !scanned.is_damaged => return Ok((scanned.visitor.visitor, scanned.cursor)),
        Ok(scanned) => format!("{path:?} is damaged at byte {}", scanned.cursor.position),
        Err(error) => error.to_string(),
    };
    tracing::error!("{cause}; the partition is not compacted");
    log.handle_rot();
    Err(Halt)
}

/// So that a cut or a move, which waits for the pass to notice it, does not wait long.
struct Stint<V> {
    visitor: V,
    bytes_left: usize,
}

impl<V: Visitor> Visitor for Stint<V> {
    fn interest(&self, header: &BatchHeader) -> Interest {
        if self.bytes_left == 0 { Interest::Stop } else { self.visitor.interest(header) }
    }

    fn read(&mut self, position: u64, header: &BatchHeader, batch: &[u8]) -> ControlFlow<()> {
        self.bytes_left = self.bytes_left.saturating_sub(batch.len());
        self.visitor.read(position, header, batch)
    }
}

/// A pass does not wait for room, since it would keep the logs from having any.
fn judge<L: Ledger>(log: &Log<L>, outcome: Result<(), DiskError>) -> Result<(), Halt> {
    outcome.map_err(|error| {
        if error.kind != DiskErrorKind::Full {
            log.directory().fail(&error);
        }
        Halt
    })
}
