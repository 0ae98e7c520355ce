//! The way in: a cluster's address, and the producers, consumers and admins made from it.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Cluster;
use crate::runtime::Tokio;
use crate::{
    Admin, Consumer, ConsumerConfig, Error, GroupConfig, GroupConsumer, Producer, ProducerConfig,
    Runtime,
};

/// A handle to one cluster. It is cheap to clone.
#[derive(Clone)]
pub struct Client {
    cluster: Arc<Cluster>,
}

/// How to reach a cluster, and how long to wait for it.
#[derive(Clone, Debug)]
pub struct ClientConfig {
    /// Some of the cluster's brokers, each as `host:port`. They name the others.
    pub bootstrap_servers: Vec<String>,
    /// What brokers call this client in their logs.
    pub client_id: String,
    /// How long a broker has to accept a connection and say which requests it serves.
    pub connect_timeout: Duration,
    /// How long a broker has to answer a request before its connection is given up.
    pub request_timeout: Duration,
    /// How long a call goes on retrying after failures that may pass, or waits for buffer room.
    pub call_timeout: Duration,
    /// The pause before a first retry. It doubles with each failure, up to eight times this.
    pub retry_backoff: Duration,
    /// How often a call is retried at most. With 0, an error shows each try whose outcome is
    /// unknown. It does not limit a producer's batches or a consumer's fetches.
    pub max_retries: u32,
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self {
            bootstrap_servers: vec!["localhost:9092".into()],
            client_id: "ottla-client".into(),
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(30),
            call_timeout: Duration::from_secs(60),
            retry_backoff: Duration::from_millis(100),
            max_retries: u32::MAX,
        }
    }
}

impl Client {
    /// Connects with the default settings, given `host:port` addresses with commas between them.
    pub async fn connect(bootstrap_servers: &str) -> Result<Self, Error> {
        let bootstrap_servers = bootstrap_servers.split(',').map(|a| a.trim().into()).collect();
        Self::connect_with(ClientConfig { bootstrap_servers, ..ClientConfig::default() }).await
    }

    /// Tries each bootstrap server once, so that a wrong address fails at once. After this has
    /// succeeded, the client reconnects by itself.
    pub async fn connect_with(config: ClientConfig) -> Result<Self, Error> {
        Self::connect_on(Arc::new(Tokio::new()), config).await
    }

    #[doc(hidden)]
    pub async fn connect_on(
        runtime: Arc<dyn Runtime>,
        config: ClientConfig,
    ) -> Result<Self, Error> {
        let cluster = Arc::new(Cluster::new(runtime, config));
        cluster.any_broker().await?;
        Ok(Self { cluster })
    }

    /// A producer with connections, a buffer and a background task of its own.
    pub fn producer(&self, config: ProducerConfig) -> Producer {
        Producer::start(self.cluster.clone(), config)
    }

    /// A consumer with connections of its own, and no partitions yet.
    pub fn consumer(&self, config: ConsumerConfig) -> Consumer {
        Consumer::new(self.cluster.clone(), config)
    }

    /// A member of a group, which begins to join at once.
    pub fn group_consumer(&self, config: GroupConfig) -> GroupConsumer {
        GroupConsumer::start(self.cluster.clone(), config)
    }

    pub fn admin(&self) -> Admin {
        Admin::new(self.cluster.clone())
    }
}
