//! The settings of a log, each in all the ways in which it can be given.

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use ottla_tests::batch::{self, Compression};
use ottla_tests::{Connection, Node, Resource, Settings, refusal, segments, wait};

use crate::{TOPIC, append, assert_line, node_with_topic};

const MINUTE_MS: i64 = 60_000;

/// Retention acts at once, and batches a few minutes or a megabyte apart get a segment each.
const EAGER: Settings = &[
    ("log.retention.check.interval.ms", "20"),
    ("log.roll.ms", "60000"),
    ("log.segment.bytes", "1048576"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    AtStart,
    AtCreation,
    LiveForTopic,
    LiveForBroker,
    LiveForCluster,
}

/// Runs `check` once for each way of giving a setting, on a node whose [`TOPIC`] should have it.
fn in_every_way(
    others: Settings,
    [broker_key, topic_key, value]: [&str; 3],
    check: impl Fn(Node, Connection) -> Result<()>,
) -> Result<()> {
    use Way::*;
    for way in [AtStart, AtCreation, LiveForTopic, LiveForBroker, LiveForCluster] {
        eprintln!("{topic_key}={value}, {way:?}");
        let at_start = (way == AtStart).then_some((broker_key, value));
        let node = Node::start(&[others, at_start.as_slice()].concat())?;
        let mut broker = node.connect()?;
        broker.create_topic(
            TOPIC,
            1,
            (way == AtCreation).then_some((topic_key, value)).as_slice(),
        )?;
        match way {
            AtStart | AtCreation => {}
            LiveForTopic => broker.alter(Resource::Topic(TOPIC), topic_key, Some(value))?,
            LiveForBroker => broker.alter(Resource::Broker("1"), broker_key, Some(value))?,
            LiveForCluster => broker.alter(Resource::Broker(""), broker_key, Some(value))?,
        }
        assert_eq!(broker.setting(Resource::Topic(TOPIC), topic_key)?.as_deref(), Some(value));
        check(node, broker).with_context(|| format!("{way:?}"))?;
    }
    Ok(())
}

/// Appends one record for each age, in minutes.
fn append_aged(broker: &mut Connection, ages: &[i64]) -> Result<()> {
    for age in ages {
        let time = batch::now() - age * MINUTE_MS;
        broker.produce(TOPIC, 0, &batch::build_with(&["aged"], Compression::None, time))?;
    }
    Ok(())
}

fn append_five(broker: &mut Connection, bytes: usize) -> Result<()> {
    (0..5).try_for_each(|_| append(broker, vec![7; bytes]).map(drop))
}

/// Stops the node, and returns the offsets at which its segments start.
fn segment_starts(node: Node) -> Result<Vec<i64>> {
    let launch = node.stop()?;
    let start = |file: &std::path::PathBuf| file.file_stem()?.to_str()?.parse().ok();
    segments(&launch.data(), TOPIC, 0)?
        .iter()
        .map(|file| start(file).context("a bad name"))
        .collect()
}

/// Waits for retention to delete the first `count` of five records, and no more.
fn expect_deleted(broker: &mut Connection, count: i64) -> Result<()> {
    wait::until("retention", || Ok(broker.start_offset(TOPIC, 0)? >= count))?;
    let left: Vec<_> = broker.read(TOPIC, 0)?.iter().map(|record| record.offset).collect();
    ensure!(left.iter().copied().eq(count..5), "retention left the offsets {left:?}");
    assert_eq!(refusal(broker.fetch(TOPIC, [(0, count - 1)]))?, ResponseError::OffsetOutOfRange);
    Ok(())
}

#[test]
fn by_default_neither_megabytes_nor_hours_roll_a_segment() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    append_aged(&mut broker, &[180, 150, 0])?;
    append_five(&mut broker, 400_000)?;
    assert_eq!(segment_starts(node)?, [0]);
    Ok(())
}

#[test]
fn a_segment_rolls_before_it_outgrows_segment_bytes() -> Result<()> {
    in_every_way(&[], ["log.segment.bytes", "segment.bytes", "1048576"], |node, mut broker| {
        append_five(&mut broker, 400_000)?;
        assert_eq!(segment_starts(node)?, [0, 2, 4]);
        Ok(())
    })
}

