//! Who holds a partition, who leads it, and who could.

use std::collections::BTreeMap;

use ottla_wire::{BrokerId, LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

/// Every member of the ISR, and every eligible replica, holds every committed record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The preferred leader comes first.
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// While the ISR is smaller than this, the high watermark stands still. It is kept here so that
    /// the leader and the controller cannot disagree on it.
    pub min_isr: usize,
    /// Those who left the ISR while the high watermark stood still.
    pub eligible: Vec<BrokerId>,
    /// Those who would be in one of those two sets, had they not stopped uncleanly or worse.
    pub last_known: BTreeMap<BrokerId, Doubt>,
    /// What replicas have said of their logs since the partition last had a leader.
    pub reports: BTreeMap<BrokerId, LogReport>,
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change here but that of the log's start.
    pub version: u32,
    /// How far DeleteRecords and retention have moved the log's start.
    pub log_start: Offset,
    pub reassignment: Option<Reassignment>,
    /// Whether it gains replicas as the cluster grows.
    pub grows: bool,
}

/// Why a replica that once held every committed record may not now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    StoppedUncleanly,
    /// Its disk was wiped, its log is damaged, or its broker was unregistered.
    Lost,
}

/// Of two replicas that were electable together, the one with the greater log holds every committed
/// record that the other does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogReport {
    Damaged,
    Whole { last_epoch: Option<LeaderEpoch>, end: Offset },
}

/// While it lasts, the replicas are the target's and then those that are to go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    pub original: Vec<BrokerId>,
    pub target: Vec<BrokerId>,
}

impl Partition {
    /// An empty log is in sync on every replica.
    pub(crate) fn new(replicas: Vec<BrokerId>, grows: bool) -> Partition {
        Partition {
            leader: replicas.first().copied(),
            isr: replicas.clone(),
            replicas,
            min_isr: 1,
            eligible: Vec::new(),
            last_known: BTreeMap::new(),
            reports: BTreeMap::new(),
            leader_epoch: LeaderEpoch(0),
            version: 0,
            log_start: Offset(0),
            reassignment: None,
            grows,
        }
    }

    /// The replicas that it will have once any reassignment has ended.
    pub fn target(&self) -> &[BrokerId] {
        self.reassignment.as_ref().map_or(&self.replicas, |reassignment| &reassignment.target)
    }

    pub fn adding(&self) -> impl Iterator<Item = BrokerId> {
        let original = self.reassignment.as_ref().map_or(&self.replicas, |it| &it.original);
        self.target().iter().copied().filter(|replica| !original.contains(replica))
    }

    pub fn removing(&self) -> impl Iterator<Item = BrokerId> {
        self.replicas.iter().copied().filter(|replica| !self.target().contains(replica))
    }

    /// Those who may be elected without a comparison of logs.
    pub fn electable(&self) -> impl Iterator<Item = BrokerId> {
        self.isr.iter().chain(&self.eligible).copied()
    }

    pub(crate) fn has_sole_leader(&self, broker: BrokerId) -> bool {
        self.leader == Some(broker) && self.replicas == [broker]
    }

    /// They become eligible, until an election finds the ISR large enough to commit without them.
    pub(crate) fn leave_isr(&mut self, mut leaves: impl FnMut(BrokerId) -> bool) {
        self.eligible.extend(self.isr.extract_if(.., |replica| leaves(*replica)));
        self.leader = self.leader.filter(|leader| self.isr.contains(leader));
    }

    /// The replica may lead again only after catching up, or by a comparison of logs.
    pub(crate) fn doubt(&mut self, replica: BrokerId, doubt: Doubt) {
        self.leave_isr(|member| member == replica);
        let was_electable = self.eligible.extract_if(.., |member| *member == replica).count() > 0;
        if was_electable || self.last_known.contains_key(&replica) {
            let known = self.last_known.entry(replica).or_insert(doubt);
            *known = doubt.max(*known);
        }
    }

    /// Ends every stream to a follower, and with it all that the leader knows of their progress.
    pub(crate) fn raise_leader_epoch(&mut self) {
        self.leader_epoch.0 += 1;
    }

    pub(crate) fn reassign(&mut self, target: Vec<BrokerId>) {
        let original = self.reassignment.take().map_or(self.replicas.clone(), |it| it.original);
        let leaving = self.replicas.iter().filter(|replica| !target.contains(replica));
        self.replicas = target.iter().chain(leaving).copied().collect();
        self.reassignment = Some(Reassignment { original, target });
    }

    /// Ends a reassignment with these replicas.
    pub(crate) fn keep_only(&mut self, replicas: Vec<BrokerId>) {
        if self.replicas.len() > replicas.len() {
            self.raise_leader_epoch();
        }
        self.leave_isr(|replica| !replicas.contains(&replica));
        self.eligible.retain(|replica| replicas.contains(replica));
        self.last_known.retain(|replica, _| replicas.contains(replica));
        self.reports.retain(|replica, _| replicas.contains(replica));
        (self.replicas, self.reassignment) = (replicas, None);
    }
}
