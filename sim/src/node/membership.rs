//! A node's place in a cluster, and the kinds of cluster that seeds draw.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use super::address_of;
use crate::Dice;

const CONTROLLER_PORT: u16 = 9093;

#[derive(Clone, Debug)]
pub struct Membership {
    pub is_broker: bool,
    pub is_controller: bool,
    pub origin: Origin,
    /// Whether the quorum has a listener of its own.
    pub quorum_apart: bool,
    pub rack: Option<i32>,
    pub timing: Timing,
}

/// How a node finds the others. Nodes are numbered from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// `controller.quorum.voters` names these.
    Static(RangeInclusive<i32>),
    /// `controller.quorum.bootstrap.servers` names these.
    Dynamic(RangeInclusive<i32>),
    /// It founds the cluster alone.
    Founder,
    /// It is started with `--join` and this node.
    Joins(i32),
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub heartbeat_ms: u64,
    pub session_ms: u64,
    pub election_ms: u64,
    pub replica_lag_ms: u64,
    pub scrub_ms: u64,
    pub rebalance_seconds: u64,
}

impl Membership {
    /// A broker and a voter of a static quorum, at the default timeouts.
    pub fn one_of_three() -> Membership {
        Membership {
            is_broker: true,
            is_controller: true,
            origin: Origin::Static(1..=3),
            quorum_apart: false,
            rack: None,
            timing: Timing::DEFAULT,
        }
    }

    /// One for each node of a cluster, which has at least two brokers.
    pub fn draw_cluster(nodes: usize, dice: &mut Dice) -> Vec<Membership> {
        let (nodes, timing) = (nodes as i32, Timing::draw(dice));
        let voters = dice.pick(&[1, 3, 3, 3, 3, nodes]).min(nodes);
        let (fixed, dynamic) = (Origin::Static(1..=voters), Origin::Dynamic(1..=voters));
        let origin = dice.pick(&[fixed, dynamic, Origin::Founder]);
        let grows = origin == Origin::Founder;
        let votes_apart = !grows && nodes - voters >= 2 && dice.chance(0.5);
        let others_may_vote = grows || (matches!(origin, Origin::Dynamic(_)) && dice.chance(0.5));
        let quorum_apart = votes_apart || (!grows && dice.chance(0.6));
        let racks = dice.pick(&[None, None, Some(2), Some(3)]);
        let member = |id| Membership {
            is_broker: !votes_apart || id > voters,
            is_controller: id <= voters || others_may_vote,
            origin: if grows && id > 1 { Origin::Joins(dice.range(1..id)) } else { origin.clone() },
            quorum_apart,
            rack: racks.map(|racks| id % racks),
            timing,
        };
        (1..=nodes).map(member).collect()
    }

    pub(super) fn quorum_address(&self, id: i32) -> SocketAddr {
        match self.quorum_apart {
            true => SocketAddr::new(address_of(id).ip(), CONTROLLER_PORT),
            false => address_of(id),
        }
    }

    pub(super) fn settings(&self) -> Vec<String> {
        let quorum_address = |id| self.quorum_address(id);
        let roles = [(self.is_broker, "broker"), (self.is_controller, "controller")];
        let roles = Vec::from_iter(roles.into_iter().filter_map(|(has, role)| has.then_some(role)));
        let timing = self.timing;
        let mut settings = vec![
            format!("process.roles={}", roles.join(",")),
            format!("broker.heartbeat.interval.ms={}", timing.heartbeat_ms),
            format!("broker.session.timeout.ms={}", timing.session_ms),
            format!("controller.quorum.election.timeout.ms={}", timing.election_ms),
            format!("replica.lag.time.max.ms={}", timing.replica_lag_ms),
            format!("log.scrub.interval.ms={}", timing.scrub_ms),
            format!("leader.imbalance.check.interval.seconds={}", timing.rebalance_seconds),
        ];
        settings.extend(self.quorum_apart.then(|| "controller.listener.names=CONTROLLER".into()));
        settings.extend(self.rack.map(|rack| format!("broker.rack=rack{rack}")));
        match self.origin.clone() {
            Origin::Static(voters) => {
                let voters =
                    Vec::from_iter(voters.map(|id| format!("{id}@{}", quorum_address(id))));
                settings.push(format!("controller.quorum.voters={}", voters.join(",")));
            }
            Origin::Dynamic(servers) => {
                let servers = Vec::from_iter(servers.map(|id| quorum_address(id).to_string()));
                settings.push(format!("controller.quorum.bootstrap.servers={}", servers.join(",")));
            }
            Origin::Founder | Origin::Joins(_) => {}
        }
        settings
    }
}

impl Timing {
    pub const DEFAULT: Timing = Timing {
        heartbeat_ms: 200,
        session_ms: 2000,
        election_ms: 1000,
        replica_lag_ms: 10_000,
        scrub_ms: 3_600_000,
        rebalance_seconds: 300,
    };

    /// The defaults are among them, but shorter timeouts fit more failovers into a seed.
    fn draw(dice: &mut Dice) -> Timing {
        let (heartbeat_ms, session_ms, election_ms) =
            dice.pick(&[(100, 500, 400), (100, 800, 400), (200, 1000, 600), (200, 2000, 1000)]);
        Timing {
            heartbeat_ms,
            session_ms,
            election_ms,
            replica_lag_ms: dice.pick(&[300, 1000, 1000, 10_000]),
            scrub_ms: dice.pick(&[500, 2000, 3_600_000]),
            rebalance_seconds: dice.pick(&[1, 300]),
        }
    }
}
