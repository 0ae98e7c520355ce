//! Finding offsets by time and by epoch, and moving the start of a log.

use anyhow::Result;
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::fetch::filled;
use crate::batch::{Batch, GZIP};
use crate::requests::{Topic, by_topic, delete_records, fetch, list_offsets, message};
use crate::session::Session;

super::cases![
    ListOffsets: offsets_by_time,
    ListOffsets: odd_offset_requests,
    OffsetForLeaderEpoch: epoch_ends,
    DeleteRecords: deleting_records,
];

fn offsets_by_time(s: &mut Session) -> Result<()> {
    // Partition 0 stays empty, 2 loses its first records, 3 all of them, and 4 has no timestamps.
    let topic = s.create("topic", 5, &[])?;
    for partition in 1..=3 {
        s.append(&topic, partition, &Batch::new(s.past(10), [0, 20, 10]))?;
        s.append(&topic, partition, &Batch::new(s.past(40), [0, 50, 50, 10]).compressed(GZIP))?;
        s.append(
            &topic,
            partition,
            &Batch::new(s.past(60), [0, 30, 5]).with(|batch| batch.max_timestamp = -1),
        )?;
    }
    s.append(&topic, 4, &Batch::new(-1, [0, 0]))?;
    s.arrange(&delete_records(&[(&topic, 2, 2), (&topic, 3, -1)]))?;

    let special = (-7..=0).map(|time| (format!("time {time}"), time));
    let real =
        [10, 11, 20, 30, 31, 45, 90, 91].map(|time| (format!("time T+{time}"), s.past(time)));
    for (step, time) in special.chain(real) {
        s.ask(&step, &list_offsets(&[0, 1, 2, 3, 4].map(|partition| (&topic, partition, time))))?;
    }
    Ok(())
}

fn odd_offset_requests(s: &mut Session) -> Result<()> {
    let (topic, absent) = (filled(s)?, s.absent("absent"));
    s.ask(
        "unknowns",
        &list_offsets(&[
            (&topic, 1, -1),
            (&topic, 3, -1),
            (&topic, -1, -1),
            (&absent, 0, -2),
            (&Topic::named("a b"), 0, -1),
        ]),
    )?;
    s.ask(
        "a partition twice",
        &list_offsets(&[(&topic, 1, -1), (&topic, 1, -2), (&topic, 2, -1)]),
    )?;
    s.ask("a topic twice", &list_offsets(&[(&topic, 1, -1), (&absent, 0, -1), (&topic, 2, -1)]))?;
    s.ask("no topics", &list_offsets(&[]))?;
    let request = list_offsets(&[(&topic, 1, -1), (&topic, 2, s.past(1))]);
    for replica in [-2, 2] {
        s.ask(&format!("replica {replica}"), &request.clone().with_replica_id(replica.into()))?;
    }
    if s.version >= 2 {
        for level in [1, 2] {
            s.ask(
                &format!("isolation level {level}"),
                &request.clone().with_isolation_level(level),
            )?;
        }
    }
    for epoch in [-2, 0, 1] {
        let mut request = request.clone();
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        s.ask(&format!("current epoch {epoch}"), &request)?;
    }
    Ok(())
}

/// Takes (topic, partition, (the epoch believed current, the epoch asked about)).
fn epoch_end(epochs: &[(&Topic, i32, (i32, i32))]) -> OffsetForLeaderEpochRequest {
    let topics = by_topic(
        epochs,
        |partition, (current_leader_epoch, leader_epoch)| {
            message!(OffsetForLeaderPartition { partition, current_leader_epoch, leader_epoch })
        },
        |topic, partitions| message!(OffsetForLeaderTopic { topic: topic.name(), partitions }),
    );
    message!(OffsetForLeaderEpochRequest { replica_id: (-1).into(), topics })
}

fn epoch_ends(s: &mut Session) -> Result<()> {
    let (topic, absent) = (filled(s)?, s.absent("absent"));
    s.arrange(&delete_records(&[(&topic, 2, 4)]))?;
    for epochs @ (current, asked) in [(-1, 0), (0, 0), (1, 0), (-2, 0), (0, 1), (0, -1), (0, -2)] {
        s.ask(
            &format!("epoch {asked} while in {current}"),
            &epoch_end(&[0, 1, 2].map(|partition| (&topic, partition, epochs))),
        )?;
    }
    s.ask(
        "unknowns",
        &epoch_end(&[(&topic, 3, (0, 0)), (&topic, -1, (0, 0)), (&absent, 0, (0, 0))]),
    )?;
    s.ask(
        "duplicates",
        &epoch_end(&[
            (&topic, 1, (0, 0)),
            (&topic, 1, (0, 1)),
            (&absent, 0, (0, 0)),
            (&topic, 2, (0, 0)),
        ]),
    )?;
    s.ask("as a replica", &epoch_end(&[(&topic, 1, (0, 0))]).with_replica_id(2.into()))?;
    s.ask("no topics", &epoch_end(&[]))
}

fn deleting_records(s: &mut Session) -> Result<()> {
    let (topic, absent) = (filled(s)?, s.absent("absent"));
    for offset in [0, 4, 2, 10, -2] {
        s.ask(
            &format!("before {offset}"),
            &delete_records(&[(&topic, 0, offset), (&topic, 1, offset)]),
        )?;
    }
    s.fetch("reading around the start", &fetch(&[(&topic, 1, 3)]))?;
    s.ask("a partition twice", &delete_records(&[(&topic, 2, 5), (&topic, 2, 3)]))?;
    s.ask("a topic twice", &delete_records(&[(&topic, 1, 5), (&absent, 0, 0), (&topic, 2, 6)]))?;
    s.ask("everything", &delete_records(&[(&topic, 0, -1), (&topic, 1, -1)]))?;
    s.ask(
        "unknowns",
        &delete_records(&[
            (&topic, 3, 0),
            (&topic, -1, 0),
            (&absent, 0, 0),
            (&Topic::named("a b"), 0, 0),
        ]),
    )?;
    s.ask("no topics", &delete_records(&[]))?;
    s.append(&topic, 1, &s.batch(1))?;
    s.fetch("reading on", &fetch(&[(&topic, 1, 9)]))?;

    for (name, policy) in [("compact", "compact"), ("both", "compact,delete"), ("neither", "")] {
        let topic = s.create(name, 1, &[("cleanup.policy", policy)])?;
        s.append(&topic, 0, &s.batch(3))?;
        s.ask(&format!("cleanup.policy={policy}"), &delete_records(&[(&topic, 0, 1)]))?;
    }
    Ok(())
}
