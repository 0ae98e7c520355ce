//! A connection, as its flow sees it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use rustc_hash::FxHashMap;

use crate::{Chunk, ConnectionId, Effect, Io, Opaque, ShardId};

/// One connection, used by one flow. Dropping it closes the connection.
pub struct Socket {
    io: Io,
    connection: ConnectionId,
    /// The listener's name, if this shard accepted it.
    pub listener: Rc<str>,
    pub peer: SocketAddr,
}

impl Socket {
    pub(crate) fn new(
        io: &Io,
        connection: ConnectionId,
        listener: Rc<str>,
        peer: SocketAddr,
    ) -> Socket {
        io.state().sockets.borrow_mut().0.insert(connection, State::default());
        Socket { io: io.clone(), connection, listener, peer }
    }

    /// Asks for bytes in the buffer's spare capacity. [`Socket::poll_received`] gives it back.
    pub fn receive(&self, buffer: BytesMut) {
        assert!(buffer.capacity() > buffer.len(), "a receive needs room");
        self.io.emit(Effect::Receive { connection: self.connection, buffer });
    }

    /// The buffer of the last receive, or `None` once the peer is gone.
    pub fn poll_received(&self, context: &Context<'_>) -> Poll<Option<BytesMut>> {
        self.poll(context, |state| match state.received.take() {
            None if !state.closed => Poll::Pending,
            received => Poll::Ready(received),
        })
    }

    /// Starts sending. [`Socket::poll_sent`] must have been ready since the last send.
    pub fn send(&self, chunks: Vec<Chunk>) {
        self.with_state(|state| {
            assert!(!state.sending, "a connection has one send in flight");
            state.sending = true;
        });
        self.io.emit(Effect::Send { connection: self.connection, chunks });
    }

    /// Ready when no send is in flight, with whether the peer is still there.
    pub fn poll_sent(&self, context: &Context<'_>) -> Poll<bool> {
        self.poll(context, |state| match state.sending && !state.closed {
            true => Poll::Pending,
            false => Poll::Ready(!state.closed),
        })
    }

    /// Makes it an [`Event::Passed`](crate::Event::Passed) of a shard. Nothing may be in flight.
    pub fn pass(self, to: ShardId, note: Opaque) {
        self.io.state().sockets.borrow_mut().0.remove(&self.connection);
        self.io.emit(Effect::Pass { connection: self.connection, to, note });
    }

    fn poll<T>(&self, context: &Context<'_>, check: impl FnOnce(&mut State) -> Poll<T>) -> Poll<T> {
        self.with_state(|state| {
            let poll = check(state);
            if poll.is_pending() {
                match &mut state.waker {
                    Some(waker) => waker.clone_from(context.waker()),
                    none => *none = Some(context.waker().clone()),
                }
            }
            poll
        })
    }

    fn with_state<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let mut sockets = self.io.state().sockets.borrow_mut();
        action(sockets.0.get_mut(&self.connection).expect("a socket's state lives as long as it"))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.io.state().sockets.borrow_mut().0.remove(&self.connection).is_some() {
            self.io.emit(Effect::Close { connection: self.connection });
        }
    }
}

#[derive(Default)]
pub(crate) struct Sockets(FxHashMap<ConnectionId, State>);

#[derive(Default)]
struct State {
    received: Option<BytesMut>,
    sending: bool,
    closed: bool,
    waker: Option<Waker>,
}

impl Sockets {
    pub(crate) fn handle_received(&mut self, connection: ConnectionId, buffer: BytesMut) {
        self.update(connection, |state| state.received = Some(buffer));
    }

    pub(crate) fn handle_sent(&mut self, connection: ConnectionId) {
        self.update(connection, |state| state.sending = false);
    }

    pub(crate) fn handle_closed(&mut self, connection: ConnectionId) {
        self.update(connection, |state| state.closed = true);
    }

    /// An input may cross the effect that closed its connection.
    fn update(&mut self, connection: ConnectionId, change: impl FnOnce(&mut State)) {
        if let Some(state) = self.0.get_mut(&connection) {
            change(state);
            state.waker.iter().for_each(Waker::wake_by_ref);
        }
    }
}
