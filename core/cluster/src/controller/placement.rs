//! Which brokers hold a new partition.

use std::collections::BTreeSet;

use ottla_wire::{ApiError, BrokerId, ErrorCode};

use crate::{Assignment, Image};

/// The replication factor of a topic that asks for none, in a cluster that is large enough.
const AUTOMATIC_REPLICAS: usize = 3;

pub(super) fn automatic_replication_factor(image: &Image) -> usize {
    image.brokers().len().clamp(1, AUTOMATIC_REPLICAS)
}

/// Deals partitions out to the brokers in turn, from the `first`, which wraps around.
pub(super) fn place(
    image: &Image,
    first: usize,
    partitions: usize,
    replicas: usize,
) -> Result<Vec<Assignment>, ApiError> {
    let brokers: Vec<BrokerId> = image.brokers().map(|broker| broker.id).collect();
    if replicas > brokers.len() {
        let message = format!(
            "A replication factor of {replicas} takes as many brokers, and the cluster has {}.",
            brokers.len()
        );
        return Err(ApiError::new(ErrorCode::InvalidReplicationFactor, message));
    }
    let from = |leader| (leader..leader + replicas).map(|turn| brokers[turn % brokers.len()]);
    Ok((first..first + partitions).map(|leader| from(leader).collect()).collect())
}

/// Checks the brokers that a client chose for one partition.
pub(super) fn check(image: &Image, chosen: &[BrokerId], replicas: usize) -> Result<(), ApiError> {
    let mut seen = BTreeSet::new();
    let problem = if chosen.is_empty() {
        "An assignment gives a partition no replica.".to_owned()
    } else if let Some(unknown) = chosen.iter().find(|&&id| image.broker(id).is_none()) {
        format!("An assignment names broker {unknown}, which is not in the cluster.")
    } else if let Some(repeated) = chosen.iter().find(|&id| !seen.insert(id)) {
        format!("An assignment names broker {repeated} twice for one partition.")
    } else if chosen.len() != replicas {
        format!(
            "A partition is assigned {} replicas, and the others have {replicas}.",
            chosen.len()
        )
    } else {
        return Ok(());
    };
    Err(ApiError::new(ErrorCode::InvalidReplicaAssignment, problem))
}
