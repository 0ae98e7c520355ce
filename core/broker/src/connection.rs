//! One client's connection: requests take effect in order, and replies leave in order.
//!
//! Produce requests overlap, which is what lets one producer fill a commit round. Any other request
//! starts when those before it have ended, and holds back those after it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use ottla_config::NodeConfig;
use ottla_machine::sync::{Budget, Notified, Promised, Share, Signal};
use ottla_machine::{Chunk, Instant, Io, Sleep, Socket};
use ottla_wire::FrameReader;

use crate::api::{self, Started};
use crate::broker::Broker;
use crate::intake::{Frame, Intake, StalledBytes};

/// Produce requests of one connection in flight. An idempotent producer has five.
const MAX_PIPELINED: usize = 128;

/// A client that leaves this much of its replies unread is not read from.
const MAX_UNSENT_BYTES: usize = 64 * 1024;

/// How long a node that stops waits for its last replies to be taken.
const GRACE: Duration = Duration::from_secs(2);

/// What one shard's connections share.
pub(crate) struct Connections {
    memory: Budget,
    max_share_bytes: usize,
    stalled: Rc<StalledBytes>,
    open: Cell<usize>,
    is_stopping: Cell<bool>,
    review: Signal,
    closed: Signal,
}

/// Why a connection ends.
pub(crate) enum Closing {
    ByPeer,
    Quietly,
    /// The client is at fault, in a way that its operator should hear of.
    Refused(String),
}

impl Connections {
    pub(crate) fn new(node: &NodeConfig) -> Connections {
        let memory_bytes = node.memory_bytes / node.shards / 4;
        Connections {
            memory: Budget::new(memory_bytes),
            max_share_bytes: memory_bytes / 4,
            stalled: StalledBytes::new(memory_bytes + node.max_request_bytes),
            open: Cell::new(0),
            is_stopping: Cell::new(false),
            review: Signal::default(),
            closed: Signal::default(),
        }
    }

    /// A huge frame is charged less than its size, so that it does not wait for all others to end.
    pub(crate) fn take_memory(&self, frame_bytes: usize) -> Promised<Share> {
        self.memory.take(frame_bytes.min(self.max_share_bytes))
    }

    /// Has each connection ask whether the node still wants it.
    pub(crate) fn review(&self) {
        self.review.notify();
    }

    /// Takes no more requests, and lets the appends in flight be answered.
    pub(crate) async fn close_all(&self, io: &Io) {
        self.is_stopping.set(true);
        self.review();
        io.before(io.now() + GRACE, self.closed.wait_while(|| self.open.get() > 0)).await;
    }
}

pub(crate) async fn serve(broker: Rc<Broker>, socket: Socket, reader: FrameReader) {
    let (connections, peer) = (&broker.connections, socket.peer);
    connections.open.update(|open| open + 1);
    let mut connection = Connection {
        broker: &broker,
        socket,
        intake: Intake::new(reader, connections.stalled.clone()),
        in_flight: VecDeque::new(),
        unsent: Vec::new(),
        unsent_bytes: 0,
        closing: None,
        last_active: broker.io.now(),
        idle_check: broker.io.sleep(Duration::ZERO),
        review: connections.review.notified(),
    };
    connection.close_if_unwanted();
    if let Closing::Refused(reason) = poll_fn(|context| connection.poll(context)).await {
        broker.warn_once(format!("closed a connection from {}: {reason}", peer.ip()));
    }
    connections.open.update(|open| open - 1);
    connections.closed.notify();
}

struct Connection<'a> {
    broker: &'a Rc<Broker>,
    socket: Socket,
    intake: Intake,
    /// A Produce holds its frame's share of memory until its records are committed.
    in_flight: VecDeque<(Started, Option<Share>)>,
    unsent: Vec<Chunk>,
    unsent_bytes: usize,
    /// No more is read. The connection ends when what is in flight has.
    closing: Option<Closing>,
    last_active: Instant,
    idle_check: Sleep,
    review: Notified,
}

