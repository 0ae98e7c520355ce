//! Sockets: bound and accepted on the main thread, then served by one shard.

mod accept;
mod bind;
mod connections;
mod outgoing;

pub(super) use accept::{Acceptor, Arrival};
pub(crate) use bind::{Endpoint, Listener, bind};
pub(super) use connections::Connections;
