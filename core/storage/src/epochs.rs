//! Where each leader's records begin in a log.

use ottla_wire::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

/// The epochs that hold records, each with its first offset. Both rise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    /// The epoch in which the record at this offset was appended.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let following = self.0.partition_point(|(_, start)| *start <= offset);
        following.checked_sub(1).map(|place| self.0[place].0)
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|(epoch, _)| *epoch)
    }

    /// The greatest epoch that is not above this one, and the first offset of any later epoch.
    pub fn around(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Option<Offset>) {
        let (earlier, later) = self.0.split_at(self.0.partition_point(|entry| entry.0 <= epoch));
        (earlier.last().map(|entry| entry.0), later.first().map(|entry| entry.1))
    }

    pub(crate) fn record(&mut self, epoch: LeaderEpoch, offset: Offset) {
        assert!(self.latest() <= Some(epoch), "leader epochs never fall");
        if self.latest() != Some(epoch) {
            self.0.push((epoch, offset));
        }
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        self.0.retain(|(_, start)| *start < end);
    }

    /// Drops the epochs that have no record at or after this offset, but for the latest.
    pub(crate) fn forget_below(&mut self, offset: Offset) {
        let following = self.0.partition_point(|(_, start)| *start <= offset);
        self.0.drain(..following.saturating_sub(1));
    }
}
