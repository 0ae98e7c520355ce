//! The producer's background task: it ships the batches that are due, and gets whatever they lack
//! for that, be it a leader, a connection or a producer id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceResponse};
use ottla_wire::{BrokerId, ProducerEpoch, ProducerId, ProducerStamp};

use super::Shared;
use super::buffer::Buffer;
use super::queue::{MAX_IN_FLIGHT, Queue};
use super::request::{Shipment, answers, request};
use crate::cluster::{Cluster, Described, Pool};
use crate::error::check;
use crate::runtime::until;
use crate::{Error, TopicPartition};

/// How often a topic in use is looked up though nothing has failed, to find added partitions.
const TOPIC_MAX_AGE: Duration = Duration::from_secs(300);

pub(super) struct Sender {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    tasks: FuturesUnordered<BoxFuture<'static, Event>>,
    requests_in_flight: BTreeMap<BrokerId, usize>,
    connecting: BTreeSet<BrokerId>,
    /// What a partition's first batch is stamped with.
    first_stamp: Option<ProducerStamp>,
    identifying: Errand,
    describing: Errand,
}

/// A request of which one is under way at a time, with a pause after each.
#[derive(Default)]
struct Errand {
    is_under_way: bool,
    not_before: Duration,
}

enum Event {
    Produced(BrokerId, Vec<Shipment>, Result<Option<ProduceResponse>, Error>),
    Connected(BrokerId, Result<(), Error>),
    Described(Vec<Arc<str>>, Result<Described, Error>),
    Identified(Result<ProducerStamp, Error>),
}

/// What the queues want at one moment.
#[derive(Default)]
struct Survey {
    /// For each leader, the partitions with a batch that is due: since when, and its size.
    due: BTreeMap<BrokerId, Vec<(Duration, usize, TopicPartition)>>,
    topics_to_describe: Vec<Arc<str>>,
    has_batches: bool,
    wake_at: Option<Duration>,
}

impl Survey {
    fn wake_by(&mut self, time: Option<Duration>) {
        self.wake_at = self.wake_at.into_iter().chain(time).min();
    }

