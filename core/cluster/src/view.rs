//! The quorum as one of its members sees it.

use ottla_wire::{BrokerId, DirectoryId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumView {
    pub term: u64,
    pub leader: Option<BrokerId>,
    /// How many of the log's entries are known to be committed.
    pub committed: u64,
    pub members: Vec<MemberView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberView {
    pub node: BrokerId,
    pub disk: DirectoryId,
    /// As `host:port`.
    pub address: String,
    pub is_voter: bool,
    /// How many entries it holds. Only the leader knows this.
    pub log_end: Option<u64>,
    /// Only the leader knows this.
    pub silent_ms: Option<u64>,
}
