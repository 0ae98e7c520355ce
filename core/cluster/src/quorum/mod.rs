//! Raft over the metadata log. Nothing outside this module knows of openraft.

mod committed;
mod log;
mod network;
mod runtime;
mod seats;
mod types;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::{Config, Instant, Raft, RaftMetrics, ReadPolicy, SnapshotPolicy, StepDownPolicy};
use ottla_machine::sync::Signal;
use ottla_machine::{Io, probe};
use serde::{Deserialize, Serialize};

use self::committed::Committed;
use self::log::Log;
use self::network::Network;
pub(crate) use self::network::{RaftRequest, RaftResponse};
pub use self::seats::SeatChange;
use self::types::{Batch, Types};
use crate::peers::Peers;
use crate::sessions::Sessions;
use crate::store::{Members, Store, VoterId, index_after};
use crate::{Image, MemberView, OpenError, QuorumView, Record};

/// How often, and first after how long, a voter stands for election without waiting for a timeout.
const EARLY_CAMPAIGNS: u32 = 4;
const EARLY_CAMPAIGN_PAUSE: Duration = Duration::from_millis(40);

pub(crate) struct Quorum {
    io: Io,
    own: VoterId,
    raft: Raft<Types, Committed>,
    metrics: openraft::type_config::alias::WatchReceiverOf<Types, RaftMetrics<Types>>,
    store: Store,
    committed: Committed,
    sessions: Rc<Sessions>,
    election_timeout: Duration,
    /// Notified when anything in Raft's state has changed.
    changed: Signal,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum NotCommitted {
    /// Nothing was changed.
    Refused,
    /// Leadership was lost, and the next leader may commit the records yet.
    InDoubt,
}

impl Quorum {
    pub(crate) async fn open(
        io: &Io,
        store: &Store,
        (peers, sessions): (Rc<Peers>, Rc<Sessions>),
        election_timeout: Duration,
    ) -> Result<Rc<Quorum>, OpenError> {
        let (own, committed) = (store.contents().owner, Committed::new(store));
        let (log, network) = (Log::new(io, store), Network { peers, sessions: sessions.clone() });
        let raft = Raft::new(own, config(election_timeout), network, log, committed.clone());
        let raft = raft.await.map_err(|error| OpenError::Quorum(error.to_string()))?;
        let quorum = Rc::new(Quorum {
            io: io.clone(),
            own,
            metrics: raft.metrics(),
            raft,
            store: store.clone(),
            committed,
            sessions,
            election_timeout,
            changed: Signal::default(),
        });
        io.spawn(quorum.clone().follow_metrics());
        io.spawn(quorum.clone().take_snapshots());
        io.spawn(quorum.clone().campaign_early());
        io.spawn(seats::keep(quorum.clone()));
        Ok(quorum)
    }

    /// It has no cluster id before the founding record is known to be committed.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.committed.image()
    }

    pub(crate) async fn changed_since(&self, version: u64) -> Arc<Image> {
        self.committed.changed_since(version).await
    }

