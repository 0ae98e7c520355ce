//! What joining the quorum takes, and how it can fail.

use std::path::PathBuf;

use ottla_config::NodeConfig;
use ottla_machine::DiskError;
use ottla_machine::format::FormatError;
use ottla_wire::{BrokerId, ClusterId};

#[derive(Clone, Debug)]
pub struct OpenOptions {
    /// For the metadata log alone. Its parent must exist durably, and be locked.
    pub directory: PathBuf,
    pub node: NodeConfig,
    /// Whether a blank directory means a new cluster of this node alone.
    pub founds_alone: bool,
    /// The cluster that the node's data directories belong to.
    pub cluster: Option<ClusterId>,
}

/// One line for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("this node holds no cluster's metadata; to found a new cluster, pass --new-cluster")]
    Blank,
    #[error(
        "{directory:?} belongs to node {owner}, and this is node {this}; \
         set node.id={owner}, or give this node a directory of its own"
    )]
    OtherNode { directory: PathBuf, owner: BrokerId, this: BrokerId },
    #[error(
        "{directory:?} belongs to cluster {found}, and a data directory to cluster {data}; take \
         the stranger out of log.dirs"
    )]
    OtherCluster { directory: PathBuf, found: ClusterId, data: ClusterId },
    #[error(
        "the metadata log {file:?} is damaged at byte {position}, in a part that was synced; \
         nothing was changed: if the cluster has other voters, remove the directory `metadata` \
         and start again, and otherwise restore the node's data from a copy"
    )]
    Damaged { file: PathBuf, position: u64 },
    #[error(
        "the metadata log is missing from {directory:?}, which once held one; \
         nothing was changed: if the cluster has other voters, remove the directory `metadata` \
         and start again, and otherwise restore the node's data from a copy"
    )]
    Missing { directory: PathBuf },
    #[error("the metadata log {file:?} cannot be read: {cause}")]
    Format { file: PathBuf, cause: FormatError },
    #[error("the metadata log cannot be opened: {0}")]
    Disk(#[from] DiskError),
    #[error("{address} refuses this node: {why}")]
    Refused { address: String, why: String },
    #[error("the metadata quorum cannot start: {0}")]
    Quorum(String),
}
