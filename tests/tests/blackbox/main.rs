//! Tests of the real `ottla` binary, from outside. They are one program, so that they link once.

mod bad_input;
mod broker_settings;
mod clusters;
mod groups;
mod migration;
mod protocol;
mod refusals;
mod replication;
mod restarts;
mod topic_settings;

use anyhow::Result;
use ottla_tests::{Connection, Node, Settings, batch};

const TOPIC: &str = "events";

/// A fresh node with [`TOPIC`] in one partition, and a connection to it.
fn node_with_topic(settings: Settings) -> Result<(Node, Connection)> {
    let node = Node::start(settings)?;
    let mut broker = node.connect()?;
    broker.create_topic(TOPIC, 1, &[])?;
    Ok((node, broker))
}

/// Appends one record to the first partition of [`TOPIC`], and returns its offset.
fn append(broker: &mut Connection, value: impl AsRef<[u8]>) -> Result<i64> {
    broker.produce(TOPIC, 0, &batch::build(&[value]))
}

/// Asserts that `log` says each of `parts`, all in one line.
#[track_caller]
fn assert_line(log: &str, parts: &[&str]) {
    let found = log.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(found, "no line has all of {parts:?}:\n{log}");
}
