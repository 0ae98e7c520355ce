//! The order of replies, and reading from far behind.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::{FetchRequest, MetadataRequest, ProduceRequest};
use ottla_tests::{
    Connection, FETCH_VERSION, Node, PRODUCE_VERSION, acknowledgements, batch, frame,
    produce_request, wait,
};

use crate::{TOPIC, append, node_with_topic};

fn request_with(partition: i32, value: impl AsRef<[u8]>) -> ProduceRequest {
    produce_request(TOPIC, [(partition, Bytes::from(batch::build(&[value])))])
}

#[test]
fn pipelined_requests_are_applied_and_answered_in_order() -> Result<()> {
    let node = Node::start(&[("num.shards", "3")])?;
    let mut broker = node.connect()?;
    broker.create_topic(TOPIC, 6, &[])?;
    broker.create_topic("silent", 1, &[])?;
    // The first has to wait, and among the rest the quick come after the slow.
    broker.send(&Connection::fetch_request("silent", [(0, 0)]), FETCH_VERSION)?;
    let value = |index: i32| vec![index as u8; if index % 5 == 0 { 100_000 } else { 10 }];
    for index in 0..60 {
        broker.send(&request_with(index % 6, value(index)), PRODUCE_VERSION)?;
        broker.send(&MetadataRequest::default(), 12)?;
    }

    broker.receive::<FetchRequest>(FETCH_VERSION)?;
    for index in 0..60 {
        let offsets = acknowledgements(broker.receive::<ProduceRequest>(PRODUCE_VERSION)?)?;
        assert_eq!(offsets, [(index % 6, i64::from(index / 6))]);
        broker.receive::<MetadataRequest>(12)?;
    }
    for partition in 0..6 {
        let sent: Vec<_> = (partition..60).step_by(6).map(value).collect();
        assert!(broker.values(TOPIC, partition)? == sent, "partition {partition}");
    }
    Ok(())
}

#[test]
fn acks_0_gets_no_reply_and_keeps_its_place_in_the_order() -> Result<()> {
    let (_node, mut broker) = node_with_topic(&[])?;
    let mut unanswered = frame(&request_with(0, "first").with_acks(0), PRODUCE_VERSION)?;
    unanswered[8..12].fill(0xff);
    broker.send_bytes(&unanswered)?;
    assert_eq!(append(&mut broker, "second")?, 1);
    assert_eq!(broker.values(TOPIC, 0)?, ["first", "second"]);
    Ok(())
}

#[test]
fn a_waiting_fetch_is_answered_when_min_bytes_have_arrived() -> Result<()> {
    let (node, mut producer) = node_with_topic(&[("num.shards", "2")])?;
    let mut consumer = node.connect()?;
    // It would wait for longer than the connection does.
    let wait_ms = 2 * wait::PATIENCE.as_millis() as i32;
    let request = Connection::fetch_request(TOPIC, [(0, 0)]);
    consumer.send(&request.with_max_wait_ms(wait_ms).with_min_bytes(1500), FETCH_VERSION)?;
    append(&mut producer, [1; 1000])?;
    append(&mut producer, [2; 1000])?;
    let response = consumer.receive::<FetchRequest>(FETCH_VERSION)?;
    let fetched = response.responses[0].partitions[0].records.clone();
    assert_eq!(batch::records(fetched.unwrap_or_default())?.len(), 2);
    Ok(())
}

#[test]
fn a_reader_far_behind_the_cache_gets_every_record_from_any_offset() -> Result<()> {
    let settings = [("memory.budget.bytes", "16777216"), ("log.segment.bytes", "4194304")];
    let (node, mut broker) = node_with_topic(&settings)?;
    let value = |offset: i64| offset.to_be_bytes().repeat(1024);
    let mut end = 0;
    for count in [1, 7, 100].repeat(25) {
        let values: Vec<_> = (end..end + count).map(value).collect();
        assert_eq!(broker.produce(TOPIC, 0, &batch::build(&values))?, end);
        end += count;
    }

    let check = |node: &Node| -> Result<()> {
        let mut broker = node.connect()?;
        assert!(broker.values(TOPIC, 0)?.into_iter().eq((0..end).map(value)));
        for offset in (0..end).step_by(271) {
            let fetched = broker.fetch(TOPIC, [(0, offset)])?.remove(0).records;
            let (first, _) = batch::split(fetched.unwrap_or_default())?[0];
            assert!((first.base_offset.0..first.next_offset().0).contains(&offset), "{first:?}");
        }
        Ok(())
    };
    check(&node)?;
    check(&node.stop()?.start()?)
}
