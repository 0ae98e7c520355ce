//! What control shards say to each other. A variant is known by its position.

use ottla_wire::{ApiError, RunId};
use serde::{Deserialize, Serialize};

use crate::controller::{Outcome, Submission};
use crate::quorum::{RaftRequest, RaftResponse};
use crate::sessions::Heartbeat;
use crate::store::{Founding, VoterId};
use crate::{QuorumView, SeatChange};

/// One run of a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) id: VoterId,
    pub(crate) run: RunId,
    pub(crate) address: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Identify,
    Heartbeat(Heartbeat),
    /// For this very voter, and not for a wiped node at its address.
    Raft(VoterId, RaftRequest),
    Submit(Submission),
    DescribeQuorum,
    ChangeSeat(SeatChange),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Identity(Identity),
    Heartbeat(Status),
    Raft(RaftResponse),
    Submit(Outcome),
    Quorum(QuorumView),
    Seat(Result<(), ApiError>),
    /// It is blank, or not the voter or the leader that was meant. Nothing was done.
    Elsewhere,
}

/// What a node says in answer to a heartbeat.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) from: Identity,
    pub(crate) may_vote: bool,
    pub(crate) is_blank: bool,
    /// For a sender that is blank.
    pub(crate) founding: Option<Founding>,
    /// The address of the quorum's leader.
    pub(crate) leader: Option<String>,
    /// Given by the leader alone: whether it takes the sender, or where the node is that has its id.
    pub(crate) verdict: Option<Result<(), String>>,
}

impl Request {
    /// How many timeouts the answer may take. One that waits for a commit has no limit.
    pub(super) fn patience(&self) -> Option<u32> {
        match self {
            Request::Identify | Request::Heartbeat(_) | Request::DescribeQuorum => Some(1),
            // These wait for the other node's disk.
            Request::Raft(..) => Some(5),
            Request::Submit(_) | Request::ChangeSeat(_) => None,
        }
    }
}