    /// Whether an errand that is wanted starts now.
    fn starts(&mut self, errand: &mut Errand, now: Duration) -> bool {
        if errand.is_under_way {
            return false;
        }
        errand.is_under_way = now >= errand.not_before;
        self.wake_by(Some(errand.not_before).filter(|&time| time > now));
        errand.is_under_way
    }
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            pool: Pool::new(shared.cluster.clone()),
            shared,
            tasks: FuturesUnordered::new(),
            requests_in_flight: BTreeMap::new(),
            connecting: BTreeSet::new(),
            first_stamp: None,
            identifying: Errand::default(),
            describing: Errand::default(),
        }
    }

    pub(super) async fn run(mut self) {
        let shared = self.shared.clone();
        let mut event = None;
        loop {
            let wake_at = {
                let buffer = &mut *shared.buffer.lock().unwrap();
                while let Some(ready) = event.take().or_else(|| self.tasks.next().now_or_never()?) {
                    self.handle(buffer, ready);
                }
                let survey = self.advance(buffer);
                if buffer.is_closed && !survey.has_batches {
                    return;
                }
                survey.wake_at
            };
            let woken = until(shared.cluster.sleep_until(wake_at), shared.wake_sender.notified());
            if self.tasks.is_empty() {
                woken.await;
            } else {
                event = until(woken.map(drop), self.tasks.next()).await.flatten();
            }
        }
    }

    /// Starts everything that can start now.
    fn advance(&mut self, buffer: &mut Buffer) -> Survey {
        let now = self.shared.cluster.runtime.now();
        loop {
            let mut survey = self.survey(buffer, now);
            if !survey.topics_to_describe.is_empty() && survey.starts(&mut self.describing, now) {
                self.describe(std::mem::take(&mut survey.topics_to_describe));
            }
            if self.shared.config.idempotent && self.first_stamp.is_none() {
                if survey.has_batches && survey.starts(&mut self.identifying, now) {
                    let identified = identify(self.shared.cluster.clone()).map(Event::Identified);
                    self.tasks.push(identified.boxed());
                }
                return survey;
            }
            let mut has_shipped = false;
            for (leader, due) in std::mem::take(&mut survey.due) {
                has_shipped |= self.ship(buffer, leader, due);
            }
            if !has_shipped {
                return survey;
            }
        }
    }

    fn survey(&mut self, buffer: &mut Buffer, now: Duration) -> Survey {
        let config = &self.shared.config;
        let mut survey = Survey::default();
        for (name, topic) in &mut buffer.topics {
            let is_old = now >= topic.described_at + TOPIC_MAX_AGE;
            let mut needs_describing = false;
            for queue in topic.queues.iter_mut().filter(|queue| !queue.is_empty()) {
                survey.wake_by(queue.expire(now, config.delivery_timeout));
                survey.has_batches |= !queue.is_empty();
                needs_describing |= is_old || queue.route().is_none();
                self.first_stamp.take_if(|stamp| queue.has_spent(stamp.id));
                match queue.route().zip(queue.next_due(config)) {
                    Some((route, (due_at, len))) if due_at <= now => {
                        let due = survey.due.entry(route.leader).or_default();
                        due.push((due_at, len, queue.partition.clone()));
                    }
                    Some((_, (due_at, _))) => survey.wake_by(Some(due_at)),
                    None => {}
                }
            }
            survey.topics_to_describe.extend(needs_describing.then(|| name.clone()));
        }
        survey
    }

    /// Sends a leader one request, with the batches that have waited longest, if it can.
    fn ship(
        &mut self,
        buffer: &mut Buffer,
        leader: BrokerId,
        mut due: Vec<(Duration, usize, TopicPartition)>,
    ) -> bool {
        let Shared { cluster, config, .. } = &*self.shared;
        let in_flight = self.requests_in_flight.entry(leader).or_default();
        if *in_flight == MAX_IN_FLIGHT {
            return false;
        }
        let Some(connection) = self.pool.get(leader) else {
            // Batches that were lost with the old connection must be first on the new one.
            if *in_flight == 0 && self.connecting.insert(leader) {
                let pool = self.pool.clone();
                self.tasks.push(Box::pin(async move {
                    Event::Connected(leader, pool.get_or_open(leader).await.map(drop))
                }));
            }
            return false;
        };
        due.sort();
        let (mut shipments, mut total) = (Vec::new(), 0);
        for (_, len, partition) in due {
            total += len;
            if total > config.max_request_bytes && !shipments.is_empty() {
                break;
            }
            let queue = buffer.queue(&partition);
            let topic_id = queue.route().expect("it was due to this leader").topic_id;
            let (number, bytes) = queue.take_next(config, self.first_stamp);
            shipments.push(Shipment { partition, topic_id, number, bytes });
        }
        shipments.sort_by(|a, b| a.partition.cmp(&b.partition));
        let sent =
            connection.produce(&request(&shipments, config.acks, cluster.config.request_timeout));
        *in_flight += 1;
        self.tasks.push(Box::pin(async move {
            Event::Produced(leader, shipments, async { sent?.await }.await)
        }));
        true
    }

    fn describe(&mut self, names: Vec<Arc<str>>) {
        let shared = self.shared.clone();
        self.tasks.push(Box::pin(async move {
            let described =
                shared.cluster.describe(Some(&names), shared.config.create_topics).await;
            Event::Described(names, described)
        }));
    }

    fn handle(&mut self, buffer: &mut Buffer, event: Event) {
        let cluster = &self.shared.cluster;
        let now = cluster.runtime.now();
        let retry_at = |failures| now.saturating_add(cluster.backoff(failures));
        match event {
            Event::Produced(leader, shipments, response) => {
                *self.requests_in_flight.entry(leader).or_default() -= 1;
                for (shipment, answer) in shipments.iter().zip(answers(&shipments, response)) {
                    let queue = buffer.queue(&shipment.partition);
                    if queue.settle(shipment.number, answer) {
                        queue.back_off(retry_at);
                    }
                }
            }
            Event::Connected(leader, outcome) => {
                self.connecting.remove(&leader);
                let Err(error) = outcome else { return };
                let is_led = |queue: &&mut Queue| queue.route().is_some_and(|r| r.leader == leader);
                for queue in buffer.queues().filter(is_led) {
                    queue.obstruct(error.clone());
                    queue.back_off(retry_at);
                }
            }
            Event::Described(names, described) => {
                self.describing = Errand { is_under_way: false, not_before: retry_at(0) };
                for name in names {
                    match described.as_ref().map_err(Error::clone).and_then(|all| all.get(&name)) {
                        Ok(topic) => buffer.learn(topic, now),
                        Err(error) => buffer.learn_failure(&name, &error, now),
                    }
                }
            }
            Event::Identified(outcome) => {
                self.identifying = Errand { is_under_way: false, not_before: retry_at(0) };
                match outcome {
                    Ok(stamp) => self.first_stamp = Some(stamp),
                    Err(error) => buffer.queues().for_each(|queue| queue.obstruct(error.clone())),
                }
            }
        }
    }
}

async fn identify(cluster: Arc<Cluster>) -> Result<ProducerStamp, Error> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let response = cluster.any_broker().await?.call(&request).await?;
    check("the request for a producer id", response.error_code, None)?;
    let (id, epoch) = (ProducerId(response.producer_id.0), ProducerEpoch(response.producer_epoch));
    Ok(ProducerStamp { id, epoch, base_sequence: 0 })
}
