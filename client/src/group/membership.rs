//! What a member's two halves share: the task that talks to the coordinator, and the caller's polls.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use ottla_wire::{ErrorCode, TopicId};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::coordinator::Coordinator;
use super::{GroupConfig, GroupProtocol, classic, incremental};
use crate::cluster::Cluster;
use crate::runtime::until;
use crate::{Error, Runtime, TopicPartition};

pub(super) type Share = BTreeMap<TopicPartition, Tenure>;

/// One spell of owning a partition. Another member may have read on between two of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tenure {
    pub(super) topic: TopicId,
    pub(super) number: u64,
}

pub(super) struct Membership {
    runtime: Arc<dyn Runtime>,
    state: Mutex<State>,
    share_changed: Notify,
    owned_changed: Notify,
    stopped: Notify,
}

/// Who the member is to its coordinator.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Standing {
    pub(super) member: StrBytes,
    pub(super) instance: Option<StrBytes>,
    /// Or its generation.
    pub(super) epoch: i32,
}

#[derive(Default)]
struct State {
    standing: Standing,
    /// The coordinator gives its partitions to no other member before this.
    lease_end: Duration,
    share: Share,
    owned: Share,
    tenures: u64,
    error: Option<Error>,
}

impl Membership {
    pub(super) fn start(cluster: &Arc<Cluster>, config: &GroupConfig) -> Arc<Self> {
        let (state, share_changed, owned_changed, stopped) = Default::default();
        let runtime = cluster.runtime.clone();
        let membership = Arc::new(Self { runtime, state, share_changed, owned_changed, stopped });
        membership.state().standing.instance = config.instance_id.clone().map(StrBytes::from);
        let (own, config) = (membership.clone(), config.clone());
        let coordinator = Coordinator::new(cluster, &config.group_id);
        cluster.runtime.spawn(Box::pin(async move {
            until(own.stopped.notified(), own.keep_up(&coordinator, &config)).await;
        }));
        membership
    }

    pub(super) fn stop(&self) {
        self.stopped.notify_one();
    }

    pub(super) async fn leave(
        &self,
        coordinator: &Coordinator,
        config: &GroupConfig,
    ) -> Result<(), Error> {
        self.stop();
        let attempt = || async {
            match config.protocol {
                GroupProtocol::Classic => classic::leave(coordinator, self.standing()).await,
                GroupProtocol::Consumer => incremental::leave(coordinator, self.standing()).await,
            }
        };
        let outcome = coordinator.cluster.retry(Error::is_retriable, attempt).await;
        outcome.or_else(|error| if is_about_standing(&error) { Ok(()) } else { Err(error) })
    }

    pub(super) fn standing(&self) -> Standing {
        self.state().standing.clone()
    }

    pub(super) fn set_standing(&self, member: StrBytes, epoch: i32) {
        let standing = &mut self.state().standing;
        (standing.member, standing.epoch) = (member, epoch);
    }

    /// The coordinator will keep the member until then.
    pub(super) fn renew(&self, lease_end: Duration) {
        let was_over = !self.is_current();
        self.state().lease_end = lease_end;
        if was_over {
            self.share_changed.notify_waiters();
        }
    }

    /// Whether no other member can have the partitions that this one owns.
    pub(super) fn is_current(&self) -> bool {
        self.runtime.now() < self.state().lease_end
    }

    pub(super) fn set_share(
        &self,
        partitions: impl IntoIterator<Item = (TopicPartition, TopicId)>,
    ) {
        let State { share, tenures, .. } = &mut *self.state();
        *tenures += 1;
        let tenure = |(partition, topic)| {
            let kept = share.get(&partition).copied().filter(|it: &Tenure| it.topic == topic);
            (partition, kept.unwrap_or(Tenure { topic, number: *tenures }))
        };
        *share = partitions.into_iter().map(tenure).collect();
        self.share_changed.notify_waiters();
    }

    /// It is empty while the member is out of touch.
    pub(super) fn take_share(&self) -> Result<Share, Error> {
        let is_current = self.is_current();
        let mut state = self.state();
        state
            .error
            .take()
            .map_or(Ok(if is_current { state.share.clone() } else { Share::new() }), Err)
    }

    pub(super) fn share_changed(&self) -> Notified<'_> {
        self.share_changed.notified()
    }

    pub(super) fn owned(&self) -> Share {
        self.state().owned.clone()
    }

    /// What a poll has or may be about to take.
    pub(super) fn claimed(&self) -> Share {
        let state = self.state();
        state.share.iter().chain(&state.owned).map(|(it, tenure)| (it.clone(), *tenure)).collect()
    }

    pub(super) fn set_owned(&self, owned: Share) {
        self.state().owned = owned;
        self.owned_changed.notify_one();
    }

    /// Sleeps until the next heartbeat is due, or a poll has given something up.
    pub(super) async fn rest(&self, interval: Duration) {
        until(self.runtime.sleep(interval), self.owned_changed.notified()).await;
    }

    /// Waits until a poll has given up every partition.
    pub(super) async fn release(&self) {
        self.set_share([]);
        while !self.state().owned.is_empty() {
            self.owned_changed.notified().await;
        }
    }

    async fn keep_up(&self, coordinator: &Coordinator, config: &GroupConfig) {
        loop {
            let Err(error) = match config.protocol {
                GroupProtocol::Classic => classic::stay(self, coordinator, config).await,
                GroupProtocol::Consumer => incremental::stay(self, coordinator, config).await,
            };
            tracing::debug!(%error, "a member joins its group afresh");
            self.state().lease_end = Duration::ZERO;
            let is_passing = error.is_retriable() || is_about_standing(&error);
            self.state().error = (!is_passing).then_some(error);
            self.release().await;
            self.runtime.sleep(coordinator.cluster.backoff(if is_passing { 0 } else { 3 })).await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// Whether the group has moved on from what the member knew.
pub(super) fn is_about_standing(error: &Error) -> bool {
    use ErrorCode::*;
    matches!(
        error.code(),
        Some(
            UnknownMemberId
                | IllegalGeneration
                | RebalanceInProgress
                | FencedMemberEpoch
                | StaleMemberEpoch
                | GroupIdNotFound
        )
    )
}
