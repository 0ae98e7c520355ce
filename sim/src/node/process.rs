//! The simulator's driver: one task to a shard, which carries out that shard's effects.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use madsim::net::{TcpListener, TcpStream};
use madsim::runtime::NodeHandle;
use madsim::task::{spawn_local, yield_now};
use madsim::time::timeout;
use ottla_broker::{Setup, Shard};
use ottla_config::Listener;
use ottla_machine::{ConnectionId, DiskOp, DiskTicket, Effect, Input, Message, ShardId};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::connection::Connection;
use super::ports::Ports;
use super::{Node, Weather};
use crate::shared::Shared;
use crate::time::pause;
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
        let (ports, connections, accepted) = Default::default();
        let process = Process { node, inboxes, ports, connections, accepted };
        for Listener { name, host, port, .. } in &setup.config.listeners {
            process.listen(name, host, *port).await.expect("a node's ports are free");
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
    accepted: Shared<u64>,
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
        let mut drains = (0, 0);
        loop {
            let now = node.now();
            trace::speak_as(node.id, id.0, || {
                let waiting = std::iter::from_fn(|| inputs.try_recv().ok());
                first.take().into_iter().chain(waiting).for_each(|input| shard.handle(input));
                shard.drain(now, &mut effects);
            });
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
                    let wait = (deadline - now.instant).min(Duration::from_secs(3600));
                    first = timeout(wait, inputs.recv()).await.ok().flatten();
                }
            }
            pause(Weather::delay(node.weather().shard_delay, &mut self.dice)).await;
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        trace::digest((self.id, std::mem::discriminant(&effect)));
        let Process { node, ports, connections, .. } = &self.process;
        let unknown = "the core used a connection that it had closed";
        match effect {
            Effect::Receive { connection, buffer } => {
                connections.lock().get(&connection).expect(unknown).receive(buffer);
            }
            Effect::Send { connection, chunks } => {
                connections.lock().get(&connection).expect(unknown).send(chunks);
            }
            Effect::Close { connection } => {
                connections.lock().remove(&connection).expect(unknown).close(node);
            }
            Effect::Disk { ticket, op } => self.start_disk_op(ticket, op),
            Effect::Message { to, message } => self.post(to, message),
            Effect::Listen { listener, host, port } => {
                let (process, shard) = (self.process.clone(), self.id.0);
                spawn_local(async move {
                    let result = process.listen(&listener, &host, port).await;
                    _ = process.inboxes[shard].send(Input::Listening(result));
                });
            }
            Effect::StopListening { listener } => ports.close(&listener),
            Effect::Ready => {
                node.handle_ready();
                for (port, socket) in ports.take_waiting() {
                    spawn_local(self.process.clone().accept(port, socket, self.dice.fork()));
                }
            }
            Effect::Exit(outcome) => node.handle_exit(outcome),
        }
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
    async fn listen(&self, name: &str, host: &str, port: u16) -> Result<u16, String> {
        self.ports.open(self.node.address().ip(), name, host, port).await
    }

    async fn accept(self, port: u16, socket: TcpListener, mut dice: Dice) {
        loop {
            let (stream, peer) = socket.accept().await.expect("a socket stays open");
            if let Some(listener) = self.ports.listener_at(port) {
                self.adopt(listener, stream, peer, &mut dice);
            }
        }
    }

    fn adopt(&self, listener: Arc<str>, stream: TcpStream, peer: SocketAddr, dice: &mut Dice) {
        let id = ConnectionId(*self.accepted.lock());
        *self.accepted.lock() += 1;
        let inbox = &self.inboxes[dice.range(1..self.inboxes.len())];
        let connection = Connection::open(&self.node, id, stream, peer, inbox, dice);
        self.connections.lock().insert(id, connection);
        _ = inbox.send(Input::Accepted { connection: id, listener, peer });
    }
}
