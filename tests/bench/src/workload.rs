//! What each workload asks of a broker.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Workload {
    /// One producer of 16 KiB batches of 100-byte records, to six partitions
    Small,
    /// As small, from three producers
    Three,
    /// 1 KiB records in 1 MB batches
    Large,
    /// 1 KiB records to 1,000 partitions
    Wide,
    /// 32 producers, one record in each request
    Single,
    /// As small, compressed
    Lz4,
    /// As small, with a consumer following
    Tail,
    /// One consumer, from the start of the log
    Read,
    /// 32 groups that commit four partitions at a time
    Commits,
    /// Latency of one record at a time, on one partition
    Ping,
    /// Latency at 10,000 records of 1 KiB a second, on 16 partitions
    Steady,
    /// As steady, at 1,000 records a second, which both systems sustain
    Gentle,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Produce,
    /// Produces with a consumer following.
    Tail,
    /// Reads what was produced beforehand.
    Read,
    /// Commits offsets, and counts each request as a record.
    Commit,
    /// Sends this many records a second, or else each when the last has arrived.
    Latency(Option<u32>),
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) kind: Kind,
    pub(crate) producers: usize,
    pub(crate) groups: usize,
    pub(crate) partitions: i32,
    pub(crate) record_bytes: usize,
    /// A batch holds as many records as fit in this before compression, and at least one.
    pub(crate) batch_bytes: usize,
    /// A request holds a batch for each partition, up to this many and up to 1 MiB.
    pub(crate) batches_per_request: usize,
    pub(crate) compressed: bool,
}

impl Workload {
    pub(crate) fn shape(self) -> Shape {
        let small = Shape {
            kind: Kind::Produce,
            producers: 1,
            groups: 0,
            partitions: 6,
            record_bytes: 100,
            batch_bytes: 16 << 10,
            batches_per_request: 64,
            compressed: false,
        };
        let paced = |rate| Shape {
            kind: Kind::Latency(Some(rate)),
            partitions: 16,
            record_bytes: 1024,
            ..small
        };
        match self {
            Self::Small => small,
            Self::Three => Shape { producers: 3, ..small },
            Self::Large => Shape { record_bytes: 1024, batch_bytes: 1_000_000, ..small },
            Self::Wide => Shape { record_bytes: 1024, partitions: 1000, ..small },
            Self::Single => {
                Shape { producers: 32, batch_bytes: 0, batches_per_request: 1, ..small }
            }
            Self::Lz4 => Shape { compressed: true, ..small },
            Self::Tail => Shape { kind: Kind::Tail, ..small },
            Self::Read => Shape { kind: Kind::Read, ..small },
            Self::Commits => {
                Shape { kind: Kind::Commit, producers: 0, groups: 32, partitions: 4, ..small }
            }
            Self::Ping => Shape { kind: Kind::Latency(None), partitions: 1, ..small },
            Self::Steady => paced(10_000),
            Self::Gentle => paced(1_000),
        }
    }

    pub(crate) fn is_latency(self) -> bool {
        matches!(self.shape().kind, Kind::Latency(_))
    }
}

/// Whether the broker syncs each record before it acknowledges it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Syncing {
    /// Kafka's default
    Off,
    /// Ottla's default
    On,
}

impl Syncing {
    pub(crate) fn topic_setting(self) -> (&'static str, &'static str) {
        ("flush.messages", if self == Self::On { "1" } else { "9223372036854775807" })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Syncing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(if *self == Self::On { "on" } else { "off" })
    }
}
