//! TCP between simulated hosts, with the differences that failover depends on.
//!
//! A host that is up refuses a connection to a port on which nothing listens, and closes the
//! connections of a process that ends. One that has no power, or is cut off, says nothing. A
//! connection that a power cut has left half open is reset only once something is sent on it.

mod stream;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use madsim::runtime::{Handle, NodeHandle};
use madsim::task::NodeId;
use madsim::time::sleep;

pub use self::stream::Stream;
use crate::Dice;
use crate::shared::Shared;
use crate::time::{elapsed, wake_after};

/// In a cut, this stands for every host of clients.
pub const CLIENTS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 1, 0, 0));

const SYN_RETRY: Duration = Duration::from_secs(1);
const FIRST_FREE_PORT: u16 = 32768;

/// The pairs of hosts, from and to, between which nothing passes.
pub type Cuts = BTreeSet<(IpAddr, IpAddr)>;

pub(crate) fn apart(some: &[IpAddr], others: &[IpAddr]) -> Cuts {
    &one_way(some, others) | &one_way(others, some)
}

pub(crate) fn one_way(from: &[IpAddr], to: &[IpAddr]) -> Cuts {
    from.iter().flat_map(|from| to.iter().map(|to| (*from, *to))).collect()
}

#[derive(Clone)]
pub(crate) struct Network(Shared<State>);

struct State {
    hosts: BTreeMap<NodeId, IpAddr>,
    routes: Routes,
    ports: BTreeMap<SocketAddr, Backlog>,
    /// The end that connected comes first.
    connections: BTreeMap<u64, [End; 2]>,
    made: u64,
}

struct Routes {
    dice: Dice,
    cuts: Cuts,
    unpowered: BTreeSet<IpAddr>,
}

#[derive(Default)]
struct Backlog {
    connections: VecDeque<u64>,
    acceptor: Option<Waker>,
}

struct End {
    address: SocketAddr,
    life: Life,
    incoming: VecDeque<Segment>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Open,
    Closed,
    /// Its host lost power, and the other end has not been told.
    Vanished,
}

struct Segment {
    /// `None` while a cut holds it up.
    arrives: Option<Duration>,
    /// Empty for the end of the stream.
    bytes: Bytes,
}

impl Network {
    pub(crate) fn new(dice: Dice) -> Network {
        let routes = Routes { dice, cuts: Cuts::new(), unpowered: BTreeSet::new() };
        let (hosts, ports, connections) = Default::default();
        Network(Shared::new(State { hosts, routes, ports, connections, made: 0 }))
    }

    pub(crate) fn add_host(&self, ip: IpAddr) -> NodeHandle {
        let host = Handle::current().create_node().build();
        self.0.lock().hosts.insert(host.id(), ip);
        host
    }

    /// From the host of the calling task. It waits for as long as the other host is silent.
    pub(crate) async fn connect(&self, to: SocketAddr) -> io::Result<Stream> {
        let from = self.0.lock().hosts[&madsim::plugin::node()];
        loop {
            let round_trip = 2 * self.0.lock().routes.latency();
            sleep(round_trip).await;
            if self.0.lock().routes.join(from, to.ip()) {
                return self.establish(from, to);
            }
            sleep(SYN_RETRY).await;
        }
    }

    /// Gives the port, which for port 0 is any that is free.
    pub(crate) fn listen(&self, address: SocketAddr) -> io::Result<u16> {
        let ports = &mut self.0.lock().ports;
        let wanted = match address.port() {
            0 => FIRST_FREE_PORT..=u16::MAX,
            port => port..=port,
        };
        let mut wanted = wanted.map(|port| SocketAddr::new(address.ip(), port));
        let free = wanted.find(|it| !ports.contains_key(it)).ok_or(io::ErrorKind::AddrInUse)?;
        ports.insert(free, Backlog::default());
        Ok(free.port())
    }

    pub(crate) async fn accept(&self, address: SocketAddr) -> Stream {
        poll_fn(|context| {
            let state = &mut *self.0.lock();
            let backlog = state.ports.get_mut(&address).expect("only an open port accepts");
            let Some(id) = backlog.connections.pop_front() else {
                backlog.acceptor = Some(context.waker().clone());
                return Poll::Pending;
            };
            Poll::Ready(Stream::new(self, id, 1, state.connections[&id][0].address))
        })
        .await
    }

    /// Closes these ports, and the connections that wait on them.
    pub(crate) fn stop_listening(&self, mut is_meant: impl FnMut(SocketAddr) -> bool) {
        let state = &mut *self.0.lock();
        let closed = Vec::from_iter(state.ports.extract_if(.., |address, _| is_meant(*address)));
        for id in closed.into_iter().flat_map(|(_, backlog)| backlog.connections) {
            state.close(id, 1);
        }
    }

