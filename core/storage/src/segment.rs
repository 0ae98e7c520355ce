//! What is known of one segment without opening it.

use ottla_config::TopicConfig;
use ottla_wire::{BatchHeader, Offset, Timestamp};
use serde::{Deserialize, Serialize};

use crate::index::{DamagedIndex, Entry, OffsetIndex, TimeIndex};
use crate::layout::SegmentFile;
use crate::scan::{Cursor, Expect};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) base: Offset,
    /// The offset after its last record.
    pub(crate) end: Offset,
    pub(crate) len: u64,
    pub(crate) offsets: OffsetIndex,
    pub(crate) times: TimeIndex,
    /// An index file failed its checksum. Reads do without it, and the next start rebuilds it.
    pub(crate) has_damaged_index: bool,
    pub(crate) greatest: Option<Greatest>,
    /// Known only once it has been compacted.
    pub(crate) first_tombstone: Option<Offset>,
    first_append: Option<Append>,
    last_append_at: Timestamp,
    unindexed_bytes: u64,
}

/// The greatest timestamp in a segment, and the first batch that has it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Greatest {
    pub(crate) timestamp: Timestamp,
    batch_last_offset: Offset,
    is_indexed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Append {
    at: Timestamp,
    batch_timestamp: Option<Timestamp>,
}

impl Segment {
    pub(crate) fn new(base: Offset) -> Segment {
        Segment { base, end: base, ..Segment::default() }
    }

    pub(crate) fn append(&mut self, batch: &BatchHeader, index_interval: u64, now: Timestamp) {
        assert_eq!(batch.base_offset, self.end, "a segment's offsets have no gaps");
        let batch_timestamp = Timestamp::from_wire(batch.max_timestamp.0);
        if let Some(timestamp) = batch_timestamp
            && self.greatest.is_none_or(|greatest| timestamp > greatest.timestamp)
        {
            let batch_last_offset = batch.last_offset();
            self.greatest = Some(Greatest { timestamp, batch_last_offset, is_indexed: false });
        }
        if self.unindexed_bytes > index_interval {
            let position = u32::try_from(self.len).expect("a segment is under 2 GiB");
            let key = (batch.last_offset() - self.base) as u64;
            self.offsets.push(Entry { key, value: position });
            self.index_greatest();
            self.unindexed_bytes = 0;
        }
        self.unindexed_bytes += batch.len as u64;
        self.len += batch.len as u64;
        self.end = batch.next_offset();
        // What compaction has left of a batch may have no time.
        let first = self.first_append.get_or_insert(Append { at: now, batch_timestamp });
        first.batch_timestamp = first.batch_timestamp.or(batch_timestamp);
        self.last_append_at = now;
    }

    /// Ends the time index with the segment's greatest timestamp, as Kafka's tools expect.
    pub(crate) fn seal(&mut self) {
        self.index_greatest();
    }

    /// Goes back to just before the last indexed batch below this offset, given the index files, and
    /// says where to read on from. Without good indexes, that is the segment's start.
    pub(crate) fn rewind(&mut self, end: Offset, offsets: &[u8], times: &[u8]) -> Cursor {
        let base = self.base;
        let mut rewind = || {
            let is_below = |entry: Entry| base + (entry.key as i64) < end;
            let last = self.offsets.keep_while(offsets, is_below)?.ok_or(DamagedIndex)?;
            let time = self.times.keep_while(times, |entry| u64::from(entry.value) <= last.key)?;
            Ok::<_, DamagedIndex>((last, time))
        };
        let (Ok((last, time)), false) = (rewind(), self.has_damaged_index) else {
            *self = Segment::new(base);
            return Cursor::new(0, base);
        };
        (self.len, self.unindexed_bytes) = (last.value.into(), 0);
        self.greatest = time.map(|Entry { key, value }| Greatest {
            timestamp: Timestamp(key as i64),
            batch_last_offset: base + value.into(),
            is_indexed: true,
        });
        Cursor { position: self.len, next_batch: Expect::LastOffset(base + last.key as i64) }
    }

    /// How long one of its files should be.
    pub(crate) fn file_len(&self, file: SegmentFile) -> u64 {
        match file {
            SegmentFile::Log => self.len,
            SegmentFile::OffsetIndex => self.offsets.stored_len(),
            SegmentFile::TimeIndex => self.times.stored_len(),
        }
    }

