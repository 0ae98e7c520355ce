//! Accepts connections and deals them to the data shards in turn.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tracing::{debug, info, warn};

use super::{Arrival, Detached, Endpoint, Listener, bind};
use crate::driver::Mail;
use crate::driver::handoff::Mailbox;

/// How long to wait after the system ran out of something. The client stays in the backlog.
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Acceptor {
    /// Bound, with their clients in the backlog.
    waiting: Vec<Listener>,
    /// By listener, a task for each socket.
    accepting: BTreeMap<String, JoinSet<()>>,
    /// Accepting, and not yet named in the log.
    unannounced: Vec<(String, SocketAddr)>,
    peers: BTreeMap<String, Peers>,
    dealer: Arc<Dealer>,
}

/// The nodes that a listener is meant for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Peers {
    Brokers,
    Quorum,
}

struct Dealer {
    shards: Vec<Arc<Mailbox<Mail>>>,
    dealt: AtomicUsize,
    /// One for each connection that the node has descriptors for.
    places: Arc<Semaphore>,
    /// More of them for each listener that is meant for other nodes, which clients cannot use up.
    reserves: BTreeMap<String, Arc<Semaphore>>,
}

impl Acceptor {
    pub(in crate::driver) fn new(
        listeners: Vec<Listener>,
        peers: BTreeMap<String, Peers>,
        shards: &[Arc<Mailbox<Mail>>],
        max_connections: usize,
        reserved_connections: usize,
    ) -> Acceptor {
        let places = |count: usize| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        let reserve = |name: &String| (name.clone(), places(reserved_connections / peers.len()));
        let dealer = Arc::new(Dealer {
            shards: shards.to_vec(),
            dealt: AtomicUsize::new(0),
            places: places(max_connections),
            reserves: peers.keys().map(reserve).collect(),
        });
        let (accepting, unannounced) = Default::default();
        Acceptor { waiting: listeners, accepting, unannounced, peers, dealer }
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
        self.unannounced.retain(|(listener, _)| listener != name);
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
            self.unannounced.push((name, address));
        }
        Ok(())
    }

    /// Logs each listener that has begun to accept. Scripts wait for the first such line, and take
    /// the address for clients from it, so the quorum's come last.
    pub(crate) fn announce(&mut self) {
        let is_for_quorum = |name: &String| self.peers.get(name) == Some(&Peers::Quorum);
        self.unannounced.sort_by_key(|(name, _)| is_for_quorum(name));
        for (name, address) in self.unannounced.drain(..) {
            let purpose = if is_for_quorum(&name) { " for the metadata quorum" } else { "" };
            info!("listening on {address} ({name}){purpose}");
        }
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
        let reserve = self.reserves.get(&*listener).unwrap_or(&self.places);
        if reserve.available_permits() == 0 && self.places.available_permits() == 0 {
            warn!(
                "new connections wait for others to close; raise the open-file limit (ulimit -n)"
            );
            tokio::time::sleep(PAUSE).await;
        }
        let place = tokio::select! {
            biased;
            place = reserve.clone().acquire_owned() => place,
            place = self.places.clone().acquire_owned() => place,
        };
        let connection = Detached::new(stream, peer, Some(place.expect("it is never closed")))?;
        let mail = Mail::Connection(connection, Arrival::Accepted { listener });
        let turn = self.dealt.fetch_add(1, Ordering::Relaxed);
        self.shards[turn % self.shards.len()].post([mail]);
        Ok(())
    }
}
