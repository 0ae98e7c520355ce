//! The sizes that govern one shard's use of one directory.

use ottla_config::NodeConfig;
use ottla_machine::{BLOCK_BYTES, Space};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// All of these follow from the memory budget, the journal's size and the disk's, so that tiny
/// settings reach every boundary with few records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// A journal file that has grown this long is left for the other one.
    pub(crate) journal_bytes: u64,
    /// A log with this much to commit is better off syncing its own segment.
    pub(crate) direct_bytes: u64,
    /// A log with this much unwritten writes it.
    pub(crate) write_bytes: u64,
    /// Commits wait while more than this is unwritten over all logs.
    pub(crate) unwritten_bytes: u64,
    /// This much appended brings a checkpoint, which bounds what recovery has to check.
    pub(crate) checkpoint_bytes: u64,
    /// Kept aside on disk, for what is unwritten when the disk fills.
    pub(crate) reserve_bytes: u64,
    /// For the keys of one pass of compaction.
    pub(crate) compaction_bytes: u64,
    /// See [`index_entries`].
    pub(crate) index_entries: usize,
}

impl Limits {
    pub(crate) fn new(config: &NodeConfig, space: Space) -> Limits {
        let disk_share = (space.total_bytes / 32 / config.shards as u64).max(16 * KIB);
        let memory_share = shard_memory(config) * 3 / 8 / config.log_dirs.len() as u64;
        let journal_bytes = config.journal_bytes.min(disk_share);
        let unwritten_bytes = memory_share.min(disk_share / 2);
        Limits {
            journal_bytes: journal_bytes.next_multiple_of(BLOCK_BYTES as u64),
            direct_bytes: (journal_bytes / 16).min(256 * KIB),
            write_bytes: (unwritten_bytes / 4).min(MIB),
            unwritten_bytes,
            checkpoint_bytes: 4 * journal_bytes,
            reserve_bytes: memory_share.max(64 * KIB).min(disk_share),
            compaction_bytes: memory_share.min(config.compaction_bytes).min(48 * MIB),
            index_entries: index_entries(config),
        }
    }

    /// How long a journal file is at first.
    pub(crate) fn initial_journal_bytes(&self) -> u64 {
        self.journal_bytes.min(MIB)
    }
}

/// Fewer new index entries than this ride in the checkpoint, and spare it two files to sync.
pub(crate) fn index_entries(config: &NodeConfig) -> usize {
    (config.journal_bytes / MIB).clamp(16, 128) as usize
}

/// What one shard keeps of written batches, for readers that follow a log.
pub(crate) fn cache_bytes(config: &NodeConfig) -> u64 {
    shard_memory(config) / 4
}

fn shard_memory(config: &NodeConfig) -> u64 {
    (config.memory_bytes / config.shards) as u64
}
