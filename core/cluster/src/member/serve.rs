//! Answers other nodes' control shards, and this one's own.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::select;
use ottla_machine::{Link, probe};

use super::{Member, State};
use crate::Hello;
use crate::peers::{Identity, Outbox, Request, Response, Status};
use crate::sessions::{Heartbeat, Sighting};

/// How often a node whose link has closed is asked whether it is there, in case it has not quite
/// finished dying.
const PROBES: u32 = 3;

impl Member {
    /// Serves a link whose hello has been read and not answered, until it closes.
    pub async fn serve(self, link: Link, hello: Hello) {
        let state = &self.0;
        // A blank node may join another cluster while the link is open.
        let check_cluster = || match (hello.cluster, state.peers.cluster.get()) {
            (Some(theirs), Some(ours)) if theirs != ours => {
                Err(format!("its data is of cluster {theirs}, and this is cluster {ours}"))
            }
            _ if hello.lineage.zip(state.peers.lineage.get()).is_some_and(|(a, b)| a != b) => {
                Err("the quorum has been rebuilt on one of the two; on the other, remove the \
                     directory `metadata` and start with --join"
                    .to_owned())
            }
            _ => Ok(()),
        };
        let welcome = check_cluster();
        if link.send(&welcome, Vec::new()).await.is_err() || welcome.is_err() {
            return;
        }
        let outbox = Rc::<Outbox<Response>>::default();
        let receive = async {
            // A node that is there sends heartbeats or Raft's, or else connects again.
            let idle_limit = || state.io.now() + 10 * state.peers.timeout;
            while let Some(Ok(((number, request), _))) =
                state.io.before(idle_limit(), link.receive()).await
                && check_cluster().is_ok()
            {
                let (own, outbox) = (state.clone(), outbox.clone());
                state.io.spawn(async move { outbox.push(number, answer(&own, request).await) });
            }
        };
        select(pin!(receive), pin!(outbox.keep_sending(&link))).await;
        drop(link);
        for attempt in 0..PROBES {
            state.io.sleep(state.node.cluster.heartbeat_interval / 4 * attempt).await;
            if let Sighting::Present(heartbeat) = state.sessions.sighting(hello.node, hello.run) {
                check_on(state.clone(), heartbeat.from).await;
            }
        }
    }
}

pub(super) async fn answer(state: &Rc<State>, request: Request) -> Response {
    let controller = state.controller.get();
    let leading = controller.filter(|controller| controller.quorum.leads());
    match (request, controller, leading) {
        (Request::Identify, ..) => Response::Identity(state.peers.own.clone()),
        (Request::Heartbeat(heartbeat), ..) => {
            Response::Heartbeat(take_heartbeat(state, heartbeat))
        }
        (Request::Raft(to, request), Some(controller), _) => {
            controller.quorum.answer(to, request).await.map_or(Response::Elsewhere, Response::Raft)
        }
        (Request::Submit(submission), _, Some(leading)) => {
            Response::Submit(leading.submit(submission).await)
        }
        (Request::DescribeQuorum, _, Some(leading)) => Response::Quorum(leading.quorum.view()),
        (Request::ChangeSeat(change), _, Some(leading)) => {
            Response::Seat(leading.quorum.change_seat(change).await)
        }
        _ => Response::Elsewhere,
    }
}

fn take_heartbeat(state: &Rc<State>, heartbeat: Heartbeat) -> Status {
    let (own, from, quorum) = (&state.peers.own, &heartbeat.from, state.quorum());
    let registered = quorum.and_then(|it| it.image().broker(from.id.node).map(|broker| broker.run));
    let needs_founding = heartbeat.is_blank;
    let has_priority = from.run == own.run || registered == Some(from.run);
    let taken = match from.id.node == own.id.node && from.run != own.run {
        true => Err(own.clone()),
        false => state.sessions.handle_heartbeat(heartbeat, has_priority),
    };
    let taken = taken.map_err(|other| {
        probe!("two runs of one node");
        state.io.spawn(check_on(state.clone(), other.clone()));
        other.address
    });
    Status {
        from: own.clone(),
        may_vote: state.node.cluster.is_controller,
        is_blank: quorum.is_none(),
        // What is not yet durable must not be adopted.
        founding: quorum
            .filter(|_| needs_founding)
            .and_then(|_| state.store.contents().founding.clone()),
        leader: state.controller_address(),
        verdict: quorum.is_some_and(|quorum| quorum.leads()).then_some(taken),
    }
}

/// Finds out whether a run has ended, so that nobody need wait for a timeout.
async fn check_on(state: Rc<State>, run: Identity) {
    if run.run == state.peers.own.run || !state.peers.is_gone(&run).await {
        return;
    }
    let was_present = matches!(state.sessions.sighting(run.id.node, run.run), Sighting::Present(_));
    state.sessions.handle_gone(&run);
    if let Some(quorum) = state.quorum().filter(|it| was_present && it.leader() == Some(run.id)) {
        quorum.clone().handle_leader_gone(run.id).await;
    }
}
