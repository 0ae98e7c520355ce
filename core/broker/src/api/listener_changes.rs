//! Which live changes of a broker's listeners the rest of the cluster can bear.

use ottla_config::{Alteration, Listener, NodeConfig, Overrides, Scope};
use ottla_wire::{ApiError, BrokerId};

use super::describe_configs::invalid_request;

/// Judges a change of one broker's settings, which are now `current`.
pub(super) fn check(
    node: &NodeConfig,
    is_alone: bool,
    (broker, current): (BrokerId, &Overrides),
    alteration: &Alteration,
) -> Result<(), ApiError> {
    let next = alteration.apply(Scope::Broker, current)?;
    let keys = ["listeners", "listener.security.protocol.map"];
    if keys.iter().all(|&key| next.get(key) == current.get(key)) {
        return Ok(());
    }
    if broker != node.node_id {
        return Err(invalid_request(format!(
            "Only broker {broker} can judge a change of its listeners; send it there."
        )));
    }
    node.check_alteration(alteration, current)?;
    let under = |settings| node.live_listeners(settings).unwrap_or_default();
    let (before, after) = (under(current), under(&next));
    let stays = |new: &Listener| {
        let mut known = before.iter().chain(&node.listeners);
        known.any(|old| {
            (&old.name, &old.host) == (&new.name, &new.host) && [0, old.port].contains(&new.port)
        })
    };
    let for_nodes = [&node.cluster.quorum_listener, &node.cluster.inter_broker_listener];
    let is_kept = |name: &String| after.iter().any(|new| new.name == *name && stays(new));
    match for_nodes.into_iter().find(|name| !is_alone && !is_kept(name)) {
        Some(name) => Err(invalid_request(format!(
            "Other nodes reach this one at {name}, so that listener cannot move while it runs. \
             Change it in the node's file, and restart the node."
        ))),
        None => Ok(()),
    }
}
