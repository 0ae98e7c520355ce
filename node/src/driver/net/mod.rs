//! Sockets: bound, accepted and connected on the main thread, then served by one shard at a time.

mod accept;
mod arrival;
mod bind;
mod connect;
mod connections;
mod outgoing;

pub(super) use accept::Acceptor;
pub(crate) use accept::Peers;
pub(super) use arrival::{Arrival, Detached};
pub(crate) use bind::{Endpoint, Listener, bind};
pub(super) use connect::connect;
pub(super) use connections::Connections;
