//! Tells a client that has asked the wrong broker which one leads, and where that is (KIP-951).

use std::collections::BTreeSet;

use ottla_cluster::{Broker, Endpoint, Image};
use ottla_wire::{BrokerId, ErrorCode, LeaderEpoch};

use super::Call;
use super::metadata::reachable_brokers;
use crate::routing::Lookup;

/// The leaders that one reply names.
pub(super) struct Redirects<'a> {
    call: &'a Call,
    pub(super) image: &'a Image,
    named: BTreeSet<BrokerId>,
}

impl<'a> Redirects<'a> {
    pub(super) fn new(call: &'a Call, image: &'a Image) -> Redirects<'a> {
        Redirects { call, image, named: BTreeSet::new() }
    }

    /// The leader to name beside this error, if any.
    ///
    /// A replica changes its role before the image that says so is served. A broker that named
    /// itself meanwhile would have the client come straight back, with no pause.
    pub(super) fn leader(
        &mut self,
        topic: Lookup<'_>,
        index: i32,
        error: ErrorCode,
    ) -> Option<(BrokerId, LeaderEpoch)> {
        let partition = topic.ok()?.partitions.get(usize::try_from(index).ok()?)?;
        let leader = partition.leader.filter(|leader| match error {
            ErrorCode::NotLeaderOrFollower => *leader != self.call.broker.node().node_id,
            error => error == ErrorCode::FencedLeaderEpoch,
        })?;
        self.named.insert(leader);
        Some((leader, partition.leader_epoch))
    }

    pub(super) fn endpoints(&self) -> Vec<(&'a Broker, &'a Endpoint)> {
        if self.named.is_empty() {
            return Vec::new();
        }
        let brokers = reachable_brokers(self.call, self.image);
        brokers.filter(|(broker, _)| self.named.contains(&broker.id)).collect()
    }
}
