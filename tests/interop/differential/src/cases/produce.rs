//! Produce: what is stored, and what is refused with which error.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::ProduceResponse;

use crate::batch::{
    Batch, CODECS, CONTROL, DELETE_HORIZON, GZIP, LOG_APPEND_TIME, LZ4, SNAPPY, TRANSACTIONAL,
    ZSTD, raw_snappy,
};
use crate::connection::frame;
use crate::requests::{Topic, list_offsets, produce, text};
use crate::session::Session;

super::cases![
    Produce: appending,
    Produce: without_acknowledgement,
    Produce: codecs,
    Produce: recompression,
    Produce: odd_batches,
    Produce: misfit_records,
    Produce: damaged_batches,
    Produce: size_limits,
    Produce since 13: inflation,
    Produce: compacted_topics,
    Produce: timestamps,
];

pub(super) fn send(s: &mut Session, step: &str, topic: &Topic, batch: Bytes) -> Result<()> {
    s.ask(step, &produce(&[(topic, 0, batch)]))
}

fn appending(s: &mut Session) -> Result<()> {
    let (topic, absent) = (s.create("topic", 3, &[])?, s.absent("absent"));
    let strict = s.create("strict", 1, &[("min.insync.replicas", "2")])?;
    let batch = s.batch(2).encode();
    let to = |places: &[(&Topic, i32)]| {
        produce(
            &places.iter().map(|&(topic, index)| (topic, index, batch.clone())).collect::<Vec<_>>(),
        )
    };
    for acks in [-1, 1, 2, -2] {
        s.ask(
            &format!("acks={acks}"),
            &to(&[(&topic, 0), (&topic, 1), (&strict, 0), (&absent, 0)]).with_acks(acks),
        )?;
    }
    s.ask("unknown partitions", &to(&[(&topic, 3), (&topic, 2), (&topic, -1)]))?;
    s.ask("a bad name", &to(&[(&Topic::named("a b"), 0)]))?;
    s.ask("the metadata log", &to(&[(&Topic::named("__cluster_metadata"), 0)]))?;
    s.ask("the null id", &to(&[(&Topic { id: uuid::Uuid::nil(), ..absent.clone() }, 0)]))?;
    s.ask("a topic twice", &to(&[(&topic, 0), (&strict, 0), (&topic, 1)]))?;
    s.ask(
        "a transactional id on a plain batch",
        &to(&[(&topic, 0)]).with_transactional_id(Some(text("id").into())),
    )?;
    s.ask("no topics", &to(&[]))?;
    let mut request = to(&[(&topic, 0)]);
    request.topic_data[0].partition_data.clear();
    s.ask("no partitions", &request)?;
    s.read_back(&topic, 0)?;
    s.read_back(&topic, 2)?;
    s.ask(
        "a partition twice",
        &produce(&[(&topic, 2, s.batch(3).encode()), (&topic, 2, s.batch(4).encode())]),
    )
}

fn without_acknowledgement(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    let (good, bad) = (s.batch(1).encode(), s.batch(1).with(|batch| batch.count = 2).encode());
    for (step, batches) in [
        ("a good batch", vec![(&topic, 0, good.clone())]),
        ("a bad batch", vec![(&topic, 0, bad)]),
        ("an unknown topic", vec![(&s.absent("absent"), 0, good.clone())]),
        ("a known and an unknown partition", vec![(&topic, 0, good.clone()), (&topic, 1, good)]),
    ] {
        let request = s.encode(&produce(&batches).with_acks(0))?;
        s.send_bytes(step, &frame(&request))?;
    }
    s.append(&topic, 0, &s.batch(1))?;
    s.read_back(&topic, 0)
}

fn codecs(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    for (name, codec) in CODECS {
        send(s, name, &topic, s.batch(3).compressed(codec).encode())?;
        send(
            s,
            &format!("{name}, in several blocks"),
            &topic,
            s.batch(3).padded(100_000).compressed(codec).encode(),
        )?;
    }
    let batch = s.batch(3).compressed(SNAPPY);
    send(
        s,
        "snappy without frames",
        &topic,
        batch.encode_around(&raw_snappy(&batch.plain_records())),
    )?;
    for (name, codec) in [("gzip", GZIP), ("zstd", ZSTD)] {
        let batch = s.batch(3).compressed(codec);
        let pieces: Vec<_> =
            batch.plain_records().chunks(40).flat_map(|piece| batch.compress(piece)).collect();
        send(s, &format!("{name}, in several frames"), &topic, batch.encode_around(&pieces))?;
    }
    s.read_back(&topic, 0)
}

fn recompression(s: &mut Session) -> Result<()> {
    for (target, _) in CODECS {
        let topic = s.create(target, 1, &[("compression.type", target)])?;
        for (sequence, (source, codec)) in (0..).step_by(3).zip(CODECS) {
            send(
                s,
                &format!("{source} to {target}"),
                &topic,
                s.batch(3).compressed(codec).sent_by(1, 0, sequence).encode(),
            )?;
        }
        s.read_back(&topic, 0)?;
    }
    Ok(())
}

