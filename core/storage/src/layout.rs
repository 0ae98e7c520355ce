//! The names of the files in a data directory. `docs/architecture.md` draws the tree.
//!
//! A partition's folder ends in `-<number>`, and no other name here does.

use std::path::{Path, PathBuf};

use ottla_machine::ShardId;
use ottla_wire::{Offset, PartitionId};

use crate::folder::LogId;

pub(crate) const LOCK: &str = ".lock";
pub(crate) const IDENTITY: &str = "directory.id";
pub(crate) const METADATA: &str = "metadata";
pub(crate) const JOURNAL: &str = "journal";
pub(crate) const PARTITION_ID: &str = "partition.id";
pub(crate) const RESERVE_SUFFIX: &str = ".reserve";
pub(crate) const DELETED_SUFFIX: &str = ".deleted";
pub(crate) const FUTURE_SUFFIX: &str = ".future";
pub(crate) const STRAY_SUFFIX: &str = ".stray";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SegmentFile {
    Log,
    OffsetIndex,
    TimeIndex,
}

impl SegmentFile {
    pub(crate) const ALL: [SegmentFile; 3] = [Self::Log, Self::OffsetIndex, Self::TimeIndex];

    pub(crate) fn path(self, folder: &Path, base: Offset) -> PathBuf {
        folder.join(format!("{:020}.{}", base.0, self.extension()))
    }

    pub(crate) fn parse(name: &str) -> Option<(Offset, SegmentFile)> {
        let (digits, extension) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
        let file = Self::ALL.into_iter().find(|file| file.extension() == extension)?;
        Some((Offset::from_wire(digits.parse().ok()?)?, file))
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::OffsetIndex => "index",
            Self::TimeIndex => "timeindex",
        }
    }
}

pub(crate) fn is_partition_folder(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, index)| index.parse::<u32>().is_ok())
}

/// Where a folder goes before it is removed, so that its name is free at once and a crash never
/// leaves half a log under it.
pub(crate) fn deleted_folder(folder: &Path, id: LogId) -> PathBuf {
    beside(folder, id, DELETED_SUFFIX)
}

/// Where a log from another directory is copied, until it is whole and gets the folder's name.
pub(crate) fn future_folder(folder: &Path, id: LogId) -> PathBuf {
    beside(folder, id, FUTURE_SUFFIX)
}

fn beside(folder: &Path, id: LogId, suffix: &str) -> PathBuf {
    let LogId { partition: PartitionId { topic, index }, incarnation, moves } = id;
    folder.with_file_name(format!("{topic}.{index}.{incarnation}.{moves}{suffix}"))
}

pub(crate) fn start_checkpoint(directory: &Path) -> PathBuf {
    directory.join(JOURNAL).join("start.checkpoint")
}

pub(crate) fn clean_stop(directory: &Path) -> PathBuf {
    directory.join(JOURNAL).join("clean.stop")
}

pub(crate) fn shard_checkpoint(directory: &Path, shard: ShardId) -> PathBuf {
    directory.join(JOURNAL).join(format!("{}.checkpoint", shard.0))
}

/// Generations take turns in two files.
pub(crate) fn journal_file(directory: &Path, shard: ShardId, sequence: u64) -> PathBuf {
    let side = if sequence.is_multiple_of(2) { "even" } else { "odd" };
    directory.join(JOURNAL).join(format!("{}.{side}", shard.0))
}

pub(crate) fn reserve(directory: &Path, shard: ShardId) -> PathBuf {
    directory.join(JOURNAL).join(format!("{}{RESERVE_SUFFIX}", shard.0))
}
