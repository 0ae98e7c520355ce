//! One case's conversation with one broker.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, FetchRequest, FetchResponse};
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use crate::batch::{self, Batch};
use crate::cases::Case;
use crate::connection::{self, Connection};
use crate::requests::{self, SET, Settings, TOPIC, Topic, UNKNOWN_ID};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Ottla,
    Kafka,
}

pub(crate) struct Broker {
    role: Role,
    address: SocketAddr,
    /// When the run began. It keeps the run's topics apart, and anchors its timestamps.
    started_ms: i64,
    pub(crate) advertised: BTreeMap<i16, RangeInclusive<i16>>,
    barriers: AtomicU64,
}

/// What a case saw, with everything masked that may differ between two correct brokers.
#[derive(Default)]
pub(crate) struct Transcript {
    pub(crate) steps: Vec<(String, Value)>,
    /// The (API, version) pairs whose outcome is among the steps.
    pub(crate) exercised: BTreeSet<(i16, i16)>,
    pub(crate) error: Option<anyhow::Error>,
}

/// Requests of the case's API go in the version under test, and all others in the newest.
pub(crate) struct Session<'a> {
    pub(crate) version: i16,
    api: ApiKey,
    broker: &'a Broker,
    connection: Option<Connection>,
    correlation_id: i32,
    prefix: String,
    topic_ids: Vec<Uuid>,
    /// Those that the broker has made up, in the order in which they were first seen.
    member_ids: RefCell<Vec<String>>,
    transcript: Transcript,
}

/// A request that is on its way, on a connection of its own.
pub(crate) struct Pending(Connection, i32);

const CLOSED: &str = "the connection was closed";

pub(crate) fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is past 1970").as_millis() as i64
}

impl Broker {
    pub(crate) fn meet(role: Role, address: SocketAddr, started_ms: i64) -> Result<Self> {
        let mut connection = Connection::open(address)?;
        connection.send(&connection::frame(&connection::encode(
            &ApiVersionsRequest::default(),
            0,
            0,
        )?))?;
        let reply =
            connection::decode::<ApiVersionsRequest>(connection.receive()?.context(CLOSED)?, 0, 0)?;
        let advertised = reply
            .api_keys
            .iter()
            .map(|api| (api.api_key, api.min_version..=api.max_version))
            .collect();
        Ok(Self { role, address, started_ms, advertised, barriers: AtomicU64::new(0) })
    }
}

/// Exchanges whose outcome is compared.
impl<'a> Session<'a> {
    pub(crate) fn run(broker: &'a Broker, case: &Case, number: usize, version: i16) -> Transcript {
        let mut session = Self {
            version,
            api: case.api,
            broker,
            connection: None,
            correlation_id: 0,
            prefix: format!("{}-{number}-{version}-", broker.started_ms),
            topic_ids: Vec::new(),
            member_ids: RefCell::default(),
            transcript: Transcript::default(),
        };
        session.transcript.error = (case.run)(&mut session).err();
        session.transcript
    }

    /// Sends a request and records the reply, or that the connection was closed.
    pub(crate) fn ask<R: Request<Response: Debug>>(
        &mut self,
        step: &str,
        request: &R,
    ) -> Result<()> {
        self.ask_for(step, request, |reply| reply)
    }

    /// Like [`Self::ask`], but records what `view` makes of the reply.
    pub(crate) fn ask_for<R: Request, V: Debug>(
        &mut self,
        step: &str,
        request: &R,
        view: impl FnOnce(R::Response) -> V,
    ) -> Result<()> {
        self.exercise(R::KEY, self.version_of::<R>());
        match self.exchange(request)? {
            Some(reply) => self.note(step, view(reply)),
            None => self.note(step, CLOSED),
        }
        self.settle_after(R::KEY)
    }

    /// Like [`Self::ask`], with the records in a readable form. Returns the fetch session's id.
    pub(crate) fn fetch(&mut self, step: &str, request: &FetchRequest) -> Result<i32> {
        let (started_ms, mut session_id) = (self.broker.started_ms, 0);
        self.ask_for(step, request, |reply| {
            session_id = reply.session_id;
            readable(reply, started_ms)
        })?;
        Ok(session_id)
    }

