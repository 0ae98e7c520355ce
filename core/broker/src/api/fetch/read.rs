//! One pass over the partitions of a fetch.

use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use ottla_cluster::Image;
use ottla_replication::{Leader, error_code};
use ottla_storage::{Read, ReadLimits, Records};
use ottla_wire::{ErrorCode, LeaderEpoch, Offset};
use uuid::Uuid;

use super::Outcome;
use crate::broker::Broker;
use crate::routing::{self, Lookup, Route};

/// One partition of a fetch.
#[derive(Clone)]
pub(super) struct Wanted {
    pub(super) topic: TopicKey,
    /// The name of the topic that had the key's id when the partition was first asked for.
    pub(super) name_of_id: Option<Arc<str>>,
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

impl Wanted {
    /// A session that outlives its topic is told whether another has taken the name.
    pub(super) fn find<'a>(&self, image: &'a Image) -> Lookup<'a> {
        match &self.topic {
            TopicKey::Name(name) => routing::by_name(image, name),
            TopicKey::Id(id) => routing::by_id(image, *id).or_else(|unknown| {
                let successor = routing::by_name(image, self.name_of_id.as_ref().ok_or(unknown)?)?;
                Err(match (0..successor.partitions.len() as i32).contains(&self.index) {
                    true => ErrorCode::InconsistentTopicId,
                    false => ErrorCode::UnknownTopicOrPartition,
                })
            }),
        }
    }
}

/// Gives at most `max_bytes` in all, but always the first batch that there is.
pub(super) async fn all(broker: &Rc<Broker>, wanted: &[Wanted], max_bytes: usize) -> Vec<Outcome> {
    let whole = Allowance { bytes_left: max_bytes, is_untouched: true };
    let mut outcomes = by_shard(broker, wanted, whole).await;

    // Each shard has read as if it were alone. The first partition that is too much is read again,
    // to fill the reply.
    let (mut total, mut is_filled) = (0, false);
    for (outcome, wanted) in outcomes.iter_mut().zip(wanted) {
        let Ok(Fetched { records, .. }) = outcome else { continue };
        let limit = wanted.position.max_bytes.min(max_bytes.saturating_sub(total));
        if total > 0 && records.len > limit {
            *records = Records { has_more: true, ..Records::default() };
            if !is_filled && (1..wanted.position.max_bytes).contains(&limit) {
                let rest = Allowance { bytes_left: limit, is_untouched: false };
                *outcome = by_shard(broker, slice::from_ref(wanted), rest).await.remove(0);
                is_filled = true;
            }
        }
        total += outcome.as_ref().map_or(0, |fetched| fetched.records.len);
    }
    outcomes
}

/// Each shard gets the whole allowance.
async fn by_shard(
    broker: &Rc<Broker>,
    wanted: &[Wanted],
    mut allowance: Allowance,
) -> Vec<Outcome> {
    let image = broker.image();
    let question = |wanted: &Wanted| {
        let route = broker.route(wanted.find(&image), wanted.index)?;
        Ok((route, (route, wanted.position)))
    };
    let read =
        move |leader: Rc<Leader>, (route, position)| allowance.read(&leader, route, position);
    broker.ask_leaders(wanted.iter().map(question).collect(), read).await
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
