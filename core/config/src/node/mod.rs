//! The settings that a node starts with, and keeps until it stops.

mod cautions;
mod cluster;
mod given;
mod groups;
mod listeners;
mod live_listeners;
mod properties;
mod quorum;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::BrokerId;

pub use self::cautions::live_caution;
pub use self::cluster::{ClusterConfig, ElectionRules, Founding};
use self::given::Given;
pub use self::groups::{GroupsConfig, InternalTopic, Pace};
pub use self::listeners::Listener;
use self::listeners::Listeners;
pub use self::properties::Property;
use crate::Overrides;
use crate::table::MIN_MEMORY_BYTES;

const MAX_DEFAULT_SHARDS: usize = 32;
const DEFAULT_SHARD_MEMORY_BYTES: u64 = 128 << 20;

/// What a node needs before it has read the cluster's metadata.
#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub node_id: BrokerId,
    pub rack: Option<String>,
    /// Those that it starts with, at least one. Any for clients come first.
    pub listeners: Vec<Listener>,
    /// At least one.
    pub log_dirs: Vec<PathBuf>,
    pub metadata_log_dir: Option<PathBuf>,
    /// The data shards. The control shard comes on top.
    pub shards: usize,
    /// For the whole node.
    pub memory_bytes: usize,
    /// The most that each of a journal's two files grows to.
    pub journal_bytes: u64,
    /// How much the metadata log grows between snapshots.
    pub metadata_snapshot_bytes: u64,
    pub max_request_bytes: usize,
    pub max_fetch_sessions: usize,
    pub connection_idle: Option<Duration>,
    pub retention_check_interval: Duration,
    /// How often the logs are read through in search of rot.
    pub scrub_interval: Duration,
    /// How often the logs are looked at for compaction.
    pub compaction_backoff: Duration,
    /// The most that one pass of compaction takes for its keys.
    pub compaction_bytes: u64,
    pub cluster: ClusterConfig,
    pub groups: GroupsConfig,
    /// The settings that the node started with, which live changes are laid over.
    pub(crate) given: Arc<Overrides>,
    names_zookeeper: bool,
    host: Host,
}

/// The machine, or the cgroup's share of it, from which some defaults follow.
#[derive(Clone, Debug)]
pub struct Host {
    pub cores: usize,
    pub memory_bytes: u64,
    /// Advertised for a listener that is on every interface.
    pub name: String,
}

/// One line that says where a setting was given, what is wrong with it, and the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl NodeConfig {
    /// Reads a properties file, given by its name and contents, and then `key=value` overrides.
    /// Also gives warnings, each a line for the log in which the user's text is escaped.
    pub fn load(
        file: Option<(&str, &[u8])>,
        overrides: &[String],
        host: &Host,
    ) -> Result<(NodeConfig, Vec<String>), ConfigError> {
        let mut warnings = Vec::new();
        let given = Given::read(file, overrides, &mut warnings)?;
        let layers = given.layers();

        let node_id = quorum::node_id(&given)?;
        let listeners = Listeners::read(&given, host)?;
        let cluster = ClusterConfig::read(&given, &listeners, host)?;
        let shards = layers
            .optional_number("num.shards")
            .unwrap_or((host.cores / 2).clamp(1, MAX_DEFAULT_SHARDS));
        let memory_bytes = layers.optional_number("memory.budget.bytes").unwrap_or_else(|| {
            let bytes = (shards as u64 * DEFAULT_SHARD_MEMORY_BYTES).min(host.memory_bytes / 4);
            bytes.max(MIN_MEMORY_BYTES as u64) as usize
        });

        let config = NodeConfig {
            node_id,
            rack: layers.text("broker.rack").filter(|rack| !rack.is_empty()),
            listeners: listeners.iter().cloned().collect(),
            log_dirs: log_dirs(&given)?,
            metadata_log_dir: layers.text("metadata.log.dir").map(PathBuf::from),
            shards,
            memory_bytes,
            journal_bytes: layers.number("log.journal.bytes"),
            metadata_snapshot_bytes: layers
                .number("metadata.log.max.record.bytes.between.snapshots"),
            max_request_bytes: layers.number("socket.request.max.bytes"),
            max_fetch_sessions: layers.number("max.incremental.fetch.session.cache.slots"),
            connection_idle: layers
                .optional_number("connections.max.idle.ms")
                .filter(|&ms| ms > 0)
                .map(Duration::from_millis),
            retention_check_interval: Duration::from_millis(
                layers.number("log.retention.check.interval.ms"),
            ),
            scrub_interval: Duration::from_millis(layers.number("log.scrub.interval.ms")),
            compaction_backoff: Duration::from_millis(
                layers.number::<u64>("log.cleaner.backoff.ms").max(1),
            ),
            compaction_bytes: layers.optional_number("log.cleaner.dedupe.buffer.size").unwrap_or(0),
            cluster,
            groups: GroupsConfig::read(&given)?,
            given: Arc::new(settled(&given, node_id, shards, memory_bytes)),
            names_zookeeper: given.names_zookeeper,
            host: host.clone(),
        };
        warnings.extend(cautions::cautions(&given, &config));
        Ok((config, warnings))
    }
}

/// What was given, and what follows from it or from the machine, so that it is described too.
fn settled(given: &Given, node_id: BrokerId, shards: usize, memory_bytes: usize) -> Overrides {
    let mut values = given.values.clone();
    let mut settle = |name: &str, text| values.insert(name.to_owned(), text);
    settle("node.id", node_id.to_string());
    settle("broker.id", node_id.to_string());
    settle("num.shards", shards.to_string());
    settle("memory.budget.bytes", memory_bytes.to_string());
    if !given.has("listeners") && (given.has("host.name") || given.has("port")) {
        let [host, port] =
            ["host.name", "port"].map(|name| given.layers().text(name).unwrap_or_default());
        settle("listeners", format!("PLAINTEXT://{host}:{port}"));
    }
    values
}

fn log_dirs(given: &Given) -> Result<Vec<PathBuf>, ConfigError> {
    let key = given.log_dirs_key();
    let directories: Vec<_> = given.layers().list(key).into_iter().map(PathBuf::from).collect();
    let mut seen = BTreeSet::new();
    match directories
        .iter()
        .find(|&directory| !seen.insert(directory.strip_prefix(".").unwrap_or(directory)))
    {
        Some(repeated) => Err(given.error(key, format!("has {repeated:?} twice; remove one"))),
        None => Ok(directories),
    }
}
