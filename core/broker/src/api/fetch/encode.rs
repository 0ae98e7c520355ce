//! Writes a Fetch reply around its records, which stay where they are: in memory or in a file.

use bytes::{BufMut, Bytes};
use ottla_machine::Chunk;
use ottla_wire::{ErrorCode, Pieces};

use super::Outcome;
use super::read::TopicKey;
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
            put_partition(&mut out, call, read_committed, outcome);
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

fn put_partition(
    out: &mut Pieces<Chunk>,
    call: &Call,
    read_committed: bool,
    outcome: &mut Outcome,
) {
    out.open.put_i16(outcome.as_ref().err().map_or(0, |error| call.for_version(*error, 6).code()));
    let fetched = outcome.as_mut().ok();
    let (high_watermark, log_start) = fetched
        .as_ref()
        .map_or((-1, -1), |fetched| (fetched.high_watermark.0, fetched.log_start.0));
    out.open.put_i64(high_watermark);
    out.open.put_i64(high_watermark); // the last stable offset, since no transaction is ever open
    if call.version >= 5 {
        out.open.put_i64(log_start);
    }
    out.put_len((read_committed && fetched.is_some()).then_some(0), 4); // aborted transactions
    if call.version >= 11 {
        out.open.put_i32(-1); // preferred replica
    }
    // Some clients fail on null records before they have read the error.
    let Some(fetched) = fetched else {
        out.put_len(Some(0), 4);
        return out.end_struct();
    };
    out.put_len(Some(fetched.records.len), 4);
    out.put_shared(fetched.records.chunks.drain(..));
    let Some((epoch, end)) = fetched.diverging else { return out.end_struct() };
    out.open.put_slice(&[1, 0, 13]); // one tagged field, with tag 0 and 13 bytes
    out.open.put_i32(epoch.0);
    out.open.put_i64(end.0);
    out.end_struct();
}
