//! Which broker leads which of a topic's partitions.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ottla_tests::{Connection, wait};

/// The partitions that one broker leads.
pub(super) struct Share {
    pub(super) address: String,
    pub(super) partitions: Vec<i32>,
}

impl Share {
    /// Waits until every replica of a new topic is in sync and every leader serves.
    pub(super) fn of_each_leader(admin: &mut Connection, topic: &str) -> Result<Vec<Self>> {
        wait::for_value("every partition to have a leader", || Ok(Self::find(admin, topic).ok()))
    }

    fn find(admin: &mut Connection, topic: &str) -> Result<Vec<Self>> {
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for (partition, placement) in (0..).zip(admin.placements(topic)?) {
            let leader = placement.leader.filter(|_| placement.isr == placement.replicas);
            led.entry(leader.context("a partition is not ready")?).or_default().push(partition);
        }
        let share = |((_, address), partitions)| {
            let share = Self { address, partitions };
            share.stored(topic).map(|_| share)
        };
        led.into_iter().map(share).collect()
    }

    /// How many records the partitions hold.
    pub(super) fn stored(&self, topic: &str) -> Result<u64> {
        let partitions = self.partitions.iter().copied();
        let ends = Connection::open(&self.address)?.list_offsets(topic, partitions, -1)?;
        Ok(ends.iter().sum::<i64>() as u64)
    }
}
