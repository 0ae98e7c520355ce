//! The simulator's driver: one task to a shard, which carries out that shard's effects.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use madsim::runtime::NodeHandle;
use madsim::task::{spawn_local, yield_now};
use madsim::time::timeout;
use ottla_broker::{Setup, Shard};
use ottla_config::Listener;
use ottla_machine::{
    ConnectError, ConnectionId, DiskOp, DiskTicket, Effect, Input, Message, ShardId,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::connection::Connection;
use super::ports::Ports;
use super::{Node, Weather};
use crate::network::Stream;
use crate::shared::Shared;
use crate::time::{Alarm, elapsed, pause};
use crate::{Dice, trace};

/// A shard that drains this often within one millisecond is spinning.
const MAX_DRAINS_PER_MS: u32 = 4000;

pub(super) type Inbox = UnboundedSender<Input>;

/// Starts a process, and gives its control shard's inbox.
pub(super) fn spawn(host: &NodeHandle, node: Node, setup: Arc<Setup>, mut dice: Dice) -> Inbox {
    let (inboxes, inputs): (Vec<_>, Vec<_>) =
        (0..=setup.config.shards).map(|_| unbounded_channel()).unzip();
    let control = inboxes[0].clone();
    host.spawn(async move {
        let (ports, connections, named) = Default::default();
        let process = Process { node, inboxes, ports, connections, named };
        for Listener { name, host, port, .. } in &setup.config.listeners {
            process.ports.open(&process.node, name, host, *port).expect("a node's ports are free");
        }
        for (index, inputs) in inputs.into_iter().enumerate() {
            let driver = Driver {
                id: ShardId(index),
                process: process.clone(),
                couriers: BTreeMap::new(),
                dice: dice.fork(),
            };
            spawn_local(driver.run(setup.clone(), inputs));
        }
    });
    control
}

#[derive(Clone)]
struct Process {
    node: Node,
    inboxes: Vec<Inbox>,
    ports: Ports,
    connections: Shared<BTreeMap<ConnectionId, Connection>>,
    /// How many ids have been given to connections.
    named: Shared<u64>,
}

struct Driver {
    id: ShardId,
    process: Process,
    couriers: BTreeMap<ShardId, UnboundedSender<Message>>,
    dice: Dice,
}

impl Driver {
    async fn run(mut self, setup: Arc<Setup>, mut inputs: UnboundedReceiver<Input>) {
        let (node, id) = (self.process.node.clone(), self.id);
        let mut seed = [0; 32];
        self.dice.fill(&mut seed);
        let mut shard = trace::speak_as(node.id, id.0, || Shard::new(id, setup, seed, node.now()));
        let (mut first, mut effects) = (None, Vec::new());
        let (mut drains, mut alarm) = ((0, 0), Alarm::default());
        loop {
            let now = node.now();
            trace::speak_as(node.id, id.0, || {
                let waiting = std::iter::from_fn(|| inputs.try_recv().ok());
                first.take().into_iter().chain(waiting).for_each(|input| shard.handle(input));
                shard.drain(now, &mut effects);
            });
            self.show(&shard);
            for effect in effects.drain(..) {
                self.carry_out(effect);
                if !node.is_running() {
                    return;
                }
            }
            let millisecond = now.instant.0.as_millis();
            drains = (millisecond, if drains.0 == millisecond { drains.1 + 1 } else { 0 });
            assert!(drains.1 < MAX_DRAINS_PER_MS, "shard {} of node {} spins", id.0, node.id);

            match shard.next_deadline() {
                None => first = inputs.recv().await,
                Some(deadline) if deadline <= now.instant => yield_now().await,
                Some(deadline) => {
                    // madsim adds the wait to an `Instant`, which "never" would overflow.
                    let deadline = deadline.0.min(now.instant.0 + Duration::from_secs(3600));
                    first = poll_fn(|context| match inputs.poll_recv(context) {
                        Poll::Pending => alarm.poll_until(deadline, context).map(|()| None),
                        input => input,
                    })
                    .await;
                }
            }
            pause(Weather::delay(node.weather().shard_delay, &mut self.dice)).await;
        }
    }

    /// The witness sees what a drain has done before anyone else hears of it.
    fn show(&self, shard: &Shard) {
        let node = &self.process.node;
        if self.id != ShardId::CONTROL {
            node.witness.handle_replicas(node.id(), self.id.0, shard.replicas());
        } else if let Some((image, view)) = shard.quorum() {
            node.witness.handle_quorum(node.id(), image, view);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        trace::digest((self.id, std::mem::discriminant(&effect)));
        let Process { node, ports, connections, inboxes, .. } = &self.process;
        let unknown = "the core used a connection that it had closed";
        match effect {
            Effect::Receive { connection, buffer } => {
                connections.lock().get(&connection).expect(unknown).receive(buffer);
            }
            Effect::Send { connection, chunks } => {
                connections.lock().get(&connection).expect(unknown).send(chunks);
            }
            Effect::Close { connection } => {
                connections.lock().remove(&connection).expect(unknown).close();
            }
            Effect::Connect { ticket, address, timeout } => self.connect(ticket, &address, timeout),
            Effect::Pass { connection, to, note } => {
                let passed = connections.lock().remove(&connection).expect(unknown);
                let connection = self.process.next_connection_id();
                let peer = passed.pass(connection, &inboxes[to.0]);
                connections.lock().insert(connection, passed);
                _ = inboxes[to.0].send(Input::Passed { connection, peer, note });
            }
            Effect::Disk { ticket, op } => self.start_disk_op(ticket, op),
            Effect::Message { to, message } => self.post(to, message),
            Effect::Listen { listener, host, port } => {
                let result = ports.open(node, &listener, &host, port);
                _ = inboxes[self.id.0].send(Input::Listening(result));
            }
            Effect::StopListening { listener } => ports.close(node, &listener),
            Effect::Accept => ports.accept(|listener, address| {
                spawn_local(self.process.clone().accept(listener, address, self.dice.fork()))
            }),
            Effect::Ready => node.handle_ready(),
            Effect::Exit(outcome) => node.handle_exit(outcome),
        }
    }

    fn connect(&mut self, ticket: u64, address: &str, patience: Duration) {
        let address: SocketAddr = address.parse().expect("simulated nodes advertise IP addresses");
        let (process, shard, mut dice) = (self.process.clone(), self.id.0, self.dice.fork());
        spawn_local(async move {
            let inbox = &process.inboxes[shard];
            let result = match timeout(patience, process.node.network.connect(address)).await {
                Ok(Ok(stream)) => Ok((process.adopt(stream, inbox, &mut dice), address)),
                Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                    Err(ConnectError::Refused)
                }
                Ok(Err(error)) => Err(ConnectError::Other(error.to_string())),
                Err(_) => Err(ConnectError::Other(format!("no answer in {patience:?}"))),
            };
            _ = inbox.send(Input::Connected { ticket, result });
        });
    }

    fn start_disk_op(&mut self, ticket: DiskTicket, op: DiskOp) {
        let (node, inbox) = (self.process.node.clone(), self.process.inboxes[self.id.0].clone());
        if let DiskOp::Write { path, position, chunks, .. } = &op {
            trace::digest((path, position, chunks));
        }
        if !matches!(op, DiskOp::Inspect { .. } | DiskOp::List { .. } | DiskOp::Space { .. }) {
            node.state.lock().disk_changes += 1;
        }
        let [before, after] = [(); 2].map(|()| node.weather().disk_latency(&mut self.dice));
        let operation = node.disk().start(op);
        spawn_local(async move {
            pause(before).await;
            let stall = node.state.lock().stalled_until.saturating_sub(elapsed());
            pause(stall).await;
            let result = node.disk().take_effect(operation);
            pause(after).await;
            node.disk().end(operation);
            _ = inbox.send(Input::Disk { ticket, result });
        });
    }

    /// Each pair of shards has a courier, so order holds within a pair and not across pairs.
    fn post(&mut self, to: ShardId, message: Message) {
        let courier = self.couriers.entry(to).or_insert_with(|| {
            let (node, inbox) = (self.process.node.clone(), self.process.inboxes[to.0].clone());
            let (courier, mut messages) = unbounded_channel();
            let mut dice = self.dice.fork();
            spawn_local(async move {
                while let Some(message) = messages.recv().await {
                    pause(Weather::delay(node.weather().sibling_delay, &mut dice)).await;
                    // What queued up meanwhile has waited already, so a delay is bounded.
                    let queued = std::iter::from_fn(|| messages.try_recv().ok());
                    for message in std::iter::once(message).chain(queued) {
                        _ = inbox.send(Input::Message(message));
                    }
                }
            });
            courier
        });
        _ = courier.send(message);
    }
}

impl Process {
    async fn accept(self, listener: Arc<str>, address: SocketAddr, mut dice: Dice) {
        loop {
            let stream = self.node.network.accept(address).await;
            let (inbox, peer) = (&self.inboxes[dice.range(1..self.inboxes.len())], stream.peer);
            let connection = self.adopt(stream, inbox, &mut dice);
            _ = inbox.send(Input::Accepted { connection, listener: listener.clone(), peer });
        }
    }

    fn adopt(&self, stream: Stream, inbox: &Inbox, dice: &mut Dice) -> ConnectionId {
        let id = self.next_connection_id();
        self.connections.lock().insert(id, Connection::open(&self.node, id, stream, inbox, dice));
        id
    }

    fn next_connection_id(&self) -> ConnectionId {
        let mut named = self.named.lock();
        *named += 1;
        ConnectionId(*named)
    }
}
