//! Incremental fetch sessions (KIP-227): a request and its reply name only what has changed.
//!
//! A session lives on the shard of the connection that made it, and its id says which that is, so
//! it can go on from a connection of another shard.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::{FetchRequest, TopicName};
use ottla_cluster::Image;
use ottla_config::NodeConfig;
use ottla_machine::{Instant, ShardId, probe};
use ottla_wire::{ErrorCode, LeaderEpoch, Offset};
use rustc_hash::{FxHashMap, FxHashSet};
use uuid::Uuid;

use super::Outcome;
use super::read::{Position, TopicKey, Wanted};
use crate::api::Call;
use crate::broker::Broker;
use crate::routing;

const NO_SESSION: i32 = 0;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// A session that has been unused this long makes way for a new one.
const STALE: Duration = Duration::from_secs(120);

/// Over all of one shard's sessions, as [`weight`] counts them.
const MAX_PARTITIONS: usize = 250_000;

/// About what a session takes for a partition, apart from its topic's name.
const PARTITION_BYTES: usize = 128;

pub(crate) struct FetchSessions {
    slots: usize,
    sessions: RefCell<FxHashMap<i32, Session>>,
    partitions: Cell<usize>,
}

struct Session {
    next_epoch: i32,
    uses_ids: bool,
    last_used: Instant,
    /// Those that an increment last gave records are at the back, so that none starves.
    partitions: Vec<(Wanted, Told)>,
}

/// The high watermark and the log start that the client knows, if it does.
type Told = Option<(Offset, Offset)>;

/// One fetch, with all of its session's partitions.
pub(super) struct Round {
    pub(super) wanted: Vec<Wanted>,
    /// The id, and the epoch that the next fetch must have.
    session: Option<(i32, i32)>,
}

/// The session's id, and the partitions that the reply must name.
pub(super) type Answer = (i32, Vec<(Wanted, Outcome)>);

/// Applies a request to its session, or opens or closes one.
pub(super) async fn begin(call: &Call, request: FetchRequest) -> Result<Round, ErrorCode> {
    let (broker, id, uses_ids) = (&call.broker, request.session_id, call.version >= 13);
    if !is_full(&request) {
        let resume =
            async move |home: Rc<Broker>| home.fetch_sessions.begin(&home, &request, uses_ids);
        return broker.ask(home(broker, id), resume).await;
    }
    if id != NO_SESSION {
        let close = async move |home: Rc<Broker>| drop(home.fetch_sessions.remove(id));
        broker.ask(home(broker, id), close).await;
    }
    broker.fetch_sessions.begin(broker, &request, uses_ids)
}

/// Keeps those of a round's outcomes that are news to the client.
pub(super) async fn finish(
    call: &Call,
    round: Round,
    outcomes: Vec<Outcome>,
) -> Result<Answer, ErrorCode> {
    let outcomes = round.wanted.into_iter().zip(outcomes);
    let Some((id, next_epoch)) = round.session else {
        return Ok((NO_SESSION, outcomes.collect()));
    };
    let sift = async move |home: Rc<Broker>| home.fetch_sessions.sift(id, next_epoch, outcomes);
    call.broker.ask(home(&call.broker, id), sift).await
}

fn is_full(request: &FetchRequest) -> bool {
    [OPENING_EPOCH, CLOSING_EPOCH].contains(&request.session_epoch)
}

fn home(broker: &Broker, session_id: i32) -> ShardId {
    ShardId(1 + session_id.unsigned_abs() as usize % broker.node().shards)
}

impl FetchSessions {
    pub(crate) fn new(node: &NodeConfig) -> FetchSessions {
        let slots = node.max_fetch_sessions.div_ceil(node.shards);
        FetchSessions { slots, sessions: RefCell::default(), partitions: Cell::new(0) }
    }

    fn begin(
        &self,
        broker: &Broker,
        request: &FetchRequest,
        uses_ids: bool,
    ) -> Result<Round, ErrorCode> {
        let io = &broker.io;
        if !is_full(request) {
            let sessions = self.sessions.borrow();
            let session =
                sessions.get(&request.session_id).ok_or(ErrorCode::FetchSessionIdNotFound)?;
            if session.next_epoch != request.session_epoch {
                return Err(ErrorCode::InvalidFetchSessionEpoch);
            }
            if session.uses_ids != uses_ids {
                return Err(ErrorCode::FetchSessionTopicIdError);
            }
            probe!("incremental fetch");
        }
        let known = self.remove(request.session_id).map(|session| session.partitions);
        let partitions = merge(known.unwrap_or_default(), request, uses_ids, &broker.image());
        let wanted = partitions.iter().map(|(wanted, _)| wanted.clone()).collect();
        let id = match request.session_epoch {
            CLOSING_EPOCH => None,
            OPENING_EPOCH => {
                self.make_room(io.now(), weight(&partitions)).then(|| self.unused_id(broker))
            }
            _ if partitions.is_empty() => None,
            _ if self.make_room(io.now(), weight(&partitions)) => Some(request.session_id),
            _ => return Err(ErrorCode::FetchSessionIdNotFound),
        };
        let next_epoch = request.session_epoch.checked_add(1).unwrap_or(1);
        if let Some(id) = id {
            self.partitions.update(|count| count + weight(&partitions));
            let session = Session { next_epoch, uses_ids, last_used: io.now(), partitions };
            self.sessions.borrow_mut().insert(id, session);
        }
        Ok(Round { wanted, session: id.map(|id| (id, next_epoch)) })
    }

