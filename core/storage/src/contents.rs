//! What a log holds: all that follows from its batches, and all that a checkpoint saves of it.

use std::collections::VecDeque;
use std::path::Path;

use bytes::Bytes;
use futures_util::future::join;
use ottla_config::TopicConfig;
use ottla_machine::{Disk, DiskError, FilePath, WriteMode};
use ottla_wire::{BatchHeader, Offset, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Epochs;
use crate::compaction::Cleaned;
use crate::layout::SegmentFile;
use crate::segment::Segment;

/// State that the log's owner derives from its batches, such as each producer's last sequence.
/// Storage saves it in checkpoints and brings it up to date in recovery.
pub trait Ledger: Clone + Default + Serialize + DeserializeOwned + Send + 'static {
    /// Enough must be kept to undo every batch from the watermark on.
    fn record(&mut self, batch: &BatchHeader, now: Timestamp, watermark: Offset);

    /// Undoes the batches from this offset on.
    fn truncate(&mut self, end: Offset);

    /// The base offsets of the batches that it is made from. Compaction keeps their headers.
    fn remembered_batches(&self) -> impl Iterator<Item = Offset>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents<L> {
    /// Never empty. The last is the active one, and has no file while it has no batch.
    pub(crate) segments: VecDeque<Segment>,
    pub(crate) epochs: Epochs,
    pub(crate) cleaned: Cleaned,
    pub(crate) ledger: L,
}

impl<L: Ledger> Contents<L> {
    pub(crate) fn new(base: Offset) -> Contents<L> {
        let segments = VecDeque::from([Segment::new(base)]);
        Contents {
            segments,
            epochs: Epochs::default(),
            cleaned: Cleaned::default(),
            ledger: L::default(),
        }
    }

    pub(crate) fn active(&self) -> &Segment {
        self.segments.back().expect("a log has an active segment")
    }

    pub(crate) fn end(&self) -> Offset {
        self.active().end
    }

    /// The segments that have a record at or after this offset.
    pub(crate) fn segments_from(&self, offset: Offset) -> impl Iterator<Item = &Segment> {
        let first = self.segments.partition_point(|segment| segment.end <= offset);
        self.segments.range(first..).filter(|segment| segment.len > 0)
    }

    pub(crate) fn segment_mut(&mut self, base: Offset) -> Option<&mut Segment> {
        let place = self.segments.binary_search_by_key(&base, |segment| segment.base).ok()?;
        self.segments.get_mut(place)
    }

    pub(crate) fn append(
        &mut self,
        batch: &BatchHeader,
        index_interval: u64,
        now: Timestamp,
        watermark: Offset,
    ) {
        self.active_mut().append(batch, index_interval, now);
        self.epochs.record(batch.leader_epoch, batch.base_offset);
        self.ledger.record(batch, now, watermark);
    }

    /// Drops all from this offset on. If that leaves part of a segment, it is handed out, and the
    /// caller puts it back shortened.
    pub(crate) fn truncate(&mut self, end: Offset) -> Option<Segment> {
        self.epochs.truncate(end);
        self.cleaned.truncate(end);
        self.ledger.truncate(end);
        self.segments.retain(|segment| segment.base < end);
        let straddling = self.segments.pop_back_if(|last| last.end > end);
        if straddling.is_none() {
            self.segments.push_back(Segment::new(end));
        }
        straddling
    }

    /// Puts a segment in the place of the sealed ones that it covers.
    pub(crate) fn swap_in(&mut self, new: Segment) {
        self.segments.retain(|old| !(new.base..new.end).contains(&old.base));
        self.segments.insert(self.segments.partition_point(|old| old.base < new.base), new);
        self.cleaned.swaps += 1;
    }

    /// Makes the active segment an empty one at this offset.
    pub(crate) fn roll(&mut self, base: Offset) {
        assert!(base >= self.end(), "segments do not overlap");
        self.segments.pop_back_if(|active| active.len == 0);
        self.segments.back_mut().into_iter().for_each(Segment::seal);
        self.segments.push_back(Segment::new(base));
    }

    /// Forgets the sealed segments that end by `start` and begin below `limit`, and gives their
    /// bases.
    pub(crate) fn drop_segments(&mut self, start: Offset, limit: Offset) -> Vec<Offset> {
        let sealed = self.segments.range(..self.segments.len() - 1);
        let count = sealed.take_while(|old| old.end <= start && old.base < limit).count();
        let bases = self.segments.drain(..count).map(|segment| segment.base).collect();
        // The epoch of the last record that is gone lets a follower that ends there be checked.
        self.epochs.forget_below(self.segments[0].base + -1);
        bases
    }

    /// Where the log would start if retention took the whole segments that it may, none of which
    /// reaches past `limit`.
    pub(crate) fn retained_start(
        &self,
        start: Offset,
        limit: Offset,
        config: &TopicConfig,
        now: Timestamp,
    ) -> Offset {
        if !config.deletes {
            return start;
        }
        let mut bytes_after: u64 = self.segments_from(start).map(|segment| segment.len).sum();
        let expired = self.segments_from(start).take_while(|segment| {
            bytes_after -= segment.len;
            let age_ms = now.0.saturating_sub(segment.newest_time().0);
            segment.end <= limit
                && (config.retention_ms.is_some_and(|retention| age_ms > retention)
                    || config.retention_bytes.is_some_and(|retention| bytes_after >= retention))
        });
        expired.last().map_or(start, |segment| segment.end)
    }

    /// The index entries of each sealed segment that its files lack, and those of the active one
    /// if there are at least so many.
    pub(crate) fn index_writes(&self, active_entries: usize) -> impl Iterator<Item = IndexWrite> {
        let active = self.active().base;
        self.segments
            .iter()
            .filter(move |segment| {
                let least = if segment.base == active { active_entries } else { 1 };
                segment.unstored_entries() >= least && !segment.has_damaged_index
            })
            .map(|segment| IndexWrite {
                segment: segment.base,
                offsets: (segment.offsets.stored_len(), segment.offsets.unstored()),
                times: (segment.times.stored_len(), segment.times.unstored()),
            })
    }

    pub(crate) fn handle_index_written(&mut self, write: &IndexWrite) {
        let segment = self.segment_mut(write.segment).expect("a segment outlives its writes");
        segment.offsets.handle_stored(&write.offsets.1);
        segment.times.handle_stored(&write.times.1);
    }

    fn active_mut(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a log has an active segment")
    }
}

/// New entries for both of a segment's indexes, each with its position.
pub(crate) struct IndexWrite {
    segment: Offset,
    offsets: (u64, Bytes),
    times: (u64, Bytes),
}

impl IndexWrite {
    /// Writes the entries, and gives the paths that are then to be synced.
    pub(crate) async fn run(
        &self,
        disk: Disk<'_>,
        folder: &Path,
    ) -> Result<Vec<FilePath>, DiskError> {
        let write = async |file: SegmentFile, (position, entries): &(u64, Bytes)| {
            let path = FilePath::from(file.path(folder, self.segment));
            disk.write(path.clone(), *position, vec![entries.clone()], WriteMode::Cached).await?;
            Ok(path)
        };
        let offsets = write(SegmentFile::OffsetIndex, &self.offsets);
        let (offsets, times) = join(offsets, write(SegmentFile::TimeIndex, &self.times)).await;
        let new_names = (self.offsets.0 == 0).then(|| Ok(folder.into()));
        [offsets, times].into_iter().chain(new_names).collect()
    }
}
