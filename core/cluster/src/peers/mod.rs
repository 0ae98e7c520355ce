//! Connections to other nodes' control shards.

mod hello;
mod message;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use ottla_machine::sync::{Promise, Signal, promise};
use ottla_machine::{Flow, Io, Link, LinkError, ShardId};
use ottla_wire::ClusterId;

pub use self::hello::{Hello, PeerError, dial};
pub(crate) use self::message::*;
use crate::store::Founding;

/// One link to each address, made on first use.
pub(crate) struct Peers {
    io: Io,
    pub(crate) own: Identity,
    /// `None` for as long as this node is blank.
    pub(crate) cluster: Cell<Option<ClusterId>>,
    pub(crate) lineage: Cell<Option<u64>>,
    pub(crate) timeout: Duration,
    lines: RefCell<BTreeMap<String, (Rc<Line>, Flow)>>,
    calls: Cell<u64>,
}

/// The calls that wait on one link.
#[derive(Default)]
struct Line {
    outbox: Outbox<Request>,
    waiting: RefCell<BTreeMap<u64, Promise<Result<Response, PeerError>>>>,
}

/// Requests or responses that are to be sent, each with its call's number.
pub(crate) struct Outbox<T> {
    queue: RefCell<VecDeque<(u64, T)>>,
    filled: Signal,
}

impl Peers {
    pub(crate) fn new(io: &Io, own: Identity, timeout: Duration) -> Rc<Peers> {
        let (cluster, lineage, lines, calls) = Default::default();
        Rc::new(Peers { io: io.clone(), own, cluster, lineage, timeout, lines, calls })
    }

    /// A link that misses a deadline is closed, which ends the calls on it that have none.
    pub(crate) async fn call(
        self: &Rc<Self>,
        address: &str,
        request: Request,
    ) -> Result<Response, PeerError> {
        let deadline = request.patience().map(|factor| self.io.now() + factor * self.timeout);
        let (line, (promise, response)) = (self.line_to(address), promise());
        let number = self.calls.replace(self.calls.get() + 1);
        line.waiting.borrow_mut().insert(number, promise);
        line.outbox.push(number, request);
        let Some(deadline) = deadline else { return response.await };
        self.io.before(deadline, response).await.unwrap_or_else(|| {
            self.hang_up(address, PeerError::TimedOut);
            Err(PeerError::TimedOut)
        })
    }

    /// Whether there is proof that this run has ended: its port is closed, or another has it.
    pub(crate) async fn is_gone(self: &Rc<Self>, run: &Identity) -> bool {
        match self.call(&run.address, Request::Identify).await {
            Ok(Response::Identity(found)) => found.run != run.run,
            outcome => matches!(outcome, Err(PeerError::Refused)),
        }
    }

    /// The links that are open were made in a blank node's name.
    pub(crate) fn handle_joined(&self, founding: &Founding) {
        self.cluster.set(Some(founding.cluster));
        self.lineage.set(Some(founding.lineage));
        let addresses: Vec<_> = self.lines.borrow().keys().cloned().collect();
        addresses.iter().for_each(|address| self.hang_up(address, LinkError::Closed.into()));
    }

    fn hang_up(&self, address: &str, error: PeerError) {
        let Some((line, _flow)) = self.lines.borrow_mut().remove(address) else { return };
        let unsent = line.outbox.queue.take();
        for (number, promise) in line.waiting.take() {
            let was_sent = !unsent.iter().any(|(unsent, _)| *unsent == number);
            promise.keep(Err(if was_sent { PeerError::NoAnswer } else { error.clone() }));
        }
    }

    fn line_to(self: &Rc<Self>, address: &str) -> Rc<Line> {
        let mut lines = self.lines.borrow_mut();
        let (line, _) = lines.entry(address.to_owned()).or_insert_with(|| {
            let (peers, line, address) = (self.clone(), Rc::<Line>::default(), address.to_owned());
            let own = line.clone();
            let flow = self.io.spawn_owned(async move {
                let error = peers.carry(&address, &own).await;
                peers.hang_up(&address, error);
            });
            (line, flow)
        });
        line.clone()
    }

    async fn carry(&self, address: &str, line: &Line) -> PeerError {
        let (cluster, node, run) = (self.cluster.get(), self.own.id.node, self.own.run);
        let lineage = self.lineage.get();
        let hello = Hello { cluster, lineage, node, run, shard: ShardId::CONTROL.0, to: None };
        let link = match dial(&self.io, address, &hello, self.timeout).await {
            Ok(link) => link,
            Err(error) => return error,
        };
        let receive = async {
            while let Ok(((number, response), _)) = link.receive::<(u64, Response)>().await {
                let promise = line.waiting.borrow_mut().remove(&number);
                let Some(promise) = promise else { break };
                promise.keep(Ok(response));
            }
        };
        select(pin!(receive), pin!(line.outbox.keep_sending(&link))).await;
        PeerError::Link(LinkError::Closed)
    }
}

impl<T> Default for Outbox<T> {
    fn default() -> Self {
        Outbox { queue: RefCell::default(), filled: Signal::default() }
    }
}

impl<T: serde::Serialize> Outbox<T> {
    pub(crate) fn push(&self, number: u64, message: T) {
        self.queue.borrow_mut().push_back((number, message));
        self.filled.notify();
    }

    /// Ends when the link closes.
    pub(crate) async fn keep_sending(&self, link: &Link) {
        loop {
            let next = self.filled.until(|| self.queue.borrow_mut().pop_front()).await;
            if link.send(&next, Vec::new()).await.is_err() {
                return;
            }
        }
    }
}
