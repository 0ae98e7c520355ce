//! Raft's messages in a format of Ottla's own, and their way to and from openraft.

use std::rc::Rc;
use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, Raft, RaftNetworkFactory, RaftNetworkV2};
use ottla_machine::probe;
use serde::{Deserialize, Serialize};

use super::committed::Committed;
use super::types::{RaftSnapshot, RaftVote, Types};
use crate::Image;
use crate::peers::{Peers, Request, Response};
use crate::sessions::Sessions;
use crate::store::{Entry, EntryId, Seating, Snapshot, Vote, VoterId};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RaftRequest {
    Append { vote: Vote, after: Option<EntryId>, entries: Vec<Entry>, committed: Option<EntryId> },
    Vote { vote: Vote, last: Option<EntryId>, handed_over_by: Option<Vote>, is_trial: bool },
    Snapshot { vote: Vote, snapshot: Snapshot },
    HandOver { from: Vote, to: VoterId, last: Option<EntryId> },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftResponse {
    Appended(Option<EntryId>),
    Conflict {
        at: EntryId,
        hint: Option<Vec<EntryId>>,
    },
    Voted {
        vote: Vote,
        last: Option<EntryId>,
        is_granted: bool,
    },
    /// The voter's own vote: higher than an append's, or as it is after a snapshot.
    Holds(Vote),
    Done,
}

#[derive(Clone)]
pub(super) struct Network {
    pub(super) peers: Rc<Peers>,
    pub(super) sessions: Rc<Sessions>,
}

pub(super) struct Peer {
    network: Network,
    id: VoterId,
    address: String,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: VoterId, seating: &Seating) -> Peer {
        Peer { network: self.clone(), id, address: seating.address.clone() }
    }
}

impl Peer {
    async fn call(&self, request: RaftRequest) -> Result<RaftResponse, Unreachable<Types>> {
        let Network { peers, sessions } = &self.network;
        let address = sessions.address(self.id.node).unwrap_or_else(|| self.address.clone());
        match peers.call(&address, Request::Raft(self.id, request)).await {
            Ok(Response::Raft(response)) => Ok(response),
            Ok(_) => Err(unexpected()),
            Err(error) => Err(Unreachable::new(&error)),
        }
    }

    async fn ask_for_vote(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = ((&request.vote).into(), request.last_log_id.map(Into::into));
        let handed_over_by = request.leadership_transfer_from.as_ref().map(Into::into);
        match self.call(RaftRequest::Vote { vote, last, handed_over_by, is_trial }).await? {
            RaftResponse::Voted { vote, last, is_granted } => {
                Ok(VoteResponse::new(RaftVote::from(vote), last.map(Into::into), is_granted))
            }
            _ => Err(unexpected().into()),
        }
    }
}

fn unexpected() -> Unreachable<Types> {
    Unreachable::new(&AnyError::error("another node has this voter's address"))
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let request = RaftRequest::Append {
            vote: (&request.vote).into(),
            after: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        match self.call(request).await? {
            RaftResponse::Appended(last) => Ok(Ok(last.map(Into::into))),
            RaftResponse::Conflict { at, hint } => {
                let hint =
                    hint.map(|ids| ConflictHint::new(ids.into_iter().map(Into::into).collect()));
                Ok(Err(AppendError::Conflict { log_id: at.into(), hint }))
            }
            RaftResponse::Holds(vote) => Ok(Err(AppendError::HigherVote(vote.into()))),
            _ => Err(unexpected().into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        snapshot: RaftSnapshot,
        _: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = RaftRequest::Snapshot { vote: (&vote).into(), snapshot: snapshot.into() };
        match self.call(request).await? {
            RaftResponse::Holds(vote) => Ok(SnapshotResponse::new(vote.into())),
            _ => Err(unexpected().into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, to) = (request.from_leader().into(), *request.to_node_id());
        let last = request.last_log_id().copied().map(Into::into);
        self.call(RaftRequest::HandOver { from, to, last }).await?;
        Ok(Ok(()))
    }
}

/// `None` once Raft has stopped.
pub(super) async fn answer(
    raft: &Raft<Types, Committed>,
    request: RaftRequest,
) -> Option<RaftResponse> {
    Some(match request {
        RaftRequest::Append { vote, after, entries, committed } => {
            let request = AppendEntriesRequest {
                vote: vote.into(),
                prev_log_id: after.map(Into::into),
                entries: entries.iter().map(Into::into).collect(),
                leader_commit: committed.map(Into::into),
            };
            match raft.append_entries(request).await.ok()? {
                Ok(last) => RaftResponse::Appended(last.map(Into::into)),
                Err(AppendError::HigherVote(vote)) => RaftResponse::Holds((&vote).into()),
                Err(AppendError::Conflict { log_id, hint }) => RaftResponse::Conflict {
                    at: log_id.into(),
                    hint: hint.map(|hint| hint.log_ids.into_iter().map(Into::into).collect()),
                },
            }
        }
        RaftRequest::Vote { vote, last, handed_over_by, is_trial } => {
            let request = VoteRequest {
                vote: vote.into(),
                last_log_id: last.map(Into::into),
                leadership_transfer_from: handed_over_by.map(Into::into),
            };
            let voted =
                if is_trial { raft.pre_vote(request).await } else { raft.vote(request).await };
            let VoteResponse { vote, vote_granted: is_granted, last_log_id } = voted.ok()?;
            RaftResponse::Voted {
                vote: (&vote).into(),
                last: last_log_id.map(Into::into),
                is_granted,
            }
        }
        RaftRequest::Snapshot { vote, snapshot } => {
            probe!("metadata snapshot received");
            let installed =
                raft.install_full_snapshot(vote.into(), (&snapshot).into()).await.ok()?;
            RaftResponse::Holds((&installed.vote).into())
        }
        RaftRequest::HandOver { from, to, last } => {
            let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
            // If it fails, an ordinary election follows.
            _ = raft.handle_transfer_leader(request).await.ok()?;
            RaftResponse::Done
        }
    })
}
