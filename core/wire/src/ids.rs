//! The numbers and names of Kafka's protocol, each as a type of its own.

use std::fmt;
use std::ops::{Add, Sub};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($integer:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $integer);

        impl $name {
            /// Reads a field in which a negative number means "none".
            pub fn from_wire(value: $integer) -> Option<Self> {
                (value >= 0).then_some(Self(value))
            }

            /// Writes a field in which -1 means "none".
            pub fn to_wire(value: Option<Self>) -> $integer {
                value.map_or(-1, |value| value.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

macro_rules! unique_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub Uuid);

        impl $name {
            /// Makes an id from random bits. Like Kafka's, it is never a reserved value and its
            /// text never starts with a dash, which a command line would take for a flag.
            pub fn from_random(bits: u128) -> Self {
                let mut bytes = bits.to_be_bytes();
                bytes[0] &= 0x7f;
                Self(uuid::Builder::from_random_bytes(bytes).into_uuid())
            }

            /// Reads a field in which zero means "none".
            pub fn from_wire(id: Uuid) -> Option<Self> {
                (!id.is_nil()).then_some(Self(id))
            }
        }

        /// Kafka's spelling: 22 characters of URL-safe Base64.
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&URL_SAFE_NO_PAD.encode(self.0.as_bytes()))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }
    };
}

number! {
    /// A record's place in its partition.
    Offset(i64)
}
number! {
    /// Counts a partition's changes of leader.
    LeaderEpoch(i32)
}
number! {
    /// A node's `node.id`.
    BrokerId(i32)
}
number! {
    /// Names an idempotent producer. The cluster never gives one out twice.
    ProducerId(i64)
}
number! {
    /// Counts the times that a producer has started its sequence numbers afresh.
    ProducerEpoch(i16)
}
number! {
    /// Milliseconds since the Unix epoch.
    Timestamp(i64)
}
unique_id! {
    /// Tells a topic from an earlier one of the same name.
    TopicId
}
unique_id! {
    /// Tells one cluster's nodes and data from another's.
    ClusterId
}
unique_id! {
    /// Tells a data directory from whatever else is found at its path.
    DirectoryId
}

unique_id! {
    /// Tells one run of a node's process from every other. It serves as Kafka's broker epoch.
    RunId
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl Add<i64> for Offset {
    type Output = Offset;

    fn add(self, records: i64) -> Offset {
        Offset(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Offset) -> i64 {
        self.0 - earlier.0
    }
}