    /// Records what a partition holds. A broker may give that in several pieces.
    pub(crate) fn read_back(&mut self, topic: &Topic, partition: i32) -> Result<()> {
        let step = format!("reading back {}-{partition}", topic.name.replace(&self.prefix, ""));
        let from = |offset| requests::fetch(&[(topic, partition, offset)]);
        let mut reply = self.arrange(&from(0))?;
        for whole in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
            while let Some(records) = whole.records.clone()
                && let Some(end) = batch::end(&records).filter(|end| *end < whole.high_watermark)
            {
                let more = self.arrange(&from(end))?.responses.remove(0).partitions.remove(0);
                let more = more.records.filter(|it| batch::end(it) > Some(end));
                whole.records = Some([records, more.context("a fetch is empty")?].concat().into());
            }
        }
        self.note(&step, readable(reply, self.broker.started_ms));
        Ok(())
    }

    /// Sends a request that may wait, and leaves the session free to wake it.
    pub(crate) fn begin<R: Request>(&mut self, request: &R) -> Result<Pending> {
        let mut connection = Connection::open(self.broker.address)?;
        connection.send(&connection::frame(&self.encode(request)?))?;
        // The pause lets the broker park the request first. The reply is the same if it has not.
        std::thread::sleep(Duration::from_millis(30));
        Ok(Pending(connection, self.correlation_id))
    }

    pub(crate) fn end<R: Request>(&self, pending: Pending) -> Result<R::Response> {
        let Pending(mut connection, id) = pending;
        connection::decode::<R>(connection.receive()?.context(CLOSED)?, self.version_of::<R>(), id)
    }

    pub(crate) fn end_fetch(&self, pending: Pending) -> Result<FetchResponse> {
        Ok(readable(self.end::<FetchRequest>(pending)?, self.broker.started_ms))
    }

    /// Like [`Self::ask`], for a reply that the case goes on from.
    pub(crate) fn learn<R: Request<Response: Debug>>(
        &mut self,
        step: &str,
        request: &R,
    ) -> Result<R::Response> {
        self.exercise(R::KEY, self.version_of::<R>());
        let reply = self.arrange(request)?;
        self.note(step, &reply);
        Ok(reply)
    }

    /// Sends whole frames and then a probe, and returns the replies that came before the probe's.
    /// Replies keep their order, so this tells silence from slowness without a clock.
    pub(crate) fn send_bytes(&mut self, step: &str, bytes: &[u8]) -> Result<Vec<Bytes>> {
        const PROBE: i32 = i32::MAX;
        let probe =
            connection::frame(&connection::encode(&ApiVersionsRequest::default(), 0, PROBE)?);
        let mut connection = Connection::open(self.broker.address)?;
        connection.send(&[bytes, &probe].concat())?;
        let mut replies = Vec::new();
        let end = loop {
            match connection.receive()? {
                Some(reply) if reply.starts_with(&PROBE.to_be_bytes()) => break "stayed open",
                Some(reply) => replies.push(reply),
                None => break "was closed",
            }
        };
        self.note(step, format!("{} replies, and the connection {end}", replies.len()));
        Ok(replies)
    }

    /// Records an observation that is not a reply.
    pub(crate) fn note(&mut self, step: &str, observation: impl Debug) {
        let value = Value::of(&observation, &|field, text| self.mask(field, text));
        self.transcript.steps.push((step.to_owned(), value));
    }

    pub(crate) fn exercise(&mut self, key: i16, version: i16) {
        self.transcript.exercised.insert((key, version));
    }

    fn mask(&self, field: &str, text: &str) -> String {
        let number = text.parse::<i64>().ok();
        let masked = match field {
            "error_message" | "batch_index_error_message" | "documentation" => {
                if matches!(text, "None" | "\"\"") { "none" } else { "some words" }
            }
            "cluster_id" | "log_dir" if text.len() > "None".len() => "its own",
            "port" if number == Some(self.broker.address.port().into()) => "its own",
            "session_id" | "total_bytes" | "usable_bytes" if number > Some(0) => "positive",
            "timestamp" | "log_append_time_ms" | "last_timestamp" if let Some(ms) = number => {
                return batch::describe_time(ms, self.broker.started_ms);
            }
            "member_id" | "leader" if text.len() > 20 => {
                let mut known = self.member_ids.borrow_mut();
                let place = known.iter().position(|id| id == text).unwrap_or_else(|| {
                    known.push(text.to_owned());
                    known.len() - 1
                });
                return format!("member {place}");
            }
            "topic_id" if let Ok(id) = text.parse::<Uuid>() => {
                match self.topic_ids.iter().position(|known| *known == id) {
                    Some(position) => return format!("id {position}"),
                    None if id.is_nil() => "None",
                    None if id == UNKNOWN_ID => "the unknown id",
                    None => "a new id",
                }
            }
            _ => text,
        };
        masked.replace(&self.prefix, "")
    }
}

