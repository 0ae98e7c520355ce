//! What happens in one run: who holds what, and what goes wrong when.
//!
//! Times are in broker session timeouts. A broker that is silent for one of them leaves the ISR.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use serde::Serialize;

use crate::Dice;
use crate::verify::input::Spread;
use crate::verify::settings::{Brokers, Subject};

/// Long enough for a broker that is cut off to be fenced, and for records to commit without it.
const FENCING: f64 = 1.7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fault {
    Crash,
    RollingRestart,
    Partition,
    LostDisk,
    LostRack,
    PowerLoss,
    PowerLossAll,
    ConsumerCrash,
}

/// With the settings, it decides all of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Run {
    pub(crate) fault: Fault,
    pub(crate) seed: u64,
}

/// A simulated broker's id.
pub(super) type Broker = i32;

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) seed: u64,
    /// The brokers of each rack. There are only as many as the two partitions need.
    pub(super) racks: Vec<Vec<Broker>>,
    /// The first of each leads.
    pub(super) topic: Vec<Broker>,
    pub(super) offsets: Vec<Broker>,
    /// The one that the run is named after, unless shrinking has shown it to be needless.
    pub(super) fault: Option<Episode>,
    /// Lagging followers, and a brief partition.
    pub(super) troubles: Vec<Episode>,
    /// Whether the fault stays until it is all that is wrong, and the cluster has then been tried.
    pub(super) probes: bool,
    /// Whether the faults begin before the group has committed anything.
    pub(super) is_group_new: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Episode {
    pub(super) harm: Harm,
    pub(super) begins: f64,
    pub(super) lasts: f64,
}

#[derive(Clone, Debug)]
pub(super) enum Harm {
    /// It cannot reach the other brokers, but the controller hears from it.
    Lag(Broker),
    /// From the other brokers and the controller.
    CutOff(Broker),
    /// From the clients too.
    Isolate(Broker),
    CutOffClients,
    Crash(Broker),
    /// One after another, cleanly.
    Restart(Vec<Broker>),
    PowerLoss(Broker),
    PowerLossAll {
        right_after_send: bool,
    },
    /// They return with blank disks.
    Destroy(Vec<Broker>),
    ConsumerCrash {
        right_after_commit: bool,
    },
}

impl Run {
    /// Under one base seed.
    pub(crate) const MOST: u64 = 1_000_000;
}

impl Plan {
    pub(super) fn draw(subject: &Subject, Run { fault, seed }: Run) -> Plan {
        let seed =
            seed.wrapping_mul(Fault::value_variants().len() as u64).wrapping_add(fault as u64);
        let mut dice = Dice::new(seed);
        let mut plan = Plan::lay_out(&subject.brokers, seed, &mut dice);
        let is_hasty = fault == Fault::ConsumerCrash && dice.chance(0.5);
        let begins = plan.draw_lagging_followers(&mut dice);
        let (broker, lasts) = (dice.pick(&plan.brokers()), dice.range(0.1..1.3));
        let brief = Episode { harm: Harm::CutOff(broker), begins: dice.range(0.0..begins), lasts };
        plan.troubles.push(brief);

        let harm = plan.draw_harm(fault, &mut dice);
        let begins = match harm {
            _ if is_hasty => dice.range(0.0..0.1),
            // What is acknowledged as a follower returns has had time to be synced.
            Harm::PowerLossAll { right_after_send: true } => plan.calm_at() + 0.5,
            _ => begins,
        };
        let usual = Episode { harm, begins, lasts: dice.range(0.2..1.5) };
        let outage = outlast_producer(subject, fault, begins).filter(|_| dice.chance(0.15));
        plan.probes = outage.is_none() && dice.chance(0.5);
        (plan.fault, plan.is_group_new) = (outage.or(Some(usual)), is_hasty);
        plan
    }

    /// Those that have one thing less go wrong, or end sooner.
    pub(super) fn simpler(&self) -> Vec<Plan> {
        let without = |place| {
            let mut plan = self.clone();
            plan.troubles.remove(place);
            plan
        };
        let mut plans = Vec::from_iter((0..self.troubles.len()).rev().map(without));
        plans.extend(self.fault.is_some().then(|| Plan { fault: None, ..self.clone() }));
        plans.extend(self.probes.then(|| Plan { probes: false, ..self.clone() }));
        plans
    }

    /// When the troubles are over.
    pub(super) fn calm_at(&self) -> f64 {
        self.troubles.iter().map(|trouble| trouble.begins + trouble.lasts).fold(0.0, f64::max)
    }

