//! Writes a run of segments anew as one, beside them.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use bytes::Bytes;
use ottla_machine::{FilePath, WriteMode};
use ottla_wire::{BatchHeader, Keyed, LeaderEpoch, Offset, Timestamp, filler, thin};

use super::keys::Keys;
use super::{Halt, judge, scan, swap};
use crate::layout::SegmentFile;
use crate::scan::{Cursor, Interest, Visitor};
use crate::segment::Segment;
use crate::{Epochs, Ledger, Log};

struct Rewriter {
    keys: Keys,
    purge_below: Offset,
    /// The batches from which a follower must be able to learn the log's ledger.
    remembered: BTreeSet<Offset>,
    epochs: Epochs,
    start: Offset,
    index_interval: u64,
    write_bytes: usize,
    /// The time of the old segment that is being read.
    time: Timestamp,
    segment: Segment,
    /// Batches that have gone, and have no filler yet.
    gap: Option<(Range<Offset>, LeaderEpoch)>,
    unwritten: Vec<u8>,
}

/// How many of these segments go into one: as many as would fit if nothing were left out.
pub(super) fn run_len(segments: &[Segment], segment_bytes: u64) -> usize {
    let mut bytes = segments.first().map_or(0, |first| first.len);
    let fits = |pair: &&[Segment]| {
        bytes += pair[1].len;
        pair[0].end == pair[1].base
            && bytes <= segment_bytes
            && pair[1].end - segments[0].base < i32::MAX.into()
    };
    segments.len().min(1 + segments.windows(2).take_while(fits).count())
}

/// Leaves the new segment's files synced, under the names that [`swap`] looks for.
pub(super) async fn run<L: Ledger>(
    log: &Rc<Log<L>>,
    run: &[Segment],
    keys: Keys,
    purge_below: Offset,
) -> Result<(Segment, Keys), Halt> {
    let (disk, write_bytes) = (log.io().disk(), log.directory().limits.write_bytes);
    let number = log.contents.borrow().cleaned.swaps + 1;
    let paths =
        SegmentFile::ALL.map(|file| FilePath::from(swap::new_file(&log.folder(), number, file)));
    let write = async |path: &FilePath, position, bytes: Bytes| {
        let _in_use = log.hold().ok_or(Halt)?;
        // Piece by piece, so that no one sync keeps the disk from its commits for long.
        let is_synced = bytes.len() as u64 >= write_bytes;
        let mode = if is_synced { WriteMode::Synced } else { WriteMode::Cached };
        judge(log, disk.write(path.clone(), position, vec![bytes], mode).await)
    };
    let mut rewriter = Rewriter::new(log, run[0].base, keys, purge_below);
    for old in run {
        let mut cursor = Cursor::new(0, old.base);
        rewriter.time = old.newest_time();
        while cursor.position < old.len {
            (rewriter, cursor) = scan(log, old, cursor, rewriter).await?;
            if rewriter.unwritten.len() >= rewriter.write_bytes {
                let (position, bytes) = rewriter.take_unwritten();
                write(&paths[0], position, bytes).await?;
            }
        }
    }
    rewriter.fill_gap();
    rewriter.segment.seal();
    let (position, bytes) = rewriter.take_unwritten();
    write(&paths[0], position, bytes).await?;

    let Rewriter { mut segment, keys, .. } = rewriter;
    let (offsets, times) = (segment.offsets.unstored(), segment.times.unstored());
    segment.offsets.handle_stored(&offsets);
    segment.times.handle_stored(&times);
    write(&paths[1], 0, offsets).await?;
    write(&paths[2], 0, times).await?;
    let _in_use = log.hold().ok_or(Halt)?;
    judge(log, disk.sync(paths.into_iter().chain([log.folder()])).await)?;
    Ok((segment, keys))
}

impl Rewriter {
    fn new<L: Ledger>(log: &Log<L>, base: Offset, keys: Keys, purge_below: Offset) -> Rewriter {
        let contents = log.contents.borrow();
        Rewriter {
            keys,
            purge_below,
            remembered: contents.ledger.remembered_batches().collect(),
            epochs: contents.epochs.clone(),
            start: log.start(),
            index_interval: log.config().index_interval_bytes,
            write_bytes: log.directory().limits.write_bytes as usize,
            time: Timestamp::default(),
            segment: Segment::new(base),
            gap: None,
            unwritten: Vec::new(),
        }
    }

    fn take_unwritten(&mut self) -> (u64, Bytes) {
        (self.segment.len - self.unwritten.len() as u64, std::mem::take(&mut self.unwritten).into())
    }

    fn push(&mut self, (header, bytes): (BatchHeader, Vec<u8>)) {
        self.segment.append(&header, self.index_interval, self.time);
        self.unwritten.extend(bytes);
    }

    fn fill_gap(&mut self) {
        if let Some((offsets, epoch)) = self.gap.take() {
            self.push(filler(offsets, epoch));
        }
    }
}

impl Visitor for Rewriter {
    /// The epochs below the log's start may have been forgotten.
    fn interest(&self, header: &BatchHeader) -> Interest {
        let has_its_epoch = self.epochs.at(header.base_offset) == Some(header.leader_epoch);
        if has_its_epoch || header.next_offset() <= self.start {
            Interest::Read
        } else {
            Interest::Damaged
        }
    }

    fn read(&mut self, _: u64, header: &BatchHeader, batch: &[u8]) -> ControlFlow<()> {
        let Rewriter { keys, purge_below, segment, .. } = self;
        let keeps = |record: Keyed<'_>| {
            let goes =
                keys.supersede(&record) || (record.is_tombstone && record.offset < *purge_below);
            if record.is_tombstone && !goes {
                segment.first_tombstone.get_or_insert(record.offset);
            }
            !goes
        };
        let thinned = thin(header, batch, keeps).unwrap_or_else(|_| (*header, batch.to_vec()));
        let is_needed = thinned.0.record_count > 0 || self.remembered.contains(&header.base_offset);
        // An epoch and an offset must go on naming one place in every replica's log.
        if is_needed || self.gap.as_ref().is_some_and(|(_, epoch)| *epoch != header.leader_epoch) {
            self.fill_gap();
        }
        if is_needed {
            self.push(thinned);
        } else {
            let blank = (header.base_offset..header.base_offset, header.leader_epoch);
            self.gap.get_or_insert(blank).0.end = header.next_offset();
        }
        if self.unwritten.len() < self.write_bytes {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
