//! What a voter must remember. These types are a disk format, and so owe nothing to openraft's.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

use ottla_wire::{BrokerId, ClusterId, DirectoryId};
use serde::{Deserialize, Serialize};

use crate::{Image, Record};

/// All of one voter's durable state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) owner: VoterId,
    pub(crate) vote: Vote,
    /// May lag: more than this can be committed.
    pub(crate) committed: Option<EntryId>,
    pub(crate) snapshot: Snapshot,
    /// Every entry after the snapshot, and perhaps some that it covers.
    pub(crate) entries: VecDeque<Entry>,
}

/// A node with one particular disk. A node that has lost its disk has forgotten its promises, so
/// it must not pass for the voter that made them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct VoterId {
    pub(crate) node: BrokerId,
    pub(crate) disk: DirectoryId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: u64,
    pub(crate) candidate: VoterId,
    pub(crate) elected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct EntryId {
    pub(crate) term: u64,
    pub(crate) index: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) id: EntryId,
    pub(crate) payload: Payload,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Payload {
    /// A new leader's first entry, whose commit commits all before it.
    Blank,
    Members(Members),
    Records(Arc<[Record]>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Members {
    /// One set, or the old and the new while the voters change.
    pub(crate) voters: Vec<BTreeSet<VoterId>>,
    /// Voters and learners.
    pub(crate) all: BTreeSet<VoterId>,
}

/// What a committed prefix of the log adds up to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(crate) last: Option<EntryId>,
    pub(crate) members: Members,
    /// The entry that named those members.
    pub(crate) members_since: Option<EntryId>,
    pub(crate) image: Arc<Image>,
}

/// One step from some contents to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    Vote(Vote),
    Append(Entry),
    TruncateFrom { index: u64 },
    Committed(Option<EntryId>),
}

impl Contents {
    /// The log of a new cluster whose only voter is its founder.
    pub(crate) fn founding(founder: VoterId, cluster: ClusterId) -> Contents {
        let all = BTreeSet::from([founder]);
        let members = Payload::Members(Members { voters: vec![all.clone()], all });
        let founded = Payload::Records([Record::ClusterFounded(cluster)].into());
        let entry = |index, payload| Entry { id: EntryId { term: 0, index }, payload };
        Contents {
            owner: founder,
            vote: Vote { term: 0, candidate: founder, elected: true },
            committed: None,
            snapshot: Snapshot::default(),
            entries: [entry(0, members), entry(1, founded)].into(),
        }
    }

    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = vote,
            Change::Append(entry) => {
                assert_eq!(entry.id.index, index_after(self.last()), "the log has no holes");
                self.entries.push_back(entry);
            }
            Change::TruncateFrom { index } => {
                assert!(index >= index_after(self.committed), "committed entries stay");
                self.entries.truncate(self.position_of(index));
            }
            Change::Committed(committed) => self.committed = committed,
        }
    }

    pub(crate) fn last(&self) -> Option<EntryId> {
        self.entries.back().map(|entry| entry.id).max(self.snapshot.last)
    }

    pub(crate) fn entries_from(&self, index: u64) -> impl Iterator<Item = &Entry> {
        self.entries.range(self.position_of(index)..)
    }

    pub(crate) fn forget_entries_through(&mut self, last: Option<EntryId>) {
        self.entries.drain(..self.position_of(index_after(last)));
    }

    /// Whether the owner is, and for as far back as the log goes has been, the only member.
    pub(crate) fn is_alone(&self) -> bool {
        let logged = self.entries.iter().filter_map(|entry| match &entry.payload {
            Payload::Members(members) => Some(members),
            Payload::Blank | Payload::Records(_) => None,
        });
        let mut members = logged.chain([&self.snapshot.members]).flat_map(|members| &members.all);
        members.next() == Some(&self.owner) && members.all(|member| *member == self.owner)
    }

    /// The same contents, less the entries that the snapshot covers.
    pub(crate) fn trimmed(&self) -> Contents {
        let entries = self.entries_from(index_after(self.snapshot.last)).cloned().collect();
        Contents { entries, snapshot: self.snapshot.clone(), ..*self }
    }

    /// The same contents, with every entry that is known to be committed moved into the snapshot.
    pub(crate) fn compacted(&self) -> Contents {
        let mut contents = self.trimmed();
        while let Some(entry) =
            contents.entries.pop_front_if(|entry| Some(entry.id) <= self.committed)
        {
            contents.snapshot.replay(&entry);
        }
        contents
    }

    fn position_of(&self, index: u64) -> usize {
        self.entries.partition_point(|entry| entry.id.index < index)
    }
}

impl Snapshot {
    pub(crate) fn replay(&mut self, entry: &Entry) {
        assert_eq!(entry.id.index, index_after(self.last), "entries are replayed once, in order");
        self.last = Some(entry.id);
        match &entry.payload {
            Payload::Blank => {}
            Payload::Members(members) => {
                self.members = members.clone();
                self.members_since = Some(entry.id);
            }
            Payload::Records(records) => {
                let image = Arc::make_mut(&mut self.image);
                records.iter().for_each(|record| image.replay(record));
                image.set_version(entry.id.index);
            }
        }
    }
}

pub(crate) fn index_after(entry: Option<EntryId>) -> u64 {
    entry.map_or(0, |entry| entry.index + 1)
}

impl fmt::Display for VoterId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.node, self.disk)
    }
}
