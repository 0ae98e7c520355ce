//! Finds brokers and topics, and keeps connections.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::select_ok;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::{BrokerId, ErrorCode};

use crate::connection::Connection;
use crate::error::check;
use crate::leaders::Leaders;
use crate::runtime::until;
use crate::topic::{TopicSubject, topic_name};
use crate::{ClientConfig, Error, Runtime, Topic};

/// How many addresses are tried at once when any broker will do.
const RACED_ADDRESSES: usize = 4;

/// After this many failures in a row, the broker that describes the cluster may be what is wrong.
const FAILURES_TO_MOVE_ON: u32 = 2;

/// What everything made from one client shares.
pub(crate) struct Cluster {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) config: ClientConfig,
    addresses: Mutex<BTreeMap<BrokerId, String>>,
    /// Carries the requests that any broker can answer, so they never wait behind records.
    any_broker: Mutex<Option<Connection>>,
    /// The address that is tried last when any broker will do.
    distrusted: Mutex<Option<String>>,
    leaders: Mutex<Leaders>,
}

/// What a broker said of some topics.
pub(crate) struct Described(pub(crate) BTreeMap<String, Result<Topic, Error>>);

impl Described {
    pub(crate) fn get(&self, name: &str) -> Result<&Topic, Error> {
        let topic = self.0.get(name).ok_or_else(|| Error::unanswered(TopicSubject(name)))?;
        topic.as_ref().map_err(Error::clone)
    }
}

impl Cluster {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, config: ClientConfig) -> Self {
        let (addresses, any_broker, distrusted, leaders) = Default::default();
        Self { runtime, config, addresses, any_broker, distrusted, leaders }
    }

    pub(crate) async fn any_broker(&self) -> Result<Connection, Error> {
        if let Some(open) = self.any_broker.lock().unwrap().clone().filter(Connection::is_open) {
            return Ok(open);
        }
        let mut candidates: BTreeSet<_> =
            self.addresses.lock().unwrap().values().cloned().collect();
        candidates.extend(self.config.bootstrap_servers.iter().cloned());
        let last = Vec::from_iter(self.distrusted.lock().unwrap().take());
        candidates.retain(|address| !last.contains(address));
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_by_cached_key(|_| self.runtime.random());

        let mut outcome = Err(Error::Invalid("no bootstrap server is given".into()));
        for addresses in candidates.chunks(RACED_ADDRESSES).chain(last.chunks(1)) {
            let attempts = addresses.iter().map(|address| Box::pin(self.open(address)));
            outcome = select_ok(attempts).await.map(|(first, _)| first);
            if let Ok(connection) = &outcome {
                *self.any_broker.lock().unwrap() = Some(connection.clone());
                break;
            }
        }
        outcome
    }

    /// Asks about the named topics, or about all, and learns the brokers' addresses on the way.
    pub(crate) async fn describe(
        &self,
        names: Option<&[Arc<str>]>,
        may_create: bool,
    ) -> Result<Described, Error> {
        let entry =
            |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(entry).collect()))
            .with_allow_auto_topic_creation(may_create);
        let response = self.any_broker().await?.call(&request).await?;
        check("the cluster", response.error_code, None)?;
        let addresses = response.brokers.iter().map(|broker| {
            let (host, port) = (broker.host.as_str(), broker.port);
            let is_ipv6 = host.contains(':');
            let address =
                if is_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
            (BrokerId(broker.node_id.0), address)
        });
        self.addresses.lock().unwrap().extend(addresses);
        let topics = response.topics.iter().filter_map(|topic| {
            let name = topic.name.as_ref()?;
            Some((name.to_string(), Topic::from_wire(name, topic)))
        });
        let mut topics: BTreeMap<_, _> = topics.collect();
        let mut may_lag = false;
        for topic in topics.values_mut() {
            may_lag |= topic.as_mut().map_or(true, |topic| {
                self.leaders.lock().unwrap().correct(topic)
                    || topic.partitions.iter().any(|partition| partition.leader.is_none())
            });
        }
        if may_lag {
            self.move_on();
        }
        Ok(Described(topics))
    }

    pub(crate) async fn topic(&self, name: &str, may_create: bool) -> Result<Topic, Error> {
        self.describe(Some(&[name.into()]), may_create).await?.get(name).cloned()
    }

    /// Repeats `attempt` while it fails in a way that `may_pass`, within the call timeout.
    pub(crate) async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        may_pass: fn(&Error) -> bool,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let mut last = None;
        let attempts = async {
            let mut failures = 0;
            loop {
                match attempt().await {
                    Err(error) if may_pass(&error) && failures < self.config.max_retries => {
                        last = Some(error)
                    }
                    outcome => return outcome,
                }
                self.runtime.sleep(self.backoff(failures)).await;
                failures += 1;
            }
        };
        let timeout = self.config.call_timeout;
        let outcome = until(self.runtime.sleep(timeout), attempts).await;
        outcome.unwrap_or_else(|| Err(Error::timed_out(timeout, last)))
    }

    /// The pause after a failure, scattered so that clients do not all come back at once. After
    /// several, another broker is asked the way.
    pub(crate) fn backoff(&self, earlier_failures: u32) -> Duration {
        if earlier_failures >= FAILURES_TO_MOVE_ON {
            self.move_on();
        }
        let percent = 80 + (self.runtime.random() % 41) as u32;
        self.config.retry_backoff.saturating_mul(percent << earlier_failures.min(3)) / 100
    }

    /// Sleeps until a time on the runtime's clock, or for ever.
    pub(crate) async fn sleep_until(&self, time: Option<Duration>) {
        match time {
            Some(time) => self.runtime.sleep(time.saturating_sub(self.runtime.now())).await,
            None => std::future::pending().await,
        }
    }

    /// A broker that is cut off from the controller goes on describing the cluster as it was, which
    /// may be with no other broker in it.
    fn move_on(&self) {
        if self.addresses.lock().unwrap().len().max(self.config.bootstrap_servers.len()) > 1
            && let Some(connection) = self.any_broker.lock().unwrap().take()
        {
            *self.distrusted.lock().unwrap() = Some(connection.address().to_owned());
        }
    }

    async fn open(&self, address: &str) -> Result<Connection, Error> {
        Connection::open(&self.runtime, &self.config, address).await
    }

    fn address(&self, broker: BrokerId) -> Option<String> {
        self.addresses.lock().unwrap().get(&broker).cloned()
    }
}

/// One user's connections to particular brokers. A broker answers a connection's requests in
/// order, so a consumer's long poll must not share one with a producer.
pub(crate) struct Pool {
    pub(crate) cluster: Arc<Cluster>,
    connections: Mutex<BTreeMap<BrokerId, Connection>>,
}

impl Pool {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, connections: Mutex::default() })
    }

    pub(crate) fn get(&self, broker: BrokerId) -> Option<Connection> {
        self.connections.lock().unwrap().get(&broker).cloned().filter(Connection::is_open)
    }

    pub(crate) async fn get_or_open(&self, broker: BrokerId) -> Result<Connection, Error> {
        if let Some(open) = self.get(broker) {
            return Ok(open);
        }
        if self.cluster.address(broker).is_none() {
            self.cluster.describe(Some(&[]), false).await?;
        }
        let unknown = || Error::broker(format!("broker {broker}"), ErrorCode::BrokerNotAvailable);
        let connection =
            self.cluster.open(&self.cluster.address(broker).ok_or_else(unknown)?).await?;
        self.connections.lock().unwrap().insert(broker, connection.clone());
        Ok(connection)
    }
}

/// A duration as the protocol writes one.
pub(crate) fn wire_millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