#[test]
fn a_segment_rolls_before_it_spans_more_than_segment_ms() -> Result<()> {
    in_every_way(&[], ["log.roll.ms", "segment.ms", "3600000"], |node, mut broker| {
        append_aged(&mut broker, &[180, 150, 0])?;
        assert_eq!(segment_starts(node)?, [0, 2]);
        Ok(())
    })
}

#[test]
fn log_roll_hours_counts_unless_log_roll_ms_is_set() -> Result<()> {
    let settings = [("log.roll.hours", "1"), ("log.roll.ms", "600000")];
    for (given, starts) in [(1, &[0, 2][..]), (2, &[0, 1, 2])] {
        let (node, mut broker) = node_with_topic(&settings[..given])?;
        append_aged(&mut broker, &[180, 150, 0])?;
        assert_eq!(segment_starts(node)?, starts);
    }
    Ok(())
}

#[test]
fn segments_older_than_retention_ms_are_deleted() -> Result<()> {
    in_every_way(EAGER, ["log.retention.ms", "retention.ms", "3600000"], |node, mut broker| {
        append_aged(&mut broker, &[300, 150, 90, 30, 0])?;
        expect_deleted(&mut broker, 3)?;
        wait::until("the files to go", || {
            let files = segments(&node.launch.data(), TOPIC, 0)?;
            Ok(files.first().is_some_and(|file| file.ends_with("00000000000000000003.log")))
        })
    })
}

#[test]
fn retention_in_ms_wins_over_minutes_and_minutes_over_hours() -> Result<()> {
    // Once with the winner the shortest and once the longest, since neither is the rule.
    for (hours, minutes, ms, deleted) in
        [("4", "120", "3600000", [1, 2, 3]), ("1", "120", "14400000", [3, 2, 1])]
    {
        let settings = [
            ("log.retention.hours", hours),
            ("log.retention.minutes", minutes),
            ("log.retention.ms", ms),
        ];
        for (index, deleted) in deleted.into_iter().enumerate() {
            let (_node, mut broker) = node_with_topic(&[EAGER, &settings[..=index]].concat())?;
            // Nothing goes until all five are there, and then all that will goes in one pass.
            broker.alter(Resource::Topic(TOPIC), "retention.ms", Some("-1"))?;
            append_aged(&mut broker, &[300, 150, 90, 30, 0])?;
            broker.alter(Resource::Topic(TOPIC), "retention.ms", None)?;
            expect_deleted(&mut broker, deleted)?;
        }
    }
    Ok(())
}

#[test]
fn the_oldest_segments_are_deleted_while_retention_bytes_would_remain() -> Result<()> {
    in_every_way(
        EAGER,
        ["log.retention.bytes", "retention.bytes", "1300000"],
        |_node, mut broker| {
            append_five(&mut broker, 600_000)?;
            expect_deleted(&mut broker, 2)
        },
    )
}

#[test]
fn a_batch_larger_than_max_message_bytes_is_refused() -> Result<()> {
    let fitting = batch::build(&[[7; 2000]]);
    let limit = fitting.len().to_string();
    in_every_way(&[], ["message.max.bytes", "max.message.bytes", &limit], |_node, mut broker| {
        assert_eq!(refusal(append(&mut broker, [7; 2001]))?, ResponseError::MessageTooLarge);
        assert_eq!(broker.produce(TOPIC, 0, &fitting)?, 0);
        Ok(())
    })
}

#[test]
fn max_message_bytes_can_be_raised_past_its_default() -> Result<()> {
    let large = vec![7; 1_100_000];
    let (_node, mut broker) = node_with_topic(&[])?;
    assert_eq!(refusal(append(&mut broker, &large))?, ResponseError::MessageTooLarge);
    broker.alter(Resource::Topic(TOPIC), "max.message.bytes", Some("2000000"))?;
    append(&mut broker, &large)?;
    assert!(broker.values(TOPIC, 0)? == [large]);
    Ok(())
}