impl Connection<'_> {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Closing> {
        while Pin::new(&mut self.review).poll(context).is_ready() {
            self.review = self.broker.connections.review.notified();
            self.close_if_unwanted();
        }
        let is_flushed = loop {
            self.poll_replies(context);
            let is_flushed = self.poll_send(context);
            if !self.poll_requests(context) {
                break is_flushed;
            }
        };
        if self.poll_idle(context) {
            return Poll::Ready(Closing::Quietly);
        }
        // A peer that reads no replies must not keep a buffer that there is no room for.
        let is_done = (is_flushed || self.intake.is_over_limit()) && self.in_flight.is_empty();
        self.closing.take_if(|_| is_done).map_or(Poll::Pending, Poll::Ready)
    }

    /// Starts the requests that may start, and says whether anything changed.
    fn poll_requests(&mut self, context: &mut Context<'_>) -> bool {
        let mut has_changed = false;
        while self.closing.is_none() {
            let is_wanted = self.in_flight.len() < MAX_PIPELINED
                && self.in_flight.back().is_none_or(|(last, _)| last.may_overlap)
                && self.unsent_bytes < MAX_UNSENT_BYTES;
            let Poll::Ready(frame) =
                self.intake.poll_frame(context, self.broker, &self.socket, is_wanted)
            else {
                break;
            };
            has_changed = true;
            self.last_active = self.broker.io.now();
            let started = frame.and_then(|Frame { bytes, share }| {
                let started = api::start(self.broker, &self.socket, bytes)?;
                let share = share.filter(|_| started.may_overlap);
                Ok((started, share))
            });
            match started {
                Ok(started) => self.in_flight.push_back(started),
                Err(closing) => self.close(closing),
            }
        }
        has_changed
    }

    /// Only the first request is polled: a Produce has done its work when it starts, and anything
    /// else must wait for its turn.
    fn poll_replies(&mut self, context: &mut Context<'_>) {
        while let Some((first, _)) = self.in_flight.front_mut()
            && let Poll::Ready(reply) = first.reply.as_mut().poll(context)
        {
            self.in_flight.pop_front();
            self.last_active = self.broker.io.now();
            match reply {
                Ok(mut chunks) => {
                    self.unsent_bytes += chunks.iter().map(Chunk::len).sum::<usize>();
                    self.unsent.append(&mut chunks);
                }
                Err(closing) => self.close(closing),
            }
        }
    }

    /// Says whether there is nothing left to send, or nobody to send it to.
    fn poll_send(&mut self, context: &Context<'_>) -> bool {
        while let Poll::Ready(is_connected) = self.socket.poll_sent(context) {
            if !is_connected {
                self.unsent.clear();
                self.close(Closing::ByPeer);
            }
            if self.unsent.is_empty() {
                return true;
            }
            self.unsent_bytes = 0;
            self.socket.send(std::mem::take(&mut self.unsent));
        }
        false
    }

    /// Says whether the connection has done nothing for `connections.max.idle.ms`.
    fn poll_idle(&mut self, context: &mut Context<'_>) -> bool {
        let (io, Some(limit)) = (&self.broker.io, self.broker.node().connection_idle) else {
            return false;
        };
        while Pin::new(&mut self.idle_check).poll(context).is_ready() {
            if !self.in_flight.is_empty() {
                self.last_active = io.now();
            }
            if self.last_active + limit < io.now() {
                return true;
            }
            self.idle_check = io.sleep_until(self.last_active + limit + Duration::from_millis(1));
        }
        false
    }

    fn close_if_unwanted(&mut self) {
        let broker = self.broker;
        if broker.connections.is_stopping.get() || !broker.has_listener(&self.socket.listener) {
            self.close(Closing::Quietly);
        }
    }

    /// A request that would wait for its turn or for records is dropped. A Produce is seen
    /// through, since its records take memory until they are committed.
    fn close(&mut self, closing: Closing) {
        self.closing.get_or_insert(closing);
        self.in_flight.pop_back_if(|(last, _)| !last.may_overlap);
    }
}
