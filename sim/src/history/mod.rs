//! What clients did and saw, and the judge of it.
//!
//! This module knows nothing of the simulator, the broker or the client, so a harness of real
//! processes can use it as it is. It needs the events in the order in which they happened.

mod anomaly;
mod catalog;
mod groups;
mod log;
mod retention;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use ottla_wire::{Offset, ProducerId, Timestamp};

pub use self::anomaly::{Anomaly, Kind};
pub use self::groups::GroupEvent;
pub use self::tables::{Table, TableEvent};

#[derive(Default)]
pub struct History {
    events: Vec<Event>,
}

/// A place in a history: the number of events before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(usize);

/// A name may be used again after a deletion, so a topic is a name and a generation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic {
    pub number: u16,
    pub generation: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: Topic,
    pub index: i32,
}

/// What a record holds. No two sends have the same value, and each names where it was sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    pub partition: Partition,
    pub producer: u32,
    /// Rises with each of the producer's sends.
    pub serial: u32,
}

/// A record as a consumer got it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub offset: Offset,
    /// `None` if the bytes are not those of any value.
    pub value: Option<Value>,
    pub timestamp: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Description {
    pub partitions: i32,
    /// Those that were set for this topic.
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// A send began. If neither of the next two follows, its outcome is unknown.
    Sent(Send),
    Acknowledged {
        value: Value,
        offset: Offset,
    },
    /// The record is definitely not stored.
    Refused {
        value: Value,
    },
    /// The answer to a question about one partition, true at some moment since `began`. That
    /// is when it was asked, or earlier if a deposed leader may have answered.
    Observed {
        partition: Partition,
        began: Moment,
        answer: Answer,
    },
    /// A request to delete the records before an offset began.
    TrimAsked {
        partition: Partition,
        before: Offset,
    },
    /// That request succeeded.
    Trimmed {
        partition: Partition,
        before: Offset,
    },
    /// A request to put these limits on a topic began.
    RetentionAsked {
        topic: Topic,
        bytes: Option<u64>,
        ms: Option<i64>,
    },
    /// The topic may have lost records that were not synced, as its settings allow.
    LossAllowed {
        topic: Topic,
    },
    /// The only copy of these records is gone, and the operator accepts that. They leave a gap.
    Destroyed {
        partition: Partition,
        offsets: Range<Offset>,
    },
    /// An election that was allowed to lose records has kept only those before an offset.
    TailLost {
        partition: Partition,
        from: Offset,
    },
    /// A topic was created or changed, or with `None` deleted, and no older request can undo that.
    Changed {
        topic: Topic,
        description: Option<Description>,
    },
    /// All the topics, by name, while no change was in flight.
    Listed(BTreeMap<String, Description>),
    ProducerIdGiven(ProducerId),
    Table {
        partition: Partition,
        event: TableEvent,
    },
    /// A partition is read by one group at most.
    Group {
        partition: Partition,
        event: GroupEvent,
    },
    /// Faults and sends are over. What follows must read all that is left.
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Send {
    pub value: Value,
    /// At least the room that the record takes in a log, were it alone in its batch.
    pub max_bytes: u64,
    /// `None` where the broker sets it.
    pub timestamp: Option<Timestamp>,
    /// Without idempotence, retries may repeat and reorder records.
    pub idempotent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    /// What a consumer got from this position on.
    Records {
        from: Offset,
        entries: Vec<Entry>,
    },
    /// `clock` is the latest time that a broker's wall clock has shown so far.
    Earliest {
        offset: Offset,
        clock: Timestamp,
    },
    Latest(Offset),
    /// A search by time, during which the log started at or before `start`.
    Found {
        target: Target,
        found: Option<(Offset, Timestamp)>,
        start: Offset,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The first record of this time or later.
    Time(Timestamp),
    /// The first record of the greatest time.
    Greatest,
}

impl History {
    pub fn now(&self) -> Moment {
        Moment(self.events.len())
    }

    pub fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn acknowledged(&self) -> usize {
        self.events.iter().filter(|event| matches!(event, Event::Acknowledged { .. })).count()
    }

    /// Every way in which the history breaks a promise, earliest first.
    pub fn check(&self) -> Vec<Anomaly> {
        let mut anomalies = log::check(self);
        anomalies.extend(catalog::check(self));
        anomalies.extend(groups::check(self));
        anomalies.extend(tables::check(self));
        anomalies.extend(self.reused_producer_ids());
        anomalies.sort_by_key(|anomaly| anomaly.at);
        anomalies
    }

    fn events(&self) -> impl Iterator<Item = (Moment, &Event)> {
        self.events.iter().enumerate().map(|(index, event)| (Moment(index), event))
    }

    fn reused_producer_ids(&self) -> impl Iterator<Item = Anomaly> {
        let mut given = BTreeSet::new();
        self.events().filter_map(move |(at, event)| match event {
            Event::ProducerIdGiven(id) if !given.insert(*id) => {
                Some(Kind::ProducerIdReused.at(at, format!("producer id {id} was given twice")))
            }
            _ => None,
        })
    }
}

impl Topic {
    /// The group coordinator's own.
    pub const OFFSETS: Topic = Topic { number: u16::MAX, generation: 0 };

    pub fn name(self) -> String {
        if self == Topic::OFFSETS {
            "__consumer_offsets".to_owned()
        } else {
            format!("t{}", self.number)
        }
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "t{}#{}", self.number, self.generation)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}-{}", self.topic, self.index)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}/p{}.{}", self.partition, self.producer, self.serial)
    }
}
