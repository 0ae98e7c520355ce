//! A simulated cluster under the settings, and its operator's own clients.

use std::time::Duration;

use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};
use madsim::time::{sleep, timeout};
use ottla_client::{
    Acks, Client, ClientConfig, ConsumerConfig, ProducerConfig, ProducerRecord, Seek,
    TopicPartition,
};
use ottla_wire::BrokerId;

use super::diary::{Diary, Event, Payload, Service};
use super::plan::{Broker, Plan};
use crate::chronicle::Chronicle;
use crate::verify::settings::{Storage, Subject};
use crate::{Membership, Node, Origin, Shape, Timing, World};

pub(super) const TOPIC: &str = "messages";
const OFFSETS: &str = "__consumer_offsets";

/// In sessions. It covers a failover, and a client's learning of it.
const PROBE_PATIENCE: f64 = 4.0;

/// In sessions, for what must happen once the faults are over.
const PATIENCE: f64 = 60.0;

pub(super) struct Scene {
    pub(super) world: World,
    pub(super) subject: Subject,
    pub(super) plan: Plan,
    pub(super) diary: Diary,
    pub(super) chronicle: Chronicle,
}

impl Scene {
    pub(super) fn partition() -> TopicPartition {
        TopicPartition::new(TOPIC, 0)
    }

    pub(super) fn sessions(&self, count: f64) -> Duration {
        self.subject.scaled(self.subject.brokers.session).mul_f64(count)
    }

    pub(super) fn broker(&self, id: Broker) -> Node {
        self.world.node(BrokerId(id))
    }

