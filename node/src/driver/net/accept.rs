//! Accepts connections and deals them to the data shards in turn.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::{debug, info, warn};

use super::Listener;
use crate::driver::Mail;
use crate::driver::handoff::Mailbox;

/// How long to wait after the system ran out of something. The client stays in the backlog.
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Acceptor {
    listeners: Vec<Listener>,
    dealer: Arc<Dealer>,
}

/// A connection on its way to its shard.
pub(crate) struct Arrival {
    pub(super) stream: std::net::TcpStream,
    pub(super) listener: usize,
    pub(super) peer: SocketAddr,
    /// Its place among the connections that the node has descriptors for.
    pub(super) place: OwnedSemaphorePermit,
}

struct Dealer {
    shards: Vec<Arc<Mailbox<Mail>>>,
    dealt: AtomicUsize,
    places: Arc<Semaphore>,
}

impl Acceptor {
    pub(in crate::driver) fn new(
        listeners: Vec<Listener>,
        shards: &[Arc<Mailbox<Mail>>],
        max_connections: usize,
    ) -> Acceptor {
        let places = Arc::new(Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS)));
        let dealer = Dealer { shards: shards.to_vec(), dealt: AtomicUsize::new(0), places };
        Acceptor { listeners, dealer: Arc::new(dealer) }
    }

    /// Accepts for as long as the current runtime lives.
    pub(crate) fn start(self) -> io::Result<()> {
        for (index, listener) in self.listeners.into_iter().enumerate() {
            for socket in listener.sockets {
                tokio::spawn(self.dealer.clone().serve(index, TcpListener::from_std(socket)?));
            }
            info!("listening on {} ({})", listener.address, listener.name);
        }
        Ok(())
    }
}

impl Dealer {
    async fn serve(self: Arc<Self>, listener: usize, socket: TcpListener) {
        loop {
            match socket.accept().await {
                Ok((stream, peer)) => {
                    if let Err(error) = self.deal(listener, stream, peer).await {
                        debug!(%peer, %error, "lost a connection as it arrived");
                    }
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    warn!("cannot accept a connection, and will try again: {error}");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    async fn deal(&self, listener: usize, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        if self.places.available_permits() == 0 {
            warn!(
                "new connections wait for others to close; raise the open-file limit (ulimit -n)"
            );
            tokio::time::sleep(PAUSE).await;
        }
        let place = self.places.clone().acquire_owned().await.expect("it is never closed");
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_keepalive(true)?;
        let arrival = Arrival { stream: stream.into_std()?, listener, peer, place };
        let turn = self.dealt.fetch_add(1, Ordering::Relaxed);
        self.shards[turn % self.shards.len()].post([Mail::Connection(arrival)]);
        Ok(())
    }
}
