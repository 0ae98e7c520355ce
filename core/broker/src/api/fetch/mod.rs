//! Fetch: read from each partition's shard, and wait for more if that is too little.

mod encode;
mod read;
mod session;

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use ottla_machine::probe;
use ottla_wire::{ErrorCode, WireError, decode_body};

use self::read::{Fetched, Wanted};
pub(crate) use self::session::FetchSessions;
use super::{Call, Reply, Started};
use crate::watch;

type Outcome = Result<Fetched, ErrorCode>;

const READ_COMMITTED: i8 = 1;

pub(super) fn start(call: Call, body: Bytes) -> Result<Started, WireError> {
    let request = decode_body(body, call.version)?;
    Ok(Started { may_overlap: false, reply: Box::pin(handle(call, request)) })
}

async fn handle(call: Call, request: FetchRequest) -> Reply {
    let sessions = &call.broker.fetch_sessions;
    let answer = async {
        let round = sessions.begin(&call, &request)?;
        let outcomes = poll(&call, &request, &round.wanted).await;
        sessions.finish(round, outcomes)
    };
    Ok(encode::response(&call, request.isolation_level == READ_COMMITTED, answer.await))
}

/// Reads until there is enough to answer with, or the client's wait is over.
async fn poll(call: &Call, request: &FetchRequest, wanted: &[Wanted]) -> Vec<Outcome> {
    let broker = &call.broker;
    let deadline = broker.io.now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    let max_bytes = (request.max_bytes.max(0) as usize).min(broker.config().fetch_max_bytes);
    let min_bytes = (request.min_bytes.max(0) as usize).min(broker.config().fetch_max_bytes);
    // A partition has no replica but its leader.
    if request.replica_id.0.max(request.replica_state.replica_id.0) >= 0 {
        return wanted.iter().map(|_| Err(ErrorCode::NotLeaderOrFollower)).collect();
    }
    loop {
        let outcomes = read::all(broker, wanted, max_bytes).await;
        if is_enough(&outcomes, min_bytes) || broker.io.now() >= deadline {
            return outcomes;
        }
        probe!("fetch waits");
        let seen = outcomes.iter().flatten().map(|fetched| (fetched.route, fetched.high_watermark));
        if broker.io.before(deadline, watch::any_change(broker, seen)).await.is_none() {
            return outcomes;
        }
    }
}

/// Waiting helps only a client that has been given all there is, and nothing else to act on.
fn is_enough(outcomes: &[Outcome], min_bytes: usize) -> bool {
    let must_act = |outcome: &Outcome| match outcome {
        Ok(fetched) => fetched.records.has_more || fetched.diverging.is_some(),
        Err(_) => true,
    };
    let bytes: usize = outcomes.iter().flatten().map(|fetched| fetched.records.len).sum();
    outcomes.is_empty() || bytes >= min_bytes || outcomes.iter().any(must_act)
}
