//! When a node must not start, and what it then says.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ottla_tests::{Launch, batch};

use crate::{TOPIC, append, assert_line, node_with_topic};

/// Asserts that a node which would not start said one thing, with all of `parts` in it. Notes on
/// its progress may come before.
#[track_caller]
pub(crate) fn assert_reason(log: &str, parts: &[&str]) {
    let reasons: Vec<_> =
        log.lines().filter(|line| !line.contains("INFO") && !line.contains("WARN")).collect();
    assert_eq!(reasons.len(), 1, "{log}");
    assert_line(reasons[0], parts);
}

/// Everything below a directory, with the contents of each file.
pub(crate) fn tree(directory: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            found.append(&mut tree(&path)?);
            found.insert(path, Vec::new());
        } else {
            found.insert(path.clone(), fs::read(path)?);
        }
    }
    Ok(found)
}

#[test]
fn a_bad_value_is_named_with_its_file_and_the_values_allowed() -> Result<()> {
    for (key, value, allowed) in [
        ("compression.type", "brotli", "zstd"),
        ("auto.create.topics.enable", "yes", "false"),
        ("log.segment.bytes", "14", "1048576"),
    ] {
        let launch = Launch::new()?.properties(&format!("{key}={value}\n"))?;
        assert_reason(&launch.refused()?, &["server.properties", key, allowed]);
        assert!(!launch.data().exists());
    }
    Ok(())
}

#[test]
fn a_near_miss_of_a_setting_is_named_with_what_was_meant() -> Result<()> {
    for (given, value, meant) in [
        ("log.retention.hour", "1", "log.retention.hours"),
        ("auto.create.topic.enable", "false", "auto.create.topics.enable"),
    ] {
        let log = Launch::new()?.properties(&format!("{given}={value}\n"))?.refused()?;
        assert_reason(&log, &["server.properties", meant]);
        assert_line(&log.replace(meant, ""), &[given]);
    }
    Ok(())
}

#[test]
fn a_security_setting_that_cannot_be_honoured_stops_the_start() -> Result<()> {
    for (key, value, named) in [
        ("listeners", "SSL://127.0.0.1:0", "SSL"),
        ("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT", "SASL_PLAINTEXT"),
        (
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "authorizer.class.name",
        ),
    ] {
        assert_reason(&Launch::new()?.set(key, value).refused()?, &[named]);
    }
    Ok(())
}

#[test]
fn a_listener_needs_a_protocol() -> Result<()> {
    let log = Launch::new()?.set("listeners", "INSIDE://127.0.0.1:0").refused()?;
    assert_reason(&log, &["INSIDE", "listener.security.protocol.map"]);
    Ok(())
}

#[test]
fn a_missing_properties_file_is_named() -> Result<()> {
    assert_reason(&Launch::new()?.argument("absent.properties").refused()?, &["absent.properties"]);
    Ok(())
}

#[test]
fn off_loopback_a_blank_node_founds_a_cluster_only_when_asked() -> Result<()> {
    let launch = Launch::new()?.set("advertised.listeners", "PLAINTEXT://broker.invalid:9092");
    // Being refused must not leave enough behind for the next try to pass for a restart.
    for _ in 0..2 {
        assert_reason(&launch.refused()?, &["--new-cluster"]);
    }
    let node = launch.clone().argument("--new-cluster").start()?;
    let founded = node.connect()?.metadata(&[])?.cluster_id;
    node.stop()?;

    let node = launch.start()?;
    assert!(founded.is_some());
    assert_eq!(node.connect()?.metadata(&[])?.cluster_id, founded);
    Ok(())
}

#[test]
fn a_directory_of_kafkas_own_data_is_refused_untouched() -> Result<()> {
    let meta = "version=1\ncluster.id=q1Sh9_ISia_zwGINzRvyQg\nnode.id=1\n";
    for log_dirs in ["kafka-logs", "empty,kafka-logs"] {
        let launch = Launch::new()?.set("log.dirs", log_dirs);
        let data = launch.home().join("kafka-logs");
        fs::create_dir_all(data.join("events-0"))?;
        fs::write(data.join("meta.properties"), meta)?;
        fs::write(data.join("recovery-point-offset-checkpoint"), "0\n1\nevents 0 1\n")?;
        fs::write(data.join("events-0/00000000000000000000.log"), batch::build(&["precious"]))?;
        let before = tree(&data)?;
        assert_reason(&launch.refused()?, &["kafka-logs", "Kafka"]);
        assert_eq!(tree(&data)?, before);
    }
    Ok(())
}

#[test]
fn a_directory_that_kafka_has_only_formatted_is_refused_untouched() -> Result<()> {
    let launch = Launch::new()?.set("log.dirs", "kafka-logs");
    let data = launch.home().join("kafka-logs");
    fs::create_dir_all(&data)?;
    let meta = "#\nversion=1\ncluster.id=q1Sh9_ISia_zwGINzRvyQg\nnode.id=1\n";
    fs::write(data.join("meta.properties"), meta)?;
    let before = tree(&data)?;
    assert_reason(&launch.refused()?, &["kafka-logs", "Kafka"]);
    assert_eq!(tree(&data)?, before);
    Ok(())
}

#[test]
fn a_port_in_use_is_named() -> Result<()> {
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let address = taken.local_addr()?.to_string();
    let log = Launch::new()?.set("listeners", format!("PLAINTEXT://{address}")).refused()?;
    assert_reason(&log, &[&address, "in use"]);
    Ok(())
}

#[test]
fn a_second_node_is_locked_out_of_a_directory_and_does_the_first_no_harm() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    append(&mut broker, "before")?;
    assert_reason(&node.launch.refused()?, &["ottla-data", "another"]);
    append(&mut broker, "after")?;
    let node = node.kill()?.start()?;
    assert_eq!(node.connect()?.values(TOPIC, 0)?, ["before", "after"]);
    Ok(())
}

#[test]
fn the_directory_of_another_node_is_refused() -> Result<()> {
    let (node, _) = node_with_topic(&[("node.id", "7")])?;
    assert_reason(&node.stop()?.set("node.id", 8).refused()?, &["ottla-data", "7", "8"]);
    Ok(())
}
