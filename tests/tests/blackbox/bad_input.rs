//! What a client sends in error or in malice costs that client, and nobody else.

use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{ApiKey, DescribeProducersRequest, ProduceRequest, TopicName};
use ottla_tests::batch::{self, Compression};
use ottla_tests::{
    Connection, FETCH_VERSION, PRODUCE_VERSION, accepted, frame, produce_request, refusal,
    wait_until_removed,
};

use crate::{TOPIC, append, node_with_topic};

/// A frame with the header of a request from before tagged fields, and any body at all.
fn raw_frame(key: i16, version: i16, client: &str, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_i32((10 + client.len() + body.len()) as i32);
    frame.put_i16(key);
    frame.put_i16(version);
    frame.put_i32(0);
    frame.put_i16(client.len() as i16);
    frame.put_slice(client.as_bytes());
    frame.put_slice(body);
    frame
}

/// The start of a request that claims to take `bytes`.
fn claiming(bytes: i32, key: ApiKey, version: i16) -> Vec<u8> {
    let mut frame = raw_frame(key as i16, version, "liar", &[]);
    frame[..4].copy_from_slice(&bytes.to_be_bytes());
    frame
}

#[test]
fn a_malformed_or_oversized_frame_closes_that_connection_only() -> Result<()> {
    let (node, mut bystander) = node_with_topic(&[])?;
    let metadata = ApiKey::Metadata as i16;
    let cases = [
        ("an empty frame", vec![0; 4]),
        ("half a header", vec![0, 0, 0, 3, 0, 3, 0]),
        ("a negative size", claiming(-1, ApiKey::Produce, 7)),
        ("the greatest size", claiming(i32::MAX, ApiKey::Produce, 7)),
        ("a size just over the limit", claiming((100 << 20) + 1, ApiKey::Produce, 7)),
        ("HTTP", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec()),
        ("an unknown API", raw_frame(9999, 0, "", &[])),
        ("an unknown version", raw_frame(metadata, 9999, "", &[])),
        ("no body", raw_frame(metadata, 4, "", &[])),
        ("two billion topics", raw_frame(metadata, 4, "", &i32::MAX.to_be_bytes())),
        ("a name past the end", raw_frame(metadata, 4, "", &[0, 0, 0, 1, 0x7f, 0xff, b'a'])),
    ];
    for (offset, (what, bytes)) in (0..).zip(cases) {
        let mut offender = node.connect()?;
        offender.send_bytes(&bytes)?;
        assert!(offender.is_closed_by_broker()?, "{what} got an answer");
        assert_eq!(append(&mut bystander, what)?, offset);
    }
    Ok(())
}

#[test]
fn socket_request_max_bytes_is_the_limit_on_a_frame() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[("socket.request.max.bytes", "10000")])?;
    append(&mut broker, [7; 9000])?;
    let mut offender = node.connect()?;
    offender.send_bytes(&claiming(10_001, ApiKey::Produce, 7))?;
    assert!(offender.is_closed_by_broker()?);
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn frames_that_never_arrive_neither_get_the_memory_they_claim_nor_stall_others() -> Result<()> {
    let (node, mut bystander) = node_with_topic(&[("num.shards", "1")])?;
    let before_mib = node.process.memory_mib("VmSize")?;
    let mut offenders = Vec::new();
    for _ in 0..100 {
        let mut offender = node.connect()?;
        offender.topics()?;
        offender.send_bytes(&claiming(100 << 20, ApiKey::Produce, 7))?;
        offenders.push(offender);
    }
    assert_eq!(append(&mut bystander, vec![7; 500_000])?, 0);
    // Allocators and threads take address space by the gigabyte, but the claims add up to ten.
    let grown_mib = node.process.memory_mib("VmSize")? - before_mib;
    assert!(grown_mib < 4096.0, "the address space grew by {grown_mib} MiB");
    Ok(())
}

#[test]
fn stalled_frames_hold_only_so_much_and_one_slow_sender_still_succeeds() -> Result<()> {
    let (mut node, _) = node_with_topic(&[
        ("num.shards", "1"),
        ("memory.budget.bytes", "1048576"),
        ("socket.request.max.bytes", "1000000"),
    ])?;
    let request = produce_request(TOPIC, [(0, Bytes::from(batch::build(&[vec![7; 999_000]])))]);
    let frame = frame(&request, PRODUCE_VERSION)?;
    let (most, rest) = frame.split_at(900_000);
    // The second time finds room only if the first has given all of it back.
    for _ in 0..2 {
        let (mut slow, mut excess) = (node.connect()?, node.connect()?);
        slow.send_bytes(most)?;
        thread::sleep(Duration::from_millis(1200));
        excess.send_bytes(most)?;
        assert!(excess.is_closed_by_broker()?);
        slow.send_bytes(rest)?;
        ottla_tests::acknowledgements(slow.receive::<ProduceRequest>(PRODUCE_VERSION)?)?;
    }
    node.process.wait_for_line("slow to send a frame").map(drop)
}

#[test]
fn describe_producers_answers_only_the_first_few_repeats() -> Result<()> {
    let (_node, mut broker) = node_with_topic(&[])?;
    let topic = TopicRequest::default()
        .with_name(TopicName(TOPIC.into()))
        .with_partition_indexes(vec![0; 1000]);
    let request = DescribeProducersRequest::default().with_topics(vec![topic; 3]);
    let topics = broker.call(&request, 0)?.topics;
    assert_eq!(topics.iter().map(|topic| topic.partitions.len()).sum::<usize>(), 1 + 16);
    Ok(())
}

