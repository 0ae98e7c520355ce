//! One shard's thread: gather all that is ready, drain once, start the effects.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ottla_machine::{Effect, Input, Instant, ShardId};

use super::clock::Alarm;
use super::disk::Disk;
use super::handoff::Mailbox;
use super::net::{Arrival, Connections, connect};
use super::{Mail, Node, Notice, Shard};

/// How long a shard that has work in hand goes on without asking which other sockets are ready.
/// Asking is a system call, which a shard that is about to sleep makes anyway.
const REACTOR_INTERVAL: Duration = Duration::from_micros(200);

pub(super) struct ShardLoop<S> {
    shard: S,
    node: Arc<Node>,
    mailbox: Arc<Mailbox<Mail>>,
    connections: Connections,
    disk: Disk,
    alarm: Alarm,
    /// When the reactor last told which sockets are ready.
    reactor_polled: Instant,
    // The rest only keep their capacity from one turn to the next.
    mail: Vec<Mail>,
    effects: Vec<Effect>,
    outboxes: Vec<Vec<Mail>>,
}

impl<S: Shard> ShardLoop<S> {
    pub(super) fn new(id: ShardId, shard: S, node: Arc<Node>) -> ShardLoop<S> {
        let mailbox = node.mailboxes[id.0].clone();
        ShardLoop {
            shard,
            connections: Connections::default(),
            disk: Disk::new(id, node.file_system.clone(), mailbox.clone()),
            alarm: Alarm::new(node.clock),
            reactor_polled: node.clock.instant(),
            mail: Vec::new(),
            effects: Vec::new(),
            outboxes: node.mailboxes.iter().map(|_| Vec::new()).collect(),
            mailbox,
            node,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            self.gather();
            self.shard.drain(self.node.clock.now(), &mut self.effects);
            if let Some(outcome) = self.start_effects() {
                return self.notify(Notice::Exit(outcome));
            }
            self.wait().await;
        }
    }

    fn gather(&mut self) {
        self.mailbox.collect(&mut self.mail);
        for mail in self.mail.drain(..) {
            match mail {
                Mail::Input(input) => self.shard.handle(input),
                Mail::Connection(connection, arrival) => {
                    self.connections.adopt(connection, arrival)
                }
            }
        }
        self.connections.advance().for_each(|input| self.shard.handle(input));
    }

    /// Gives the node's outcome if it is to end.
    fn start_effects(&mut self) -> Option<Result<(), String>> {
        let mut exit = None;
        let mut effects = std::mem::take(&mut self.effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Connect { ticket, address, timeout } => {
                    self.connect(ticket, address, timeout)
                }
                Effect::Pass { connection, to, note } => {
                    if let Some(connection) = self.connections.detach(connection) {
                        self.outboxes[to.0]
                            .push(Mail::Connection(connection, Arrival::Passed { note }));
                    }
                }
                Effect::Receive { connection, buffer } => {
                    self.connections.receive(connection, buffer);
                }
                Effect::Send { connection, chunks } => self.connections.send(connection, chunks),
                Effect::Close { connection } => self.connections.close(connection),
                Effect::Disk { ticket, op } => self.disk.start(ticket, op),
                Effect::Message { to, message } => {
                    self.outboxes[to.0].push(Mail::Input(Input::Message(message)));
                }
                Effect::Listen { listener, host, port } => {
                    self.notify(Notice::Listen { listener, host, port });
                }
                Effect::StopListening { listener } => self.notify(Notice::StopListening(listener)),
                Effect::Accept => self.notify(Notice::Accept),
                Effect::Ready => self.notify(Notice::Ready),
                Effect::Exit(outcome) => exit = exit.or(Some(outcome)),
            }
        }
        self.effects = effects;
        self.disk.start_cached_writes();
        for (outbox, mailbox) in self.outboxes.iter_mut().zip(&self.node.mailboxes) {
            if !outbox.is_empty() {
                mailbox.post(outbox.drain(..));
            }
        }
        exit
    }

    fn connect(&self, ticket: u64, address: String, timeout: Duration) {
        let mailbox = self.mailbox.clone();
        self.node.main_thread.spawn(async move {
            mailbox.post([match connect(&address, timeout).await {
                Ok(connection) => Mail::Connection(connection, Arrival::Connected { ticket }),
                Err(error) => Mail::Input(Input::Connected { ticket, result: Err(error) }),
            }]);
        });
    }

    /// Returns when there is something for the next turn.
    async fn wait(&mut self) {
        let mut slept = false;
        poll_fn(|context| {
            // After a sleep, the turn itself finds out what woke the shard.
            if slept || self.poll_work(context).is_ready() {
                return Poll::Ready(());
            }
            slept = true;
            Poll::Pending
        })
        .await;
        let now = self.node.clock.instant();
        if !slept {
            if now - self.reactor_polled < REACTOR_INTERVAL {
                return;
            }
            tokio::task::yield_now().await;
        }
        self.reactor_polled = now;
    }

    fn poll_work(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let deadline = self.shard.next_deadline();
        // The mailbox comes last, because from then on each sender pays to wake this thread.
        let ready = self.connections.poll_work(context.waker()).is_ready()
            || deadline.is_some_and(|deadline| self.alarm.poll(context, deadline).is_ready())
            || self.mailbox.poll_mail(context.waker()).is_ready();
        if ready { Poll::Ready(()) } else { Poll::Pending }
    }

    fn notify(&self, notice: Notice) {
        // Nobody listens once another shard has ended the node.
        let _ = self.node.notify.send(notice);
    }
}
