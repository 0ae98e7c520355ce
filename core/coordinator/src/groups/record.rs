//! The records of `__consumer_offsets`.

use bytes::Bytes;
use ottla_wire::{Timestamp, TopicId};

use crate::codec::Layout::{Fixed, Flexible};
use crate::codec::{Field, Layout, Text, decode, encode, fields};

/// One fact about a group. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    Offset(TopicPartition, Option<Committed>),
    /// All of a classic group.
    Generation(Option<Generation>),
    GroupEpoch(Option<GroupEpoch>),
    Profile(MemberId, Option<Profile>),
    TargetEpoch(Option<TargetEpoch>),
    Target(MemberId, Option<Target>),
    Holding(MemberId, Option<Holding>),
}

pub(super) type MemberId = Text;
pub(super) type TopicPartition = (Text, i32);

#[derive(Clone, Debug, PartialEq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Text,
    pub(super) time: Timestamp,
    /// A later topic of the same name does not inherit the offset.
    pub(super) topic_id: Option<TopicId>,
}
fields!(Committed { offset, leader_epoch, metadata, time; topic_id });

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Generation {
    pub(super) protocol_type: Text,
    pub(super) number: i32,
    pub(super) protocol: Option<Text>,
    pub(super) leader: Option<MemberId>,
    pub(super) since: Timestamp,
    pub(super) members: Vec<Seat>,
}
fields!(Generation { protocol_type, number, protocol, leader, since, members });

/// A member of a generation.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seat {
    pub(super) id: MemberId,
    pub(super) instance: Option<Text>,
    pub(super) client_id: Text,
    pub(super) client_host: Text,
    pub(super) rebalance_ms: i32,
    pub(super) session_ms: i32,
    pub(super) subscription: Bytes,
    pub(super) assignment: Bytes,
}
fields!(Seat {
    id,
    instance,
    client_id,
    client_host,
    rebalance_ms,
    session_ms,
    subscription,
    assignment
});

#[derive(Clone, Debug, PartialEq)]
pub(super) struct GroupEpoch {
    pub(super) epoch: i32,
    /// Of the subscribed topics' ids and sizes.
    pub(super) topics_hash: Option<i64>,
}
fields!(GroupEpoch { epoch; topics_hash });

/// What a member of a consumer group has said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Profile {
    pub(super) instance: Option<Text>,
    pub(super) rack: Option<Text>,
    pub(super) client_id: Text,
    pub(super) client_host: Text,
    /// In order, each once.
    pub(super) topics: Vec<Text>,
    pub(super) pattern: Option<Text>,
    pub(super) rebalance_ms: i32,
    pub(super) assignor: Option<Text>,
    /// Of a member that speaks the classic protocol.
    pub(super) classic: Option<Box<ClassicTerms>>,
}
fields!(Profile { instance, rack, client_id, client_host, topics, pattern, rebalance_ms, assignor; classic });

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ClassicTerms {
    pub(super) session_ms: i32,
    /// The favourite comes first.
    pub(super) protocols: Vec<Protocol>,
}
fields!(ClassicTerms { session_ms, protocols });

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Protocol {
    pub(super) name: Text,
    pub(super) metadata: Bytes,
}
fields!(Protocol { name, metadata });

#[derive(Clone, Debug, PartialEq)]
pub(super) struct TargetEpoch {
    pub(super) epoch: i32,
    pub(super) time: Option<Timestamp>,
}
fields!(TargetEpoch { epoch; time });

/// The partitions that a member is to have.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Target {
    pub(super) topics: Vec<Partitions>,
}
fields!(Target { topics });

/// The partitions that a member has.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Holding {
    pub(super) epoch: i32,
    pub(super) previous_epoch: i32,
    pub(super) progress: i8,
    pub(super) assigned: Vec<Partitions>,
    pub(super) revoking: Vec<Partitions>,
}
fields!(Holding { epoch, previous_epoch, progress, assigned, revoking });

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Partitions {
    pub(super) topic: TopicId,
    pub(super) indexes: Vec<i32>,
    /// In a [`Holding`], the member's epoch when it was given each.
    pub(super) epochs: Option<Vec<i32>>,
}
fields!(Partitions { topic, indexes; epochs });

