//! How a blank node comes to belong to a cluster, and how any node learns that it is not wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use ottla_config::Founding as MayFound;
use ottla_machine::probe;
use ottla_wire::ClusterId;

use super::State;
use crate::OpenError;
use crate::controller::Controller;
use crate::peers::{PeerError, Request, Status};
use crate::quorum::Quorum;
use crate::store::{Change, Founding, Seat, Seating};

/// A node that finds no controller says so after this long, and then ten times less often.
const FIRST_COMPLAINT: Duration = Duration::from_secs(3);

pub(super) async fn run(state: Rc<State>) {
    state.io.spawn(watch_contacts(state.clone()));
    if let Err(error) = join(&state).await {
        state.io.exit(Err(error.to_string()));
    }
}

async fn join(state: &State) -> Result<(), OpenError> {
    let State { io, node, store, peers, sessions, .. } = state;
    if store.contents().founding.is_none() {
        let founding = state.heard.until(|| adopt(state).or_else(|| found(state))).await;
        tracing::info!(cluster = %founding.cluster, "this node now belongs to a cluster");
        store.change(Change::Found(founding.clone()));
        store.flush().await;
        peers.handle_joined(&founding);
    } else {
        check_seeds(state).await?;
    }
    let network = (peers.clone(), sessions.clone());
    let quorum = Quorum::open(io, store, network, node.cluster.election_timeout).await?;
    _ = state.controller.set(Controller::start(io, node, quorum, sessions.clone()));
    state.heard.notify();
    state.has_news.notify();
    Ok(())
}

/// A node that founded its cluster alone may be its own controller, and would then never hear that
/// the nodes it was told to join are of another cluster.
async fn check_seeds(state: &State) -> Result<(), OpenError> {
    let State { node, store, peers, .. } = state;
    let is_alone = |founding: &Founding| founding.voters.keys().eq([&peers.own.id]);
    if !store.contents().founding.as_ref().is_some_and(is_alone) {
        return Ok(());
    }
    for address in node.cluster.seeds.iter().filter(|seed| **seed != peers.own.address) {
        if let Err(PeerError::Rejected(why)) = peers.call(address, Request::Identify).await {
            return Err(OpenError::Refused { address: address.clone(), why });
        }
    }
    Ok(())
}

/// A cluster whose founding names this very disk, or whose leader takes this node.
fn adopt(state: &State) -> Option<Founding> {
    let is_for_this_node = |status: &&Status| {
        let is_named = |founding: &Founding| founding.voters.contains_key(&state.peers.own.id);
        status.verdict == Some(Ok(())) || status.founding.as_ref().is_some_and(is_named)
    };
    let contacts = state.contacts.borrow();
    contacts.values().flatten().find(is_for_this_node)?.founding.clone()
}

/// All seeds must answer, since one that is silent may hold a cluster. The lowest founds it.
fn found(state: &State) -> Option<Founding> {
    let (contacts, cluster) = (state.contacts.borrow(), &state.node.cluster);
    if cluster.founding != MayFound::WithSeeds || state.peers.cluster.get().is_some() {
        return None;
    }
    let mut voters = BTreeMap::new();
    for seed in &cluster.seeds {
        let blank = contacts.get(seed)?.as_ref().ok().filter(|it| it.is_blank)?;
        let (address, seat) = (blank.from.address.clone(), Seat::Automatic);
        let seating = Seating { address, may_vote: true, seat };
        voters.extend(blank.may_vote.then_some((blank.from.id, seating)));
    }
    let nodes: BTreeSet<_> = voters.keys().map(|id| id.node).collect();
    let is_founder = voters.keys().next() == Some(&state.peers.own.id);
    (is_founder && nodes.len() == voters.len()).then(|| {
        probe!("cluster founded by several nodes");
        Founding { cluster: ClusterId::from_random(state.io.random()), lineage: 0, voters }
    })
}

/// Ends the node if it is refused, and says whom it waits for while it has no controller.
async fn watch_contacts(state: Rc<State>) {
    let (io, timeout) = (&state.io, state.node.cluster.session_timeout);
    let (mut wanted_at, mut complain_at) = (io.now(), io.now() + FIRST_COMPLAINT);
    let mut has_been_taken = false;
    loop {
        let since = io.now();
        state.heard.notified().await;
        // A node that has been paused does not know that it was refused all the while.
        if io.now() > since + timeout {
            wanted_at = io.now();
        }
        let contacts = state.contacts.borrow();
        if contacts.values().flatten().any(|status| status.verdict == Some(Ok(()))) {
            (wanted_at, complain_at) = (io.now(), io.now() + FIRST_COMPLAINT);
            has_been_taken = true;
            continue;
        }
        let refusal = contacts.iter().find_map(|(address, outcome)| match outcome {
            Err(PeerError::Rejected(why)) if !has_been_taken => {
                Some(format!("{address} refuses this node: {why}"))
            }
            Ok(Status { verdict: Some(Err(other)), .. }) => Some(format!(
                "node.id {} is in use by the node at {other:?}; give this node an id of its own",
                state.node.node_id
            )),
            _ => None,
        });
        match refusal {
            None => wanted_at = io.now(),
            // This node's own last run may hold its id for one timeout, and whoever said so may
            // have been out of reach since.
            Some(_) if state.refused_at.get() < wanted_at + 2 * timeout => {}
            Some(refusal) => return io.exit(Err(refusal)),
        }
        if io.now() >= complain_at {
            complain_at = io.now() + 10 * FIRST_COMPLAINT;
            let others =
                contacts.iter().filter(|(address, _)| **address != state.peers.own.address);
            let lines: Vec<_> =
                others.map(|(address, it)| format!("{address} ({})", describe(it))).collect();
            tracing::warn!("waiting for the metadata quorum: {}", lines.join(", "));
        }
    }
}

fn describe(outcome: &Result<Status, PeerError>) -> String {
    match outcome {
        Ok(Status { from, is_blank: true, .. }) => format!("node {}, blank", from.id.node),
        Ok(Status { from, verdict: Some(_), .. }) => {
            format!("node {}, which leads and knows another node by this id", from.id.node)
        }
        Ok(Status { from, .. }) => format!("node {}, not leading", from.id.node),
        Err(error) => error.to_string(),
    }
}
