//! A follower's end of the link to one shard of one leader.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use ottla_cluster::{Hello, dial};
use ottla_machine::sync::{Notified, Signal};
use ottla_machine::{Flow, Io, ShardId};
use ottla_wire::{BrokerId, RunId};
use rustc_hash::FxHashMap;

use crate::host::Host;
use crate::link::{Ask, Outbox, StreamId, ToFollower, ToLeader};

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

/// A link lasts for as long as some follower uses it.
pub(crate) struct Uplinks {
    pub(crate) timeout: Duration,
    open: RefCell<BTreeMap<(RunId, ShardId), Weak<Uplink>>>,
}

pub(crate) struct Uplink {
    line: Rc<Line>,
    _flow: Flow,
}

#[derive(Default)]
struct Line {
    connection: RefCell<Option<Rc<Connection>>>,
    connected: Signal,
}

#[derive(Default)]
struct Connection {
    outbox: Outbox<ToLeader>,
    inboxes: RefCell<FxHashMap<StreamId, Rc<Inbox>>>,
    streams: Cell<u64>,
    is_closed: Cell<bool>,
}

/// Bounded by the leader's window.
#[derive(Default)]
struct Inbox {
    messages: RefCell<VecDeque<(ToFollower, Bytes)>>,
    arrived: Signal,
}

/// One standing request, which ends when this is dropped.
pub(crate) struct Stream {
    id: StreamId,
    connection: Rc<Connection>,
    inbox: Rc<Inbox>,
    pub(crate) is_paused: bool,
}

impl Uplinks {
    pub(crate) fn new(timeout: Duration) -> Uplinks {
        Uplinks { timeout, open: RefCell::default() }
    }
}

impl Uplink {
    pub(crate) fn to(host: &Rc<Host>, leader: BrokerId, run: RunId, shard: ShardId) -> Rc<Uplink> {
        let mut open = host.uplinks.open.borrow_mut();
        if let Some(uplink) = open.get(&(run, shard)).and_then(Weak::upgrade) {
            return uplink;
        }
        let cluster = Some(host.image().cluster_id());
        let hello = Hello {
            cluster,
            lineage: None,
            node: host.id,
            run: host.run,
            shard: shard.0,
            to: Some(run),
        };
        let line = Rc::<Line>::default();
        let _flow = host.io.spawn_owned(line.clone().keep_up(host.clone(), leader, hello));
        let uplink = Rc::new(Uplink { line, _flow });
        open.retain(|_, uplink| uplink.strong_count() > 0);
        open.insert((run, shard), Rc::downgrade(&uplink));
        uplink
    }

    /// Waits for a connection, and then asks what the function says.
    pub(crate) async fn follow(&self, ask: impl FnOnce() -> Ask) -> Stream {
        let connection = self.line.connected.until(|| self.line.connection.borrow().clone()).await;
        let id = StreamId(connection.streams.replace(connection.streams.get() + 1));
        let inbox = Rc::<Inbox>::default();
        connection.inboxes.borrow_mut().insert(id, inbox.clone());
        connection.outbox.send(id, ToLeader::Follow(ask()), Vec::new());
        Stream { id, connection, inbox, is_paused: false }
    }
}

impl Line {
    async fn keep_up(self: Rc<Line>, host: Rc<Host>, leader: BrokerId, hello: Hello) {
        let (io, timeout) = (&host.io, host.uplinks.timeout);
        loop {
            let address = host.image().broker(leader).map(|broker| broker.peer_address.clone());
            if let Some(address) = address
                && let Ok(link) = dial(io, &address, &hello, timeout).await
            {
                self.carry(io, &link, timeout).await;
            }
            io.sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn carry(&self, io: &Io, link: &ottla_machine::Link, timeout: Duration) {
        let connection = Rc::<Connection>::default();
        self.connection.replace(Some(connection.clone()));
        self.connected.notify();
        let deliver = |stream, message, batches| {
            if let Some(inbox) = connection.inboxes.borrow().get(&stream) {
                inbox.messages.borrow_mut().push_back((message, batches));
                inbox.arrived.notify();
            }
        };
        connection.outbox.exchange((io, link, timeout), deliver).await;
        self.connection.take();
        connection.is_closed.set(true);
        connection.inboxes.borrow().values().for_each(|inbox| inbox.arrived.notify());
    }
}

impl Stream {
    pub(crate) fn take(&self) -> Option<(ToFollower, Bytes)> {
        self.inbox.messages.borrow_mut().pop_front()
    }

    /// Ends when there is more to take, or the stream closes.
    pub(crate) fn arrived(&self) -> Notified {
        self.inbox.arrived.notified()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.connection.is_closed.get()
    }

    pub(crate) fn send(&self, message: ToLeader) {
        self.connection.outbox.send(self.id, message, Vec::new());
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.inboxes.borrow_mut().remove(&self.id);
        self.send(ToLeader::Leave { is_paused: self.is_paused });
    }
}
