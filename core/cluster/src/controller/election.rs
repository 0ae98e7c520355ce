//! The rules that give one partition its ISR and its leader.

use std::cmp::Reverse;

use ottla_config::ElectionRules;
use ottla_machine::probe;
use ottla_wire::{BrokerId, LeaderEpoch, Offset};

use super::kafka_rules;
use crate::{Doubt, Image, LogReport, Partition, Standing};

/// What the settings ask of one partition.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub(super) min_isr: usize,
    pub(super) allows_unclean: bool,
    pub(super) rules: ElectionRules,
    /// Only Kafka's rules look at it.
    pub(super) last_leader: Option<BrokerId>,
}

/// An election that may have given up committed records, with the new leader's log end if it is known.
pub(super) struct PossibleLoss(pub(super) Option<Offset>);

/// Brings a partition into line with the brokers' standing. Doing so twice changes nothing more.
pub(super) fn settle(
    partition: &mut Partition,
    image: &Image,
    policy: Policy,
) -> Option<PossibleLoss> {
    let loss = apply_rules(partition, image, policy);
    // An election may bring into the ISR the replica that a reassignment was waiting for.
    if partition.reassignment.is_some() {
        return loss.or(apply_rules(partition, image, policy));
    }
    loss
}

fn apply_rules(partition: &mut Partition, image: &Image, policy: Policy) -> Option<PossibleLoss> {
    partition.leave_isr(|replica| !image.is_up(replica));
    partition.reports.retain(|replica, _| image.is_up(*replica));
    finish_reassignment(partition, policy);
    partition.min_isr = policy.min_isr.min(established_replicas(partition));

    let active = partition.isr.iter().filter(|replica| image.is_active(**replica)).count();
    // A leader whose disk has stalled could never bring an eligible replica back into the ISR.
    let has_heir = active == 0 && partition.eligible.iter().any(|id| image.is_active(*id));
    if active >= partition.min_isr || has_heir {
        partition.leave_isr(|replica| !image.is_active(replica));
    }
    let loss = match policy.rules {
        ElectionRules::Ottla => elect(partition, image, policy),
        _ => kafka_rules::elect(partition, image, policy),
    };

    let Partition { isr, eligible, last_known, .. } = partition;
    let commits = isr.len() >= partition.min_isr;
    eligible.retain(|replica| !commits && !isr.contains(replica));
    last_known.retain(|replica, _| !commits && !isr.contains(replica));
    if partition.leader.is_some() {
        partition.reports.clear();
    }
    loss
}

/// A replica that is being added counts towards the minimum from when it has first caught up.
fn established_replicas(partition: &Partition) -> usize {
    let catching_up = partition.adding().filter(|replica| !partition.isr.contains(replica));
    let all = partition.replicas.len();
    (all - catching_up.count()).max(partition.min_isr).min(all)
}

fn finish_reassignment(partition: &mut Partition, policy: Policy) {
    let target = partition.target();
    let in_sync = target.iter().filter(|replica| partition.isr.contains(replica)).count();
    if partition.reassignment.is_some()
        && partition.adding().all(|replica| partition.isr.contains(&replica))
        && in_sync >= policy.min_isr.min(target.len())
    {
        probe!("reassignment finished");
        partition.keep_only(target.to_vec());
    }
}

fn elect(partition: &mut Partition, image: &Image, policy: Policy) -> Option<PossibleLoss> {
    if elect_electable(partition, image) {
        return None;
    }
    match partition.replicas[..] {
        [only] => elect_only_replica(partition, image, only),
        _ => compare_logs(partition, image, policy),
    }
}

/// Says whether the ISR or the eligible replicas had a leader to give.
pub(super) fn elect_electable(partition: &mut Partition, image: &Image) -> bool {
    let best_of = |candidates: &[BrokerId]| {
        let up =
            partition.replicas.iter().filter(|id| candidates.contains(id) && image.is_up(**id));
        up.copied().min_by_key(|id| (image.standing(*id), Some(*id) != partition.leader))
    };
    if let Some(member) = best_of(&partition.isr) {
        partition.leader = Some(member);
    } else if let Some(eligible) = best_of(&partition.eligible) {
        probe!("eligible replica elected");
        lead_alone(partition, eligible);
    } else {
        return false;
    }
    true
}

