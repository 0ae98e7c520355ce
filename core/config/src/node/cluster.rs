//! How a node finds the others, and how soon it gives up on them.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    /// Whether it holds partitions.
    pub is_broker: bool,
    /// Whether it may vote in the metadata quorum.
    pub is_controller: bool,
    /// Where to ask for the cluster, each as `host:port`. This node may be among them.
    pub seeds: Vec<String>,
    pub founding: Founding,
    /// The listener at which the other members of the quorum reach this node.
    pub quorum_listener: String,
    /// The listener at which followers reach this broker.
    pub inter_broker_listener: String,
    pub election_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub replica_lag: Duration,
    /// How often leadership goes back to preferred replicas.
    pub rebalance_interval: Option<Duration>,
    pub controlled_shutdown: bool,
    /// Whether a consumer is sent to a replica in its own rack.
    pub reads_by_rack: bool,
}

/// When a blank node may found a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Founding {
    /// By itself and at once, since it cannot be the wiped member of another: it has no seeds and
    /// advertises only loopback, or is its own whole quorum.
    Alone,
    /// Only with `--new-cluster`.
    IfAsked,
    /// With the seeds, if it is one of them and all are blank.
    WithSeeds,
    /// It was told to join, or may not vote.
    Never,
}
