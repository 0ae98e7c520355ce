//! Tells the voters that this node is there. Their answers say who they are and who leads.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::select;
use ottla_machine::Flow;

use super::State;
use crate::peers::{PeerError, Request, Response, Status};
use crate::sessions::Heartbeat;

/// What came of the latest heartbeat to each address.
pub(super) type Contacts = BTreeMap<String, Result<Status, PeerError>>;

pub(super) async fn run(state: Rc<State>) {
    let mut senders = BTreeMap::<String, Flow>::new();
    loop {
        let targets = targets(&state);
        senders.retain(|address, _| targets.contains(address));
        state.contacts.borrow_mut().retain(|address, _| targets.contains(address));
        for address in targets {
            let send = || state.io.spawn_owned(keep_sending(state.clone(), address.clone()));
            senders.entry(address.clone()).or_insert_with(send);
        }
        state.heard.notified().await;
    }
}

/// The voters that this node knows of, and the leader that they name. Until one of them says that
/// it leads, the seeds too.
fn targets(state: &State) -> BTreeSet<String> {
    let contacts = state.contacts.borrow();
    let answers = || contacts.values().flatten();
    let mut targets = BTreeSet::from([state.peers.own.address.clone()]);
    targets.extend(answers().filter_map(|status| status.leader.clone()));
    targets.extend(state.quorum().into_iter().flat_map(|quorum| quorum.voter_addresses()));
    if answers().all(|status| status.verdict.is_none()) {
        targets.extend(state.node.cluster.seeds.iter().cloned());
    }
    targets
}

async fn keep_sending(state: Rc<State>, address: String) {
    let interval = state.node.cluster.heartbeat_interval;
    loop {
        let has_news = state.has_news.notified();
        let heartbeat = Heartbeat {
            from: state.peers.own.clone(),
            may_vote: state.node.cluster.is_controller,
            published: state.published.get(),
            // A node that cannot store metadata would never learn that it has been elected.
            wants_relief: state.wants_relief.get()
                || state.store.is_stalled(state.node.cluster.stall_limit()),
            is_blank: state.quorum().is_none(),
        };
        let outcome = match state.call(&address, Request::Heartbeat(heartbeat)).await {
            Ok(Response::Heartbeat(status)) => Ok(status),
            Ok(_) => Err(PeerError::NoAnswer),
            Err(error) => Err(error),
        };
        match outcome {
            Ok(Status { verdict: Some(Ok(())), .. }) => state.taken_at.set(state.io.now()),
            Ok(Status { verdict: Some(Err(_)), .. }) | Err(PeerError::Rejected(_)) => {
                state.refused_at.set(state.io.now());
            }
            _ => {}
        }
        state.contacts.borrow_mut().insert(address.clone(), outcome);
        state.heard.notify();
        let pause = async {
            match state.quorum() {
                None => state.io.sleep(interval / 4).await,
                Some(quorum) if quorum.is_alone() => quorum.wait_until(|| !quorum.is_alone()).await,
                Some(_) => state.io.sleep(interval).await,
            }
        };
        select(has_news, pin!(pause)).await;
    }
}
