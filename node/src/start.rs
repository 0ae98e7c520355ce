//! `ottla start`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{panic, process};

use ottla_broker::{Setup, Shard};
use ottla_config::NodeConfig;
use ottla_machine::{Effect, Input, Instant, Now};

use crate::driver::{self, Endpoint, Listener, Peers, Resources};
use crate::settings::Settings;
use crate::{host, logging};

#[derive(clap::Args)]
pub(crate) struct Start {
    #[command(flatten)]
    settings: Settings,

    /// Found a new cluster if the data directories are blank
    #[arg(long)]
    new_cluster: bool,

    /// Join the cluster of these nodes, and never found one
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', conflicts_with = "new_cluster")]
    join: Vec<String>,

    /// For this start only, give up records that are found damaged or missing, instead of keeping
    /// their partitions offline
    #[arg(long)]
    accept_loss: bool,
}

impl Start {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        abort_on_panic();
        logging::start()?;
        let max_descriptors = host::raise_descriptor_limit();
        let mut config = self.settings.load()?;
        config.join(&self.join)?;
        config.check_seeds()?;
        let listeners = bind(&mut config)?;

        let peers = peers(&config);
        let resources = Resources { listeners, peers, data_shards: config.shards, max_descriptors };
        let Start { new_cluster, accept_loss, .. } = self;
        let setup = Arc::new(Setup { config, new_cluster, accept_loss });
        driver::run(resources, move |id, seed, now| Shard::new(id, setup.clone(), seed, now))
    }
}

/// Binds the listeners, and tells the settings which ports they got.
fn bind(config: &mut NodeConfig) -> anyhow::Result<Vec<Listener>> {
    let endpoints = config.listeners.iter().map(|listener| Endpoint {
        name: &listener.name,
        host: &listener.host,
        port: listener.port,
    });
    let listeners = driver::bind(&endpoints.collect::<Vec<_>>())?;
    for (setting, listener) in config.listeners.iter_mut().zip(&listeners) {
        setting.bound(listener.address.port());
    }
    Ok(listeners)
}

/// The listeners that are meant for other nodes.
fn peers(config: &NodeConfig) -> BTreeMap<String, Peers> {
    let peers = config.listeners.iter().filter_map(|listener| {
        let name = listener.name.clone();
        if listener.is_controller {
            return Some((name, Peers::Quorum));
        }
        (name == config.cluster.inter_broker_listener).then_some((name, Peers::Brokers))
    });
    peers.collect()
}

/// A panic is a broken invariant. No thread may go on from one, not even to run destructors.
pub(crate) fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}

impl driver::Shard for Shard {
    fn handle(&mut self, input: Input) {
        Shard::handle(self, input);
    }

    fn drain(&mut self, now: Now, effects: &mut Vec<Effect>) {
        Shard::drain(self, now, effects);
    }

    fn next_deadline(&self) -> Option<Instant> {
        Shard::next_deadline(self)
    }
}
