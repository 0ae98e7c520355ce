//! The first records of a quorum that has been rebuilt from one survivor.

use ottla_config::NodeConfig;
use ottla_machine::Io;

use super::{ChangeStandings, Operation, consequences};
use crate::{Image, Partition, Record, Standing};

/// The lost voters may have gone further than the survivor knows. These leaps are taken to be
/// further still, so that no leader epoch or producer id is given out twice.
const LEADER_EPOCH_LEAP: i32 = 10_000;
const PRODUCER_ID_LEAP: i64 = 1 << 32;

pub(crate) fn after_rebuild(image: &Image, node: &NodeConfig, io: &Io) -> Vec<Record> {
    let fence_all = image.brokers().map(|broker| (broker.id, broker.run, Standing::Fenced));
    let fenced =
        ChangeStandings(fence_all.collect()).decide(image, io).expect("it refuses nothing");
    let mut draft = image.clone();
    let mut records = consequences::draw(&mut draft, node, fenced.records);
    records.extend(draft.topics().map(|topic| {
        let partitions = (0..).zip(topic.partitions.iter().cloned().map(leap)).collect();
        Record::PartitionsChanged { topic: topic.id, partitions }
    }));
    records.push(Record::ProducerIdsAllocated { end: draft.next_producer_id() + PRODUCER_ID_LEAP });
    records
}

fn leap(mut partition: Partition) -> Partition {
    partition.leader_epoch.0 += LEADER_EPOCH_LEAP;
    partition.version += 1;
    partition
}
