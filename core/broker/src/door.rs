//! Where a new connection turns out to be a client's or another node's.
//!
//! Nodes are let in from the start, since they must find each other before any of them can serve.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use ottla_cluster::Hello;
use ottla_machine::sync::Signal;
use ottla_machine::{Io, Link, Opaque, ShardId, Socket};
use ottla_wire::FrameReader;

use crate::broker::Broker;
use crate::{Setup, connection};

/// How long a client waits for this node to start, before it is better off asking another.
const CLIENT_PATIENCE: Duration = Duration::from_secs(2);

const MAX_HELLO_BYTES: i32 = 256;

pub(crate) struct Door {
    io: Io,
    setup: Arc<Setup>,
    broker: RefCell<Weak<Broker>>,
    opened: Signal,
}

impl Door {
    pub(crate) fn new(io: &Io, setup: Arc<Setup>) -> Rc<Door> {
        Rc::new(Door {
            io: io.clone(),
            setup,
            broker: RefCell::default(),
            opened: Signal::default(),
        })
    }

    /// Lets clients in.
    pub(crate) fn open(&self, broker: &Rc<Broker>) {
        self.broker.replace(Rc::downgrade(broker));
        self.opened.notify();
    }

    pub(crate) async fn admit(self: Rc<Self>, socket: Socket) {
        let (io, mut reader) = (&self.io, FrameReader::default());
        let is_peer = is_peer(&socket, &mut reader);
        let is_peer = match self.setup.config.connection_idle {
            Some(limit) => io.before(io.now() + limit, is_peer).await.flatten(),
            None => is_peer.await,
        };
        match is_peer {
            Some(true) => {
                let deadline = io.now() + self.setup.config.cluster.session_timeout;
                io.before(deadline, self.pass_on(socket, reader)).await;
            }
            Some(false) => {
                let opened = self.opened.until(|| self.broker.borrow().upgrade());
                if let Some(broker) = io.before(io.now() + CLIENT_PATIENCE, opened).await {
                    connection::serve(broker, socket, reader).await;
                }
            }
            None => {}
        }
    }

    async fn pass_on(&self, socket: Socket, reader: FrameReader) {
        let (config, listener) = (&self.setup.config, socket.listener.clone());
        let link = Link::new(socket, reader);
        let for_nodes = [&config.cluster.quorum_listener, &config.cluster.inter_broker_listener];
        let refusal = match link.receive::<Hello>().await {
            Err(error) => error.to_string(),
            Ok(_) if for_nodes.iter().all(|name| **name != *listener) => {
                format!(
                    "that listener is for clients alone; nodes connect to {}",
                    config.quorum_address()
                )
            }
            Ok((hello, _)) if hello.shard > config.shards => "there is no such shard".to_owned(),
            Ok((hello, _)) => {
                return link.into_socket().pass(ShardId(hello.shard), Box::new(hello));
            }
        };
        _ = link.send(&Err::<(), _>(refusal), Vec::new()).await;
    }
}

/// The link that [`Door::admit`] has passed to this shard.
pub(crate) fn take_over(socket: Socket, note: Opaque) -> (Link, Hello) {
    (Link::new(socket, FrameReader::default()), *note.downcast().expect("the note is a hello"))
}

/// Reads no more than it needs to tell. `None` if the connection closes first.
async fn is_peer(socket: &Socket, reader: &mut FrameReader) -> Option<bool> {
    let magic_bytes = Link::MAGIC.len();
    loop {
        match reader.claimed_len() {
            Some(len) if !(magic_bytes as i32..=MAX_HELLO_BYTES).contains(&len) => {
                return Some(false);
            }
            _ if reader.peek().len() >= magic_bytes => {
                return Some(reader.peek().starts_with(&Link::MAGIC));
            }
            _ => socket.receive(reader.lend()),
        }
        reader.restore(poll_fn(|context| socket.poll_received(context)).await?);
    }
}
