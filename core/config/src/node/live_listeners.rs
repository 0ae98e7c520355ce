//! Which listeners a node may have in place of those that it started with.

use ottla_wire::{ApiError, ErrorCode};

use super::given::Given;
use super::listeners::{Listeners, PROTOCOL_MAP};
use super::{ConfigError, Listener, NodeConfig};
use crate::{Alteration, Overrides, Scope};

impl NodeConfig {
    /// The listeners for clients under this broker's live settings, before any is bound.
    ///
    /// As in Kafka, one that is advertised cannot be removed. Without `advertised.listeners`, that
    /// is each that the node started with.
    pub fn live_listeners(&self, this_broker: &Overrides) -> Result<Vec<Listener>, ConfigError> {
        let given = Given::with_live(&self.given, this_broker);
        let listeners = Listeners::read(&given, &self.host)?.for_clients;
        let is_gone = |old: &&Listener| listeners.iter().all(|new| new.name != old.name);
        match self.listeners.iter().find(is_gone) {
            Some(Listener { name, .. }) if !given.has("advertised.listeners") => {
                let what = format!("lacks {name}, which this node advertises; keep it in the list");
                Err(given.error("listeners", what))
            }
            _ => Ok(listeners),
        }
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
