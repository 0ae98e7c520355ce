//! The settings that a partition runs on.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::{BatchPolicy, BrokerId, Compression, TimestampType};

use crate::layers::{Layers, Own};
use crate::{BrokerConfig, Overrides};

/// A topic's settings on one broker: its own overrides, over that broker's defaults.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub batch: BatchPolicy,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    /// None if there is no limit, which is so whenever `deletes` is false.
    pub retention_bytes: Option<u64>,
    /// None if there is no limit, which is so whenever `deletes` is false.
    pub retention_ms: Option<i64>,
    /// Whether `cleanup.policy` has `delete`.
    pub deletes: bool,
    /// None unless `cleanup.policy` has `compact`.
    pub compaction: Option<CompactionConfig>,
    pub flush_messages: u64,
    pub flush_interval: Option<Duration>,
    /// As set. A partition with fewer replicas than this needs all that it has.
    pub min_insync_replicas: i32,
    /// Whether a replica that may lack acknowledged records is elected when no other can be.
    pub unclean_election: bool,
    /// The replicas that [`BrokerConfig::leader_throttle`] holds back while they lead.
    pub throttled_leaders: ThrottledReplicas,
    /// The replicas that [`BrokerConfig::follower_throttle`] holds back while they follow.
    pub throttled_followers: ThrottledReplicas,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionConfig {
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub min_dirty_ratio: f64,
    pub tombstone_ms: i64,
}

/// Some of a topic's replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    /// Each by its partition's index and its broker.
    Listed(BTreeSet<(i32, BrokerId)>),
}

impl TopicConfig {
    pub fn resolve(broker: &BrokerConfig, overrides: &Overrides) -> TopicConfig {
        TopicConfig::read(broker.layers(Some(Own::Topic(overrides))))
    }

    /// On a broker of which only the settings are known.
    pub fn under(broker: &Overrides, overrides: &Overrides) -> TopicConfig {
        let own = Some(Own::Topic(overrides));
        TopicConfig::read(Layers { own, node: broker, ..Layers::DEFAULTS })
    }

    fn read(layers: Layers<'_>) -> TopicConfig {
        let policy = layers.list("cleanup.policy");
        let deletes = policy.iter().any(|word| word == "delete");
        let compacts = policy.iter().any(|word| word == "compact");
        let flush_ms: i64 = layers.number("flush.ms");
        TopicConfig {
            batch: batch_policy(layers, compacts),
            segment_bytes: layers
                .optional_number("internal.segment.bytes")
                .unwrap_or_else(|| layers.number("segment.bytes")),
            segment_ms: layers.number("segment.ms"),
            segment_jitter_ms: layers.number("segment.jitter.ms"),
            segment_index_bytes: layers.number("segment.index.bytes"),
            index_interval_bytes: layers.number("index.interval.bytes"),
            retention_bytes: layers.optional_number("retention.bytes").filter(|_| deletes),
            retention_ms: layers.optional_number("retention.ms").filter(|&ms| deletes && ms >= 0),
            deletes,
            compaction: compacts.then(|| CompactionConfig {
                min_lag_ms: layers.number("min.compaction.lag.ms"),
                max_lag_ms: layers.number("max.compaction.lag.ms"),
                min_dirty_ratio: layers.fraction("min.cleanable.dirty.ratio"),
                tombstone_ms: layers.number("delete.retention.ms"),
            }),
            flush_messages: layers.number("flush.messages"),
            flush_interval: (flush_ms < i64::MAX).then(|| Duration::from_millis(flush_ms as u64)),
            min_insync_replicas: layers.number("min.insync.replicas"),
            unclean_election: layers.flag("unclean.leader.election.enable"),
            throttled_leaders: throttled(layers, "leader.replication.throttled.replicas"),
            throttled_followers: throttled(layers, "follower.replication.throttled.replicas"),
        }
    }
}

impl ThrottledReplicas {
    pub fn contains(&self, index: i32, broker: BrokerId) -> bool {
        match self {
            ThrottledReplicas::All => true,
            ThrottledReplicas::Listed(replicas) => replicas.contains(&(index, broker)),
        }
    }
}

fn throttled(layers: Layers<'_>, name: &str) -> ThrottledReplicas {
    let items = layers.list(name);
    if items == ["*"] {
        return ThrottledReplicas::All;
    }
    // Kafka lets an item be empty, or too large to name any replica.
    let replicas = items.iter().filter_map(|item| {
        let (index, broker) = item.split_once(':')?;
        Some((index.parse().ok()?, BrokerId(broker.parse().ok()?)))
    });
    ThrottledReplicas::Listed(replicas.collect())
}

fn batch_policy(layers: Layers<'_>, compacts: bool) -> BatchPolicy {
    BatchPolicy {
        max_message_bytes: layers.number("max.message.bytes"),
        max_record_bytes: layers.number("max.decompressed.message.bytes"),
        compression: match layers.text("compression.type").as_deref() {
            Some("uncompressed") => Some(Compression::None),
            Some("gzip") => Some(Compression::Gzip),
            Some("snappy") => Some(Compression::Snappy),
            Some("lz4") => Some(Compression::Lz4),
            Some("zstd") => Some(Compression::Zstd),
            _ => None,
        },
        gzip_level: layers.number("compression.gzip.level"),
        zstd_level: layers.number("compression.zstd.level"),
        timestamp_type: match layers.text("message.timestamp.type").as_deref() {
            Some("LogAppendTime") => TimestampType::LogAppendTime,
            _ => TimestampType::CreateTime,
        },
        max_before_ms: layers.number("message.timestamp.before.max.ms"),
        max_after_ms: layers.number("message.timestamp.after.max.ms"),
        requires_key: compacts,
    }
}
