//! One pass over the partitions of a fetch.

use std::rc::Rc;
use std::sync::Arc;

use ottla_replication::{Leader, error_code};
use ottla_storage::{Read, ReadLimits, Records};
use ottla_wire::{ErrorCode, LeaderEpoch, Offset};
use uuid::Uuid;

use super::Outcome;
use crate::broker::Broker;
use crate::routing::{self, Route};

/// One partition of a fetch.
#[derive(Clone)]
pub(super) struct Wanted {
    pub(super) topic: TopicKey,
    pub(super) index: i32,
    pub(super) position: Position,
}

/// Version 13 went from names to ids.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum TopicKey {
    Name(Arc<str>),
    Id(Uuid),
}

#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) offset: Offset,
    pub(super) max_bytes: usize,
    pub(super) current_epoch: Option<LeaderEpoch>,
    /// Of the record before the offset.
    pub(super) last_fetched_epoch: Option<LeaderEpoch>,
}

pub(super) struct Fetched {
    pub(super) route: Route,
    pub(super) high_watermark: Offset,
    pub(super) log_start: Offset,
    /// The client has read records that the log no longer holds, from this epoch's end on.
    pub(super) diverging: Option<(LeaderEpoch, Offset)>,
    pub(super) records: Records,
}

/// Gives at most `max_bytes` in all, but always the first batch that there is.
pub(super) async fn all(broker: &Rc<Broker>, wanted: &[Wanted], max_bytes: usize) -> Vec<Outcome> {
    let image = broker.image();
    let question = |wanted: &Wanted| {
        let topic = match &wanted.topic {
            TopicKey::Name(name) => routing::by_name(&image, name),
            TopicKey::Id(id) => routing::by_id(&image, *id),
        };
        broker.route(topic, wanted.index).map(|route| (route, (route, wanted.position)))
    };
    let mut allowance = Allowance { bytes_left: max_bytes, is_untouched: true };
    let read =
        move |leader: Rc<Leader>, (route, position)| allowance.read(&leader, route, position);
    let mut outcomes = broker.ask_leaders(wanted.iter().map(question).collect(), read).await;

    // Each shard has read as if it were alone.
    let mut total = 0;
    for (outcome, wanted) in outcomes.iter_mut().zip(wanted) {
        let Ok(Fetched { records, .. }) = outcome else { continue };
        let limit = wanted.position.max_bytes.min(max_bytes.saturating_sub(total));
        if total > 0 && records.len > limit {
            *records = Records { has_more: true, ..Records::default() };
        }
        total += records.len;
    }
    outcomes
}

/// What is left of a fetch's bytes.
#[derive(Clone)]
struct Allowance {
    bytes_left: usize,
    is_untouched: bool,
}

impl Allowance {
    /// Reads from the disk all start before any ends, so each is charged the most that it may give.
    fn read(
        &mut self,
        leader: &Leader,
        route: Route,
        position: Position,
    ) -> impl Future<Output = Outcome> + use<> {
        let (high_watermark, log_start) = (leader.high_watermark(), leader.log().start());
        let limits = ReadLimits {
            end: high_watermark,
            max_bytes: position.max_bytes.min(self.bytes_left),
            oversize_first: self.is_untouched,
        };
        let started = check(leader, position).and_then(|diverging| match diverging {
            Some(_) => Ok((diverging, Read::Ready(Records::default()))),
            None => Ok((None, leader.log().read(position.offset, limits).map_err(error_code)?)),
        });
        match &started {
            Ok((_, Read::Ready(Records { len: 0, .. }))) | Err(_) => {}
            Ok((
                _,
                Read::Ready(Records { len: bytes, .. }) | Read::Started { max_bytes: bytes, .. },
            )) => {
                self.bytes_left = self.bytes_left.saturating_sub(*bytes);
                self.is_untouched = false;
            }
        }
        async move {
            let (diverging, read) = started?;
            let records = match read {
                Read::Ready(records) => records,
                Read::Started { records, .. } => records.await.map_err(error_code)?,
            };
            Ok(Fetched { route, high_watermark, log_start, diverging, records })
        }
    }
}

/// Says where the client's history parts from the log's, if it does.
fn check(leader: &Leader, position: Position) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
    leader.check(position.current_epoch)?;
    let Some(last_fetched) = position.last_fetched_epoch else { return Ok(None) };
    let (epoch, end) = (leader.end_of_epoch(last_fetched))
        .filter(|_| position.offset >= leader.log().start())
        .ok_or(ErrorCode::OffsetOutOfRange)?;
    Ok((epoch < last_fetched || end < position.offset).then_some((epoch, end)))
}
