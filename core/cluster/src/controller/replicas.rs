//! What brokers tell the controller of their replicas.
//!
//! None of these has a reply. A broker sees the outcome in the image, and until it does, asks again.

use ottla_machine::{Io, probe};
use ottla_wire::{ApiError, BrokerId, LeaderEpoch, PartitionId, RunId};
use serde::{Deserialize, Serialize};

use super::brokers::registered;
use super::consequences::Edits;
use crate::{Decision, Doubt, Image, LogReport, Operation, Partition};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportReplicas {
    pub broker: BrokerId,
    pub run: RunId,
    pub reports: Vec<(PartitionId, ReplicaReport)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaReport {
    /// From the leader.
    Isr(IsrChange),
    /// From a replica that has seen that the partition has no leader in this epoch.
    Log(LeaderEpoch, LogReport),
    /// The replica has lost records. It may be made anew once the leader epoch is above this one.
    Broken(LeaderEpoch),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    /// Of the partition as the leader saw it.
    pub version: u32,
    /// Each with the run that has caught up.
    pub joining: Vec<(BrokerId, RunId)>,
    pub leaving: Vec<BrokerId>,
}

impl Operation for ReportReplicas {
    type Reply = ();

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let ReportReplicas { broker, run, reports } = self;
        registered(image, broker, run)?;
        let mut edits = Edits::default();
        for (id, report) in reports {
            let partition = edits.of(image, id).filter(|it| it.replicas.contains(&broker));
            let Some(partition) = partition else { continue };
            match report {
                ReplicaReport::Isr(change) if change.version == partition.version => {
                    change_isr(partition, image, change);
                }
                ReplicaReport::Log(epoch, log) if epoch == partition.leader_epoch => {
                    if log == LogReport::Damaged {
                        partition.doubt(broker, Doubt::Lost);
                    }
                    partition.reports.insert(broker, log);
                }
                ReplicaReport::Broken(epoch) if epoch == partition.leader_epoch => {
                    probe!("broken replica retired");
                    partition.doubt(broker, Doubt::Lost);
                    // Or a late word of its progress could bring it back into the ISR, empty.
                    partition.raise_leader_epoch();
                }
                _ => probe!("stale report of a replica"),
            }
        }
        Ok(Decision::new(edits.into_records()))
    }
}

/// The version rises even if the change is refused, since that is what ends it for the leader:
///
/// 1. A change is sent twice. One copy is refused, because the follower is fenced.
/// 2. The leader stops waiting for that follower, and commits more.
/// 3. The follower is unfenced, the other copy arrives, and it joins the ISR without those records.
fn change_isr(partition: &mut Partition, image: &Image, change: IsrChange) {
    partition.version += 1;
    partition.leave_isr(|replica| change.leaving.contains(&replica));
    for (id, run) in change.joining {
        if registered(image, id, run).is_ok() && image.is_active(id) {
            partition.isr.push(id);
        } else {
            probe!("ineligible replica kept from the ISR");
        }
    }
}