#[test]
fn long_names_count_against_the_room_for_fetch_sessions() -> Result<()> {
    let (_node, mut broker) = node_with_topic(&[])?;
    for (name, has_session) in [("x".repeat(249), true), ("x".repeat(32_000), false)] {
        let request = Connection::fetch_request(&name, (0..1000).map(|index| (index, 0)));
        let response = broker.call(&request.with_session_epoch(0), FETCH_VERSION)?;
        assert_eq!((response.error_code, response.session_id != 0), (0, has_session));
    }
    Ok(())
}

#[test]
fn a_request_that_is_cut_off_stores_nothing() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    let request = produce_request(TOPIC, [(0, Bytes::from(batch::build(&["cut off"])))]);
    let frame = frame(&request, PRODUCE_VERSION)?;
    node.connect()?.send_bytes(&frame[..frame.len() - 1])?;
    append(&mut broker, "whole")?;
    let node = node.stop()?.start()?;
    assert_eq!(node.connect()?.values(TOPIC, 0)?, ["whole"]);
    Ok(())
}

/// A batch of two records, changed by `change`, with a length and checksum to match.
fn forged(compression: Compression, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut batch = batch::build_with(&["one", "two"], compression, batch::now());
    change(&mut batch);
    batch::seal(&mut batch);
    batch
}

/// Makes a batch's header claim this many records, in its count and in its last offset.
fn claim_records(count: u8) -> impl FnOnce(&mut Vec<u8>) {
    move |batch| (batch[60], batch[26]) = (count, count - 1)
}

#[test]
fn a_bad_batch_gets_kafkas_error_and_stores_nothing() -> Result<()> {
    use Compression::{Gzip, None};
    use ResponseError::{CorruptMessage, InvalidRecord};
    let (node, mut broker) = node_with_topic(&[])?;
    let mut flipped = batch::build(&["one", "two"]);
    flipped[batch::HEADER_BYTES + 7] ^= 1;
    let cases = [
        ("a bad checksum", flipped, CorruptMessage),
        ("fewer records than claimed", forged(None, claim_records(3)), InvalidRecord),
        ("more records than claimed", forged(None, claim_records(1)), InvalidRecord),
        ("fewer compressed records than claimed", forged(Gzip, claim_records(3)), InvalidRecord),
        ("a last offset past the records", forged(None, |batch| batch[26] = 9), InvalidRecord),
        ("bytes after the records", forged(None, |batch| batch.push(0)), InvalidRecord),
        ("a control batch", forged(None, |batch| batch[22] |= 0x20), InvalidRecord),
        ("two batches", batch::build(&["one"]).repeat(2), InvalidRecord),
    ];
    for (what, batch, code) in cases {
        assert_eq!(refusal(broker.produce(TOPIC, 0, &batch))?, code, "{what}");
    }
    assert_eq!(append(&mut broker, "good")?, 0);
    let node = node.kill()?.start()?;
    assert_eq!(node.connect()?.values(TOPIC, 0)?, ["good"]);
    Ok(())
}

#[test]
fn a_batch_that_inflates_past_the_bound_is_refused() -> Result<()> {
    let (_node, mut broker) = node_with_topic(&[])?;
    let zeros = vec![0; ottla_wire::MAX_INFLATED_BYTES];
    let bomb = batch::build_with(&[zeros], Compression::Zstd, batch::now());
    assert!(bomb.len() < 100_000, "it is not its size on the wire that is at fault");
    assert_eq!(refusal(broker.produce(TOPIC, 0, &bomb))?, ResponseError::InvalidRecord);
    assert_eq!(append(&mut broker, "good")?, 0);
    Ok(())
}

#[test]
fn a_topic_name_cannot_reach_outside_the_data_directory() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[("log.dirs", "above/data")])?;
    let absolute = node.launch.home().join("escaped").display().to_string();
    let long = "x".repeat(250);
    for name in ["..", ".", "", "../escaped", "a/b", "a\\b", "a\0b", "a\nb", &absolute, &long] {
        let invalid = ResponseError::InvalidTopicException;
        assert_eq!(refusal(broker.create_topic(name, 1, &[]))?, invalid, "{name:?}");
        let code = broker.metadata(&[name])?.topics[0].error_code;
        assert_eq!(refusal(accepted(code))?, invalid, "{name:?}");
        refusal(broker.produce(name, 0, &batch::build(&["stray"])))?;
    }
    assert_eq!(broker.topics()?, [TOPIC]);
    let launch = node.stop()?;
    assert_eq!(fs::read_dir(launch.home())?.count(), 1);
    assert_eq!(fs::read_dir(launch.home().join("above"))?.count(), 1);
    Ok(())
}

#[test]
fn the_longest_topic_name_can_be_stored_and_deleted() -> Result<()> {
    let (node, mut broker) = node_with_topic(&[])?;
    let name = "x".repeat(249);
    broker.create_topic(&name, 1, &[])?;
    broker.produce(&name, 0, &batch::build(&["kept"]))?;
    let node = node.stop()?.start()?;
    let mut broker = node.connect()?;
    assert_eq!(broker.values(&name, 0)?, ["kept"]);
    broker.delete_topic(&name)?;
    wait_until_removed(&node.launch.data(), &name)?;
    assert_eq!(append(&mut broker, "still well")?, 0);
    Ok(())
}

#[test]
fn a_client_that_is_too_old_is_named_once_however_often_it_tries() -> Result<()> {
    let (mut node, _) = node_with_topic(&[("num.shards", "3")])?;
    for _ in 0..6 {
        let mut old = node.connect()?;
        old.send_bytes(&raw_frame(ApiKey::Fetch as i16, 1, "antique\nforged line", &[0; 16]))?;
        assert!(old.is_closed_by_broker()?);
    }
    node.process.terminate()?;
    let log = node.process.log()?;
    assert_eq!(log.matches("antique").count(), 1, "{log}");
    assert!(!log.contains("\nforged line"), "{log}");
    Ok(())
}
