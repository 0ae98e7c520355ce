//! What a voter must remember. These types are a disk format, and so owe nothing to openraft's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

use ottla_wire::{BrokerId, ClusterId, DirectoryId};
use serde::{Deserialize, Serialize};

use crate::{Image, Record};

/// All of one voter's durable state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) owner: VoterId,
    /// `None` while the node is blank, when all that matters is its owner's disk id.
    pub(crate) founding: Option<Founding>,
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
    /// They count only if the image is still of the version on which they were decided. A leader
    /// may lose office and regain it between deciding and appending.
    Records {
        basis: u64,
        records: Arc<[Record]>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Members {
    /// One set, or the old and the new while the voters change.
    pub(crate) voters: Vec<BTreeSet<VoterId>>,
    /// Voters and learners.
    pub(crate) all: BTreeMap<VoterId, Seating>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seating {
    pub(crate) address: String,
    /// Whether it has the controller role.
    pub(crate) may_vote: bool,
    pub(crate) seat: Seat,
}

/// Whether the operator has had a say in a member's voting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Seat {
    Automatic,
    Wanted,
    Barred,
}

/// From this follow the first two entries of every member's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Founding {
    pub(crate) cluster: ClusterId,
    /// Drawn anew when the quorum is rebuilt. Members of different lineages do not talk.
    pub(crate) lineage: u64,
    pub(crate) voters: BTreeMap<VoterId, Seating>,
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
    Found(Founding),
    Vote(Vote),
    Append(Entry),
    TruncateFrom { index: u64 },
    Committed(Option<EntryId>),
}

impl Contents {
    pub(crate) fn blank(owner: VoterId) -> Contents {
        Contents {
            owner,
            founding: None,
            vote: Vote { term: 0, candidate: owner, elected: false },
            committed: None,
            snapshot: Snapshot::default(),
            entries: VecDeque::new(),
        }
    }

    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::Found(founding) => self.found(founding),
            Change::Vote(vote) => self.vote = vote,
            Change::Append(entry) => {
                assert_eq!(entry.id.index, index_after(self.last()), "the log has no holes");
                self.entries.push_back(entry);
            }
            Change::TruncateFrom { index } => {
                assert!(index >= index_after(self.committed), "committed entries stay");
                self.entries.truncate(self.position_of(index));
            }
            // Raft may tell of a commit before the snapshot that holds it is stored.
            Change::Committed(Some(id)) if !self.holds(id) => {}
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
            Payload::Blank | Payload::Records { .. } => None,
        });
        let mut members = logged.chain([&self.snapshot.members]).flat_map(|it| it.all.keys());
        members.next() == Some(&self.owner) && members.all(|member| *member == self.owner)
    }

    /// The same contents, less the entries that the snapshot covers.
    pub(crate) fn trimmed(&self) -> Contents {
        let entries = self.entries_from(index_after(self.snapshot.last)).cloned().collect();
        Contents {
            entries,
            snapshot: self.snapshot.clone(),
            founding: self.founding.clone(),
            ..*self
        }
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

    fn found(&mut self, founding: Founding) {
        let Founding { cluster, voters: all, .. } = founding.clone();
        assert!(self.founding.replace(founding).is_none(), "a node joins one cluster");
        self.vote.candidate = *all.keys().next().expect("a cluster has a founder");
        self.vote.elected = all.keys().eq([&self.owner]);
        let members = Members { voters: vec![all.keys().copied().collect()], all };
        let founded =
            Payload::Records { basis: 0, records: [Record::ClusterFounded(cluster)].into() };
        let entry = |index, payload| Entry { id: EntryId { term: 0, index }, payload };
        self.entries = [entry(0, Payload::Members(members)), entry(1, founded)].into();
    }

    fn holds(&self, id: EntryId) -> bool {
        self.entries_from(id.index).next().is_some_and(|entry| entry.id == id)
    }

    fn position_of(&self, index: u64) -> usize {
        self.entries.partition_point(|entry| entry.id.index < index)
    }
}

impl Members {
    pub(crate) fn is_voter(&self, id: VoterId) -> bool {
        self.voters.iter().any(|voters| voters.contains(&id))
    }

    pub(crate) fn voter_ids(&self) -> Vec<VoterId> {
        self.all.keys().copied().filter(|id| self.is_voter(*id)).collect()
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
            Payload::Records { basis, .. } if *basis != self.image.version() => {}
            Payload::Records { records, .. } => {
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