/// A record's type, which begins its key, and the version and layout of its value.
#[derive(Clone, Copy)]
struct Kind(i16, i16, Layout);

const OFFSET: Kind = Kind(1, 4, Flexible);
const GENERATION: Kind = Kind(2, 3, Fixed);
const GROUP_EPOCH: Kind = Kind(3, 0, Flexible);
const PROFILE: Kind = Kind(5, 0, Flexible);
const TARGET_EPOCH: Kind = Kind(6, 0, Flexible);
const TARGET: Kind = Kind(7, 0, Flexible);
const HOLDING: Kind = Kind(8, 0, Flexible);

type KeyAndValue = (Vec<u8>, Option<Vec<u8>>);

impl Change {
    pub(super) fn is_tombstone(&self) -> bool {
        use Change::*;
        matches!(
            self,
            Offset(_, None)
                | Generation(None)
                | GroupEpoch(None)
                | Profile(_, None)
                | TargetEpoch(None)
                | Target(_, None)
                | Holding(_, None)
        )
    }

    pub(super) fn encode(&self, group: &Text) -> KeyAndValue {
        let of_member = |id: &MemberId| (group.clone(), id.clone());
        match self {
            Change::Offset(place, value) => OFFSET.encode(&(group.clone(), place.clone()), value),
            Change::Generation(value) => GENERATION.encode(group, value),
            Change::GroupEpoch(value) => GROUP_EPOCH.encode(group, value),
            Change::Profile(id, value) => PROFILE.encode(&of_member(id), value),
            Change::TargetEpoch(value) => TARGET_EPOCH.encode(group, value),
            Change::Target(id, value) => TARGET.encode(&of_member(id), value),
            Change::Holding(id, value) => HOLDING.encode(&of_member(id), value),
        }
    }

    /// Gives the group's id too.
    pub(super) fn decode(key: &[u8], value: Option<&[u8]>) -> Option<(Text, Change)> {
        let record = (key, value);
        let whole =
            |change| Some((decode(i16::from_be_bytes(*key.first_chunk()?), Fixed, key)?, change));
        None.or_else(|| OFFSET.decode(record, Change::Offset))
            .or_else(|| PROFILE.decode(record, Change::Profile))
            .or_else(|| TARGET.decode(record, Change::Target))
            .or_else(|| HOLDING.decode(record, Change::Holding))
            .or_else(|| whole(Change::Generation(GENERATION.decode_value(record)?)))
            .or_else(|| whole(Change::GroupEpoch(GROUP_EPOCH.decode_value(record)?)))
            .or_else(|| whole(Change::TargetEpoch(TARGET_EPOCH.decode_value(record)?)))
    }
}

impl Kind {
    fn encode(self, key: &impl Field, value: &Option<impl Field>) -> KeyAndValue {
        let Kind(number, version, layout) = self;
        (encode(number, Fixed, key), value.as_ref().map(|value| encode(version, layout, value)))
    }

    /// For a key that names something within its group.
    fn decode<K: Field, V: Field>(
        self,
        record: (&[u8], Option<&[u8]>),
        change: fn(K, Option<V>) -> Change,
    ) -> Option<(Text, Change)> {
        let (group, key) = decode(self.0, Fixed, record.0)?;
        Some((group, change(key, self.decode_value(record)?)))
    }

    /// `None` if the record is of another kind, or cannot be read.
    fn decode_value<V: Field>(self, (key, value): (&[u8], Option<&[u8]>)) -> Option<Option<V>> {
        let Kind(number, version, layout) = self;
        key.strip_prefix(&number.to_be_bytes())?;
        value.map_or(Some(None), |value| decode(version, layout, value).map(Some))
    }
}
