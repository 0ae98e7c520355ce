//! What a node has after it was stopped, killed, rearranged or damaged.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeLogDirsRequest;
use ottla_tests::batch::{self, Compression};
use ottla_tests::crash::{self, Fault, Plan};
use ottla_tests::{Connection, FETCH_VERSION, Launch, Node, refusal, segments};
use rustix::process::Signal;

use crate::{TOPIC, append, node_with_topic};

const PARTITIONS: i32 = 8;

/// The two ways in which a node ends.
const ENDINGS: [fn(Node) -> Result<Launch>; 2] = [Node::stop, Node::kill];

/// Appends round `round` to every partition, and checks that each holds all rounds so far.
fn add_round(node: &Node, round: i64) -> Result<()> {
    let mut broker = node.connect()?;
    for partition in 0..PARTITIONS {
        let value = |round| format!("{partition}/{round}");
        assert_eq!(broker.produce(TOPIC, partition, &batch::build(&[value(round)]))?, round);
        assert_eq!(broker.values(TOPIC, partition)?, (0..=round).map(value).collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn sigterm_ends_the_node_at_once_with_its_records_in_their_segments() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    append(&mut broker, "kept")?;
    // Neither an idle client nor one that waits for records holds the node up.
    let mut waiting = node.connect()?;
    let request = Connection::fetch_request(TOPIC, [(0, 1)]).with_max_wait_ms(i32::MAX);
    waiting.send(&request, FETCH_VERSION)?;
    let launch = node.stop()?;

    assert!(broker.is_closed_by_broker()?);
    let segment = fs::read(&segments(&launch.data(), TOPIC, 0)?[0])?;
    assert_eq!(batch::records(segment.into())?[0].value, "kept");
    Ok(())
}

#[test]
fn sigterm_stops_the_node_cleanly_however_often_it_comes() -> Result<()> {
    let (mut node, mut broker) = node_with_topic(&[])?;
    append(&mut broker, "kept")?;
    for _ in 0..1000 {
        let Ok(()) = node.process.signal(Signal::TERM) else { break };
        thread::sleep(Duration::from_micros(100));
    }
    assert!(node.process.wait_for_exit()?.success());
    Ok(())
}

#[test]
fn a_node_restarts_with_any_number_of_shards() -> Result<()> {
    for end in ENDINGS {
        let mut node = Node::start(&[("num.shards", "4")])?;
        node.connect()?.create_topic(TOPIC, PARTITIONS, &[])?;
        add_round(&node, 0)?;
        for (round, shards) in (1..).zip([1, 3, 2, 5]) {
            node = end(node)?.set("num.shards", shards).start()?;
            add_round(&node, round)?;
        }
    }
    Ok(())
}

#[test]
fn partitions_are_spread_over_log_dirs_and_found_there_in_any_order() -> Result<()> {
    let node = Node::start(&[("log.dirs", "one,two"), ("num.shards", "2")])?;
    node.connect()?.create_topic(TOPIC, PARTITIONS, &[])?;
    add_round(&node, 0)?;
    let node = node.kill()?.set("log.dirs", "three,two,one").start()?;
    add_round(&node, 1)?;

    let request = DescribeLogDirsRequest::default().with_topics(None);
    let described = node.connect()?.call(&request, 4)?.results;
    let launch = node.stop()?;
    for (name, count) in [("one", 4), ("two", 4), ("three", 0)] {
        let holds = |index: &i32| launch.home().join(format!("{name}/{TOPIC}-{index}")).exists();
        let held: Vec<_> = (0..PARTITIONS).filter(holds).collect();
        assert_eq!(held.len(), count, "{name}");

        let path = launch.home().join(name).canonicalize()?;
        let result = described.iter().find(|result| path.to_str() == Some(&result.log_dir));
        let topics = &result.with_context(|| format!("{name} is not described"))?.topics;
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let mut said: Vec<_> = partitions.map(|partition| partition.partition_index).collect();
        said.sort();
        assert_eq!(said, held, "{name}");
    }
    Ok(())
}

#[test]
fn a_directory_that_was_given_up_for_lost_takes_no_record_away_when_it_is_back() -> Result<()> {
    let node = Node::start(&[("log.dirs", "one,two"), ("num.shards", "1")])?;
    node.connect()?.create_topic(TOPIC, PARTITIONS, &[])?;
    add_round(&node, 0)?;
    let node = node.stop()?.set("log.dirs", "one").argument("--accept-loss").start()?;
    for partition in 0..PARTITIONS {
        node.connect()?.produce(TOPIC, partition, &batch::build(&["since"]))?;
    }
    let node = node.stop()?.set("log.dirs", "one,two").start()?;
    for partition in 0..PARTITIONS {
        assert_eq!(node.connect()?.values(TOPIC, partition)?.pop(), Some("since".into()));
    }
    let names = fs::read_dir(node.launch.home().join("two"))?.flatten().map(|it| it.file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().ends_with(".stray")).count(), 4);
    Ok(())
}

#[test]
fn a_directory_that_holds_no_replica_is_retired_without_any_doubt() -> Result<()> {
    let node = Node::start(&[("log.dirs", "one")])?;
    node.connect()?.create_topic(TOPIC, PARTITIONS, &[])?;
    add_round(&node, 0)?;
    let node = node.stop()?.set("log.dirs", "one,two").start()?;
    let node = node.stop()?.set("log.dirs", "one").start()?;
    add_round(&node, 1)?;
    assert!(!node.process.log()?.contains("given up"));
    Ok(())
}

#[test]
fn a_damaged_meta_properties_is_written_again() -> Result<()> {
    let launch = Node::start(&[])?.stop()?;
    let file = launch.data().join("meta.properties");
    let whole = fs::read(&file)?;
    fs::write(&file, [])?;
    launch.start()?.stop()?;
    assert_eq!(fs::read(&file)?, whole);
    Ok(())
}

#[test]
fn a_retry_after_a_restart_gets_its_first_offset_and_is_stored_once() -> Result<()> {
    for end in ENDINGS {
        let (node, mut broker) = node_with_topic(&[])?;
        let producer = broker.init_producer()?;
        let send = |broker: &mut Connection, sequence: i32| {
            let mut batch = batch::build(&[sequence.to_string()]);
            batch::stamp(&mut batch, producer, sequence);
            broker.produce(TOPIC, 0, &batch)
        };
        for sequence in 0..6 {
            send(&mut broker, sequence)?;
        }

        // The second restart has only what the first one kept.
        let node = end(end(node)?.start()?)?.start()?;
        let mut broker = node.connect()?;
        assert_eq!(refusal(send(&mut broker, 7))?, ResponseError::OutOfOrderSequenceNumber);
        for sequence in 1..7 {
            assert_eq!(send(&mut broker, sequence)?, i64::from(sequence));
        }
        assert_eq!(broker.values(TOPIC, 0)?, ["0", "1", "2", "3", "4", "5", "6"]);
        assert_ne!(broker.init_producer()?, producer);
    }
    Ok(())
}

#[test]
fn deleted_records_and_topics_stay_deleted() -> Result<()> {
    for end in ENDINGS {
        let (node, mut broker) = node_with_topic(&[])?;
        append(&mut broker, "of the first topic by this name")?;
        broker.delete_topic(TOPIC)?;
        broker.create_topic(TOPIC, 1, &[])?;
        broker.produce(TOPIC, 0, &batch::build(&["deleted", "kept"]))?;
        broker.delete_records(TOPIC, 0, 1)?;
        let node = end(node)?.start()?;
        assert_eq!(node.connect()?.values(TOPIC, 0)?, ["kept"]);
    }
    Ok(())
}

/// A stopped node whose [`TOPIC`] has three segments, of three one-record batches each.
fn three_segments() -> Result<(Launch, Vec<Vec<u8>>, i64)> {
    let (node, mut broker) = node_with_topic(&[("log.segment.bytes", "1048576")])?;
    let values: Vec<_> = (0..9).map(|index| vec![index; 300_000]).collect();
    let start = batch::now() - 1000;
    for (time, value) in (start..).zip(&values) {
        broker.produce(TOPIC, 0, &batch::build_with(&[value], Compression::None, time))?;
    }
    Ok((node.stop()?, values, start))
}

#[test]
fn lost_indexes_are_rebuilt() -> Result<()> {
    let (launch, values, start) = three_segments()?;
    for segment in segments(&launch.data(), TOPIC, 0)? {
        fs::remove_file(segment.with_extension("index"))?;
        fs::remove_file(segment.with_extension("timeindex"))?;
    }
    let node = launch.start()?;
    let mut broker = node.connect()?;
    assert!(broker.values(TOPIC, 0)? == values);
    assert_eq!(broker.list_offsets(TOPIC, [0], start + 4)?, [4]);
    Ok(())
}

#[test]
fn a_flipped_bit_in_a_segment_is_never_served_or_passed_over() -> Result<()> {
    // The checksum covers a batch's records, but not its offset.
    let (in_offset, in_record) = (7, 1000);
    for (segment, byte) in [(0, in_record), (0, in_offset), (2, in_record), (2, in_offset)] {
        eprintln!("byte {byte} of the second batch in segment {segment}");
        let (launch, values, _) = three_segments()?;
        let file = &segments(&launch.data(), TOPIC, 0)?[segment];
        let mut bytes = fs::read(file)?;
        let second_batch = bytes.len() / 3;
        bytes[second_batch + byte] ^= 2;
        fs::write(file, bytes)?;

        let node = launch.start()?;
        let mut broker = node.connect()?;
        let damaged = segment as i64 * 3 + 1;
        for from in 0..9 {
            let Ok(mut fetched) = broker.fetch(TOPIC, [(0, from)]) else { continue };
            let records = batch::records(fetched.remove(0).records.unwrap_or_default())?;
            for (offset, record) in (from..).zip(records) {
                assert_ne!(offset, damaged);
                assert!(record.offset == offset && record.value == values[offset as usize]);
            }
        }
        // To cut the log short there would give acknowledged offsets out again.
        let code = refusal(broker.fetch(TOPIC, [(0, damaged)]))?;
        assert_ne!(code, ResponseError::OffsetOutOfRange);
        broker.create_topic("healthy", 1, &[])?;
        assert_eq!(broker.produce("healthy", 0, &batch::build(&["well"]))?, 0);
    }
    Ok(())
}

/// A killed node and its journal file, which has a round for each of these records.
fn journal_of(values: &[Vec<u8>]) -> Result<(Launch, PathBuf)> {
    let (node, mut broker) = node_with_topic(&[("num.shards", "1")])?;
    for value in values {
        append(&mut broker, value)?;
    }
    let launch = node.kill()?;
    let file = launch.data().join("journal/1.even");
    Ok((launch, file))
}

#[test]
fn a_journal_that_is_cut_short_anywhere_stops_the_start() -> Result<()> {
    // The sixth round has the file grow from its first MiB, and reaches past that.
    let values = vec![vec![7; 180_000]; 6];
    let (launch, file) = journal_of(&values)?;
    let whole = fs::read(&file)?;
    for len in [0, 16_384, 1 << 20, (1 << 20) + 4096, whole.len() - 1] {
        fs::write(&file, &whole[..len])?;
        assert!(launch.refused()?.contains("1.even"), "{len}");
    }
    fs::write(&file, whole)?;
    assert!(launch.start()?.connect()?.values(TOPIC, 0)? == values);
    Ok(())
}

#[test]
fn the_rounds_after_a_damaged_one_keep_its_offsets_from_being_reused() -> Result<()> {
    let values: Vec<_> = (1..=5).map(|byte| vec![byte; 100]).collect();
    let (launch, file) = journal_of(&values)?;
    let mut bytes = fs::read(&file)?;
    let third = bytes.windows(100).position(|bytes| bytes == values[2]).context("no round")?;
    bytes[third] ^= 1;
    fs::write(&file, bytes)?;
    // As after a power cut, the journal has the only copy.
    for segment in segments(&launch.data(), TOPIC, 0)? {
        fs::write(segment, [])?;
    }
    assert!(launch.refused()?.contains("1.even"));
    let node = launch.argument("--accept-loss").start()?;
    assert_eq!(append(&mut node.connect()?, "next")?, 5);
    Ok(())
}

#[test]
fn kills_under_load_lose_and_repeat_no_acknowledged_record() -> Result<()> {
    let plan = Plan { fault: Fault::Kill, rounds: 4, syncing: true, round_bytes: 8 << 20 };
    let tally = crash::run(plan)?;
    assert!(tally.lost == 0 && tally.acknowledged > 0 && tally.retried > 0, "{tally:?}");
    Ok(())
}
