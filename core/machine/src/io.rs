//! A flow's handle on everything outside itself.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use ottla_wire::Timestamp;
use rand::distr::{Distribution, StandardUniform};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustc_hash::FxHashMap;

use crate::contract::Envelope;
use crate::executor::{Current, Flows};
use crate::socket::Sockets;
use crate::sync::{Promise, Signal, promise};
use crate::time::Timers;
use crate::{
    ConnectError, Disk, DiskError, DiskOp, DiskOutput, DiskTicket, Effect, Flow, Input, Instant,
    Message, Now, Opaque, ShardId, Sleep, Socket,
};

/// Time, randomness, flows, the disk and the sibling shards, as one shard sees them.
#[derive(Clone)]
pub struct Io(Rc<State>);

/// An input that no flow asked for.
pub enum Event {
    Accepted(Socket),
    /// What a sibling gave to [`Socket::pass`].
    Passed(Socket, Opaque),
    /// What a sibling gave to [`Io::cast`].
    Message(Opaque),
    Stop,
}

pub(crate) struct State {
    shard: ShardId,
    pub(crate) now: Cell<Now>,
    pub(crate) flows: Flows,
    pub(crate) timers: RefCell<Timers>,
    pub(crate) sockets: RefCell<Sockets>,
    pub(crate) effects: RefCell<Vec<Effect>>,
    random: RefCell<StdRng>,
    tickets: Cell<u64>,
    disk_results: RefCell<FxHashMap<u64, Promise<Result<DiskOutput, DiskError>>>>,
    replies: RefCell<FxHashMap<u64, Promise<Opaque>>>,
    connecting: RefCell<FxHashMap<u64, Promise<Result<Socket, ConnectError>>>>,
    listening: Cell<Option<Promise<Result<u16, String>>>>,
    events: RefCell<VecDeque<Event>>,
    event_arrived: Signal,
}

impl Io {
    pub(crate) fn new(shard: ShardId, seed: [u8; 32], now: Now) -> Io {
        Io(Rc::new(State {
            shard,
            now: Cell::new(now),
            flows: Flows::default(),
            timers: RefCell::default(),
            sockets: RefCell::default(),
            effects: RefCell::default(),
            random: RefCell::new(StdRng::from_seed(seed)),
            tickets: Cell::new(0),
            disk_results: RefCell::default(),
            replies: RefCell::default(),
            connecting: RefCell::default(),
            listening: Cell::new(None),
            events: RefCell::default(),
            event_arrived: Signal::default(),
        }))
    }

    /// The shard that is running, for libraries whose hooks take no argument.
    ///
    /// # Panics
    /// Outside a flow.
    pub fn current() -> Io {
        Current::get().expect("no shard is running on this thread")
    }

    pub fn shard(&self) -> ShardId {
        self.0.shard
    }

    /// Stands still during a drain.
    pub fn now(&self) -> Instant {
        self.0.now.get().instant
    }

    pub fn wall_clock(&self) -> Timestamp {
        self.0.now.get().wall_clock
    }

    pub fn random<T>(&self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.0.random.borrow_mut().random()
    }

