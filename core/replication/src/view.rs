//! A replica at one moment, for those who check it.

use ottla_storage::Epochs;
use ottla_wire::{BrokerId, LeaderEpoch, Offset, PartitionId};

#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaView {
    pub partition: PartitionId,
    pub start: Offset,
    pub high_watermark: Offset,
    /// Synced, or only written if the topic asks for no more.
    pub committed: Offset,
    pub end: Offset,
    /// An epoch and an offset name one record in the whole cluster.
    pub epochs: Epochs,
    /// It is known to have lost records, or its directory has failed.
    pub is_broken: bool,
    pub is_compacted: bool,
    pub leadership: Option<Leadership>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leadership {
    pub epoch: LeaderEpoch,
    /// The followers that the high watermark waits for, or `None` while it stands still.
    pub awaited: Option<Vec<BrokerId>>,
}
