//! Compacts many keys beside a producer, and then again through kills.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ottla_wire::{BatchBuilder, Compression, Timestamp};

use crate::{Connection, Launch, Resource, batch, wait};

const TABLE: &str = "table";
const LIVE: &str = "live";
const BATCH_RECORDS: i64 = 20_000;
const MEMORY_MIB: f64 = 64.0;

pub fn run(keys: i64) -> Result<()> {
    let mut node = Launch::new()?.quiet().set("log.cleaner.backoff.ms", 100).start()?;
    let mut broker = node.connect()?;
    broker.create_topic(LIVE, 1, &[])?;
    broker.create_topic(TABLE, 1, &[("segment.bytes", "67108864")])?;
    write_all(&mut broker, keys, 0)?;
    write_all(&mut broker, keys, 1)?;
    wait::sleep(Duration::from_secs(3))?;

    let calm = Instant::now() + Duration::from_secs(5);
    let alone = latencies(&mut broker, |_| Ok(Instant::now() > calm))?;
    let before_mib = node.process.memory_mib("VmRSS")?;
    std::fs::write(format!("/proc/{}/clear_refs", node.process.id()), "5")?;
    let began = Instant::now();
    broker.alter(Resource::Topic(TABLE), "max.compaction.lag.ms", Some("1000"))?;
    broker.alter(Resource::Topic(TABLE), "cleanup.policy", Some("compact"))?;
    let beside = latencies(&mut broker, |broker| has_only(broker, keys, 1))?;
    let (took, grown_mib) = (began.elapsed(), node.process.memory_mib("VmHWM")? - before_mib);
    println!(
        "{keys} keys compacted in {took:.1?}, in {grown_mib:.0} MiB more than {before_mib:.0}"
    );
    println!("a producer's p50, p99 and slowest: {alone:.2?} before, {beside:.2?} meanwhile");
    check(&mut broker, keys, 1)?;

    write_all(&mut broker, keys, 2)?;
    let mut kills = 0;
    while !has_only(&mut broker, keys, 2)? {
        wait::sleep(took.mul_f64(rand::random_range(0.05..0.5)))?;
        node = node.kill()?.start()?;
        (broker, kills) = (node.connect()?, kills + 1);
    }
    check(&mut broker, keys, 2)?;
    println!("compacted again through {kills} kills: each key has its last value, once");
    ensure!(grown_mib <= MEMORY_MIB, "compaction took more than {MEMORY_MIB} MiB");
    Ok(())
}

/// Each value is its record's offset.
fn write_all(broker: &mut Connection, keys: i64, round: i64) -> Result<()> {
    for first in (0..keys).step_by(BATCH_RECORDS as usize) {
        let (mut builder, now) = (BatchBuilder::new(Compression::None), Timestamp(batch::now()));
        for key in first..keys.min(first + BATCH_RECORDS) {
            let value = (round * keys + key).to_be_bytes();
            builder.push(now, Some(&key.to_be_bytes()), Some(&value), &[]);
        }
        broker.produce(TABLE, 0, &builder.finish(None))?;
    }
    Ok(())
}

/// Sends a record every millisecond or so. Gives the median, the 99th percentile and the greatest.
fn latencies(
    broker: &mut Connection,
    is_over: impl Fn(&mut Connection) -> Result<bool>,
) -> Result<[Duration; 3]> {
    let mut all = Vec::new();
    while all.is_empty() || !is_over(broker)? {
        for _ in 0..200 {
            let sent = Instant::now();
            broker.produce(LIVE, 0, &batch::build(&[[0; 100]]))?;
            all.push(sent.elapsed());
            wait::sleep(Duration::from_millis(1))?;
        }
    }
    all.sort();
    Ok([50, 99, 100].map(|percent| all[(all.len() - 1) * percent / 100]))
}

/// Whether the last record from before this round has gone, which is the last to go.
fn has_only(broker: &mut Connection, keys: i64, round: i64) -> Result<bool> {
    let last = round * keys - 1;
    Ok(fetch(broker, last)?.0.iter().all(|record| record.offset != last))
}

/// Also gives the offset that follows.
fn fetch(broker: &mut Connection, from: i64) -> Result<(Vec<batch::Record>, i64)> {
    let fetched = broker.fetch(TABLE, [(0, from)])?.remove(0).records.unwrap_or_default();
    let last = batch::split(fetched.clone())?.pop().context("the fetch is empty")?;
    Ok((batch::records(fetched)?, last.0.next_offset().0))
}

fn check(broker: &mut Connection, keys: i64, round: i64) -> Result<()> {
    let (mut from, mut due) = (0, round * keys);
    while from < (round + 1) * keys {
        let records;
        (records, from) = fetch(broker, from)?;
        for batch::Record { offset, value, .. } in records {
            ensure!(offset == due && value == due.to_be_bytes()[..], "{offset} stands for {due}");
            due += 1;
        }
    }
    ensure!(due == from, "the records from offset {due} on are gone");
    Ok(())
}
