//! Writes a Fetch reply around its records, which stay where they are: in memory or in a file.

use bytes::{BufMut, Bytes};
use ottla_machine::Chunk;
use ottla_wire::{BrokerId, ErrorCode, Pieces};

use super::read::{Fetched, TopicKey, Wanted};
use super::session::Answer;
use crate::api::Call;
use crate::api::redirects::Redirects;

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
    let image = call.broker.image();
    let mut redirects = Redirects::new(call, &image);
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
                Err(error) => put_error(&mut out, call, &mut redirects, wanted, *error),
            }
        }
        out.end_struct();
    }
    put_endpoints(&mut out, &redirects);

    let mut chunks = out.finish();
    let len = i32::try_from(chunks.iter().map(Chunk::len).sum::<usize>())
        .expect("a reply is under 2 GiB");
    chunks.insert(0, Bytes::copy_from_slice(&len.to_be_bytes()).into());
    chunks
}

fn put_fetched(out: &mut Pieces<Chunk>, version: i16, read_committed: bool, fetched: &mut Fetched) {
    out.open.put_i16(0);
    put_state(out, version, fetched.high_watermark.0, fetched.log_start.0, read_committed);
    put_preferred_replica(out, version, fetched.preferred_replica);
    out.put_len(Some(fetched.records.len), 4);
    out.put_shared(fetched.records.chunks.drain(..));
    let Some((epoch, end)) = fetched.diverging else { return out.end_struct() };
    out.open.put_slice(&[1, 0, 13]); // one tagged field, with tag 0 and 13 bytes
    out.open.put_i32(epoch.0);
    out.open.put_i64(end.0);
    out.end_struct();
}

fn put_error(
    out: &mut Pieces<Chunk>,
    call: &Call,
    redirects: &mut Redirects<'_>,
    wanted: &Wanted,
    error: ErrorCode,
) {
    out.open.put_i16(call.for_version(error, 6).code());
    let is_unknown =
        matches!(error, ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopicId);
    put_state(out, call.version, -1, -1, is_unknown);
    put_preferred_replica(out, call.version, None);
    // Some clients fail on null records before they have read the error.
    out.put_len(Some(0), 4);

    let topic = wanted.find(redirects.image);
    let leader = (call.version >= 16).then(|| redirects.leader(topic, wanted.index, error));
    let Some((leader, epoch)) = leader.flatten() else { return out.end_struct() };
    out.open.put_slice(&[1, 1, 9]); // one tagged field, with tag 1 and 9 bytes
    out.open.put_i32(leader.0);
    out.open.put_i32(epoch.0);
    out.end_struct();
}

/// Ends the reply, with the addresses of the leaders that it has named.
fn put_endpoints(out: &mut Pieces<Chunk>, redirects: &Redirects<'_>) {
    let endpoints = redirects.endpoints();
    if endpoints.is_empty() {
        return out.end_struct();
    }
    let mut field = Pieces::<Bytes>::new(true);
    field.put_len(Some(endpoints.len()), 4);
    for (broker, endpoint) in endpoints {
        field.open.put_i32(broker.id.0);
        field.put_string(Some(&endpoint.host));
        field.open.put_i32(endpoint.port.into());
        field.put_string(broker.rack.as_deref());
        field.end_struct();
    }
    out.end_struct_with(0, &field.open);
}

/// What follows a partition's error. Its list of aborted transactions is null unless it
/// `lists_aborted`.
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
}

fn put_preferred_replica(out: &mut Pieces<Chunk>, version: i16, replica: Option<BrokerId>) {
    if version >= 11 {
        out.open.put_i32(BrokerId::to_wire(replica));
    }
}
