//! What three nodes keep when some of them are killed, wiped or damaged.

use std::fs;

use anyhow::Result;
use bytes::Bytes;
use clap::ValueEnum;
use ottla_tests::crash::cluster::{self, Fault, Plan};
use ottla_tests::{
    Cluster, Connection, PRODUCE_VERSION, acknowledgements, batch, is_retriable, produce_request,
    segments, wait,
};

use crate::TOPIC;

pub(crate) const ALL: [i32; 3] = [1, 2, 3];

/// Three nodes that are in sync on [`TOPIC`], which has one partition.
pub(crate) fn three_with_topic() -> Result<Cluster> {
    let mut cluster = Cluster::of_three(|_, launch| launch)?;
    cluster.connect(1)?.create_topic(TOPIC, 1, &[])?;
    cluster.wait_until_in_sync(TOPIC)?;
    Ok(cluster)
}

/// Appends one record to [`TOPIC`], once however often it must be sent, and returns its offset.
pub(crate) fn put(cluster: &Cluster, value: &str) -> Result<i64> {
    send(cluster, &idempotent(cluster, value)?)
}

fn idempotent(cluster: &Cluster, value: &str) -> Result<Vec<u8>> {
    let mut batch = batch::build(&[value]);
    batch::stamp(&mut batch, cluster.router().on_any(Connection::init_producer)?, 0);
    Ok(batch)
}

fn send(cluster: &Cluster, batch: &[u8]) -> Result<i64> {
    cluster.router().on_leader(TOPIC, 0, |leader| leader.produce(TOPIC, 0, batch))
}

pub(crate) fn values(cluster: &Cluster) -> Result<Vec<Bytes>> {
    cluster.router().on_leader(TOPIC, 0, |leader| leader.values(TOPIC, 0))
}

/// Asserts that [`TOPIC`] holds just these values, for a reader and in each node's own files.
pub(crate) fn assert_everywhere(mut cluster: Cluster, expected: &[&str]) -> Result<()> {
    cluster.wait_until_in_sync(TOPIC)?;
    assert_eq!(values(&cluster)?, expected);
    for id in ALL {
        wait::until(&format!("the segments of node {id} to hold {expected:?}"), || {
            Ok(stored(&cluster, id).is_ok_and(|values| values == expected))
        })?;
    }
    Ok(())
}

fn stored(cluster: &Cluster, id: i32) -> Result<Vec<Bytes>> {
    let mut values = Vec::new();
    for segment in segments(&cluster.data(id), TOPIC, 0)? {
        values.extend(batch::records(fs::read(segment)?.into())?.into_iter().map(|it| it.value));
    }
    Ok(values)
}

#[test]
fn a_killed_leaders_successor_has_its_records_and_knows_its_producers() -> Result<()> {
    let mut cluster = three_with_topic()?;
    let first = idempotent(&cluster, "first")?;
    assert_eq!(send(&cluster, &first)?, 0);
    let leader = cluster.leader(TOPIC, 0)?;
    cluster.kill(&[leader])?;

    assert_eq!(put(&cluster, "second")?, 1);
    assert_eq!(send(&cluster, &first)?, 0);
    cluster.start(leader)?;
    assert_everywhere(cluster, &["first", "second"])
}

#[test]
fn a_wiped_node_refills_and_gets_its_vote_back() -> Result<()> {
    let mut cluster = three_with_topic()?;
    put(&cluster, "before")?;
    let (wiped, quorum) = (cluster.leader(TOPIC, 0)?, cluster.quorum()?);
    cluster.wipe(wiped)?;
    cluster.start(wiped)?;
    cluster.wait_for_new_vote(wiped, &quorum)?;
    cluster.wait_until_in_sync(TOPIC)?;

    // Without another node, both the quorum and the partition need the one that was wiped.
    let other = wiped % 3 + 1;
    cluster.kill(&[other])?;
    put(&cluster, "after")?;
    cluster.connect(wiped)?.create_topic("later", 1, &[])?;
    cluster.start(other)?;
    assert_everywhere(cluster, &["before", "after"])
}

#[test]
fn a_rotten_segment_is_found_by_the_scrub_and_repaired_from_a_peer() -> Result<()> {
    let mut cluster = Cluster::of_three(|_, launch| launch.set("log.scrub.interval.ms", 200))?;
    cluster.connect(1)?.create_topic(TOPIC, 1, &[])?;
    let expected = ["first", "second", "third"];
    expected.iter().try_for_each(|value| put(&cluster, value).map(drop))?;
    let rotten = cluster.leader(TOPIC, 0)?;
    cluster.stop(rotten)?;

    let file = &segments(&cluster.data(rotten), TOPIC, 0)?[0];
    let mut bytes = fs::read(file)?;
    bytes[batch::HEADER_BYTES + 8] ^= 2;
    fs::write(file, bytes)?;
    assert!(stored(&cluster, rotten).is_err());
    cluster.start(rotten)?;
    assert_everywhere(cluster, &expected)
}

#[test]
fn a_minority_keeps_no_write() -> Result<()> {
    let mut cluster = three_with_topic()?;
    put(&cluster, "before")?;
    let lone = cluster.leader(TOPIC, 0)?;
    let others: Vec<_> = ALL.into_iter().filter(|&id| id != lone).collect();
    cluster.kill(&others)?;

    let request = produce_request(TOPIC, [(0, batch::build(&["of the minority"]).into())]);
    let response = cluster.connect(lone)?.call(&request.with_timeout_ms(500), PRODUCE_VERSION)?;
    let refusal = acknowledgements(response).expect_err("one node of three acknowledged a write");
    assert!(is_retriable(&refusal), "{refusal:#}");

    cluster.kill(&[lone])?;
    others.iter().try_for_each(|&id| cluster.start(id))?;
    assert_eq!(put(&cluster, "of the majority")?, 1);
    cluster.start(lone)?;
    assert_everywhere(cluster, &["before", "of the majority"])
}

#[test]
fn each_fault_under_load_loses_no_record_and_fails_no_send() -> Result<()> {
    let faults = Fault::value_variants().to_vec();
    let plan = Plan { rounds: faults.len() as u32, faults, bytes_per_second: 1 << 20 };
    let tally = cluster::run(&plan)?;
    assert!(tally.acknowledged > 0 && tally.retried > 0, "{tally:?}");
    Ok(())
}
