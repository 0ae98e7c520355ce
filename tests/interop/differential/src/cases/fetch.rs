//! Fetch without a session: positions, limits, waiting and epochs.

use std::time::{Duration, Instant};

use anyhow::Result;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;

use crate::batch::ZSTD;
use crate::requests::{Topic, delete_records, delete_topics, fetch, text};
use crate::session::Session;

super::cases![
    Fetch: positions,
    Fetch: limits,
    Fetch: long_polls,
    Fetch: zstd_for_old_consumers,
    Fetch since 9: leader_epochs,
    Fetch: posing_as_a_replica,
];

/// Longer than a connection's patience, so a case breaks off if the broker really waits so long.
const FOREVER_MS: i32 = 120_000;

/// Three partitions, of which the last two have three batches of three records.
pub(super) fn filled(s: &mut Session) -> Result<Topic> {
    let topic = s.create("topic", 3, &[])?;
    for partition in [1, 1, 1, 2, 2, 2] {
        s.append(&topic, partition, &s.batch(3))?;
    }
    Ok(topic)
}

fn each_partition(mut request: FetchRequest, edit: impl Fn(&mut FetchPartition)) -> FetchRequest {
    request.topics.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(edit);
    request
}

fn positions(s: &mut Session) -> Result<()> {
    let (topic, absent) = (filled(s)?, s.absent("absent"));
    s.arrange(&delete_records(&[(&topic, 2, 4)]))?;
    for offset in [-1, 0, 3, 4, 8, 9, 10] {
        s.fetch(
            &format!("offset {offset}"),
            &fetch(&[(&topic, 0, offset), (&topic, 1, offset), (&topic, 2, offset)]),
        )?;
    }
    for level in [1, 2] {
        let request = fetch(&[(&topic, 0, 0), (&topic, 1, 6), (&topic, 2, 0), (&absent, 0, 0)]);
        s.fetch(&format!("isolation level {level}"), &request.with_isolation_level(level))?;
    }
    s.fetch("unknown partitions", &fetch(&[(&topic, 1, 6), (&topic, 3, 0), (&topic, -1, 0)]))?;
    s.fetch("a bad name", &fetch(&[(&Topic::named("a b"), 0, 0)]))?;
    s.fetch("the metadata log", &fetch(&[(&Topic::named("__cluster_metadata"), 0, 0)]))?;
    s.fetch("a partition twice", &fetch(&[(&topic, 1, 0), (&topic, 1, 6)]))?;
    s.fetch("a topic twice", &fetch(&[(&topic, 0, 0), (&absent, 0, 0), (&topic, 1, 6)]))?;
    s.fetch("a rack", &fetch(&[(&topic, 1, 6)]).with_rack_id(text("east")))?;
    s.fetch("no topics", &fetch(&[])).map(drop)
}

fn limits(s: &mut Session) -> Result<()> {
    let topic = filled(s)?;
    let size = s.batch(3).encode().len() as i32;
    let all = fetch(&[(&topic, 0, 0), (&topic, 2, 0), (&topic, 1, 1)]);
    for limit in [-1, 0, 1, size - 1, size, 2 * size - 1, 2 * size, 4 * size, 5 * size - 1] {
        s.fetch(&format!("{limit} bytes in all"), &all.clone().with_max_bytes(limit))?;
        s.fetch(
            &format!("{limit} bytes each"),
            &each_partition(all.clone(), |partition| partition.partition_max_bytes = limit),
        )?;
    }
    Ok(())
}

fn long_polls(s: &mut Session) -> Result<()> {
    let topic = filled(s)?;
    let size = s.batch(3).encode().len() as i32;
    let waiting = |offsets: &[(&Topic, i32, i64)], min_bytes| {
        fetch(offsets).with_min_bytes(min_bytes).with_max_wait_ms(FOREVER_MS)
    };
    s.fetch(
        "enough is there",
        &waiting(&[(&topic, 0, 0), (&topic, 1, 6), (&topic, 2, 6)], 2 * size),
    )?;
    s.fetch("nothing is needed", &waiting(&[(&topic, 0, 0)], 0))?;
    s.fetch("nothing is asked for", &waiting(&[], 1))?;
    s.fetch("an offset is out of range", &waiting(&[(&topic, 0, 0), (&topic, 1, 10)], 1))?;
    s.fetch("a negative wait", &waiting(&[(&topic, 0, 0)], 1).with_max_wait_ms(-1))?;

    let began = Instant::now();
    s.fetch("too little comes", &waiting(&[(&topic, 1, 6)], size + 1).with_max_wait_ms(50))?;
    s.note("it waited", began.elapsed() >= Duration::from_millis(45));

    let pending = s.begin(&waiting(&[(&topic, 0, 0), (&topic, 1, 9)], size + 1))?;
    s.append(&topic, 0, &s.batch(3))?;
    s.append(&topic, 1, &s.batch(3))?;
    let reply = s.end_fetch(pending)?;
    s.note("enough comes, in two partitions", reply);

    let pending = s.begin(&waiting(&[(&topic, 2, 9)], 1))?;
    s.arrange(&delete_topics(&[&topic.name], 6))?;
    let reply = s.end_fetch(pending)?;
    // The code depends on how far the deletion has got.
    s.note("the topic is deleted", reply.responses[0].partitions[0].error_code != 0);
    Ok(())
}

fn zstd_for_old_consumers(s: &mut Session) -> Result<()> {
    let (by_topic, by_producer) = (
        s.create("by-topic", 1, &[("compression.type", "zstd")])?,
        s.create("by-producer", 1, &[])?,
    );
    for topic in [by_topic, by_producer] {
        s.append(&topic, 0, &s.batch(3).compressed(ZSTD))?;
        s.read_back(&topic, 0)?;
    }
    Ok(())
}

fn leader_epochs(s: &mut Session) -> Result<()> {
    let topic = filled(s)?;
    let at = |offset| fetch(&[(&topic, 0, offset), (&topic, 1, offset)]);
    for epoch in [-2, 0, 1] {
        s.fetch(
            &format!("current epoch {epoch}"),
            &each_partition(at(0), |partition| partition.current_leader_epoch = epoch),
        )?;
    }
    if s.version >= 12 {
        s.arrange(&delete_records(&[(&topic, 1, 3)]))?;
        for (epoch, offset) in [(0, 0), (0, 9), (0, 10), (1, 6), (-2, 6)] {
            let request =
                each_partition(at(offset), |partition| partition.last_fetched_epoch = epoch);
            s.fetch(&format!("offset {offset} after epoch {epoch}"), &request)?;
        }
        let diverged =
            each_partition(fetch(&[(&topic, 1, 10)]), |partition| partition.last_fetched_epoch = 0);
        s.fetch(
            "divergence ends the wait",
            &diverged.with_min_bytes(1).with_max_wait_ms(FOREVER_MS),
        )?;
    }
    Ok(())
}

fn posing_as_a_replica(s: &mut Session) -> Result<()> {
    let topic = filled(s)?;
    for replica in [-2, 2] {
        let mut request = fetch(&[(&topic, 1, 6)]);
        *(if s.version >= 15 {
            &mut request.replica_state.replica_id
        } else {
            &mut request.replica_id
        }) = replica.into();
        s.fetch(&format!("replica {replica}"), &request)?;
    }
    Ok(())
}
