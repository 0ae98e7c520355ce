//! Idempotent producers: their ids, their sequences, and what a broker remembers of them.

use anyhow::Result;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{DescribeProducersRequest, InitProducerIdRequest};

use super::produce::send;
use crate::requests::{Topic, by_topic, delete_records, message, text};
use crate::session::{Session, poll};

super::cases![
    InitProducerId: producer_ids,
    Produce: sequences,
    Produce: producer_epochs,
    Produce: forgotten_producers,
    DescribeProducers: active_producers,
];

fn describe(partitions: &[(&Topic, i32, ())]) -> DescribeProducersRequest {
    let topics = by_topic(
        partitions,
        |index, ()| index,
        |topic, partition_indexes| message!(TopicRequest { name: topic.name(), partition_indexes }),
    );
    message!(DescribeProducersRequest { topics })
}

fn producer_ids(s: &mut Session) -> Result<()> {
    let plain =
        message!(InitProducerIdRequest { transactional_id: None, transaction_timeout_ms: 60_000 });
    // Kafka asks for a retry until it has its first block of ids.
    let first = poll("a producer id", || {
        Ok(Some(s.arrange(&plain)?).filter(|reply| reply.error_code == 0))
    })?
    .producer_id;
    let mut steps = vec![
        ("a new producer", plain.clone()),
        ("a negative timeout", plain.clone().with_transaction_timeout_ms(-1)),
        ("an empty transactional id", plain.clone().with_transactional_id(Some(text("").into()))),
        ("a transactional id", plain.clone().with_transactional_id(Some(text("id").into()))),
    ];
    if s.version >= 3 {
        steps.push((
            "a producer that has an id",
            plain.clone().with_producer_id(first).with_producer_epoch(0),
        ));
        steps.push(("an id without an epoch", plain.clone().with_producer_id(first)));
        steps.push(("an epoch without an id", plain.clone().with_producer_epoch(0)));
    }
    let mut seen = vec![first];
    for (step, request) in steps {
        s.ask_for(step, &request, |reply| {
            // Ids are numbered in the order in which they first show.
            if reply.producer_id.0 >= 0 && !seen.contains(&reply.producer_id) {
                seen.push(reply.producer_id);
            }
            let number = seen
                .iter()
                .position(|id| *id == reply.producer_id)
                .map_or(-1, |number| number as i64);
            reply.with_producer_id(number.into())
        })?;
    }
    Ok(())
}

/// Sends (step, producer, epoch, first sequence, records) in turn, and records the outcome.
fn play(s: &mut Session, topic: &Topic, script: &[(&str, i64, i16, i32, i32)]) -> Result<()> {
    for &(step, producer, epoch, sequence, records) in script {
        send(s, step, topic, s.batch(records).sent_by(producer, epoch, sequence).encode())?;
    }
    s.ask("the producers afterwards", &describe(&[(topic, 0, ())]))
}

fn sequences(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    let script = [
        ("the first batch", 1, 0, 0, 2),
        ("its retry", 1, 0, 0, 2),
        ("its sequence with fewer records", 1, 0, 0, 1),
        ("an overlap", 1, 0, 1, 2),
        ("a gap", 1, 0, 3, 1),
        ("the second", 1, 0, 2, 1),
        ("another producer", 2, 0, 0, 1),
        ("the third", 1, 0, 3, 1),
        ("the fourth", 1, 0, 4, 1),
        ("the fifth", 1, 0, 5, 1),
        ("a retry from five batches back", 1, 0, 0, 2),
        ("the sixth", 1, 0, 6, 1),
        ("a retry from six batches back", 1, 0, 0, 2),
        ("a stranger in mid-sequence", 3, 0, 40, 1),
        ("a stranger about to wrap", 4, 0, i32::MAX - 1, 2),
        ("wrapping between batches", 4, 0, 0, 1),
        ("wrapping inside a batch", 5, 0, i32::MAX - 1, 4),
        ("the retry of that", 5, 0, i32::MAX - 1, 4),
        ("after the wrap", 5, 0, 2, 1),
    ];
    play(s, &topic, &script)?;
    s.read_back(&topic, 0)?;

    let stamped = s.create("stamped", 1, &[("message.timestamp.type", "LogAppendTime")])?;
    play(s, &stamped, &[("a stamped batch", 1, 0, 0, 2), ("its retry", 1, 0, 0, 2)])?;

    let empty = s.create("empty", 1, &[])?;
    send(s, "a stranger on an empty log", &empty, s.batch(1).sent_by(2, 0, 7).encode())
}

fn producer_epochs(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    let script = [
        ("epoch 1", 1, 1, 0, 2),
        ("an older epoch", 1, 0, 2, 1),
        ("a newer epoch in mid-sequence", 1, 2, 2, 1),
        ("a newer epoch", 1, 3, 0, 1),
        ("a retry from the old epoch", 1, 1, 0, 2),
        ("a retry in the new epoch", 1, 3, 0, 1),
        ("the last epoch", 1, i16::MAX, 0, 1),
    ];
    play(s, &topic, &script)
}

fn forgotten_producers(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    play(s, &topic, &[("the first batch", 1, 0, 0, 2), ("the second", 1, 0, 2, 2)])?;
    s.arrange(&delete_records(&[(&topic, 0, -1)]))?;
    play(
        s,
        &topic,
        &[
            ("a retry of a deleted batch", 1, 0, 2, 2),
            ("a gap", 1, 0, 9, 1),
            ("the third", 1, 0, 4, 1),
            ("a stranger", 2, 0, 5, 1),
        ],
    )
}

fn active_producers(s: &mut Session) -> Result<()> {
    let (topic, absent) = (s.create("topic", 2, &[])?, s.absent("absent"));
    s.append(&topic, 0, &s.batch(3).sent_by(7, 2, 0))?;
    s.append(&topic, 0, &s.batch(2).sent_by(8, 0, 0).with(|batch| batch.max_timestamp = -1))?;
    s.append(&topic, 1, &s.batch(1))?;
    s.ask("with and without producers", &describe(&[(&topic, 0, ()), (&topic, 1, ())]))?;
    s.ask(
        "unknowns",
        &describe(&[
            (&topic, 2, ()),
            (&topic, -1, ()),
            (&absent, 0, ()),
            (&Topic::named("a b"), 0, ()),
        ]),
    )?;
    s.ask(
        "duplicates",
        &describe(&[(&topic, 1, ()), (&topic, 1, ()), (&absent, 0, ()), (&topic, 1, ())]),
    )?;
    s.ask("no topics", &describe(&[]))
}
