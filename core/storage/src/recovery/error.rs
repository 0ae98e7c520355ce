//! Why storage will not start, and what the operator can do about it.

use std::path::PathBuf;

use ottla_machine::DiskError;
use ottla_machine::format::FormatError;
use ottla_wire::{BrokerId, ClusterId};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(
        "{path:?} is in use by another process, or the settings give it twice under different \
         names; stop that process, or change log.dirs"
    )]
    Locked { path: PathBuf },
    #[error(
        "{path:?} holds Apache Kafka's data or the like, which Ottla does not read and has left \
         untouched; set log.dirs to an empty directory"
    )]
    Foreign { path: PathBuf },
    #[error("{path:?} belongs to node {found}, and node.id is {node}; change node.id or log.dirs")]
    OtherNode { path: PathBuf, found: BrokerId, node: BrokerId },
    #[error(
        "{path:?} belongs to cluster {found}, and this node to cluster {expected}; take it out of \
         log.dirs"
    )]
    OtherCluster { path: PathBuf, found: ClusterId, expected: ClusterId },
    #[error("cannot read {file:?}: {cause}; if the directory is this node's, remove that file")]
    Identity { file: PathBuf, cause: FormatError },
    #[error("cannot read {file:?}: {cause}")]
    Version { file: PathBuf, cause: FormatError },
    #[error(
        "{file:?} is damaged or missing, so acknowledged records may be lost; restore it, or start \
         once with --accept-loss to go on with what the segments hold"
    )]
    Damaged { file: PathBuf },
    #[error(
        "{folder:?} holds segments that the cluster's metadata does not account for; move it \
         away, or start once with --accept-loss to have it set aside"
    )]
    Unaccounted { folder: PathBuf },
    #[error("{first:?} and {second:?} are the same partition; move one of them away")]
    Duplicate { first: PathBuf, second: PathBuf },
}

impl StartError {
    pub(crate) fn unreadable(file: PathBuf, cause: FormatError) -> StartError {
        match cause {
            FormatError::Damaged => StartError::Damaged { file },
            FormatError::Version { .. } => StartError::Version { file, cause },
        }
    }
}
