//! The broker settings that requests consult, and the defaults of topics.

use std::sync::Arc;
use std::time::Duration;

use crate::layers::{Layers, Own};
use crate::{NodeConfig, Overrides};

/// A broker's settings at one moment. Resolve it again when the cluster's metadata changes them.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerConfig {
    pub num_partitions: i32,
    /// None is automatic: the size of the cluster, at most 3.
    pub default_replication_factor: Option<i16>,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub fetch_max_bytes: usize,
    pub producer_expiration: Duration,
    pub max_partitions_per_response: usize,
    /// The most bytes a second that it sends, as a leader, for throttled replicas. It may be zero.
    pub leader_throttle: Option<u64>,
    /// The most bytes a second that it takes, as a follower, for throttled replicas.
    pub follower_throttle: Option<u64>,
    /// The most bytes a second that it copies between its own data directories.
    pub log_dir_throttle: Option<u64>,
    this_broker: Overrides,
    cluster_default: Overrides,
    node: Arc<Overrides>,
}

/// The value in force on a broker that has these settings.
pub fn broker_value(settings: &Overrides, name: &str) -> Option<String> {
    Layers { node: settings, ..Layers::DEFAULTS }.text(name)
}

impl BrokerConfig {
    pub fn resolve(
        node: &NodeConfig,
        cluster_default: &Overrides,
        this_broker: &Overrides,
    ) -> BrokerConfig {
        let layers =
            Layers { broker: this_broker, cluster: cluster_default, node: &node.given, own: None };
        let throttle = |name| Some(layers.number(name)).filter(|&rate| rate < i64::MAX as u64);
        BrokerConfig {
            num_partitions: layers.number("num.partitions"),
            default_replication_factor: Some(layers.number("default.replication.factor"))
                .filter(|&factor| factor > 0),
            auto_create_topics: layers.flag("auto.create.topics.enable"),
            delete_topics: layers.flag("delete.topic.enable"),
            fetch_max_bytes: layers.number("fetch.max.bytes"),
            producer_expiration: Duration::from_millis(layers.number("producer.id.expiration.ms")),
            max_partitions_per_response: layers.number("max.request.partition.size.limit"),
            leader_throttle: throttle("leader.replication.throttled.rate"),
            follower_throttle: throttle("follower.replication.throttled.rate"),
            log_dir_throttle: throttle("replica.alter.log.dirs.io.max.bytes.per.second"),
            this_broker: this_broker.clone(),
            cluster_default: cluster_default.clone(),
            node: node.given.clone(),
        }
    }

    /// The layers of a topic or a group, or else the broker's.
    pub(crate) fn layers<'a>(&'a self, own: Option<Own<'a>>) -> Layers<'a> {
        Layers { own, broker: &self.this_broker, cluster: &self.cluster_default, node: &self.node }
    }
}
