//! Which listeners a node may have in place of those that it started with.

use ottla_wire::{ApiError, ErrorCode};

use super::given::Given;
use super::listeners::{Listeners, PROTOCOL_MAP};
use super::{ConfigError, Listener, NodeConfig};
use crate::{Alteration, Overrides, Scope};

impl NodeConfig {
    /// The listeners under this broker's live settings. Those for clients are not yet bound.
    ///
    /// As in Kafka, one that is advertised cannot be removed. Without `advertised.listeners`, that
    /// is each that the node started with. The controller listeners stay as they started, whether
    /// the live value repeats them or not.
    pub fn live_listeners(&self, this_broker: &Overrides) -> Result<Vec<Listener>, ConfigError> {
        let given = Given::with_live(&self.given, this_broker);
        let Listeners { for_clients: mut listeners, for_controllers, .. } =
            Listeners::read(&given, &self.host)?;
        let refuse = |what: String| Err(given.error("listeners", what));

        let is_unmoved = |new: &Listener| {
            self.listeners.iter().any(|old| {
                (&old.name, &old.host) == (&new.name, &new.host)
                    && [0, old.port].contains(&new.port)
            })
        };
        if let Some(Listener { name, .. }) = for_controllers.iter().find(|new| !is_unmoved(new)) {
            return refuse(format!("changes {name}, a controller listener; that takes a restart"));
        }
        if let Some(Listener { name, .. }) = listeners.first().filter(|_| !self.cluster.is_broker) {
            return refuse(format!(
                "has {name}, which is for clients, on a node that is no broker"
            ));
        }
        listeners.extend(self.listeners.iter().filter(|old| old.is_controller).cloned());

        let is_gone = |old: &&Listener| listeners.iter().all(|new| new.name != old.name);
        for Listener { name, .. } in self.listeners.iter().filter(is_gone) {
            let purpose = if !given.has("advertised.listeners") {
                "which this node advertises"
            } else if *name == self.cluster.inter_broker_listener {
                "at which other nodes reach this one"
            } else {
                continue;
            };
            return refuse(format!("lacks {name}, {purpose}; keep it in the list"));
        }
        Ok(listeners)
    }

    /// Judges what the controller cannot: whether a change fits the settings in this node's file.
    pub fn check_alteration(
        &self,
        alteration: &Alteration,
        this_broker: &Overrides,
    ) -> Result<(), ApiError> {
        let next = alteration.apply(Scope::Broker, this_broker)?;
        if ["listeners", PROTOCOL_MAP].iter().any(|&key| next.get(key) != this_broker.get(key)) {
            self.live_listeners(&next)
                .map_err(|error| ApiError::new(ErrorCode::InvalidRequest, error.to_string()))?;
        }
        Ok(())
    }
}
