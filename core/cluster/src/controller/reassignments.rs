//! Moving replicas from some brokers to others.

use ottla_machine::{Io, probe};
use ottla_wire::{ApiError, ErrorCode, PartitionId};
use serde::{Deserialize, Serialize};

use super::consequences::Edits;
use super::placement;
use crate::{Assignment, Decision, Image, Operation, Partition};

/// Replies with one result for each partition, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReassignPartitions {
    /// No target cancels the reassignment that is under way.
    pub targets: Vec<(PartitionId, Option<Assignment>)>,
    pub may_change_replication_factor: bool,
}

impl Operation for ReassignPartitions {
    type Reply = Vec<Result<(), ApiError>>;

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<Self::Reply>, ApiError> {
        let mut edits = Edits::default();
        let reassign = |(id, target): (_, Option<Assignment>)| {
            let partition = edits.of(image, id).ok_or(ErrorCode::UnknownTopicOrPartition)?;
            let Some(target) = target else { return cancel(partition) };
            placement::check(image, &target, target.len())?;
            let (from, to) = (partition.target().len(), target.len());
            if from != to && !self.may_change_replication_factor {
                let message = format!("The replication factor would change from {from} to {to}.");
                return Err(ApiError::new(ErrorCode::InvalidReplicationFactor, message));
            }
            partition.grows &= from == to;
            partition.reassign(target);
            Ok(())
        };
        let reply = self.targets.into_iter().map(reassign).collect();
        Ok(Decision { records: edits.into_records(), reply })
    }
}

fn cancel(partition: &mut Partition) -> Result<(), ApiError> {
    let reassignment = partition.reassignment.as_ref();
    let original = reassignment.ok_or(ErrorCode::NoReassignmentInProgress)?.original.clone();
    let in_sync = original.iter().filter(|replica| partition.isr.contains(replica)).count();
    if in_sync < partition.min_isr.min(original.len()) && partition.replicas.len() > original.len()
    {
        let message = "Too few of the original replicas are in sync to do without the new ones.";
        return Err(ApiError::new(ErrorCode::InvalidReplicaAssignment, message));
    }
    probe!("reassignment cancelled");
    partition.grows &= original.len() == partition.target().len();
    partition.keep_only(original);
    Ok(())
}
