//! The listeners that are open, kept in step with this broker's live settings.

use ottla_cluster::{Endpoint, Image};
use ottla_config::{Listener, NodeConfig, Overrides};
use ottla_machine::{Io, probe};
use tracing::{error, info, warn};

pub(crate) struct Listeners {
    io: Io,
    /// Each with the port that it got.
    open: Vec<Listener>,
    /// The live settings that were last acted on, with success or not.
    followed: Overrides,
}

impl Listeners {
    /// Those that the driver opened before the node started.
    pub(crate) fn new(io: &Io, node: &NodeConfig) -> Listeners {
        Listeners { io: io.clone(), open: node.listeners.clone(), followed: Overrides::new() }
    }

    pub(crate) fn endpoints(&self) -> Vec<Endpoint> {
        let for_clients = self.open.iter().filter(|listener| !listener.is_controller);
        let endpoints = for_clients.map(|listener| Endpoint {
            listener: listener.name.clone(),
            host: listener.advertised_host.clone(),
            port: listener.advertised_port,
        });
        endpoints.collect()
    }

    /// As advertised. Empty if it is not open, which leaves this node out of its peers' reach.
    pub(crate) fn address_of(&self, name: &str) -> String {
        self.open
            .iter()
            .find(|open| open.name == name)
            .map(Listener::advertised)
            .unwrap_or_default()
    }

    /// Says whether the settings were new, so that a listener may be waiting for [`Io::accept`].
    pub(crate) async fn follow(&mut self, node: &NodeConfig, image: &Image) -> bool {
        let settings = image.broker_settings(node.node_id);
        if *settings == self.followed {
            return false;
        }
        self.followed = settings.clone();
        let outcome = match node.live_listeners(settings) {
            Ok(wanted) => self.replace(wanted).await,
            // The node's file has changed since they were checked, or two changes crossed.
            Err(error) => Err(error.to_string()),
        };
        if let Err(why) = outcome {
            warn!("the live change of listeners is not in force: {why}");
        }
        true
    }

    /// All or nothing, so that a bad address cannot leave the node out of reach.
    async fn replace(&mut self, wanted: Vec<Listener>) -> Result<(), String> {
        let before = self.open.clone();
        let Some(why) = self.change_to(wanted).await.into_iter().next() else { return Ok(()) };
        probe!("a change of listeners is undone");
        for why in self.change_to(before).await {
            error!("a listener is lost until the next change or start: {why}");
        }
        Err(why)
    }

    /// Closes before it opens, since a port may pass from one listener to another. Gives the
    /// reason for each that did not open.
    async fn change_to(&mut self, wanted: Vec<Listener>) -> Vec<String> {
        let is_unwanted = |open: &mut Listener| !wanted.iter().any(|wanted| serves(open, wanted));
        for Listener { name, port, .. } in self.open.extract_if(.., is_unwanted) {
            info!("closing port {port} ({name})");
            self.io.stop_listening(&name);
        }
        let mut failures = Vec::new();
        for mut listener in wanted {
            if self.open.iter().any(|open| open.name == listener.name) {
                continue;
            }
            match self.io.listen(&listener.name, &listener.host, listener.port).await {
                Ok(port) => {
                    listener.bound(port);
                    self.open.push(listener);
                }
                Err(why) => failures.push(why),
            }
        }
        failures
    }
}

fn serves(open: &Listener, wanted: &Listener) -> bool {
    open.name == wanted.name && open.host == wanted.host && [0, open.port].contains(&wanted.port)
}
