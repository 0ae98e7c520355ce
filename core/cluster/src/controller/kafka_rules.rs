//! Elections as Kafka holds them, so that `ottla verify` can show what they lose. No node uses them.
//!
//! Kafka compares no logs. When nobody else is left it elects the last leader, whatever that has
//! been through. While a partition has no leader, its `last_known` is that one replica.

use ottla_config::ElectionRules;
use ottla_wire::BrokerId;

use super::election::{self, Policy, PossibleLoss};
use crate::{Doubt, Image, Partition};

pub(super) fn last_leader(committed: &Partition) -> Option<BrokerId> {
    committed.leader.or(committed.last_known.keys().next().copied())
}

pub(super) fn elect(
    partition: &mut Partition,
    image: &Image,
    policy: Policy,
) -> Option<PossibleLoss> {
    if policy.rules == ElectionRules::LastInSync {
        partition.eligible.clear();
    }
    partition.last_known.clear();
    if election::elect_electable(partition, image) {
        return None;
    }
    let is_up = |replica: &BrokerId| image.is_up(*replica);
    let returned = policy.last_leader.filter(|last| partition.eligible.is_empty() && is_up(last));
    let any = || partition.replicas.iter().copied().find(is_up).filter(|_| policy.allows_unclean);
    let Some(leader) = returned.or_else(any) else {
        partition.last_known.extend(policy.last_leader.map(|last| (last, Doubt::StoppedUncleanly)));
        return None;
    };
    partition.eligible.clear();
    election::lead_alone(partition, leader);
    Some(PossibleLoss(None))
}