    /// Whatever the host has sent that has not arrived is lost.
    pub(crate) fn power_off(&self, ip: IpAddr) {
        let (state, now) = (&mut *self.0.lock(), elapsed());
        state.routes.unpowered.insert(ip);
        state.ports.retain(|address, _| address.ip() != ip);
        state.connections.retain(|_, ends| {
            if let Some(side) = ends.iter().position(|end| end.address.ip() == ip) {
                let arrived = ends.each_ref().map(|end| {
                    end.incoming.iter().take_while(|segment| segment.has_arrived(now)).count()
                });
                ends[side].life = Life::Vanished;
                ends[side].incoming.drain(..arrived[side]);
                ends[1 - side].incoming.truncate(arrived[1 - side]);
            }
            ends.iter().any(|end| end.life == Life::Open)
        });
    }

    pub(crate) fn power_on(&self, ip: IpAddr) {
        let state = &mut *self.0.lock();
        if state.routes.unpowered.remove(&ip) {
            state.retransmit();
        }
    }

    /// Replaces the cuts. What the old ones held up arrives, if its connection is still open.
    pub(crate) fn cut(&self, cuts: Cuts) {
        let state = &mut *self.0.lock();
        state.routes.cuts = cuts;
        state.retransmit();
    }

    /// Whether anything that this host has sent may yet be read.
    pub(crate) fn is_heard(&self, ip: IpAddr) -> bool {
        let connections = &self.0.lock().connections;
        connections.values().any(|[from, to]| from.address.ip() == ip && to.life == Life::Open)
    }

    fn establish(&self, from: IpAddr, to: SocketAddr) -> io::Result<Stream> {
        let state = &mut *self.0.lock();
        let backlog = state.ports.get_mut(&to).ok_or(io::ErrorKind::ConnectionRefused)?;
        state.made += 1;
        let id = state.made;
        backlog.connections.push_back(id);
        wake(&mut backlog.acceptor);
        let from = SocketAddr::new(from, FIRST_FREE_PORT | id as u16);
        state.connections.insert(id, [from, to].map(End::new));
        Ok(Stream::new(self, id, 0, to))
    }
}

impl State {
    fn close(&mut self, id: u64, side: usize) {
        let Some(ends) = self.connections.get_mut(&id) else { return };
        if ends[side].life == Life::Open {
            ends[side].life = Life::Closed;
            self.routes.send(ends, side, Bytes::new());
        }
        if ends.iter().all(|end| end.life != Life::Open) {
            self.connections.remove(&id);
        }
    }

    fn retransmit(&mut self) {
        let routes = &mut self.routes;
        for ends in self.connections.values_mut() {
            for side in [0, 1] {
                let is_held = ends[1 - side].incoming.iter().any(|it| it.arrives.is_none());
                if is_held && routes.leads(ends[side].address.ip(), ends[1 - side].address.ip()) {
                    let arrives = elapsed() + routes.dice.millis(1..=400);
                    let end = &mut ends[1 - side];
                    end.incoming.iter_mut().for_each(|it| _ = it.arrives.get_or_insert(arrives));
                    end.wake();
                }
                routes.reset_if_forgotten(ends, side);
            }
        }
    }
}

impl Routes {
    fn send(&mut self, ends: &mut [End; 2], side: usize, bytes: Bytes) {
        let leads = self.leads(ends[side].address.ip(), ends[1 - side].address.ip());
        let (latency, end) = (leads.then(|| self.latency()), &mut ends[1 - side]);
        if bytes.is_empty() {
            end.wake();
        } else if let Some((latency, reader)) = latency.zip(end.reader.as_ref()) {
            wake_after(latency, reader);
        }
        end.incoming.push_back(Segment { arrives: latency.map(|it| elapsed() + it), bytes });
        self.reset_if_forgotten(ends, 1 - side);
    }

    /// A host that is back from a power cut answers what is sent on a connection from before it.
    fn reset_if_forgotten(&mut self, ends: &mut [End; 2], side: usize) {
        if ends[side].life == Life::Vanished
            && !ends[side].incoming.is_empty()
            && self.join(ends[0].address.ip(), ends[1].address.ip())
        {
            ends[side].life = Life::Closed;
            self.send(ends, side, Bytes::new());
        }
    }

    fn leads(&self, from: IpAddr, to: IpAddr) -> bool {
        let site = |ip: IpAddr| ip.min(CLIENTS);
        !self.unpowered.contains(&to) && !self.cuts.contains(&(site(from), site(to)))
    }

    fn join(&self, one: IpAddr, other: IpAddr) -> bool {
        self.leads(one, other) && self.leads(other, one)
    }

    fn latency(&mut self) -> Duration {
        Duration::from_micros(self.dice.range(100..3000))
    }
}

impl End {
    fn new(address: SocketAddr) -> End {
        End { address, life: Life::Open, incoming: VecDeque::new(), reader: None, writer: None }
    }

    fn wake(&mut self) {
        wake(&mut self.reader);
        wake(&mut self.writer);
    }
}

impl Segment {
    fn has_arrived(&self, now: Duration) -> bool {
        self.arrives.is_some_and(|arrives| arrives <= now)
    }
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}
