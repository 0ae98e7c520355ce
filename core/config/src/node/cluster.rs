//! How a node finds the others, and how soon it gives up on them.

use std::time::Duration;

use super::given::Given;
use super::listeners::{Address, Listeners, is_loopback};
use super::quorum::{BOOTSTRAP_SERVERS, Quorum, Roles, VOTERS};
use super::{ConfigError, Host, NodeConfig};
use crate::table::RACK_AWARE_SELECTOR;
use crate::value::Quoted;

const HEARTBEAT: &str = "broker.heartbeat.interval.ms";
const SESSION: &str = "broker.session.timeout.ms";

/// A node's part in its cluster.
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
    /// The listener at which followers reach this broker. On a node that is no broker, it is
    /// `quorum_listener`.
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
    /// No setting changes it. Only the simulator does, to imitate Kafka.
    pub election_rules: ElectionRules,
}

/// Who leads a partition once its ISR is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ElectionRules {
    /// An eligible replica, or else the greatest of enough logs.
    #[default]
    Ottla,
    /// An eligible replica, or else the last leader. Kafka's, from 4.1.
    EligibleOrLast,
    /// The ISR's last member. Kafka's, without eligible leader replicas.
    LastInSync,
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

impl ClusterConfig {
    /// A disk that has stalled for most of a session is as bad as a node that has frozen.
    pub fn stall_limit(&self) -> Duration {
        self.session_timeout * 3 / 4
    }

    pub(super) fn read(
        given: &Given,
        listeners: &Listeners,
        machine: &Host,
    ) -> Result<ClusterConfig, ConfigError> {
        let layers = given.layers();
        let roles = Roles::read(given)?;
        listeners.check_roles(given, roles)?;
        let inter_broker_listener = listeners.inter_broker(given)?;
        let quorum_listener =
            listeners.for_controllers.first().map_or(&inter_broker_listener, |first| &first.name);

        let is_hidden = listeners.iter().all(|listener| is_loopback(&listener.advertised_host));
        let (seeds, founding) = match Quorum::read(given, roles, &listeners.addresses, machine)? {
            Quorum::At(seeds) => (seeds, Founding::WithSeeds),
            Quorum::ThisNodeAlone => (Vec::new(), Founding::Alone),
            Quorum::Unnamed if is_hidden && !given.names_zookeeper => (Vec::new(), Founding::Alone),
            Quorum::Unnamed => (Vec::new(), Founding::IfAsked),
        };

        check_session(given)?;
        let millis = |name| Duration::from_millis(layers.number(name));
        Ok(ClusterConfig {
            is_broker: roles.is_broker,
            is_controller: roles.is_controller,
            seeds: seeds.iter().map(Address::to_string).collect(),
            founding: if roles.is_controller { founding } else { Founding::Never },
            quorum_listener: quorum_listener.clone(),
            inter_broker_listener,
            election_timeout: millis("controller.quorum.election.timeout.ms"),
            heartbeat_interval: millis(HEARTBEAT),
            session_timeout: millis(SESSION),
            replica_lag: millis("replica.lag.time.max.ms"),
            rebalance_interval: layers.flag("auto.leader.rebalance.enable").then(|| {
                Duration::from_secs(layers.number("leader.imbalance.check.interval.seconds"))
            }),
            controlled_shutdown: layers.flag("controlled.shutdown.enable"),
            reads_by_rack: layers.text("replica.selector.class").as_deref()
                == Some(RACK_AWARE_SELECTOR),
            election_rules: ElectionRules::default(),
        })
    }
}

impl NodeConfig {
    /// The `host:port` at which the other members of the quorum reach this node.
    pub fn quorum_address(&self) -> String {
        let name = &self.cluster.quorum_listener;
        let listener = self.listeners.iter().find(|listener| listener.name == *name);
        listener.expect("the quorum's listener is one of the node's").advertised()
    }

    /// Takes the addresses of `--join`. If there is any, the node never founds a cluster.
    pub fn join(&mut self, addresses: &[String]) -> Result<(), ConfigError> {
        let parse = |text: &String| {
            let address = Address::parse(text.trim()).filter(Address::is_connectable);
            address.map(|address| address.to_string()).ok_or_else(|| {
                let text = Quoted::new(text);
                ConfigError(format!("--join cannot have {text}: each item is a node's host:port"))
            })
        };
        for seed in addresses.iter().map(parse).collect::<Result<Vec<_>, _>>()? {
            self.cluster.founding = Founding::Never;
            if !self.cluster.seeds.contains(&seed) {
                self.cluster.seeds.push(seed);
            }
        }
        Ok(())
    }

    /// Refuses a node that could never have a cluster. It comes after [`NodeConfig::join`].
    pub fn check_seeds(&self) -> Result<(), ConfigError> {
        if self.cluster.is_controller || !self.cluster.seeds.is_empty() {
            return Ok(());
        }
        Err(ConfigError(format!(
            "process.roles is broker, and nothing says where the controllers are; \
             set {BOOTSTRAP_SERVERS} or {VOTERS}, or pass --join"
        )))
    }

    /// What to tell the operator of a blank node whose file leaves its cluster to ZooKeeper. Each
    /// of several such files would otherwise make a cluster of its own.
    pub fn why_not_found(&self) -> Option<String> {
        (self.names_zookeeper && self.cluster.founding == Founding::IfAsked).then(|| {
            let own = format!("{VOTERS}={}@{}", self.node_id, self.quorum_address());
            format!(
                "zookeeper.connect is set, but Ottla's nodes keep the metadata themselves, and no \
                 setting says which they are. For a lone node, add the line `{own}`. For several, \
                 give each its own node.id, and add to every file one line that names them all: \
                 `{own},ID@HOST:PORT,ID@HOST:PORT`"
            )
        })
    }
}

/// One late heartbeat must not fence a broker.
fn check_session(given: &Given) -> Result<(), ConfigError> {
    let [heartbeat, session] = [HEARTBEAT, SESSION].map(|name| given.layers().number::<u64>(name));
    if session >= 2 * heartbeat {
        return Ok(());
    }
    let least = 2 * heartbeat;
    let what = format!(
        "is {session}, which is under twice {HEARTBEAT}; raise it to {least}, or lower that"
    );
    Err(given.error(SESSION, what))
}
