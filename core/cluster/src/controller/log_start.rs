//! Remembering what DeleteRecords has deleted.

use std::collections::BTreeMap;

use ottla_machine::Io;
use ottla_wire::{ApiError, ErrorCode, LeaderEpoch, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use crate::{Decision, Image, Operation, Record};

/// Raises the start of each of these logs. Ignores a partition that does not exist, or whose start
/// is as high already.
///
/// Each start comes with the epoch of the leader that chose it, and a deposed one fails them all.
/// After an unclean election, its offsets may be those of other records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdvanceLogStart(pub Vec<(PartitionId, LeaderEpoch, Offset)>);

impl Operation for AdvanceLogStart {
    type Reply = ();

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let mut by_topic: BTreeMap<TopicId, BTreeMap<i32, Offset>> = BTreeMap::new();
        for (id, epoch, start) in self.0 {
            let Some(partition) = image.partition(id).filter(|it| start > it.log_start) else {
                continue;
            };
            if epoch != partition.leader_epoch {
                let message = "A partition has had another election meanwhile.";
                return Err(ApiError::new(ErrorCode::NotLeaderOrFollower, message));
            }
            let highest = by_topic.entry(id.topic).or_default().entry(id.index).or_default();
            *highest = start.max(*highest);
        }
        let record = |(topic, starts)| Record::LogStartsAdvanced { topic, starts };
        Ok(Decision::new(by_topic.into_iter().map(record).collect()))
    }
}
