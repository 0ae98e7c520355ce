//! Writes a Fetch reply around its records, which stay where they are: in memory or in a file.

use bytes::{BufMut, Bytes};
use ottla_machine::Chunk;
use ottla_wire::{BrokerId, ErrorCode, Pieces};

use super::read::{Fetched, TopicKey, Wanted};
use super::session::Answer;
use crate::api::Call;

pub(super) fn response(
    call: &Call,
    read_committed: bool,
    answer: Result<Answer, ErrorCode>,
) -> Vec<Chunk> {
    let mut out = Pieces::new(call.version >= 12);
    out.open.put_i32(call.correlation_id);
    out.end_struct();
    out.open.put_i32(0); // throttle time
    let error = answer.as_ref().err().map_or(0, ErrorCode::code);
    let (session, mut partitions) = answer.unwrap_or_default();
    if call.version >= 7 {
        out.open.put_i16(error);
        out.open.put_i32(session);
    }
    out.put_len(Some(partitions.chunk_by(|(a, _), (b, _)| a.topic == b.topic).count()), 4);
    for topic in partitions.chunk_by_mut(|(a, _), (b, _)| a.topic == b.topic) {
        match &topic[0].0.topic {
            TopicKey::Name(name) => out.put_string(Some(name)),
            TopicKey::Id(id) => out.open.put_slice(id.as_bytes()),
        }
        out.put_len(Some(topic.len()), 4);
        for (wanted, outcome) in topic {
            out.open.put_i32(wanted.index);
            match outcome {
                Ok(fetched) => put_fetched(&mut out, call.version, read_committed, fetched),
                Err(error) => put_error(&mut out, call, wanted, *error),
            }
        }
        out.end_struct();
    }
    out.end_struct();

    let mut chunks = out.finish();
    let len = i32::try_from(chunks.iter().map(Chunk::len).sum::<usize>())
        .expect("a reply is under 2 GiB");
    chunks.insert(0, Bytes::copy_from_slice(&len.to_be_bytes()).into());
    chunks
}

fn put_fetched(out: &mut Pieces<Chunk>, version: i16, read_committed: bool, fetched: &mut Fetched) {
    out.open.put_i16(0);
    put_state(out, version, fetched.high_watermark.0, fetched.log_start.0, read_committed);
    out.put_len(Some(fetched.records.len), 4);
    out.put_shared(fetched.records.chunks.drain(..));
    let Some((epoch, end)) = fetched.diverging else { return out.end_struct() };
    out.open.put_slice(&[1, 0, 13]); // one tagged field, with tag 0 and 13 bytes
    out.open.put_i32(epoch.0);
    out.open.put_i64(end.0);
    out.end_struct();
}

fn put_error(out: &mut Pieces<Chunk>, call: &Call, wanted: &Wanted, error: ErrorCode) {
    out.open.put_i16(call.for_version(error, 6).code());
    let is_unknown =
        matches!(error, ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopicId);
    put_state(out, call.version, -1, -1, is_unknown);
    // Some clients fail on null records before they have read the error.
    out.put_len(Some(0), 4);

    let is_misdirected =
        matches!(error, ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch);
    let image = call.broker.image();
    let partition = (wanted.find(&image).ok())
        .filter(|_| is_misdirected && call.version >= 16)
        .and_then(|topic| topic.partitions.get(wanted.index as usize));
    let Some(partition) = partition else { return out.end_struct() };
    out.open.put_slice(&[1, 1, 9]); // one tagged field, with tag 1 and 9 bytes
    out.open.put_i32(BrokerId::to_wire(partition.leader));
    out.open.put_i32(partition.leader_epoch.0);
    out.end_struct();
}

/// What lies between a partition's error and its records. Its list of aborted transactions is null
/// unless it `lists_aborted`.
fn put_state(
    out: &mut Pieces<Chunk>,
    version: i16,
    high_watermark: i64,
    log_start: i64,
    lists_aborted: bool,
) {
    out.open.put_i64(high_watermark);
    out.open.put_i64(high_watermark); // the last stable offset, since no transaction is ever open
    if version >= 5 {
        out.open.put_i64(log_start);
    }
    out.put_len(lists_aborted.then_some(0), 4);
    if version >= 11 {
        out.open.put_i32(-1); // preferred replica
    }
}
