//! A connection on its way to a shard.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ottla_machine::Opaque;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

/// How a connection comes to a shard.
pub(crate) enum Arrival {
    Accepted { listener: Arc<str> },
    Connected { ticket: u64 },
    Passed { note: Opaque },
}

/// A connection that no thread's reactor watches.
pub(crate) struct Detached {
    pub(super) stream: std::net::TcpStream,
    pub(super) peer: SocketAddr,
    /// If it was accepted, its place among those that the node has descriptors for.
    pub(super) place: Option<OwnedSemaphorePermit>,
}

impl Detached {
    /// Gives a new connection the options that all have.
    pub(super) fn new(
        stream: TcpStream,
        peer: SocketAddr,
        place: Option<OwnedSemaphorePermit>,
    ) -> io::Result<Detached> {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_keepalive(true)?;
        Ok(Detached { stream: stream.into_std()?, peer, place })
    }
}