/// Preparations, which must succeed and are not compared.
impl Session<'_> {
    /// A topic that does not exist, with a name that no other case uses.
    pub(crate) fn absent(&self, name: &str) -> Topic {
        Topic { name: format!("{}{name}", self.prefix), id: UNKNOWN_ID }
    }

    pub(crate) fn create(
        &mut self,
        name: &str,
        partitions: i32,
        settings: Settings,
    ) -> Result<Topic> {
        let name = self.absent(name).name;
        let request =
            requests::create_topics([requests::new_topic(&name, partitions, 1, settings)]);
        let code = self.arrange(&request)?.topics[0].error_code;
        ensure!(code == 0, "creating {name} gave error {code}");
        self.await_topic(name)
    }

    /// Waits until a topic is in the broker's metadata, and learns its id.
    pub(crate) fn await_topic(&mut self, name: String) -> Result<Topic> {
        let request = requests::metadata(&[&name]).with_allow_auto_topic_creation(false);
        let id = poll(&format!("topic {name}"), || {
            let topic = self.call(&request, 12)?.context(CLOSED)?.topics.remove(0);
            Ok((topic.error_code == 0).then_some(topic.topic_id))
        })?;
        if !self.topic_ids.contains(&id) {
            self.topic_ids.push(id);
        }
        Ok(Topic { name, id })
    }

    pub(crate) fn append(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> Result<()> {
        let reply = self.arrange(&requests::produce(&[(topic, partition, batch.encode())]))?;
        let code = reply.responses[0].partition_responses[0].error_code;
        ensure!(code == 0, "appending to {} gave error {code}", topic.name);
        Ok(())
    }

    pub(crate) fn arrange<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let reply = self.exchange(request)?.context(CLOSED)?;
        self.settle_after(R::KEY)?;
        Ok(reply)
    }

    pub(crate) fn port(&self) -> u16 {
        self.broker.address.port()
    }

    /// A time of the recent past that is the same for both brokers, so their batches are equal.
    pub(crate) fn past(&self, offset_ms: i64) -> i64 {
        batch::epoch_ms(self.broker.started_ms) + offset_ms
    }

    /// A valid batch of records a millisecond apart.
    pub(crate) fn batch(&self, records: i32) -> Batch {
        Batch::new(self.past(0), 0..records.into())
    }

    /// A request's header and body, with the next correlation id.
    pub(crate) fn encode<R: Request>(&mut self, request: &R) -> Result<Vec<u8>> {
        self.correlation_id += 1;
        Ok(connection::encode(request, self.version_of::<R>(), self.correlation_id)?.into())
    }

    pub(crate) fn version_of<R: Request>(&self) -> i16 {
        if R::KEY == self.api as i16 {
            return self.version;
        }
        self.broker.advertised.get(&R::KEY).map_or(R::VERSIONS.max, |served| *served.end())
    }

    fn exchange<R: Request>(&mut self, request: &R) -> Result<Option<R::Response>> {
        self.call(request, self.version_of::<R>())
    }

    fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<Option<R::Response>> {
        let mut connection =
            self.connection.take().map_or_else(|| Connection::open(self.broker.address), Ok)?;
        self.correlation_id += 1;
        connection.send(&connection::frame(&connection::encode(
            request,
            version,
            self.correlation_id,
        )?))?;
        let Some(frame) = connection.receive()? else { return Ok(None) };
        self.connection = Some(connection);
        connection::decode::<R>(frame, version, self.correlation_id).map(Some)
    }

    fn settle_after(&mut self, key: i16) -> Result<()> {
        use ApiKey::{
            AlterConfigs, CreatePartitions, CreateTopics, DeleteTopics, IncrementalAlterConfigs,
        };
        let changes =
            [CreateTopics, DeleteTopics, CreatePartitions, AlterConfigs, IncrementalAlterConfigs];
        if changes.iter().any(|&api| api as i16 == key) { self.settle() } else { Ok(()) }
    }

    /// Kafka answers a change before its broker has applied it, so this follows the change with two
    /// of its own and waits to see each. One would not do: it can be applied in the same step, and
    /// is visible before that step ends. Ottla gets no such grace.
    pub(crate) fn settle(&mut self) -> Result<()> {
        if self.broker.role == Role::Ottla {
            return Ok(());
        }
        let name = format!("{}-barrier", self.broker.started_ms);
        for _ in 0..2 {
            let count = self.broker.barriers.fetch_add(1, Ordering::Relaxed);
            if count == 0 {
                self.call(&requests::create_topics([requests::new_topic(&name, 1, 1, &[])]), 7)?;
            }
            let value = count.to_string();
            self.call(
                &requests::alter_incrementally(
                    TOPIC,
                    &name,
                    &[("retention.bytes", SET, Some(&value))],
                ),
                1,
            )?;
            let request = requests::describe_configs(TOPIC, &name, Some(&["retention.bytes"]));
            poll("Kafka to apply a change", || {
                let result = self.call(&request, 4)?.context(CLOSED)?.results.remove(0);
                Ok(result
                    .configs
                    .iter()
                    .any(|config| config.value.as_deref() == Some(&value))
                    .then_some(()))
            })?;
        }
        Ok(())
    }
}

pub(crate) fn poll<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A topic has an entry for each run of its partitions. Their order is not compared, so the runs
/// are joined.
fn readable(mut reply: FetchResponse, started_ms: i64) -> FetchResponse {
    reply.responses.sort_by_key(|run| (run.topic_id, run.topic.clone()));
    reply.responses.dedup_by(|run, first| {
        let is_same = (run.topic_id, &run.topic) == (first.topic_id, &first.topic);
        if is_same {
            first.partitions.append(&mut run.partitions);
        }
        is_same
    });
    for partition in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.records =
            partition.records.take().map(|records| batch::describe(records, started_ms).into());
    }
    reply
}
