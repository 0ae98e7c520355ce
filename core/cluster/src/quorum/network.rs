//! The network of a quorum of one.

use std::sync::Arc;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};

use super::types::{RaftSnapshot, RaftVote, Types};
use crate::Image;
use crate::store::VoterId;

pub(super) struct NoPeers;

/// Has no values, so none of its methods can be called.
pub(super) enum Peer {}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Peer;

    async fn new_client(&mut self, peer: VoterId, _: &EmptyNode) -> Peer {
        unreachable!("nothing adds a member to the quorum, yet it has {peer}")
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        match *self {}
    }

    async fn vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match *self {}
    }

    async fn full_snapshot(
        &mut self,
        _: RaftVote,
        _: RaftSnapshot,
        _: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        match *self {}
    }
}