#[test]
fn a_topic_wins_over_its_broker_which_wins_over_the_cluster_and_the_file() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[("message.max.bytes", "1000")])?;
    let layers = [
        (Resource::Topic(TOPIC), "max.message.bytes", 4000),
        (Resource::Broker("1"), "message.max.bytes", 3000),
        (Resource::Broker(""), "message.max.bytes", 2000),
    ];
    for (resource, key, limit) in layers {
        broker.alter(resource, key, Some(&limit.to_string()))?;
    }
    let node = node.kill()?.start()?;
    let mut broker = node.connect()?;
    let expect_limit = |broker: &mut Connection, limit: usize| {
        assert_eq!(refusal(append(broker, vec![7; limit]))?, ResponseError::MessageTooLarge);
        append(broker, vec![7; limit - 100]).map(drop)
    };
    for (resource, key, limit) in layers {
        expect_limit(&mut broker, limit)?;
        broker.alter(resource, key, None)?;
    }
    expect_limit(&mut broker, 1000)
}

fn stored_codecs(broker: &mut Connection) -> Result<Vec<Compression>> {
    let fetched = broker.fetch(TOPIC, [(0, 0)])?.remove(0).records.unwrap_or_default();
    Ok(batch::split(fetched)?.iter().map(|(header, _)| header.compression).collect())
}

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

fn append_in_every_codec(broker: &mut Connection) -> Result<()> {
    for codec in CODECS {
        broker.produce(TOPIC, 0, &batch::build_with(&["one", "two"], codec, batch::now()))?;
    }
    assert_eq!(broker.values(TOPIC, 0)?, ["one", "two"].repeat(CODECS.len()));
    Ok(())
}

#[test]
fn by_default_a_batch_keeps_the_codec_of_its_producer() -> Result<()> {
    let (_node, mut broker) = node_with_topic(&[])?;
    append_in_every_codec(&mut broker)?;
    assert_eq!(stored_codecs(&mut broker)?, CODECS);
    Ok(())
}

#[test]
fn compression_type_decides_the_codec_of_every_batch() -> Result<()> {
    in_every_way(&[], ["compression.type", "compression.type", "zstd"], |_node, mut broker| {
        append_in_every_codec(&mut broker)?;
        assert_eq!(stored_codecs(&mut broker)?, [Compression::Zstd; 5]);
        Ok(())
    })
}

#[test]
fn log_append_time_replaces_the_time_that_the_producer_gave() -> Result<()> {
    let setting = ["log.message.timestamp.type", "message.timestamp.type", "LogAppendTime"];
    in_every_way(&[], setting, |_node, mut broker| {
        append_aged(&mut broker, &[600])?;
        assert!(broker.read(TOPIC, 0)?[0].timestamp > batch::now() - 300 * MINUTE_MS);
        Ok(())
    })
}

/// Only a power cut tells a synced record from another: `ottla-crash flush-settings` does that.
#[test]
fn a_log_that_does_not_sync_still_serves_its_records_and_outlives_a_kill() -> Result<()> {
    let never = i64::MAX.to_string();
    let check = |node: Node, mut broker: Connection| {
        append(&mut broker, "unsynced")?;
        assert_eq!(broker.values(TOPIC, 0)?, ["unsynced"]);
        let node = node.kill()?.start()?;
        assert_eq!(node.connect()?.values(TOPIC, 0)?, ["unsynced"]);
        Ok(())
    };
    in_every_way(&[], ["log.flush.interval.messages", "flush.messages", &never], check)?;
    let seldom = [("log.flush.interval.messages", "1000")];
    in_every_way(&seldom, ["log.flush.interval.ms", "flush.ms", "60000"], check)
}

#[test]
fn a_node_syncs_every_record_by_default_and_warns_when_told_not_to() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    assert_eq!(broker.setting(Resource::Topic(TOPIC), "flush.messages")?.as_deref(), Some("1"));
    let node = node.stop()?.set("log.flush.interval.messages", 1000).start()?;
    assert_line(&node.process.log()?, &["WARN", "log.flush.interval.messages"]);
    Ok(())
}
