//! One node's part in the cluster: it finds the others, follows the metadata, and asks for changes.

mod heartbeats;
mod joining;
mod serve;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ottla_config::NodeConfig;
use ottla_machine::sync::Signal;
use ottla_machine::{Instant, Io, probe};
use ottla_wire::{ApiError, DirectoryId, ErrorCode, RunId};

use self::heartbeats::Contacts;
use crate::controller::{Answer, Controller, Submission};
use crate::peers::{Identity, PeerError, Peers, Request, Response};
use crate::quorum::{NotCommitted, Quorum};
use crate::receipts::Ticket;
use crate::sessions::Sessions;
use crate::store::Store;
use crate::{Image, OpenError, OpenOptions, Operation, QuorumView, SeatChange};

/// How long a request goes on looking for a controller.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// It lives on the control shard.
#[derive(Clone)]
pub struct Member(Rc<State>);

struct State {
    io: Io,
    node: NodeConfig,
    store: Store,
    peers: Rc<Peers>,
    sessions: Rc<Sessions>,
    contacts: RefCell<Contacts>,
    /// Set once the node belongs to a cluster.
    controller: OnceCell<Rc<Controller>>,
    published: Cell<u64>,
    wants_relief: Cell<bool>,
    /// When a controller last took this node's heartbeat.
    taken_at: Cell<Instant>,
    /// When any node last refused this one.
    refused_at: Cell<Instant>,
    /// Notified when this node has something new to say in its heartbeats.
    has_news: Signal,
    /// Notified when a heartbeat is answered or fails, and when the node joins.
    heard: Signal,
}

impl Member {
    /// Reads the metadata log, or makes a blank one. It waits for no other node.
    pub async fn open(io: &Io, options: OpenOptions) -> Result<Member, OpenError> {
        let (store, node) = (Store::open(io, &options).await?, options.node);
        let (id, address) = (store.contents().owner, node.quorum_address());
        let own = Identity { id, run: RunId::from_random(io.random()), address };
        let peers = Peers::new(io, own, node.cluster.session_timeout);
        peers.cluster.set(options.cluster);
        store.contents().founding.iter().for_each(|founding| peers.handle_joined(founding));
        let state = Rc::new(State {
            io: io.clone(),
            sessions: Rc::new(Sessions::new(io, peers.own.run, node.cluster.session_timeout)),
            node,
            store,
            peers,
            contacts: RefCell::default(),
            controller: OnceCell::new(),
            published: Cell::new(0),
            wants_relief: Cell::new(false),
            taken_at: Cell::new(io.now()),
            refused_at: Cell::default(),
            has_news: Signal::default(),
            heard: Signal::default(),
        });
        io.spawn(heartbeats::run(state.clone()));
        io.spawn(joining::run(state.clone()));
        io.spawn(step_down_while_stalled(state.clone()));
        Ok(Member(state))
    }

    pub fn run(&self) -> RunId {
        self.0.peers.own.run
    }

    pub fn disk(&self) -> DirectoryId {
        self.0.peers.own.id.disk
    }

    /// What this node knows to be committed.
    ///
    /// # Panics
    /// Before an operation has been answered.
    pub fn image(&self) -> Arc<Image> {
        self.0.quorum().expect("the node has joined").image()
    }

    /// Waits for an image that is newer than this version.
    pub async fn changed_since(&self, version: u64) -> Arc<Image> {
        self.0.heard.until(|| self.0.quorum()).await.changed_since(version).await
    }

    /// Whether the cluster has no other node.
    pub fn is_alone(&self) -> bool {
        self.0.quorum().is_some_and(|quorum| quorum.is_alone())
    }

    pub fn view(&self) -> Option<(Arc<Image>, QuorumView)> {
        self.0.quorum().map(|quorum| (quorum.image(), quorum.view()))
    }

    /// Ends once the operation's records are committed, and in [`Member::image`]. After
    /// `REQUEST_TIMED_OUT` they may commit yet.
    pub async fn submit<O: Operation>(&self, operation: O) -> Result<O::Reply, ApiError> {
        let (mut submission, id) = (Submission::from(operation), self.0.io.random());
        let request = |is_repeated| {
            submission.is_repeated = is_repeated;
            if submission.operation.is_admin() && !is_repeated {
                submission.ticket = Some(Ticket { id, since: self.image().version() });
            }
            Some(Request::Submit(submission.clone()))
        };
        let Response::Submit(Ok(Answer { version, reply })) = self.ask_controller(request).await?
        else {
            return Err(in_doubt());
        };
        let deadline = self.0.io.now() + PATIENCE;
        self.0.io.before(deadline, self.changed_since(version - 1)).await.ok_or_else(in_doubt)?;
        postcard::from_bytes(&reply).unwrap_or_else(|_| Err(ErrorCode::UnknownServerError.into()))
    }

