//! One pass over the partitions of a fetch.

use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use ottla_cluster::Image;
use ottla_replication::{Leader, Replica, error_code};
use ottla_storage::{Read, ReadLimits, Records};
use ottla_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset};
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

/// Which replicas a client can be served by.
#[derive(Clone)]
pub(super) struct Reader {
    /// Its own, if this broker sends consumers to the replicas in theirs. Only then does a follower
    /// serve it, since one that is out of touch may still hold records that have been deleted.
    pub(super) rack: Option<Arc<str>>,
}

pub(super) struct Fetched {
    pub(super) route: Route,
    pub(super) high_watermark: Offset,
    pub(super) log_start: Offset,
    /// The client has read records that the log no longer holds, from this epoch's end on.
    pub(super) diverging: Option<(LeaderEpoch, Offset)>,
    /// The client is to ask this follower instead.
    pub(super) preferred_replica: Option<BrokerId>,
    pub(super) records: Records,
}

impl Fetched {
    /// Whether the client must do something else before it gets records.
    pub(super) fn is_diverted(&self) -> bool {
        self.diverging.is_some() || self.preferred_replica.is_some()
    }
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
pub(super) async fn all(
    broker: &Rc<Broker>,
    reader: &Reader,
    wanted: &[Wanted],
    max_bytes: usize,
) -> Vec<Outcome> {
    let whole = Allowance { bytes_left: max_bytes, is_untouched: true };
    let mut outcomes = by_shard(broker, reader, wanted, whole).await;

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
                *outcome = by_shard(broker, reader, slice::from_ref(wanted), rest).await.remove(0);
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
    reader: &Reader,
    wanted: &[Wanted],
    mut allowance: Allowance,
) -> Vec<Outcome> {
    let image = broker.image();
    let question = |wanted: &Wanted| {
        let route = broker.route(wanted.find(&image), wanted.index)?;
        Ok((route, (route, wanted.position)))
    };
    let reader = reader.clone();
    let read = move |replica: Rc<Replica>, (route, position)| {
        allowance.read(&replica, &reader, route, position)
    };
    broker.ask_replicas(wanted.iter().map(question).collect(), read).await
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
        replica: &Replica,
        reader: &Reader,
        route: Route,
        position: Position,
    ) -> impl Future<Output = Outcome> + use<> {
        let log = replica.log();
        let (high_watermark, log_start) = (log.watermark(), log.start());
        let limits = ReadLimits {
            end: high_watermark,
            max_bytes: position.max_bytes.min(self.bytes_left),
            oversize_first: self.is_untouched,
        };
        let started = judge(replica, reader, position).and_then(|verdict| match verdict {
            Verdict::Serve => Ok((verdict, log.read(position.offset, limits).map_err(error_code)?)),
            _ => Ok((verdict, Read::Ready(Records::default()))),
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
        let log = log.clone();
        async move {
            let (verdict, read) = started?;
            let (diverging, preferred_replica) = match verdict {
                Verdict::Serve => (None, None),
                Verdict::Diverged(epoch, end) => (Some((epoch, end)), None),
                Verdict::Prefer(follower) => (None, Some(follower)),
            };
            let mut records = read.finish().await.map_err(error_code)?;
            if records.is_hollow {
                // Boxed, or every partition of every fetch would carry room for it.
                let further = Box::pin(log.read_past_hollow(records, limits));
                records = further.await.map_err(error_code)?;
            }
            Ok(Fetched { route, high_watermark, log_start, diverging, preferred_replica, records })
        }
    }
}

/// Whether a replica gives records, and what it says instead.
enum Verdict {
    Serve,
    Diverged(LeaderEpoch, Offset),
    Prefer(BrokerId),
}

fn judge(replica: &Replica, reader: &Reader, position: Position) -> Result<Verdict, ErrorCode> {
    match replica.leader() {
        Ok(leader) => judge_as_leader(&leader, reader, position),
        Err(_) if reader.rack.is_some() => {
            check_as_follower(replica, position).map(|()| Verdict::Serve)
        }
        Err(error) => Err(error),
    }
}

fn judge_as_leader(
    leader: &Leader,
    reader: &Reader,
    position: Position,
) -> Result<Verdict, ErrorCode> {
    leader.check(position.current_epoch)?;
    if position.offset < leader.log().start() {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    if let Some(last_fetched) = position.last_fetched_epoch {
        let (epoch, end) = leader.end_of_epoch(last_fetched).ok_or(ErrorCode::OffsetOutOfRange)?;
        if epoch < last_fetched || end < position.offset {
            return Ok(Verdict::Diverged(epoch, end));
        }
    }
    let nearer =
        reader.rack.as_ref().and_then(|rack| leader.follower_in_rack(rack, position.offset));
    Ok(nearer.map_or(Verdict::Serve, Verdict::Prefer))
}

/// A follower may not know yet that it has fallen out of sync. So it never tells a consumer to give
/// up its position, and sends one that does not fit its log to the leader.
fn check_as_follower(replica: &Replica, position: Position) -> Result<(), ErrorCode> {
    replica.check_following(position.current_epoch)?;
    let (log, offset) = (replica.log(), position.offset);
    let has_diverged = |last_fetched| {
        let (floor, next_start) = log.epochs().around(last_fetched);
        // The log learns of the current epoch only with its first record.
        let is_unknown = floor.is_some_and(|floor| floor < last_fetched)
            && Some(last_fetched) != position.current_epoch;
        is_unknown || next_start.is_some_and(|end| end.max(log.start()) < offset)
    };
    if offset < log.start()
        || offset > log.end()
        || position.last_fetched_epoch.is_some_and(has_diverged)
    {
        return Err(ErrorCode::NotLeaderOrFollower);
    }
    Ok(())
}