    /// Whether this batch belongs in a new segment.
    pub(crate) fn should_roll(
        &self,
        batch: &BatchHeader,
        config: &TopicConfig,
        jitter: u64,
        now: Timestamp,
    ) -> bool {
        let Some(first) = self.first_append else { return false };
        let age_ms = match first.batch_timestamp {
            Some(timestamp) => batch.max_timestamp.0.saturating_sub(timestamp.0),
            None => now.0.saturating_sub(first.at.0),
        };
        let jitter_ms = jitter % config.segment_jitter_ms.min(config.segment_ms).max(1) as u64;
        self.len + batch.len as u64 > config.segment_bytes
            || age_ms > config.segment_ms - jitter_ms as i64
            || !self.offsets.has_room(1, config.segment_index_bytes)
            || !self.times.has_room(2, config.segment_index_bytes)
            || batch.last_offset() - self.base > i64::from(i32::MAX)
    }

    pub(crate) fn oldest_time(&self) -> Option<Timestamp> {
        self.first_append.map(|first| first.batch_timestamp.unwrap_or(first.at))
    }

    pub(crate) fn has_tombstone_below(&self, offset: Offset) -> bool {
        self.first_tombstone.is_some_and(|first| first < offset)
    }

    /// The time from which retention counts.
    pub(crate) fn newest_time(&self) -> Timestamp {
        self.greatest.map_or(self.last_append_at, |greatest| greatest.timestamp)
    }

    pub(crate) fn unstored_entries(&self) -> usize {
        self.offsets.unstored_entries().max(self.times.unstored_entries())
    }

    fn index_greatest(&mut self) {
        if let Some(greatest) = self.greatest.as_mut().filter(|greatest| !greatest.is_indexed) {
            let value = (greatest.batch_last_offset - self.base) as u32;
            self.times.push(Entry { key: greatest.timestamp.0 as u64, value });
            greatest.is_indexed = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use ottla_wire::{BatchBuilder, Compression};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const BASE: Offset = Offset(100);
    const NOW: Timestamp = Timestamp(5);

    /// A batch of two records for each timestamp.
    fn batches(timestamps: &[i64]) -> Vec<BatchHeader> {
        let batch = |(place, timestamp): (i64, &i64)| {
            let mut builder = BatchBuilder::new(Compression::None);
            (0..2).for_each(|_| builder.push(Timestamp(*timestamp), None, None, &[]));
            let header = BatchHeader::parse(&builder.finish(None)).unwrap();
            BatchHeader { base_offset: BASE + 2 * place, ..header }
        };
        (0..).zip(timestamps).map(batch).collect()
    }

    fn extend(segment: &mut Segment, batches: &[BatchHeader], interval: u64) {
        batches.iter().for_each(|batch| segment.append(batch, interval, NOW));
    }

    /// Moves the indexes' entries to the ends of their files.
    fn store(segment: &mut Segment, files: &mut [Vec<u8>; 2]) {
        let (offsets, times) = (segment.offsets.unstored(), segment.times.unstored());
        files[0].truncate(segment.offsets.stored_len() as usize);
        files[1].truncate(segment.times.stored_len() as usize);
        segment.offsets.handle_stored(&offsets);
        segment.times.handle_stored(&times);
        files[0].extend(offsets);
        files[1].extend(times);
    }

    proptest! {
        #[test]
        fn a_shortened_segment_is_as_if_the_rest_had_never_been_appended(
            timestamps in vec(0..50i64, 2..40),
            interval in 0..400u64,
            (stored, kept) in any::<(Index, Index)>(),
            is_sealed: bool,
        ) {
            let batches = batches(&timestamps);
            let (stored, kept) = (stored.index(batches.len()), 1 + kept.index(batches.len() - 1));
            let (mut segment, mut files) = (Segment::new(BASE), Default::default());
            extend(&mut segment, &batches[..stored], interval);
            store(&mut segment, &mut files);
            extend(&mut segment, &batches[stored..], interval);
            if is_sealed {
                segment.seal();
            }

            let from = segment.rewind(batches[kept].base_offset, &files[0], &files[1]);
            let next = from.position as usize / batches[0].len;
            segment.end = batches[next].base_offset;
            extend(&mut segment, &batches[next..kept], interval);
            store(&mut segment, &mut files);

            let (mut expected, mut expected_files) = (Segment::new(BASE), Default::default());
            extend(&mut expected, &batches[..kept], interval);
            store(&mut expected, &mut expected_files);
            prop_assert_eq!((segment, files), (expected, expected_files));
        }
    }
}
