//! Fetch: read from each partition's shard, and wait for more if that is too little.

mod encode;
mod read;
mod session;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use ottla_machine::{Instant, probe};
use ottla_wire::{ErrorCode, WireError, decode_body};

use self::read::{Fetched, Reader, Wanted};
pub(crate) use self::session::FetchSessions;
use super::{Call, Reply, Started, reads_committed};
use crate::broker::Broker;
use crate::watch;

type Outcome = Result<Fetched, ErrorCode>;

pub(super) fn start(call: Call, body: Bytes) -> Result<Started, WireError> {
    let request = decode_body(body, call.version)?;
    Ok(Started { may_overlap: false, reply: Box::pin(handle(call, request)) })
}

async fn handle(call: Call, request: FetchRequest) -> Reply {
    let terms = Terms::of(&call, &request);
    let read_committed = reads_committed(request.isolation_level) == Ok(true);
    let answer = async {
        let round = session::begin(&call, request).await?;
        let outcomes = match terms {
            Ok(terms) => poll(&call.broker, terms, &round.wanted).await,
            Err(error) => round.wanted.iter().map(|_| Err(error)).collect(),
        };
        session::finish(&call, round, outcomes).await
    };
    Ok(encode::response(&call, read_committed, answer.await))
}

/// How much a fetch wants, by when, and from whom.
struct Terms {
    deadline: Instant,
    min_bytes: usize,
    max_bytes: usize,
    reader: Reader,
}

impl Terms {
    /// An error is that of every partition.
    fn of(call: &Call, request: &FetchRequest) -> Result<Terms, ErrorCode> {
        reads_committed(request.isolation_level)?;
        // Ottla's followers do not fetch.
        if request.replica_id.0.max(request.replica_state.replica_id.0) >= 0 {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        let limit = call.broker.config().fetch_max_bytes;
        let wait = Duration::from_millis(request.max_wait_ms.max(0) as u64);
        let heeds_rack = call.broker.node().cluster.reads_by_rack && !request.rack_id.is_empty();
        Ok(Terms {
            deadline: call.broker.io.now() + wait,
            min_bytes: (request.min_bytes.max(0) as usize).min(limit),
            max_bytes: (request.max_bytes.max(0) as usize).min(limit),
            reader: Reader { rack: heeds_rack.then(|| request.rack_id.as_str().into()) },
        })
    }
}

/// Reads until there is enough to answer with, or the client's wait is over.
async fn poll(broker: &Rc<Broker>, terms: Terms, wanted: &[Wanted]) -> Vec<Outcome> {
    let Terms { deadline, min_bytes, max_bytes, reader } = terms;
    loop {
        let outcomes = read::all(broker, &reader, wanted, max_bytes).await;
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
        Ok(fetched) => fetched.records.has_more || fetched.is_diverted(),
        Err(_) => true,
    };
    let bytes: usize = outcomes.iter().flatten().map(|fetched| fetched.records.len).sum();
    outcomes.is_empty() || bytes >= min_bytes || outcomes.iter().any(must_act)
}