    /// A new leader knows what is committed only once an entry of its own term is. One that hears
    /// from no majority still calls itself leader, and does not count.
    pub(crate) fn leads(&self) -> bool {
        let metrics = self.metrics.borrow_watched();
        let is_heard =
            metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < self.election_timeout);
        metrics.state.is_leader()
            && metrics.last_applied.is_some_and(|last| last.leader_id.term == metrics.current_term)
            && (is_heard || metrics.membership_config.voter_ids().eq([self.own]))
    }

    pub(crate) fn leader(&self) -> Option<VoterId> {
        self.metrics.borrow_watched().current_leader
    }

    /// As the newest entry has them, committed or not.
    pub(crate) fn members(&self) -> Members {
        self.metrics.borrow_watched().membership_config.membership().into()
    }

    /// Where each last said that it is, or else where the members have it.
    pub(crate) fn voter_addresses(&self) -> Vec<String> {
        let metrics = self.metrics.borrow_watched();
        let members = metrics.membership_config.membership();
        let listed = |id| Some(members.get_node(id)?.address.clone());
        let voters = members.get_joint_config().iter().flatten();
        voters.filter_map(|id| self.sessions.address(id.node).or_else(|| listed(id))).collect()
    }

    fn are_members_committed(&self) -> bool {
        let metrics = self.metrics.borrow_watched();
        *metrics.membership_config.log_id() <= metrics.last_applied
    }

    pub(crate) fn is_alone(&self) -> bool {
        let metrics = self.metrics.borrow_watched();
        metrics.membership_config.nodes().map(|(id, _)| *id).eq([self.own])
    }

    pub(crate) async fn wait_until(&self, condition: impl Fn() -> bool) {
        self.changed.wait_while(|| !condition()).await;
    }

    /// The allocated room that this voter's log would have left after so many more bytes.
    pub(crate) async fn room_after(&self, bytes: u64) -> Option<u64> {
        self.store.room_after(bytes).await
    }

    /// Commits records that were decided on the image of this version, and gives the version that
    /// has them. With no records, it makes sure that no other leader has a newer image.
    pub(crate) async fn commit(
        &self,
        basis: u64,
        records: Vec<Record>,
    ) -> Result<u64, NotCommitted> {
        if records.is_empty() {
            let confirmed = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
            let is_current = confirmed.is_ok() && self.image().version() == basis;
            return is_current.then_some(basis).ok_or(NotCommitted::Refused);
        }
        let write = self.raft.client_write(Batch { basis, records: records.into() });
        match self.while_leading(write).await {
            Some(Ok(written)) if written.data => Ok(written.log_id.index),
            Some(Ok(_)) => Err(NotCommitted::Refused),
            _ => Err(NotCommitted::InDoubt),
        }
    }

    pub(crate) async fn answer(&self, to: VoterId, request: RaftRequest) -> Option<RaftResponse> {
        if to != self.own {
            probe!("Raft message for a wiped node");
            return None;
        }
        network::answer(&self.raft, request).await
    }

    /// There is proof that the leader's process has ended, so its lease need not run out first.
    pub(crate) async fn handle_leader_gone(self: Rc<Self>, leader: VoterId) {
        probe!("quorum's leader is known to be gone");
        let vote = self.metrics.borrow_watched().vote;
        // A hand-over to any other node does no more here than end the lease.
        _ = self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
        self.campaign_early().await;
    }

    /// Asks the voter that is furthest on to take over, if this node leads and there is one.
    pub(crate) async fn step_down(&self) {
        let voters = self.members().voter_ids();
        let is_fit = |id: &VoterId| {
            *id != self.own && self.sessions.present(id.node).is_some_and(|it| !it.wants_relief)
        };
        let successor = voters.into_iter().filter(is_fit).max_by_key(|id| self.log_end_of(*id));
        if let Some(successor) = successor.filter(|_| self.leads()) {
            probe!("quorum's leader steps down");
            _ = self.raft.trigger().transfer_leader(successor).await;
            let replaced = self.wait_until(|| self.leader().is_some_and(|id| id != self.own));
            self.io.before(self.io.now() + self.election_timeout, replaced).await;
        }
    }

    pub(crate) fn view(&self) -> QuorumView {
        let metrics = self.metrics.borrow_watched();
        let members = metrics.membership_config.membership();
        let silence = |id: &VoterId| match *id == self.own {
            true => Some(Duration::ZERO),
            false => Some(metrics.heartbeat.as_ref()?.get(id)?.as_ref()?.elapsed()),
        };
        let view = |(id, seating): (&VoterId, &crate::store::Seating)| MemberView {
            node: id.node,
            disk: id.disk,
            address: seating.address.clone(),
            is_voter: members.get_joint_config().iter().any(|voters| voters.contains(id)),
            log_end: self.log_end_of(*id),
            silent_ms: silence(id).map(|silence| silence.as_millis() as u64),
        };
        QuorumView {
            term: metrics.current_term,
            leader: metrics.current_leader.map(|id| id.node),
            committed: index_after(metrics.last_applied.map(Into::into)),
            members: members.nodes().map(view).collect(),
        }
    }

    pub(crate) async fn stop(&self) {
        self.raft.shutdown().await.expect("no flow of openraft's is dropped while the shard runs");
    }

    fn log_end_of(&self, member: VoterId) -> Option<u64> {
        let metrics = self.metrics.borrow_watched();
        Some(index_after(metrics.replication.as_ref()?.get(&member)?.map(Into::into)))
    }

    async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            // Losing touch with the majority is no event, so it has to be looked for.
            match self.io.before(self.io.now() + self.election_timeout / 4, &mut work).await {
                None if self.leads() => {}
                outcome => return outcome,
            }
        }
    }

    async fn follow_metrics(self: Rc<Self>) {
        let (mut metrics, mut known_leader) = (self.raft.metrics(), None);
        loop {
            let (state, term) = {
                let metrics = metrics.borrow_watched();
                (metrics.running_state.clone(), metrics.current_term)
            };
            match state {
                Ok(()) => {}
                Err(openraft::errors::Fatal::Stopped) => return,
                Err(fatal) => {
                    return self.io.exit(Err(format!("the metadata quorum failed: {fatal}")));
                }
            }
            if let Some(leader) = self.leader().filter(|_| !self.is_alone())
                && known_leader.replace((leader, term)) != Some((leader, term))
            {
                tracing::info!("node {} leads the metadata quorum in term {term}", leader.node);
            }
            // A lone voter elects itself at once, and has nobody to send heartbeats to.
            if self.raft.runtime_config().is_tick_enabled() == self.is_alone() {
                self.raft.runtime_config().tick(!self.is_alone());
            }
            self.changed.notify();
            if metrics.changed().await.is_err() {
                return;
            }
        }
    }

    /// Voters take turns, so that they do not split the vote. These are trials, which do no harm to
    /// a leader that others hear from. A vote alone does not end them: two turns may collide, and
    /// the loser's higher term then deposes the winner.
    async fn campaign_early(self: Rc<Self>) {
        let (voters, vote) = (self.members().voter_ids(), self.metrics.borrow_watched().vote);
        let Some(turn) = voters.iter().position(|id| *id == self.own) else { return };
        self.io.sleep(EARLY_CAMPAIGN_PAUSE * (1 + turn as u32)).await;
        for attempt in 1..=EARLY_CAMPAIGNS {
            let latest = self.metrics.borrow_watched().vote;
            if latest != vote && latest.committed {
                return;
            }
            _ = self.raft.trigger().elect(true).await;
            self.io.sleep(EARLY_CAMPAIGN_PAUSE * voters.len() as u32 * attempt).await;
        }
    }

    async fn take_snapshots(self: Rc<Self>) {
        loop {
            self.store.snapshot_due().await;
            if self.raft.trigger().snapshot().await.is_err() {
                return;
            }
        }
    }
}

fn config(election_timeout: Duration) -> Arc<Config> {
    let timeout_ms = (election_timeout.as_millis() as u64).max(16);
    let config = Config {
        enable_tick: false,
        enable_pre_vote: Some(true),
        // A follower stands when the leader's lease, which is the maximum, and then its own timeout
        // have passed.
        election_timeout_min: timeout_ms / 2,
        election_timeout_max: timeout_ms,
        heartbeat_interval: timeout_ms / 8,
        quorum_loss_probe_interval: Some(2 * timeout_ms),
        backoff: Some("20ms 50ms 100ms 100ms 100ms".to_owned()),
        // A leader hands over before it gives up its seat.
        removed_leader_step_down: StepDownPolicy::Never,
        // openraft counts entries, and the store counts bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    Arc::new(config.validate().expect("these are valid for any timeout"))
}