    /// Looks at a condition ten times in a session.
    pub(super) async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            sleep(self.sessions(0.1)).await;
        }
    }

    /// # Panics
    /// If it does not happen, which no setting excuses.
    pub(super) async fn demand<T>(&self, what: &str, future: impl Future<Output = T>) -> T {
        let outcome = timeout(self.sessions(PATIENCE), future).await;
        outcome.unwrap_or_else(|_| panic!("stalled: waited in vain for {what}"))
    }

    /// Its timeouts decide only how soon it tries again.
    pub(super) fn client_config(&self) -> ClientConfig {
        ClientConfig {
            connect_timeout: self.sessions(0.5),
            request_timeout: self.sessions(1.0),
            call_timeout: self.sessions(2.0),
            retry_backoff: self.sessions(0.04),
            ..ClientConfig::default()
        }
    }

    /// The brokers, and after them a controller that stands for the quorum.
    pub(super) async fn set_up(&self) {
        let brokers = &self.subject.brokers;
        self.world.witness().only_watch(self.chronicle.clone());
        let (controller, ms) =
            (self.plan.brokers().len() as i32 + 1, |it: Duration| it.as_millis() as u64);
        let timing = Timing {
            heartbeat_ms: ms(self.sessions(0.3)),
            session_ms: ms(self.sessions(1.0)),
            election_ms: ms(self.sessions(2.0)),
            replica_lag_ms: ms(self.subject.scaled(brokers.replica_lag)),
            ..Timing::DEFAULT
        };
        let settings = vec![
            format!("controlled.shutdown.enable={}", brokers.controlled_shutdown),
            format!("group.consumer.heartbeat.interval.ms={}", ms(self.sessions(0.6))),
            format!("group.consumer.session.timeout.ms={}", ms(self.group_session())),
            format!("offsets.commit.timeout.ms={}", ms(self.sessions(0.8))),
        ];
        for id in 1..=controller {
            let membership = Membership {
                is_broker: id != controller,
                is_controller: id == controller,
                origin: Origin::Static(controller..=controller),
                quorum_apart: true,
                rack: None,
                timing,
            };
            self.world.add_node(Shape {
                shards: 1,
                journal_bytes: 128 << 10,
                snapshot_bytes: 1 << 20,
                retention_check_ms: 3_600_000,
                membership: Some(membership),
                election_rules: brokers.election_rules,
                settings: settings.clone(),
                ..Shape::default()
            });
        }
        self.world.nodes().iter().rev().for_each(|node| self.world.start(node));
        for node in self.world.nodes() {
            node.serving().await;
        }
        let topics = vec![
            self.new_topic(TOPIC, &self.plan.topic, &brokers.topic),
            self.new_topic(OFFSETS, &self.plan.offsets, &brokers.offsets),
        ];
        let request = CreateTopicsRequest::default().with_topics(topics);
        let response = self.client().await.admin().send_raw(None, &request).await;
        let created = response.expect("a healthy cluster answers").topics;
        assert!(created.iter().all(|topic| topic.error_code == 0), "{created:?}");
    }

    pub(super) fn group_session(&self) -> Duration {
        self.sessions(2.0)
    }

    /// Whether a new client can write and read now.
    pub(super) async fn probe(&self) {
        let acks = if self.subject.producer.acks == Acks::All { Acks::All } else { Acks::Leader };
        let mut service = Service::default();
        let Service { writes, reads } = &mut service;
        let attempts = async {
            let client = self.client().await;
            let write = async { *writes = self.write(&client, acks, Payload::Probe).await };
            let read = async { *reads = !self.read(&client, 1, |_| true).await.is_empty() };
            futures_util::join!(write, read);
        };
        _ = timeout(self.sessions(PROBE_PATIENCE), attempts).await;
        self.diary.note(Event::Probed(service));
    }

    /// Marks the log's end until the consumer gets there, and notes all that is before it.
    pub(super) async fn audit(&self) {
        let is_whole = || {
            let image = self.chronicle.image();
            image.partitions().all(|(_, partition)| partition.isr.len() == partition.replicas.len())
        };
        self.demand("every replica to be in sync", self.until(is_whole)).await;
        self.diary.note(Event::Closed);
        let client = self.client().await;
        let catch_up = async {
            while !self.diary.has(|event| matches!(event, Event::CaughtUp)) {
                self.write(&client, Acks::All, Payload::End).await;
                sleep(self.sessions(0.5)).await;
            }
        };
        self.demand("the consumer to reach the end", catch_up).await;
        let read = self.read(&client, 1 << 20, |payload| payload == Payload::End);
        self.diary.note(Event::Audited(self.demand("the log to be read", read).await));
    }

    async fn client(&self) -> Client {
        self.world.client_with(self.client_config()).await
    }

    async fn write(&self, client: &Client, acks: Acks, payload: Payload) -> bool {
        let config = ProducerConfig {
            acks,
            idempotent: false,
            delivery_timeout: self.sessions(PROBE_PATIENCE),
            ..ProducerConfig::default()
        };
        let (producer, record) = (client.producer(config), ProducerRecord::new(TOPIC, payload));
        async { producer.send(record).await?.await }.await.is_ok()
    }

    /// From the start, up to the first record that `is_last`.
    async fn read(
        &self,
        client: &Client,
        max_partition_bytes: i32,
        is_last: fn(Payload) -> bool,
    ) -> Vec<Payload> {
        let max_wait = self.sessions(1.0);
        let config = ConsumerConfig { max_partition_bytes, max_wait, ..ConsumerConfig::default() };
        let (mut consumer, mut log) = (client.consumer(config), Vec::new());
        consumer.assign(Scene::partition(), Seek::Earliest);
        while !log.iter().copied().any(is_last) {
            log.extend(consumer.poll(max_wait).await.unwrap_or_default().iter().map(Payload::of));
        }
        log
    }

    fn new_topic(
        &self,
        name: &'static str,
        replicas: &[Broker],
        storage: &Storage,
    ) -> CreatableTopic {
        let flush_ms = storage.flush_interval.map(|it| self.subject.scaled(it).as_millis());
        let settings = [
            ("min.insync.replicas", storage.min_isr.to_string()),
            ("unclean.leader.election.enable", storage.elects_uncleanly.to_string()),
            ("flush.messages", storage.flush_messages.to_string()),
            ("flush.ms", flush_ms.unwrap_or(i64::MAX as u128).to_string()),
        ];
        let settings = settings.map(|(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let replicas = replicas.iter().map(|id| (*id).into()).collect();
        CreatableTopic::default()
            .with_name(TopicName(name.into()))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(vec![CreatableReplicaAssignment::default().with_broker_ids(replicas)])
            .with_configs(settings.to_vec())
    }
}
