//! A shard's sockets, served from its one task.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use bytes::BytesMut;
use ottla_machine::{Chunk, ConnectError, ConnectionId, Input};
use rustc_hash::FxHashMap;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tracing::{debug, warn};

use super::outgoing::Outgoing;
use super::{Arrival, Detached};
use crate::driver::handoff::Mailbox;

/// After this much of one reply, the other connections get their turn.
const SEND_BYTES_PER_TURN: usize = 1 << 20;

/// A receive or a send is tried at once. If its socket is not ready, the reactor names it later, so
/// a turn costs nothing for connections that are idle.
pub(crate) struct Connections {
    open: FxHashMap<ConnectionId, Connection>,
    adopted: u64,
    woken: Arc<Mailbox<ConnectionId>>,
    due: Vec<ConnectionId>,
    /// What the shard has yet to hear.
    inputs: Vec<Input>,
}

impl Default for Connections {
    fn default() -> Connections {
        Connections {
            open: FxHashMap::default(),
            adopted: 0,
            woken: Arc::new(Mailbox::new()),
            due: Vec::new(),
            inputs: Vec::new(),
        }
    }
}

impl Connections {
    pub(crate) fn adopt(&mut self, connection: Detached, arrival: Arrival) {
        let Detached { stream, peer, place } = connection;
        let stream = match TcpStream::from_std(stream) {
            Ok(stream) => stream,
            Err(error) => {
                if let Arrival::Connected { ticket } = arrival {
                    let result = Err(ConnectError::Other(error.to_string()));
                    self.inputs.push(Input::Connected { ticket, result });
                }
                return warn!(%peer, "dropped a connection that cannot be polled: {error}");
            }
        };
        self.adopted += 1;
        let id = ConnectionId(self.adopted);
        let waker = Arc::new(Wakeup { id, woken: self.woken.clone() }).into();
        let connection = Connection { stream, peer, waker, incoming: None, outgoing: None, place };
        self.open.insert(id, connection);
        self.inputs.push(match arrival {
            Arrival::Accepted { listener } => Input::Accepted { connection: id, listener, peer },
            Arrival::Connected { ticket } => Input::Connected { ticket, result: Ok((id, peer)) },
            Arrival::Passed { note } => Input::Passed { connection: id, peer, note },
        });
    }

    /// Gives a connection up for another shard to adopt, unless it has failed.
    pub(crate) fn detach(&mut self, id: ConnectionId) -> Option<Detached> {
        let Connection { stream, peer, incoming, outgoing, place, .. } = self.open.remove(&id)?;
        assert!(incoming.is_none() && outgoing.is_none(), "a passed connection is idle");
        let stream = stream.into_std().inspect_err(|error| {
            warn!(%peer, "dropped a connection that cannot be passed on: {error}");
        });
        Some(Detached { stream: stream.ok()?, peer, place })
    }

    pub(crate) fn receive(&mut self, id: ConnectionId, buffer: BytesMut) {
        self.step(id, |connection, inputs| {
            assert!(connection.incoming.replace(buffer).is_none(), "one receive is in flight");
            connection.receive(id, inputs)
        });
    }

    pub(crate) fn send(&mut self, id: ConnectionId, chunks: Vec<Chunk>) {
        self.step(id, |connection, inputs| {
            let outgoing = Outgoing::new(chunks);
            assert!(connection.outgoing.replace(outgoing).is_none(), "one send is in flight");
            connection.send(id, inputs)
        });
    }

    pub(crate) fn close(&mut self, id: ConnectionId) {
        self.open.remove(&id);
    }

    /// Serves each socket that has become ready, and gives all that happened since the last call.
    pub(crate) fn advance(&mut self) -> impl Iterator<Item = Input> {
        self.woken.collect(&mut self.due);
        let mut due = std::mem::take(&mut self.due);
        for id in due.drain(..) {
            self.step(id, |connection, inputs| {
                connection.send(id, inputs)?;
                connection.receive(id, inputs)
            });
        }
        self.due = due;
        self.inputs.drain(..)
    }

    /// Ready if [`Connections::advance`] has something to do.
    pub(crate) fn poll_work(&self, waker: &Waker) -> Poll<()> {
        if self.inputs.is_empty() { self.woken.poll_mail(waker) } else { Poll::Ready(()) }
    }

    /// Does nothing to a connection that has failed: an effect may cross its [`Input::Closed`].
    fn step(
        &mut self,
        id: ConnectionId,
        action: impl FnOnce(&mut Connection, &mut Vec<Input>) -> io::Result<()>,
    ) {
        if let Some(connection) = self.open.get_mut(&id)
            && let Err(error) = action(connection, &mut self.inputs)
        {
            debug!(connection = id.0, %error, "a connection ended");
            self.close(id);
            self.inputs.push(Input::Closed { connection: id });
        }
    }
}

struct Connection {
    stream: TcpStream,
    peer: SocketAddr,
    waker: Waker,
    incoming: Option<BytesMut>,
    outgoing: Option<Outgoing>,
    place: Option<OwnedSemaphorePermit>,
}

impl Connection {
    fn receive(&mut self, id: ConnectionId, inputs: &mut Vec<Input>) -> io::Result<()> {
        let Some(mut buffer) = self.incoming.take() else { return Ok(()) };
        // Unlike `try_read_buf`, this takes a short read to mean that the socket is empty, and so
        // saves the read that would only say so.
        let read = pin!(self.stream.read_buf(&mut buffer));
        match read.poll(&mut Context::from_waker(&self.waker))? {
            Poll::Pending => self.incoming = Some(buffer),
            Poll::Ready(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Poll::Ready(_) => inputs.push(Input::Received { connection: id, buffer }),
        }
        Ok(())
    }

    fn send(&mut self, id: ConnectionId, inputs: &mut Vec<Input>) -> io::Result<()> {
        if let Some(outgoing) = &mut self.outgoing
            && poll_send(&self.stream, outgoing, &self.waker)?.is_ready()
        {
            self.outgoing = None;
            inputs.push(Input::Sent { connection: id });
        }
        Ok(())
    }
}

fn poll_send(stream: &TcpStream, outgoing: &mut Outgoing, waker: &Waker) -> Poll<io::Result<()>> {
    let mut sent_bytes = 0;
    while !outgoing.is_empty() {
        if sent_bytes >= SEND_BYTES_PER_TURN {
            waker.wake_by_ref();
            return Poll::Pending;
        }
        ready!(stream.poll_write_ready(&mut Context::from_waker(waker)))?;
        match stream.try_io(Interest::WRITABLE, || outgoing.write_to(&SockRef::from(stream))) {
            Ok(bytes) => sent_bytes += bytes,
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Poll::Ready(Err(error)),
        }
    }
    Poll::Ready(Ok(()))
}

/// Tells the shard's task which of its sockets the reactor means.
struct Wakeup {
    id: ConnectionId,
    woken: Arc<Mailbox<ConnectionId>>,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.woken.post([self.id]);
    }
}