    pub(super) fn brokers(&self) -> Vec<Broker> {
        self.racks.concat()
    }

    fn lay_out(brokers: &Brokers, seed: u64, dice: &mut Dice) -> Plan {
        let (topic, offsets) = (&brokers.topic.replicas, &brokers.offsets.replicas);
        let count = |spread: &Spread, rack: usize| spread.counts().get(rack).copied().unwrap_or(0);
        let sizes = (0..).map(|rack| count(topic, rack).max(count(offsets, rack)));
        let mut ids = 1..;
        let racks =
            sizes.take_while(|size| *size > 0).map(|size| ids.by_ref().take(size).collect());
        let racks: Vec<Vec<Broker>> = racks.collect();
        let [topic, offsets] = [topic, offsets].map(|spread| {
            let mut replicas = Vec::new();
            for (rack, count) in racks.iter().zip(spread.counts()) {
                let mut rack = rack.clone();
                dice.shuffle(&mut rack);
                replicas.extend(&rack[..*count]);
            }
            dice.shuffle(&mut replicas);
            replicas
        });
        let (fault, troubles, probes, is_group_new) = Default::default();
        Plan { seed, racks, topic, offsets, fault, troubles, probes, is_group_new }
    }

    /// Some of the followers fall behind, at once or one by one, until just after the fault. They may
    /// return in that order, so that the stalest is back first. Gives the time of the fault.
    fn draw_lagging_followers(&mut self, dice: &mut Dice) -> f64 {
        let followers = &self.topic[1..];
        let some = dice.range(1..=followers.len().max(1));
        let count = dice.pick(&[some, followers.len()]).min(followers.len());
        let (step, return_step) = (dice.pick(&[0.0, FENCING, FENCING]), dice.pick(&[0.0, FENCING]));
        let lead = dice.pick(&[0.4, FENCING]) + dice.range(0.0..0.3);
        let fault_at = step * count.saturating_sub(1) as f64 + lead;
        for (place, follower) in followers[..count].iter().enumerate() {
            let only_lags = step == 0.0 && lead < FENCING && dice.chance(0.7);
            let harm = if only_lags { Harm::Lag(*follower) } else { Harm::CutOff(*follower) };
            let begins = step * place as f64;
            let ends = fault_at + return_step * place as f64 + dice.range(0.1..0.5);
            self.troubles.push(Episode { harm, begins, lasts: ends - begins });
        }
        fault_at
    }

    fn draw_harm(&self, fault: Fault, dice: &mut Dice) -> Harm {
        let (leader, mut all) = (self.topic[0], self.brokers());
        dice.shuffle(&mut all);
        let victim = dice.pick(&[leader, leader, leader, self.offsets[0], all[0]]);
        match fault {
            Fault::Crash => Harm::Crash(victim),
            Fault::RollingRestart => Harm::Restart(all),
            Fault::Partition => dice.pick(&[Harm::CutOff(victim), Harm::Isolate(victim)]),
            Fault::LostDisk => Harm::Destroy(vec![victim]),
            Fault::LostRack => Harm::Destroy(
                self.racks.iter().find(|it| it.contains(&victim)).expect("it has one").clone(),
            ),
            Fault::PowerLoss => Harm::PowerLoss(victim),
            Fault::PowerLossAll => Harm::PowerLossAll { right_after_send: dice.chance(0.5) },
            Fault::ConsumerCrash => Harm::ConsumerCrash { right_after_commit: dice.chance(0.5) },
        }
    }
}

/// An outage in which sends time out, if nobody would look at that, and a run can last so long.
fn outlast_producer(subject: &Subject, fault: Fault, begins: f64) -> Option<Episode> {
    let Subject { producer, brokers, .. } = subject;
    let lasts = producer.delivery_timeout.div_duration_f64(brokers.session) + 1.0;
    let harm = match fault {
        Fault::Partition => Harm::CutOffClients,
        Fault::PowerLossAll => Harm::PowerLossAll { right_after_send: false },
        _ => return None,
    };
    let is_worth_it = producer.drops_in_an_outage() && subject.times_out_within_a_run();
    is_worth_it.then_some(Episode { harm, begins, lasts })
}

/// As the command line has it.
impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl fmt::Display for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.fault, self.seed)
    }
}

impl FromStr for Run {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Run, &'static str> {
        let parse = |(fault, seed): (&str, &str)| {
            Some(Run { fault: Fault::from_str(fault, true).ok()?, seed: seed.parse().ok()? })
        };
        text.split_once(':').and_then(parse).ok_or("write a fault and a seed, such as crash:17")
    }
}