type Edit = fn(&mut Batch);

/// Each is applied to a valid batch of three records. Kafka accepts some of the results.
const ODDITIES: &[(&str, Edit)] = &[
    ("null keys and values", |b| (b.records[0].key, b.records[1].value) = (None, None)),
    ("a base offset", |b| b.base_offset = 5),
    ("a leader epoch", |b| b.leader_epoch = 7),
    ("magic 1", |b| b.magic = 1),
    ("magic 3", |b| b.magic = 3),
    ("magic -1", |b| b.magic = -1),
    ("codec 7", |b| b.attributes |= 7),
    ("unused attributes", |b| b.attributes |= 0x100),
    ("a control batch", |b| b.attributes |= CONTROL),
    ("a transactional batch", |b| *b = b.clone().compressed(TRANSACTIONAL).sent_by(9, 0, 0)),
    ("a delete horizon", |b| b.attributes |= DELETE_HORIZON),
    ("marked with the log's time", |b| b.attributes |= LOG_APPEND_TIME),
    ("no greatest timestamp", |b| b.max_timestamp = -1),
    ("too great a greatest timestamp", |b| b.max_timestamp += 1000),
    ("no records", |b| (b.records, b.count, b.last_offset_delta) = (Vec::new(), 0, -1)),
    ("a negative count", |b| (b.count, b.last_offset_delta) = (-1, -2)),
    ("a last offset that disagrees with the count", |b| b.last_offset_delta = 5),
    ("more records than counted", |b| (b.count, b.last_offset_delta) = (2, 1)),
    ("fewer records than counted", |b| (b.count, b.last_offset_delta) = (4, 3)),
    ("a huge count", |b| (b.count, b.last_offset_delta) = (i32::MAX, i32::MAX - 1)),
    ("a null header key", |b| b.records[1].headers[0].0 = None),
    ("a header key that is not UTF-8", |b| b.records[1].headers[0].0 = Some(vec![0xff])),
    ("a producer without a sequence", |b| (b.producer_id, b.producer_epoch) = (10, 0)),
    ("a producer without an epoch", |b| (b.producer_id, b.base_sequence) = (11, 0)),
    ("a sequence without a producer", |b| b.base_sequence = 4),
    ("a negative producer", |b| (b.producer_id, b.producer_epoch, b.base_sequence) = (-5, 0, 0)),
];

/// Faults inside the records, of which Kafka notices only some.
const MISFITS: &[(&str, Edit)] = &[
    ("a gap in the offsets", |b| b.records[1].offset_delta = 2),
    ("a record shorter than it says", |b| b.records[1].length_error = 1),
    ("a record longer than it says", |b| b.records[1].length_error = -1),
    ("a record of negative length", |b| b.records[1].length_error = -1000),
    ("a record that runs past the batch", |b| b.records[2].length_error = 1000),
];

/// Only the error is compared, since the offsets depend on what was accepted before.
fn misfit_records(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    for (name, codec) in [("uncompressed", 0), ("lz4", LZ4)] {
        for (misfit, edit) in MISFITS {
            let request = produce(&[(&topic, 0, s.batch(3).compressed(codec).with(edit).encode())]);
            s.ask_for(&format!("{misfit}, {name}"), &request, error_code)?;
        }
    }
    Ok(())
}

fn error_code(reply: ProduceResponse) -> i16 {
    reply.responses[0].partition_responses[0].error_code
}

fn odd_batches(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    for (name, codec) in [("uncompressed", 0), ("lz4", LZ4)] {
        for (oddity, edit) in ODDITIES {
            send(
                s,
                &format!("{oddity}, {name}"),
                &topic,
                s.batch(3).compressed(codec).with(edit).encode(),
            )?;
        }
    }
    s.read_back(&topic, 0)
}

fn damaged_batches(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 2, &[])?;
    let good = s.batch(3).encode();
    let patched =
        |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    for (step, batch) in [
        ("a bad CRC", patched(good.len() - 2, b"?")),
        ("no bytes", Vec::new()),
        ("less than a length", good[..11].to_vec()),
        ("less than a header", good[..40].to_vec()),
        ("a byte short", good[..good.len() - 1].to_vec()),
        ("a length below any header's", patched(8, &5_i32.to_be_bytes())),
        ("a length below this header's", patched(8, &30_i32.to_be_bytes())[..42].to_vec()),
        ("a negative length", patched(8, &[0xff; 4])),
        ("a huge length", patched(8, &i32::MAX.to_be_bytes())),
        ("two batches", good.repeat(2)),
        ("a batch and a half", [&good[..], &good[..70]].concat()),
        ("a batch and a few bytes", [&good[..], &[0; 5]].concat()),
    ] {
        send(s, step, &topic, batch.into())?;
    }
    for (name, codec) in CODECS {
        let batch = s.batch(3).compressed(codec);
        let packed = batch.compress(&batch.plain_records());
        let padded = batch.compress(&[batch.plain_records(), vec![0]].concat());
        send(s, &format!("{name} that is noise"), &topic, batch.encode_around(&[0x55; 40]))?;
        send(
            s,
            &format!("{name} cut in half"),
            &topic,
            batch.encode_around(&packed[..packed.len() / 2]),
        )?;
        send(
            s,
            &format!("{name} with a byte after the records"),
            &topic,
            batch.encode_around(&padded),
        )?;
    }
    s.ask(
        "a bad batch beside a good one",
        &produce(&[(&topic, 0, patched(30, b"?").into()), (&topic, 1, good.clone())]),
    )?;
    s.read_back(&topic, 0)
}

