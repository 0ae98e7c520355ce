//! Accepts connections and deals them to the data shards in turn.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinSet, spawn_blocking};
use tracing::{debug, info, warn};

use super::{Endpoint, Listener, bind};
use crate::driver::Mail;
use crate::driver::handoff::Mailbox;

/// How long to wait after the system ran out of something. The client stays in the backlog.
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Acceptor {
    /// Bound, with their clients in the backlog.
    waiting: Vec<Listener>,
    /// By listener, a task for each socket.
    accepting: BTreeMap<String, JoinSet<()>>,
    dealer: Arc<Dealer>,
}

/// A connection on its way to its shard.
pub(crate) struct Arrival {
    pub(super) stream: std::net::TcpStream,
    pub(super) listener: Arc<str>,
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
        Acceptor { waiting: listeners, accepting: BTreeMap::new(), dealer: Arc::new(dealer) }
    }

    /// Binds one more listener, and gives its port.
    pub(crate) async fn open(
        &mut self,
        name: String,
        host: String,
        port: u16,
    ) -> anyhow::Result<u16> {
        // Looking a host up may take seconds, in which the other listeners go on accepting.
        let bound = spawn_blocking(move || bind(&[Endpoint { name: &name, host: &host, port }]));
        let listener = bound.await??.remove(0);
        let port = listener.address.port();
        self.waiting.push(listener);
        Ok(port)
    }

    /// Ends once the listener's port is free.
    pub(crate) async fn close(&mut self, name: &str) {
        self.waiting.retain(|listener| listener.name != name);
        if let Some(mut tasks) = self.accepting.remove(name) {
            tasks.shutdown().await;
        }
    }

    /// Accepts on every listener that is bound.
    pub(crate) fn start(&mut self) -> io::Result<()> {
        for Listener { name, address, sockets } in self.waiting.drain(..) {
            let tasks = self.accepting.entry(name.clone()).or_default();
            for socket in sockets {
                let socket = TcpListener::from_std(socket)?;
                tasks.spawn(self.dealer.clone().serve(name.as_str().into(), socket));
            }
            info!("listening on {address} ({name})");
        }
        Ok(())
    }
}

impl Dealer {
    async fn serve(self: Arc<Self>, listener: Arc<str>, socket: TcpListener) {
        loop {
            match socket.accept().await {
                Ok((stream, peer)) => {
                    if let Err(error) = self.deal(listener.clone(), stream, peer).await {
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

    async fn deal(
        &self,
        listener: Arc<str>,
        stream: TcpStream,
        peer: SocketAddr,
    ) -> io::Result<()> {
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
