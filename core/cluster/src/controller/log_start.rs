//! Remembering what DeleteRecords has deleted.

use std::collections::BTreeMap;

use ottla_machine::Io;
use ottla_wire::{ApiError, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use crate::{Decision, Image, Operation, Record};

/// Raises the start of each of these logs. Ignores a partition that does not exist, or whose start
/// is as high already.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdvanceLogStart(pub Vec<(PartitionId, Offset)>);

impl Operation for AdvanceLogStart {
    type Reply = ();

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let mut by_topic: BTreeMap<TopicId, BTreeMap<i32, Offset>> = BTreeMap::new();
        for (id, start) in self.0 {
            if image.partition(id).is_some_and(|partition| start > partition.log_start) {
                let highest = by_topic.entry(id.topic).or_default().entry(id.index).or_default();
                *highest = start.max(*highest);
            }
        }
        let record = |(topic, starts)| Record::LogStartsAdvanced { topic, starts };
        Ok(Decision::new(by_topic.into_iter().map(record).collect()))
    }
}
