//! Elections that an operator asks for.

use ottla_machine::Io;
use ottla_wire::{ApiError, ErrorCode, PartitionId};
use serde::{Deserialize, Serialize};

use super::consequences::{Edits, warn_of};
use super::election::elect_uncleanly;
use crate::{Decision, Image, Operation, Partition};

/// Replies with one result for each partition, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ElectLeaders {
    pub election: Election,
    pub partitions: Vec<PartitionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// The first replica, if it is in sync.
    Preferred,
    /// The greatest log among the replicas that are up, if there is no leader.
    Unclean,
}

impl Operation for ElectLeaders {
    type Reply = Vec<Result<(), ApiError>>;

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<Self::Reply>, ApiError> {
        let mut edits = Edits::default();
        let elect = |id: PartitionId| {
            let partition = edits.of(image, id).ok_or(ErrorCode::UnknownTopicOrPartition)?;
            match self.election {
                Election::Preferred => {
                    partition.check_preferred(image)?;
                    partition.leader = Some(partition.replicas[0]);
                }
                Election::Unclean if partition.leader.is_some() => {
                    return Err(ErrorCode::ElectionNotNeeded.into());
                }
                Election::Unclean => {
                    let loss = elect_uncleanly(partition);
                    let loss = loss.ok_or(ErrorCode::EligibleLeadersNotAvailable)?;
                    let topic = image.topic_by_id(id.topic).expect("it has this partition");
                    warn_of(loss, &topic.name, id.index, partition);
                }
            }
            Ok(())
        };
        let reply = self.partitions.iter().copied().map(elect).collect();
        Ok(Decision { records: edits.into_records(), reply })
    }
}

impl Partition {
    /// Checks that the preferred replica does not lead, and could.
    pub(super) fn check_preferred(&self, image: &Image) -> Result<(), ErrorCode> {
        match self.replicas[0] {
            preferred if self.leader == Some(preferred) => Err(ErrorCode::ElectionNotNeeded),
            preferred if self.isr.contains(&preferred) && image.is_active(preferred) => Ok(()),
            _ => Err(ErrorCode::PreferredLeaderNotAvailable),
        }
    }
}