    fn sift(
        &self,
        id: i32,
        next_epoch: i32,
        outcomes: impl Iterator<Item = (Wanted, Outcome)>,
    ) -> Result<Answer, ErrorCode> {
        let mut sessions = self.sessions.borrow_mut();
        let session = sessions.get_mut(&id).ok_or(ErrorCode::FetchSessionIdNotFound)?;
        if session.next_epoch != next_epoch {
            return Err(ErrorCode::InvalidFetchSessionEpoch);
        }
        let (mut news, mut served) = (Vec::new(), Vec::new());
        for ((wanted, outcome), (_, told)) in outcomes.zip(std::mem::take(&mut session.partitions))
        {
            let fetched = outcome.as_ref().ok().filter(|fetched| !fetched.is_diverted());
            let now_told = fetched.map(|fetched| (fetched.high_watermark, fetched.log_start));
            let has_records = fetched.is_some_and(|fetched| fetched.records.len > 0);
            let goes_back = has_records && next_epoch != OPENING_EPOCH + 1;
            let place = if goes_back { &mut served } else { &mut session.partitions };
            place.push((wanted.clone(), now_told));
            if has_records || now_told.is_none() || now_told != told {
                news.push((wanted, outcome));
            }
        }
        session.partitions.append(&mut served);
        Ok((id, news))
    }

    fn remove(&self, id: i32) -> Option<Session> {
        let session = self.sessions.borrow_mut().remove(&id)?;
        self.partitions.update(|count| count - weight(&session.partitions));
        Some(session)
    }

    /// Evicts stale sessions if need be, and says whether one of this size fits.
    fn make_room(&self, now: Instant, partitions: usize) -> bool {
        let fits = || {
            self.sessions.borrow().len() < self.slots
                && self.partitions.get() + partitions <= MAX_PARTITIONS
        };
        if !fits() {
            probe!("fetch sessions are at their limit");
            let mut sessions = self.sessions.borrow_mut();
            sessions.retain(|_, session| now - session.last_used < STALE);
            self.partitions.set(sessions.values().map(|session| weight(&session.partitions)).sum());
        }
        fits()
    }

    fn unused_id(&self, broker: &Broker) -> i32 {
        let mut ids = std::iter::repeat_with(|| broker.io.random::<i32>() & i32::MAX)
            .filter(|&id| home(broker, id) == broker.io.shard());
        let is_unused = |id: &i32| *id != NO_SESSION && !self.sessions.borrow().contains_key(id);
        ids.find(is_unused).expect("the ids never end")
    }
}

/// The client chooses the names, so one that is long counts as the partitions that it displaces.
fn weight(partitions: &[(Wanted, Told)]) -> usize {
    let weights = partitions.iter().map(|(wanted, _)| match &wanted.topic {
        TopicKey::Name(name) => 1 + name.len() / PARTITION_BYTES,
        TopicKey::Id(_) => 1,
    });
    weights.sum()
}

/// Applies a request's additions, changes and removals to a session's partitions.
fn merge(
    mut partitions: Vec<(Wanted, Told)>,
    request: &FetchRequest,
    uses_ids: bool,
    image: &Image,
) -> Vec<(Wanted, Told)> {
    let key = |name: &TopicName, id: Uuid| match uses_ids {
        true => TopicKey::Id(id),
        false => TopicKey::Name(name.as_str().into()),
    };
    let key_of = |wanted: &Wanted| (wanted.topic.clone(), wanted.index);
    let mut places: FxHashMap<_, _> =
        partitions.iter().map(|(wanted, _)| key_of(wanted)).zip(0..).collect();
    for topic in &request.topics {
        let topic_key = key(&topic.topic, topic.topic_id);
        let name = routing::by_id(image, topic.topic_id).ok().map(|topic| &topic.name);
        for partition in &topic.partitions {
            let position = Position {
                offset: Offset(partition.fetch_offset),
                max_bytes: partition.partition_max_bytes.max(0) as usize,
                current_epoch: LeaderEpoch::from_wire(partition.current_leader_epoch),
                last_fetched_epoch: LeaderEpoch::from_wire(partition.last_fetched_epoch),
            };
            let wanted = Wanted {
                topic: topic_key.clone(),
                name_of_id: name.cloned(),
                index: partition.partition,
                position,
            };
            let place = *places.entry(key_of(&wanted)).or_insert(partitions.len());
            match partitions.get_mut(place) {
                Some((known, _)) => known.position = position,
                None => partitions.push((wanted, None)),
            }
        }
    }
    let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
        let topic_key = key(&topic.topic, topic.topic_id);
        topic.partitions.iter().map(move |index| (topic_key.clone(), *index))
    });
    let forgotten: FxHashSet<_> = forgotten.collect();
    if !forgotten.is_empty() {
        partitions.retain(|(wanted, _)| !forgotten.contains(&key_of(wanted)));
    }
    partitions
}