    /// The quorum as its leader sees it.
    pub async fn describe_quorum(&self) -> Result<QuorumView, ApiError> {
        match self.ask_controller(|_| Some(Request::DescribeQuorum)).await? {
            Response::Quorum(view) => Ok(view),
            _ => Err(in_doubt()),
        }
    }

    pub async fn change_seat(&self, change: SeatChange) -> Result<(), ApiError> {
        let request = |is_repeated: bool| (!is_repeated).then_some(Request::ChangeSeat(change));
        match self.ask_controller(request).await? {
            Response::Seat(outcome) => outcome,
            _ => Err(in_doubt()),
        }
    }

    /// This node's shards now serve the image of this version.
    pub fn handle_published(&self, version: u64) {
        self.0.published.set(version);
        self.0.has_news.notify();
    }

    /// Asks that others take over this node's work where they can, or takes that back.
    pub fn set_wants_relief(&self, wants_relief: bool) {
        if self.0.wants_relief.replace(wants_relief) != wants_relief {
            self.0.has_news.notify();
        }
    }

    /// Waits until no controller has answered for a session, in which time it would have fenced
    /// this node.
    pub async fn loses_touch(&self) {
        let State { io, node, taken_at, heard, .. } = &*self.0;
        loop {
            let due = taken_at.get() + node.cluster.session_timeout;
            match self.is_alone() {
                true => heard.notified().await,
                false if io.now() >= due => return,
                false => io.sleep_until(due).await,
            }
        }
    }

    /// Waits until a controller answers.
    pub async fn regains_touch(&self) {
        let last = self.0.taken_at.get();
        self.0.heard.wait_while(|| self.0.taken_at.get() == last).await;
    }

    /// Has another voter lead the quorum, if this node does and one can.
    pub async fn step_down(&self) {
        if let Some(quorum) = self.0.quorum() {
            quorum.step_down().await;
        }
    }

    /// Commits nothing more. Whatever was acknowledged is durable already.
    pub async fn stop(&self) {
        if let Some(quorum) = self.0.quorum() {
            quorum.stop().await;
        }
    }

    /// Goes on until a controller answers. The function makes each attempt's request, given whether
    /// an earlier one may have been carried out, or gives up.
    async fn ask_controller(
        &self,
        mut request: impl FnMut(bool) -> Option<Request>,
    ) -> Result<Response, ApiError> {
        let (state, io) = (&self.0, &self.0.io);
        let ask = async {
            let mut is_repeated = false;
            loop {
                if let Some(address) = state.controller_address() {
                    match state.call(&address, request(is_repeated).ok_or_else(in_doubt)?).await {
                        Err(PeerError::NoAnswer)
                        | Ok(Response::Submit(Err(NotCommitted::InDoubt))) => is_repeated = true,
                        Ok(Response::Elsewhere | Response::Submit(Err(NotCommitted::Refused)))
                        | Err(_) => probe!("controller has moved"),
                        Ok(response) => return Ok(response),
                    }
                }
                state.wait_for_controller(io.now() + RETRY_PAUSE).await;
            }
        };
        io.before(io.now() + PATIENCE, ask).await.unwrap_or_else(|| Err(in_doubt()))
    }
}

impl State {
    fn quorum(&self) -> Option<&Rc<Quorum>> {
        self.controller.get().map(|controller| &controller.quorum)
    }

    async fn call(self: &Rc<Self>, address: &str, request: Request) -> Result<Response, PeerError> {
        match address == self.peers.own.address {
            true => Ok(serve::answer(self, request).await),
            false => self.peers.call(address, request).await,
        }
    }

    /// Where the quorum's leader is, as far as Raft here knows.
    fn controller_address(&self) -> Option<String> {
        let quorum = self.quorum()?;
        let leader = quorum.leader()?;
        let listed = || Some(quorum.members().all.remove(&leader)?.address);
        let own = (leader == self.peers.own.id).then(|| self.peers.own.address.clone());
        own.or_else(|| self.sessions.address(leader.node)).or_else(listed)
    }

    /// Ends early if this node takes office or another leader becomes known.
    async fn wait_for_controller(&self, deadline: Instant) {
        let wait = async {
            let quorum = self.heard.until(|| self.quorum()).await;
            let known = (quorum.leader(), quorum.leads());
            quorum.wait_until(|| (quorum.leader(), quorum.leads()) != known).await;
        };
        self.io.before(deadline, wait).await;
    }
}

/// A leader that cannot write its log is still heard, so nobody else would stand for election.
async fn step_down_while_stalled(state: Rc<State>) {
    let cluster = &state.node.cluster;
    loop {
        state.store.stalls(cluster.stall_limit()).await;
        if let Some(quorum) = state.quorum() {
            quorum.step_down().await;
        }
        state.io.sleep(cluster.heartbeat_interval).await;
    }
}

fn in_doubt() -> ApiError {
    let message = "The controller did not answer, and the change may or may not have been made.";
    ApiError::new(ErrorCode::RequestTimedOut, message)
}
