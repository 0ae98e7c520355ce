//! Slows the copying of replicas that are not in sync, so that a move leaves room for clients.
//!
//! Leaders enforce both of Kafka's rates: a follower that dawdled would hold up its whole link.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use ottla_machine::{Instant, probe};
use ottla_wire::BrokerId;

use crate::Leader;

/// In bytes a second, for a whole broker.
#[derive(Clone, Debug, Default)]
pub struct Rates {
    /// What this broker sends.
    pub leader: Option<u64>,
    /// What it sends to each of these.
    pub followers: BTreeMap<BrokerId, u64>,
}

pub(crate) struct Throttle {
    shards: usize,
    rates: RefCell<Rates>,
    pace: Pace,
}

/// When the bytes that have been let through are paid for.
#[derive(Default)]
pub(crate) struct Pace(Cell<Option<Instant>>);

impl Throttle {
    pub(crate) fn new(shards: usize) -> Throttle {
        Throttle { shards, rates: RefCell::default(), pace: Pace::default() }
    }

    pub(crate) fn set_rates(&self, rates: Rates) {
        self.rates.replace(rates);
    }

    /// Waits until more may go to this follower, whose link has the given pace. The rates may be
    /// lifted meanwhile.
    pub(crate) async fn wait(&self, leader: &Leader, follower: BrokerId, link: &Pace) {
        let io = leader.io();
        let due = || self.limits(leader, follower, link).filter_map(|(pace, _)| pace.0.get()).max();
        while let Some(due) = due().filter(|due| *due > io.now()) {
            probe!("replica throttled");
            io.sleep_until(due.min(io.now() + Duration::from_secs(1))).await;
        }
    }

    pub(crate) fn charge(&self, leader: &Leader, follower: BrokerId, link: &Pace, bytes: usize) {
        let now = leader.io().now();
        for (Pace(due), rate) in self.limits(leader, follower, link) {
            let seconds = (bytes * self.shards) as f64 / rate.max(1) as f64;
            due.set(Some(due.get().unwrap_or(now).max(now) + Duration::from_secs_f64(seconds)));
        }
    }

    fn limits<'a>(
        &'a self,
        leader: &Leader,
        follower: BrokerId,
        link: &'a Pace,
    ) -> impl Iterator<Item = (&'a Pace, u64)> + use<'a> {
        let (rates, config) = (self.rates.borrow(), leader.log().config());
        let (index, applies) = (leader.log().partition().index, !leader.isr().is_member(follower));
        let sending =
            rates.leader.filter(|_| config.throttled_leaders.contains(index, leader.id()));
        let taking = rates
            .followers
            .get(&follower)
            .filter(|_| config.throttled_followers.contains(index, follower));
        let limits = [sending.map(|rate| (&self.pace, rate)), taking.map(|rate| (link, *rate))];
        limits.into_iter().flatten().filter(move |_| applies)
    }
}