pub(super) fn lead_alone(partition: &mut Partition, replica: BrokerId) {
    (partition.leader, partition.isr) = (Some(replica), vec![replica]);
}

/// There is no other log to compare it with.
fn elect_only_replica(
    partition: &mut Partition,
    image: &Image,
    only: BrokerId,
) -> Option<PossibleLoss> {
    image.is_up(only).then(|| lead_alone(partition, only))?;
    (partition.last_known.get(&only) == Some(&Doubt::Lost)).then_some(PossibleLoss(None))
}

/// Each candidate once held every committed record, and fewer than `min_isr` may have lost any. So
/// among that many of them one is whole, and the greatest log is no less than that one.
///
/// To take the first that returns would not do:
///
/// 1. A and B acknowledge a record, and both lose power. A had not synced it, or loses its disk.
/// 2. A returns first, and leads.
/// 3. B returns, and cuts the record to match A.
///
/// Nor may a log of a later epoch than those candidates' be taken for a greater one:
///
/// 1. A leads, and appends x. B takes over without it, appends y at that offset, and dies.
/// 2. A leads again, and commits x with C. Nothing is written in this epoch.
/// 3. All restart. B's log ends in the latest epoch, and lacks x.
fn compare_logs(partition: &mut Partition, image: &Image, policy: Policy) -> Option<PossibleLoss> {
    let Partition { replicas, eligible, last_known, reports, .. } = &*partition;
    let has_reported = |replica: &BrokerId| reports.contains_key(replica);
    if !replicas.iter().all(|replica| has_reported(replica) || !image.is_up(*replica)) {
        return None;
    }
    let lost = last_known.values().filter(|doubt| **doubt == Doubt::Lost).count();
    let intact = last_known.iter().filter(|(_, doubt)| **doubt < Doubt::Lost);
    let intact = Vec::from_iter(intact.filter_map(|(id, _)| reports.get(id)));
    let has_enough =
        lost + intact.len() >= partition.min_isr.min(eligible.len() + last_known.len());
    if let Some(&&LogReport::Whole { last_epoch, .. }) = intact.iter().max().filter(|_| has_enough)
    {
        probe!("leader elected by comparing logs");
        elect_greatest_log(partition, last_epoch);
        return None;
    }
    // With every copy that counted gone, waiting can bring nothing but another stale one.
    let is_all_seen = replicas.iter().all(|id| has_reported(id) || image.broker(*id).is_none());
    let is_newcomer = |id| partition.adding().any(|it| it == id) && !last_known.contains_key(&id);
    let may_be_mended =
        reports.iter().any(|(id, it)| *it == LogReport::Damaged && !is_newcomer(*id));
    match policy.allows_unclean || (is_all_seen && !may_be_mended) {
        true => elect_uncleanly(partition),
        false => None,
    }
}

/// Makes the greatest log that has been reported the truth.
pub(super) fn elect_uncleanly(partition: &mut Partition) -> Option<PossibleLoss> {
    let end = elect_greatest_log(partition, Some(LeaderEpoch(i32::MAX)))?;
    probe!("unclean election");
    partition.eligible.clear();
    partition.last_known.clear();
    Some(PossibleLoss(Some(end)))
}

/// Of those that end in this epoch or before. Gives that log's end.
fn elect_greatest_log(
    partition: &mut Partition,
    last_epoch: Option<LeaderEpoch>,
) -> Option<Offset> {
    let limit = LogReport::Whole { last_epoch, end: Offset(i64::MAX) };
    let reported = |replica: &BrokerId| Some((*replica, *partition.reports.get(replica)?));
    let reports = partition.replicas.iter().filter_map(reported).filter(|(_, it)| *it <= limit);
    let (replica, LogReport::Whole { end, .. }) = reports.min_by_key(|(_, it)| Reverse(*it))?
    else {
        return None;
    };
    lead_alone(partition, replica);
    Some(end)
}

impl Image {
    fn standing(&self, id: BrokerId) -> Standing {
        self.broker(id).map_or(Standing::Fenced, |broker| broker.standing)
    }

    /// Whether the broker is registered, and heard from.
    pub fn is_up(&self, id: BrokerId) -> bool {
        self.standing(id) < Standing::Fenced
    }

    /// Whether the broker may join an ISR.
    pub fn is_active(&self, id: BrokerId) -> bool {
        self.standing(id) == Standing::Active
    }
}
