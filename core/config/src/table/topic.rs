//! The settings of a topic.

use super::reasons::*;
use crate::setting::*;

pub(super) const SETTINGS: &[Setting] = &[
    list("cleanup.policy")
        .default("delete")
        .one_of(&["compact", "delete"])
        .inherits(&["log.cleanup.policy"])
        .honoured(
            "With `delete`, retention removes old segments. With `compact`, every record needs a \
             key, and of each key only the last record is sure to stay.",
        ),
    int("compression.gzip.level")
        .default("-1")
        .allow(Allowed::PositiveOrMinusOne(9))
        .inherits(&["compression.gzip.level"])
        .honoured(
            "The level at which the node itself compresses to gzip. -1 is the codec's default.",
        ),
    string("compression.type")
        .default("producer")
        .one_of(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"])
        .inherits(&["compression.type"])
        .honoured("The codec in which batches are stored. `producer` keeps each as it came."),
    int("compression.zstd.level")
        .default("3")
        .range(-131_072, 22)
        .inherits(&["compression.zstd.level"])
        .honoured("The level at which the node itself compresses to zstd."),
    long("flush.messages").default("1").min(1).inherits(&["log.flush.interval.messages"]).honoured(
        "How many records a partition may take between syncs. At 1, each is synced before it \
             is acknowledged; above 1, a power cut can lose acknowledged records.",
    ),
    long("flush.ms")
        .default(LONG_MAX)
        .min(0)
        .inherits(&["log.flush.interval.ms", "log.flush.scheduler.interval.ms"])
        .honoured("The longest that a record waits for a sync when `flush.messages` is above 1."),
    list("follower.replication.throttled.replicas").default("").allow(Allowed::Replicas).honoured(
        "The replicas that `follower.replication.throttled.rate` holds back while they follow.",
    ),
    int("index.interval.bytes")
        .default("4096")
        .min(0)
        .inherits(&["log.index.interval.bytes"])
        .honoured("How many bytes of records lie between two entries of a segment's indexes."),
    int("internal.segment.bytes")
        .min(1)
        .internal()
        .honoured("For tests: `segment.bytes` without its minimum. It wins when set."),
    list("leader.replication.throttled.replicas").default("").allow(Allowed::Replicas).honoured(
        "The replicas that `leader.replication.throttled.rate` holds back while they lead.",
    ),
    int("max.decompressed.message.bytes")
        .default("2147483639")
        .range(1, 2_147_483_639)
        .inherits(&["max.decompressed.message.bytes"])
        .honoured(
            "The largest record in a compressed batch, once it is inflated. Whatever this says, a \
             whole batch may inflate to at most 64 MiB.",
        ),
    int("max.message.bytes")
        .default("1048588")
        .min(0)
        .inherits(&["message.max.bytes"])
        .honoured("The largest record batch, measured as it is stored."),
    long("message.timestamp.after.max.ms")
        .default("3600000")
        .min(0)
        .inherits(&["log.message.timestamp.after.max.ms"])
        .honoured("How far ahead of the node's clock a producer's timestamp may be."),
    long("message.timestamp.before.max.ms")
        .default(LONG_MAX)
        .min(0)
        .inherits(&["log.message.timestamp.before.max.ms"])
        .honoured("How far behind the node's clock a producer's timestamp may be."),
    string("message.timestamp.type")
        .default("CreateTime")
        .one_of(&["CreateTime", "LogAppendTime"])
        .inherits(&["log.message.timestamp.type"])
        .honoured("Whether records keep the producer's timestamp or get the node's."),
    int("min.insync.replicas").default("2").min(1).inherits(&["min.insync.replicas"]).honoured(
        "How many replicas must be in sync for `acks=all` to succeed. A topic with fewer \
             replicas needs all that it has.",
    ),
    long("retention.bytes").default("-1").inherits(&["log.retention.bytes"]).honoured(
        "The size above which a partition drops its oldest segments. Below zero there is no \
             limit.",
    ),
    long("retention.ms")
        .default("604800000")
        .min(-1)
        .inherits(&["log.retention.ms", "log.retention.minutes", "log.retention.hours"])
        .honoured("How long a segment is kept after its newest record. -1 means for ever."),
    int("segment.bytes")
        .default("1073741824")
        .min(1_048_576)
        .inherits(&["log.segment.bytes"])
        .honoured("The size at which a partition starts a new segment."),
    int("segment.index.bytes")
        .default("10485760")
        .min(4)
        .inherits(&["log.index.size.max.bytes"])
        .honoured("The size of an index at which a partition starts a new segment."),
    long("segment.jitter.ms")
        .default("0")
        .min(0)
        .inherits(&["log.roll.jitter.ms", "log.roll.jitter.hours"])
        .honoured(
            "The most that is taken off `segment.ms` at random, so that partitions do not all \
             roll at once.",
        ),
    long("segment.ms")
        .default("604800000")
        .min(1)
        .inherits(&["log.roll.ms", "log.roll.hours"])
        .honoured("The age at which a partition starts a new segment."),
    boolean("unclean.leader.election.enable")
        .default("false")
        .inherits(&["unclean.leader.election.enable"])
        .honoured(
            "Whether a replica that may lack acknowledged records is elected when no other can \
             be. Those records are then lost.",
        ),
    int("compression.lz4.level")
        .default("9")
        .range(1, 17)
        .inherits(&["compression.lz4.level"])
        .unused(LZ4),
    long("delete.retention.ms")
        .default("86400000")
        .min(0)
        .inherits(&["log.cleaner.delete.retention.ms"])
        .honoured("How long a tombstone stays once compaction has reached it. It also waits for every replica to compact past it."),
    boolean("errors.deadletterqueue.group.enable").default("false").unused(SHARE),
    long("file.delete.delay.ms")
        .default("60000")
        .min(0)
        .inherits(&["log.segment.delete.delay.ms"])
        .unused(STORAGE),
    long("local.retention.bytes")
        .default("-2")
        .min(-2)
        .inherits(&["log.local.retention.bytes"])
        .unused(TIERS),
    long("local.retention.ms")
        .default("-2")
        .min(-2)
        .inherits(&["log.local.retention.ms"])
        .unused(TIERS),
    long("max.compaction.lag.ms")
        .default(LONG_MAX)
        .min(1)
        .inherits(&["log.cleaner.max.compaction.lag.ms"])
        .honoured("The age at which a record is compacted, however little is dirty."),
    double("min.cleanable.dirty.ratio")
        .default("0.5")
        .allow(Allowed::Fraction(1.0))
        .inherits(&["log.cleaner.min.cleanable.ratio"])
        .honoured("The part of the sealed segments that must be new since the last compaction."),
    long("min.compaction.lag.ms")
        .default("0")
        .min(0)
        .inherits(&["log.cleaner.min.compaction.lag.ms"])
        .honoured("The age below which a record is not compacted."),
    boolean("preallocate").default("false").inherits(&["log.preallocate"]).unused(STORAGE),
    long("remote.copy.lag.bytes")
        .default("-1")
        .min(-1)
        .inherits(&["log.remote.copy.lag.bytes"])
        .unused(TIERS),
    long("remote.copy.lag.ms")
        .default("0")
        .min(-1)
        .inherits(&["log.remote.copy.lag.ms"])
        .unused(TIERS),
    boolean("remote.log.copy.disable").default("false").unused(TIERS),
    boolean("remote.log.delete.on.disable").default("false").unused(TIERS),
    boolean("remote.storage.enable").default("false").refused(TIERS),
];
