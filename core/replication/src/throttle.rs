//! Slows the copying of replicas that no commit waits for, so that a move leaves room for clients.
//!
//! Leaders enforce both of Kafka's rates: a follower that dawdled would hold up its whole link.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use ottla_machine::{Instant, probe};
use ottla_wire::BrokerId;

use crate::Leader;

/// How often a feed that waits looks whether its limits still apply.
const RECHECK: Duration = Duration::from_millis(200);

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

/// When bytes were last let through, and how many were then unpaid. The debt is not kept as a time,
/// so that a new rate applies to it at once.
#[derive(Default)]
pub(crate) struct Pace(Cell<Option<(Instant, f64)>>);

impl Pace {
    fn due(&self, rate: f64) -> Option<Instant> {
        self.0.get().map(|(since, bytes)| since + Duration::from_secs_f64(bytes / rate))
    }

    fn charge(&self, bytes: f64, rate: f64, now: Instant) {
        let left = |(since, owed): (Instant, f64)| owed - (now - since).as_secs_f64() * rate;
        self.0.set(Some((now, (self.0.get().map_or(0.0, left).max(0.0) + bytes).max(0.0))));
    }
}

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
        let due =
            || self.limits(leader, follower, link).filter_map(|(pace, rate)| pace.due(rate)).max();
        while let Some(due) = due().filter(|due| *due > io.now()) {
            probe!("replica throttled");
            io.sleep_until(due.min(io.now() + RECHECK)).await;
        }
    }

    /// A negative charge is a refund.
    pub(crate) fn charge(&self, leader: &Leader, follower: BrokerId, link: &Pace, bytes: f64) {
        let now = leader.io().now();
        for (pace, rate) in self.limits(leader, follower, link) {
            pace.charge(bytes, rate, now);
        }
    }

    /// Each pace that applies, with this shard's part of its rate.
    fn limits<'a>(
        &'a self,
        leader: &Leader,
        follower: BrokerId,
        link: &'a Pace,
    ) -> impl Iterator<Item = (&'a Pace, f64)> + use<'a> {
        let (rates, config) = (self.rates.borrow(), leader.log().config());
        let (index, applies) = (leader.log().partition().index, !leader.isr().is_awaited(follower));
        let sending =
            rates.leader.filter(|_| config.throttled_leaders.contains(index, leader.id()));
        let taking = rates
            .followers
            .get(&follower)
            .filter(|_| config.throttled_followers.contains(index, follower));
        let limits = [sending.map(|rate| (&self.pace, rate)), taking.map(|rate| (link, *rate))];
        let shards = self.shards as f64;
        let limits = limits.into_iter().flatten().filter(move |_| applies);
        limits.map(move |(pace, rate)| (pace, rate.max(1) as f64 / shards))
    }
}
