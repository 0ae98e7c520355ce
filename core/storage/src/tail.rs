//! The newest batches of a log, in memory, and how far each has come.

use std::collections::VecDeque;

use bytes::Bytes;
use ottla_wire::Offset;

/// Added to a batch's length wherever bytes are counted against a limit. It covers the batch's
/// place in the tail, its allocation, and an entry for it in the journal.
pub(crate) const BATCH_OVERHEAD_BYTES: u64 = 128;

/// A batch stays at least until it is both written and committed.
pub(crate) struct Tail {
    batches: VecDeque<Held>,
    /// The sum of all weights so far, so that any range's is one subtraction.
    total_weight: u64,
    end: Offset,
    written: Offset,
    durable: Offset,
    committed: Offset,
}

pub(crate) struct TailBatch {
    pub(crate) base: Offset,
    pub(crate) end: Offset,
    pub(crate) segment: Offset,
    pub(crate) position: u64,
    /// Whether it counts only once it is durable, and not as soon as it is written.
    pub(crate) needs_sync: bool,
    pub(crate) bytes: Bytes,
}

struct Held {
    batch: TailBatch,
    weight_before: u64,
}

/// Batches that lie end to end in one segment.
pub(crate) struct Run {
    pub(crate) segment: Offset,
    pub(crate) position: u64,
    pub(crate) end: Offset,
    pub(crate) chunks: Vec<Bytes>,
}

impl Tail {
    /// The tail of a log that is all on disk.
    pub(crate) fn new(end: Offset) -> Tail {
        let batches = VecDeque::new();
        Tail { batches, total_weight: 0, end, written: end, durable: end, committed: end }
    }

    /// The first offset in memory.
    pub(crate) fn base(&self) -> Offset {
        self.first().map_or(self.end, |batch| batch.base)
    }

    pub(crate) fn first(&self) -> Option<&TailBatch> {
        self.batches.front().map(|held| &held.batch)
    }

    pub(crate) fn end(&self) -> Offset {
        self.end
    }

    /// Records below this are in their segments, and survive the process.
    pub(crate) fn written(&self) -> Offset {
        self.written
    }

    /// Records below this survive a power cut.
    pub(crate) fn durable(&self) -> Offset {
        self.durable
    }

    /// Records below this are as safe as their topic asks.
    pub(crate) fn committed(&self) -> Offset {
        self.committed
    }

    /// Records below this need not stay in memory.
    pub(crate) fn settled(&self) -> Offset {
        self.written.min(self.committed)
    }

    /// Takes a batch, and gives its weight.
    pub(crate) fn push(&mut self, batch: TailBatch) -> u64 {
        assert_eq!(batch.base, self.end, "the tail has no gaps");
        let weight = batch.bytes.len() as u64 + BATCH_OVERHEAD_BYTES;
        self.end = batch.end;
        self.batches.push_back(Held { batch, weight_before: self.total_weight });
        self.total_weight += weight;
        weight
    }

    pub(crate) fn handle_written(&mut self, end: Offset) {
        assert!(self.written < end && end <= self.end, "writes end in order");
        self.written = end;
        self.advance_committed();
    }

    /// A commit and a checkpoint may report in either order.
    pub(crate) fn handle_durable(&mut self, end: Offset) {
        assert!(end <= self.end, "only what is appended can be durable");
        self.durable = self.durable.max(end);
        self.advance_committed();
    }

    pub(crate) fn evict_below(&mut self, offset: Offset) {
        assert!(offset <= self.settled(), "an unsettled batch has no other home");
        self.batches.drain(..self.place_of(offset));
        if self.batches.is_empty() && self.batches.capacity() > 16 {
            self.batches = VecDeque::new();
        }
    }

    /// The batches that have a record at or after this offset.
    pub(crate) fn batches_from(&self, offset: Offset) -> impl Iterator<Item = &TailBatch> {
        self.batches.range(self.place_of(offset)..).map(|held| &held.batch)
    }

    pub(crate) fn weight_from(&self, offset: Offset) -> u64 {
        let first = self.batches.get(self.place_of(offset));
        first.map_or(0, |held| self.total_weight - held.weight_before)
    }

    /// The longest run that starts at this offset.
    pub(crate) fn run_from(&self, offset: Offset) -> Option<Run> {
        let mut batches = self.batches_from(offset).peekable();
        let &&TailBatch { base, segment, position, .. } = batches.peek()?;
        assert_eq!(base, offset, "a run starts where a batch in memory does");
        let chunks = Vec::with_capacity(batches.size_hint().0);
        let mut run = Run { segment, position, end: offset, chunks };
        for batch in batches.take_while(|batch| batch.segment == segment) {
            run.chunks.push(batch.bytes.clone());
            run.end = batch.end;
        }
        Some(run)
    }

    /// Nearly every offset that is asked for is among the last few, of what may be thousands.
    fn place_of(&self, offset: Offset) -> usize {
        const NEAR: usize = 4;
        let is_before = |held: &Held| held.batch.end <= offset;
        match self.batches.iter().rev().take(NEAR).position(is_before) {
            Some(later) => self.batches.len() - later,
            None => self.batches.partition_point(is_before),
        }
    }

    fn advance_committed(&mut self) {
        let committed = self.committed.max(self.durable);
        self.committed = self
            .batches_from(committed)
            .take_while(|batch| !batch.needs_sync && batch.end <= self.written)
            .last()
            .map_or(committed, |batch| batch.end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One record for each flag, at offsets from zero.
    fn tail_of(needs_sync: &[bool]) -> Tail {
        let mut tail = Tail::new(Offset(0));
        for &needs_sync in needs_sync {
            let (base, segment, bytes) = (tail.end(), Offset(0), Bytes::from_static(b"x"));
            let position = base.0 as u64;
            tail.push(TailBatch { base, end: base + 1, segment, position, needs_sync, bytes });
        }
        tail
    }

    #[test]
    fn a_batch_that_needs_a_sync_is_not_committed_by_a_write() {
        let mut tail = tail_of(&[true, true]);
        tail.handle_written(Offset(2));
        assert_eq!(tail.committed(), Offset(0));
        tail.handle_durable(Offset(1));
        assert_eq!(tail.committed(), Offset(1));
    }

    #[test]
    fn written_batches_wait_behind_one_that_needs_a_sync() {
        let mut tail = tail_of(&[false, true, false]);
        tail.handle_written(Offset(3));
        assert_eq!(tail.committed(), Offset(1));
        tail.handle_durable(Offset(2));
        assert_eq!(tail.committed(), Offset(3));
    }

    #[test]
    fn a_journaled_batch_is_committed_but_stays_until_it_is_written() {
        let mut tail = tail_of(&[true]);
        tail.handle_durable(Offset(1));
        assert_eq!((tail.committed(), tail.settled()), (Offset(1), Offset(0)));
    }
}
