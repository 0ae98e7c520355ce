//! The ways in which a history can be wrong.

use std::fmt;

use super::Moment;

#[derive(Clone, Debug)]
pub struct Anomaly {
    pub kind: Kind,
    /// The event that showed it.
    pub at: Moment,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Two records, or two timestamps, were seen at one offset.
    Changed,
    /// An idempotent producer's record is at two offsets.
    Duplicate,
    /// A record lies before one that its producer sent earlier, or that was there before it was
    /// sent.
    Reordered,
    /// A consumer skipped an offset or went back.
    Gap,
    /// A record that was never sent to this partition, or not with these bytes or this time.
    Foreign,
    /// A record is stored although its send definitely failed.
    RefusedButStored,
    /// The latest offset is below what had been seen.
    Regressed,
    /// A record that was acknowledged or read is missing from the final read.
    Unseen,
    /// Records left that neither retention nor a deletion covers.
    Vanished,
    /// Deleted records are back.
    Undeleted,
    /// A search by time gave the wrong record.
    WrongSearch,
    /// The topics are not as the acknowledged changes left them.
    AdminChangeLost,
    ProducerIdReused,
    /// A member of a group was given records, or let commit, after its successor was given some.
    TwoOwners,
    /// A member began past a record that no member had been given.
    Unprocessed,
    /// A member began before an offset whose commit was acknowledged.
    CommitLost,
    /// A replica of a compacted partition has a key that was deleted, or not its last value.
    WrongTable,
}

impl Kind {
    pub(super) fn at(self, at: Moment, detail: String) -> Anomaly {
        Anomaly { kind: self, at, detail }
    }
}

impl fmt::Display for Anomaly {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.kind, self.detail)
    }
}