fn size_limits(s: &mut Session) -> Result<()> {
    let limit = s.batch(1).padded(1000).encode().len().to_string();
    let small = s.create("small", 1, &[("max.message.bytes", &limit)])?;
    send(s, "at the limit", &small, s.batch(1).padded(1000).encode())?;
    send(s, "a byte above the limit", &small, s.batch(1).padded(1001).encode())?;
    send(
        s,
        "below the limit while compressed",
        &small,
        s.batch(1).padded(9000).compressed(GZIP).encode(),
    )?;
    let inflating = s.create(
        "inflating",
        1,
        &[("max.message.bytes", &limit), ("compression.type", "uncompressed")],
    )?;
    send(
        s,
        "above the limit once stored",
        &inflating,
        s.batch(1).padded(9000).compressed(GZIP).encode(),
    )?;

    let large = s.batch(1).padded(1_100_000).encode();
    let plain = s.create("plain", 1, &[])?;
    send(s, "above the default limit", &plain, large.clone())?;
    let narrow =
        s.create("narrow", 1, &[("max.message.bytes", "2000000"), ("segment.bytes", "1048576")])?;
    send(s, "larger than a segment", &narrow, large)
}

fn inflation(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    let batch = s.batch(1).padded(65 << 20).compressed(ZSTD).encode();
    s.ask_for("65 MiB of zeroes", &produce(&[(&topic, 0, batch)]), error_code)
}

fn compacted_topics(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[("cleanup.policy", "compact")])?;
    for (name, codec) in [("uncompressed", 0), ("gzip", GZIP)] {
        let batch = s.batch(4).compressed(codec);
        send(
            s,
            &format!("a tombstone, {name}"),
            &topic,
            batch.clone().with(|b| b.records[0].value = None).encode(),
        )?;
        send(
            s,
            &format!("an empty key, {name}"),
            &topic,
            batch.clone().with(|b| b.records[0].key = Some(Vec::new())).encode(),
        )?;
        send(
            s,
            &format!("no keys, {name}"),
            &topic,
            batch.with(|b| (b.records[1].key, b.records[3].key) = (None, None)).encode(),
        )?;
    }
    s.read_back(&topic, 0)
}

fn timestamps(s: &mut Session) -> Result<()> {
    const DAY_MS: i64 = 86_400_000;
    let bounded = s.create("bounded", 1, &[("message.timestamp.before.max.ms", "86400000")])?;
    let stamped = s.create("stamped", 1, &[("message.timestamp.type", "LogAppendTime")])?;
    let both = s.create(
        "both",
        1,
        &[("message.timestamp.type", "LogAppendTime"), ("compression.type", "lz4")],
    )?;
    for (name, codec) in [("uncompressed", 0), ("gzip", GZIP)] {
        for (step, batch) in [
            ("out of order", Batch::new(s.past(0), [0, 9, -9])),
            ("too old", Batch::new(s.past(0), [0, -2 * DAY_MS, 1])),
            ("too new", Batch::new(s.past(0), [0, DAY_MS, DAY_MS])),
            ("no timestamp", Batch::new(-1, [0])),
        ] {
            let batch = batch.compressed(codec).encode();
            s.ask(
                &format!("{step}, {name}"),
                &produce(&[
                    (&bounded, 0, batch.clone()),
                    (&stamped, 0, batch.clone()),
                    (&both, 0, batch),
                ]),
            )?;
        }
    }
    s.ask(
        "looking up by time",
        &list_offsets(&[(&stamped, 0, s.past(100)), (&both, 0, s.past(100))]),
    )?;
    for (name, codec) in [("uncompressed", 0), ("gzip", GZIP)] {
        let batch = Batch::new(-7, [0]).compressed(codec).encode();
        let request = produce(&[(&bounded, 0, batch.clone()), (&stamped, 0, batch)]);
        s.ask(&format!("a negative timestamp, {name}"), &request)?;
    }
    [&bounded, &stamped, &both].iter().try_for_each(|topic| s.read_back(topic, 0))?;
    send(s, "recompressing a negative timestamp", &both, Batch::new(-7, [0]).encode())
}