    pub fn disk(&self) -> Disk<'_> {
        Disk(self)
    }

    /// Starts a flow that runs to its end, after those that are already awake.
    pub fn spawn(&self, flow: impl Future<Output = ()> + 'static) {
        self.0.flows.spawn(self.next_ticket(), Box::pin(flow));
    }

    /// Starts a flow that lives no longer than its handle.
    pub fn spawn_owned(&self, flow: impl Future<Output = ()> + 'static) -> Flow {
        let id = self.next_ticket();
        self.0.flows.spawn(id, Box::pin(flow));
        Flow { io: self.clone(), id }
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(self.now() + duration)
    }

    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep::new(self, deadline)
    }

    /// Gives `None`, and drops the future, if the deadline comes first.
    pub async fn before<T>(&self, deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        let mut expiry = pin!(self.sleep_until(deadline));
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending => expiry.as_mut().poll(context).map(|()| None),
        })
        .await
    }

    /// The next input that no flow asked for. One flow of each shard loops over this.
    pub async fn next_event(&self) -> Event {
        self.0.event_arrived.until(|| self.0.events.borrow_mut().pop_front()).await
    }

    /// Sends a sibling an [`Event::Message`].
    pub fn cast(&self, to: ShardId, value: Opaque) {
        self.emit(Effect::Message { to, message: Message(Envelope::Cast(value)) });
    }

    /// A way for a sibling to answer: it is sent the function, and calls it with its own `Io`.
    pub fn reply_channel<T: Send + 'static>(
        &self,
    ) -> (impl FnOnce(&Io, T) + Send + use<T>, impl Future<Output = T> + use<T>) {
        let (to, ticket) = (self.shard(), self.next_ticket());
        let (promise, reply) = promise();
        self.0.replies.borrow_mut().insert(ticket, promise);
        let answer = move |io: &Io, value: T| {
            let message = Message(Envelope::Reply { ticket, value: Box::new(value) });
            io.emit(Effect::Message { to, message });
        };
        (answer, async { *reply.await.downcast().expect("a reply has its channel's type") })
    }

    /// Connects to `host:port`.
    pub async fn connect(&self, address: &str, timeout: Duration) -> Result<Socket, ConnectError> {
        let (ticket, (promise, result)) = (self.next_ticket(), promise());
        self.0.connecting.borrow_mut().insert(ticket, promise);
        self.emit(Effect::Connect { ticket, address: address.to_owned(), timeout });
        result.await
    }

    /// Opens a listener, and gives its port. See [`Effect::Listen`].
    pub async fn listen(&self, listener: &str, host: &str, port: u16) -> Result<u16, String> {
        let (promise, result) = promise();
        assert!(self.0.listening.replace(Some(promise)).is_none(), "listeners open one at a time");
        self.emit(Effect::Listen { listener: listener.to_owned(), host: host.to_owned(), port });
        result.await
    }

    pub fn stop_listening(&self, listener: &str) {
        self.emit(Effect::StopListening { listener: listener.to_owned() });
    }

    /// Takes connections on every listener that is open.
    pub fn accept(&self) {
        self.emit(Effect::Accept);
    }

    /// Tells the driver that the node serves clients.
    pub fn ready(&self) {
        self.emit(Effect::Ready);
    }

    /// Tells the driver to end the node.
    pub fn exit(&self, outcome: Result<(), String>) {
        self.emit(Effect::Exit(outcome));
    }

    pub(crate) fn state(&self) -> &State {
        &self.0
    }

    pub(crate) fn next_ticket(&self) -> u64 {
        self.0.tickets.replace(self.0.tickets.get() + 1)
    }

    pub(crate) fn emit(&self, effect: Effect) {
        self.0.effects.borrow_mut().push(effect);
    }

    pub(crate) fn start(
        &self,
        op: DiskOp,
    ) -> impl Future<Output = Result<DiskOutput, DiskError>> + use<> {
        let ticket = self.next_ticket();
        let (promise, result) = promise();
        self.0.disk_results.borrow_mut().insert(ticket, promise);
        self.emit(Effect::Disk { ticket: DiskTicket(ticket), op });
        result
    }

    pub(crate) fn deliver(&self, input: Input) {
        let state = self.state();
        match input {
            Input::Accepted { connection, listener, peer } => {
                let socket = Socket::new(self, connection, Rc::from(&*listener), peer);
                self.raise(Event::Accepted(socket));
            }
            Input::Connected { ticket, result } => {
                let promise = state.connecting.borrow_mut().remove(&ticket);
                let socket = result.map(|(id, peer)| Socket::new(self, id, Rc::default(), peer));
                promise.expect("a connection is made once").keep(socket);
            }
            Input::Passed { connection, peer, note } => {
                self.raise(Event::Passed(Socket::new(self, connection, Rc::default(), peer), note));
            }
            Input::Listening(result) => {
                state.listening.take().expect("a listener opens once").keep(result);
            }
            Input::Received { connection, buffer } => {
                state.sockets.borrow_mut().handle_received(connection, buffer);
            }
            Input::Sent { connection } => state.sockets.borrow_mut().handle_sent(connection),
            Input::Closed { connection } => state.sockets.borrow_mut().handle_closed(connection),
            Input::Disk { ticket, result } => {
                let promise = state.disk_results.borrow_mut().remove(&ticket.0);
                promise.expect("a disk operation ends once").keep(result);
            }
            Input::Message(Message(Envelope::Reply { ticket, value })) => {
                let promise = state.replies.borrow_mut().remove(&ticket);
                promise.expect("a sibling answers once").keep(value);
            }
            Input::Message(Message(Envelope::Cast(value))) => self.raise(Event::Message(value)),
            Input::Stop => self.raise(Event::Stop),
        }
    }

    fn raise(&self, event: Event) {
        self.0.events.borrow_mut().push_back(event);
        self.0.event_arrived.notify();
    }

    /// Drops everything that holds this `Io`.
    pub(crate) fn abandon(&self) {
        drop(self.0.events.take());
        self.0.flows.cancel_all();
    }
}
