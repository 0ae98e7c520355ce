//! A partition's true committed log. An epoch and an offset name one record, so it is a few numbers.

use std::ops::Range;

use ottla_replication::ReplicaView;
use ottla_wire::{LeaderEpoch, Offset};

#[derive(Debug, Default)]
pub(super) struct CommittedLog {
    /// Each epoch that holds records, with its first offset.
    epochs: Vec<(LeaderEpoch, Offset)>,
    pub(super) end: Offset,
    /// The records whose loss the operator has accepted. No replica need hold them.
    pub(super) gap: Range<Offset>,
}

impl CommittedLog {
    pub(super) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs[..self.following(offset)].last().map(|(epoch, _)| *epoch)
    }

    /// Takes in whatever is below the replica's high watermark and is not here yet.
    pub(super) fn extend(&mut self, view: &ReplicaView) {
        let mut offset = self.past_gap(self.end.max(view.start));
        while offset < view.high_watermark
            && let Some(epoch) = view.epochs.at(offset)
        {
            if self.epoch_at(offset) != Some(epoch) {
                self.epochs.push((epoch, offset));
            }
            offset = view.epochs.around(epoch).1.unwrap_or(view.high_watermark);
        }
        self.end = self.end.max(view.high_watermark);
    }

    pub(super) fn cut(&mut self, end: Offset) {
        self.end = self.end.min(end);
        self.epochs.retain(|(_, first)| *first < end);
    }

    /// The first offset from `start` on at which the replica and this log do not hold one record.
    pub(super) fn shared_with(&self, view: &ReplicaView, start: Offset) -> Offset {
        let (mut offset, end) = (start.max(view.start), self.end.min(view.end));
        offset = self.past_gap(offset).min(end.max(offset));
        while offset < end
            && let Some(epoch) = self.epoch_at(offset)
            && view.epochs.at(offset) == Some(epoch)
        {
            let own_next = self.epochs.get(self.following(offset)).map(|(_, first)| *first);
            offset = own_next.into_iter().chain(view.epochs.around(epoch).1).fold(end, Offset::min);
            offset = self.past_gap(offset).min(end);
        }
        offset
    }

    /// Whether the replica has stored every record from `start` on.
    pub(super) fn is_held_by(&self, view: &ReplicaView, start: Offset) -> bool {
        let stored = view.committed.min(self.shared_with(view, start));
        self.end <= start || (view.start <= start && stored >= self.end)
    }

    fn past_gap(&self, offset: Offset) -> Offset {
        if self.gap.contains(&offset) { self.gap.end } else { offset }
    }

    fn following(&self, offset: Offset) -> usize {
        self.epochs.partition_point(|(_, first)| *first <= offset)
    }
}
