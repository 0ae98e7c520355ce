//! openraft's types, and their conversions to and from the stored ones.

use std::fmt;
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;

use super::runtime::FlowRuntime;
use crate::store::{Entry, EntryId, Members, Payload, Seating, Snapshot, Vote, VoterId};
use crate::{Image, Record};

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Batch,
        R = bool,
        NodeId = VoterId,
        Node = Seating,
        LeaderId = LeaderId<u64, VoterId>,
        AsyncRuntime = FlowRuntime,
);

pub(super) type RaftEntry = alias::EntryOf<Types>;
pub(super) type RaftEntryId = alias::LogIdOf<Types>;
pub(super) type RaftMembers = alias::MembershipOf<Types>;
pub(super) type RaftSnapshot = alias::SnapshotOf<Types, Arc<Image>>;
pub(super) type RaftSnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(super) type RaftVote = alias::VoteOf<Types>;

/// The records of one log entry. Raft's reply to it says whether they counted.
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub(super) basis: u64,
    pub(super) records: Arc<[Record]>,
}

impl fmt::Display for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} records", self.records.len())
    }
}

impl From<RaftEntryId> for EntryId {
    fn from(id: RaftEntryId) -> EntryId {
        EntryId { term: id.leader_id.term, index: id.index }
    }
}

impl From<EntryId> for RaftEntryId {
    fn from(id: EntryId) -> RaftEntryId {
        RaftEntryId::new_term_index(id.term, id.index)
    }
}

impl From<&RaftVote> for Vote {
    fn from(vote: &RaftVote) -> Vote {
        let LeaderId { term, voted_for } = vote.leader_id;
        Vote { term, candidate: voted_for, elected: vote.committed }
    }
}

impl From<Vote> for RaftVote {
    fn from(vote: Vote) -> RaftVote {
        let leader_id = LeaderId { term: vote.term, voted_for: vote.candidate };
        RaftVote { leader_id, committed: vote.elected }
    }
}

impl From<&RaftMembers> for Members {
    fn from(members: &RaftMembers) -> Members {
        let all = members.nodes().map(|(id, seating)| (*id, seating.clone())).collect();
        Members { voters: members.get_joint_config().clone(), all }
    }
}

impl From<&Members> for RaftMembers {
    fn from(members: &Members) -> RaftMembers {
        RaftMembers::new(members.voters.clone(), members.all.clone())
            .expect("each voter is a member")
    }
}

impl From<RaftEntry> for Entry {
    fn from(entry: RaftEntry) -> Entry {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Membership(members) => Payload::Members((&members).into()),
            EntryPayload::Normal(Batch { basis, records }) => Payload::Records { basis, records },
        };
        Entry { id: entry.log_id.into(), payload }
    }
}

impl From<&Entry> for RaftEntry {
    fn from(entry: &Entry) -> RaftEntry {
        let payload = match &entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Members(members) => EntryPayload::Membership(members.into()),
            Payload::Records { basis, records } => {
                EntryPayload::Normal(Batch { basis: *basis, records: records.clone() })
            }
        };
        RaftEntry { log_id: entry.id.into(), payload }
    }
}

impl From<RaftSnapshot> for Snapshot {
    fn from(RaftSnapshot { meta, snapshot: image }: RaftSnapshot) -> Snapshot {
        Snapshot {
            last: meta.last_log_id.map(Into::into),
            members: meta.last_membership.membership().into(),
            members_since: meta.last_membership.log_id().map(Into::into),
            image,
        }
    }
}

impl From<&Snapshot> for RaftSnapshot {
    fn from(snapshot: &Snapshot) -> RaftSnapshot {
        let since = snapshot.members_since.map(Into::into);
        let meta = RaftSnapshotMeta {
            last_log_id: snapshot.last.map(Into::into),
            last_membership: openraft::StoredMembership::new(since, (&snapshot.members).into()),
        };
        RaftSnapshot { meta, snapshot: snapshot.image.clone() }
    }
}
