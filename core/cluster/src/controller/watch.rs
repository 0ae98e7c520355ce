//! What the controller does unasked, and what it waits for.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::select;
use ottla_machine::probe;

use super::{ChangeStandings, Controller, ElectLeaders, Election};
use crate::sessions::Sighting;
use crate::{Broker, Standing};

/// Keeps each broker's standing in step with its heartbeats.
pub(super) async fn brokers(controller: Rc<Controller>) {
    let Controller { io, node, quorum, sessions, .. } = &*controller;
    let interval = node.cluster.heartbeat_interval;
    loop {
        quorum.wait_until(|| quorum.leads() && !quorum.is_alone()).await;
        let took_office = io.now();
        while quorum.leads() {
            let change = |broker: &Broker| {
                let standing = match sessions.sighting(broker.id, broker.run) {
                    Sighting::Present(heartbeat) if heartbeat.wants_relief => Standing::Draining,
                    Sighting::Present(_) => Standing::Active,
                    Sighting::Gone => Standing::Fenced,
                    // The silence may have been this node's own deafness.
                    Sighting::Silent if io.now() < took_office + 2 * interval => broker.standing,
                    Sighting::Silent => Standing::Fenced,
                };
                (standing != broker.standing).then_some((broker.id, broker.run, standing))
            };
            let changes: Vec<_> = quorum.image().brokers().filter_map(change).collect();
            let changed = sessions.changed();
            if !changes.is_empty() {
                probe!("broker's standing changes");
                _ = controller.submit(ChangeStandings(changes).into()).await;
            }
            io.before(io.now() + interval, changed).await;
        }
    }
}

/// Gives leadership back to preferred replicas.
pub(super) async fn balance(controller: Rc<Controller>) {
    let Some(interval) = controller.node.cluster.rebalance_interval else { return };
    loop {
        controller.quorum.wait_until(|| !controller.quorum.is_alone()).await;
        controller.io.sleep(interval).await;
        let image = controller.quorum.image();
        let displaced = image.partitions().filter(|(_, it)| it.check_preferred(&image).is_ok());
        let partitions: Vec<_> = displaced.map(|(id, _)| id).collect();
        if controller.quorum.leads() && !partitions.is_empty() {
            probe!("leaders rebalanced");
            let elect = ElectLeaders { election: Election::Preferred, partitions };
            _ = controller.submit(elect.into()).await;
        }
    }
}

/// Waits until each active broker serves this version, or has fallen silent.
pub(super) async fn until_spread(controller: &Controller, version: u64) {
    let Controller { io, node, quorum, sessions, .. } = controller;
    let lags = |broker: &Broker| match sessions.sighting(broker.id, broker.run) {
        Sighting::Present(heartbeat) => heartbeat.published < version && !heartbeat.wants_relief,
        Sighting::Gone | Sighting::Silent => false,
    };
    // A broker that is heard from but is sent no metadata must not hold the reply for ever.
    let deadline = io.now() + 5 * node.cluster.session_timeout;
    while io.now() < deadline && quorum.image().brokers().any(lags) {
        select(sessions.changed(), pin!(io.sleep(node.cluster.heartbeat_interval))).await;
    }
}
