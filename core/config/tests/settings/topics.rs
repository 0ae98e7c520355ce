//! The values that a topic runs on.

use std::time::Duration;

use ottla_config::{BrokerConfig, TopicConfig};
use ottla_wire::{Compression, TimestampType};

use crate::{broker, node, overrides};

fn topic(file: &str, own: &[(&str, &str)]) -> TopicConfig {
    TopicConfig::resolve(&broker(file), &overrides(own))
}

#[test]
fn by_default_a_topic_syncs_every_record_and_keeps_it_a_week() {
    let config = topic("", &[]);
    assert_eq!((config.flush_messages, config.flush_interval), (1, None));
    assert_eq!((config.retention_ms, config.retention_bytes), (Some(7 * 24 * 3_600_000), None));
    assert_eq!((config.segment_bytes, config.batch.max_message_bytes), (1 << 30, 1_048_588));
    assert_eq!(config.batch.compression, None);
}

#[test]
fn milliseconds_beat_minutes_and_minutes_beat_hours() {
    let retention = |file| topic(file, &[]).retention_ms;
    assert_eq!(retention("log.retention.hours=2"), Some(7_200_000));
    assert_eq!(retention("log.retention.minutes=3\nlog.retention.hours=2"), Some(180_000));
    assert_eq!(retention("log.retention.ms=4\nlog.retention.minutes=3"), Some(4));
    assert_eq!(retention("log.retention.ms=-1\nlog.retention.hours=2"), None);
    assert_eq!(retention("log.retention.hours=-1"), None);
    assert_eq!(topic("log.roll.hours=1", &[]).segment_ms, 3_600_000);
    assert_eq!(topic("log.roll.ms=5\nlog.roll.hours=1", &[]).segment_ms, 5);
}

#[test]
fn a_topic_beats_its_broker_which_beats_the_cluster_which_beats_the_file() {
    let node = node("log.retention.bytes=4");
    let bytes = |cluster: &[_], this_broker: &[_], own: &[_]| {
        let broker = BrokerConfig::resolve(&node, &overrides(cluster), &overrides(this_broker));
        TopicConfig::resolve(&broker, &overrides(own)).retention_bytes
    };
    let (cluster, this_broker) = ([("log.retention.bytes", "3")], [("log.retention.bytes", "2")]);
    assert_eq!(bytes(&[], &[], &[]), Some(4));
    assert_eq!(bytes(&cluster, &[], &[]), Some(3));
    assert_eq!(bytes(&cluster, &this_broker, &[]), Some(2));
    assert_eq!(bytes(&cluster, &this_broker, &[("retention.bytes", "1")]), Some(1));
}

#[test]
fn a_brokers_names_and_a_topics_reach_the_same_fields() {
    let pairs = [
        ("message.max.bytes", "max.message.bytes", "500"),
        ("max.decompressed.message.bytes", "max.decompressed.message.bytes", "600"),
        ("compression.type", "compression.type", "zstd"),
        ("log.message.timestamp.type", "message.timestamp.type", "LogAppendTime"),
        ("log.segment.bytes", "segment.bytes", "2000000"),
        ("log.flush.interval.messages", "flush.messages", "9"),
        ("log.flush.interval.ms", "flush.ms", "250"),
    ];
    let config = topic("", &pairs.map(|(_, key, text)| (key, text)));
    assert_eq!(config, topic(&pairs.map(|(key, _, text)| format!("{key}={text}\n")).concat(), &[]));
    assert_eq!((config.batch.max_message_bytes, config.batch.max_record_bytes), (500, 600));
    assert_eq!(config.batch.compression, Some(Compression::Zstd));
    assert_eq!(config.batch.timestamp_type, TimestampType::LogAppendTime);
    assert_eq!((config.segment_bytes, config.flush_messages), (2_000_000, 9));
    assert_eq!(config.flush_interval, Some(Duration::from_millis(250)));
}

#[test]
fn the_internal_segment_size_wins() {
    let own = [("segment.bytes", "2000000"), ("internal.segment.bytes", "100")];
    assert_eq!(topic("", &own).segment_bytes, 100);
}

#[test]
fn retention_needs_the_delete_policy_and_compaction_needs_keys() {
    let under = |policy| {
        let config = topic("", &[("cleanup.policy", policy), ("retention.bytes", "5")]);
        assert_eq!(config.retention_ms.is_some(), config.deletes);
        (config.retention_bytes, config.batch.requires_key)
    };
    assert_eq!(under("delete"), (Some(5), false));
    assert_eq!(under("compact"), (None, true));
    assert_eq!(under("compact, delete"), (Some(5), true));
    assert_eq!(under(""), (None, false));
}

#[test]
fn a_stored_value_that_this_version_would_refuse_is_passed_over() {
    assert_eq!(topic("log.roll.ms=5", &[("segment.ms", "soon"), ("newer", "1")]).segment_ms, 5);
}
