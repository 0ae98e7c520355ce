//! The contract between Ottla's core and its drivers.
//!
//! A node is a few shards, one to a thread. A shard does no I/O, reads no clock and draws no
//! randomness but from its seed, so equal inputs give equal effects. A driver does three things:
//!
//! 1. It passes whatever has happened to [`Executor::handle`], as [`Input`]s.
//! 2. After each batch of inputs it calls [`Executor::drain`], which runs the shard's flows until
//!    all of them wait, and it starts the [`Effect`]s that come out. The larger the batch, the more
//!    appends share one sync.
//! 3. It drains again no later than [`Executor::next_deadline`].
//!
//! The driver promises that:
//!
//! - Each [`Effect::Disk`] gets one [`Input::Disk`]. Operations in flight run in **any order**, and
//!   nothing survives a power cut unless [`DiskOp`] says that it does.
//! - Each [`Effect::Receive`] gets one [`Input::Received`], and each [`Effect::Send`] one
//!   [`Input::Sent`], unless the connection closes first. A connection has at most one of each in
//!   flight. The driver reads a socket only when asked to: that is all there is to back-pressure.
//! - Each [`Effect::Listen`] gets one [`Input::Listening`], and each [`Effect::Connect`] one
//!   [`Input::Connected`].
//! - Messages from one shard to another arrive once and in order.
//! - [`Now::instant`] never goes back. The wall clock may do anything.
//!
//! Bad input is an error, and a broken invariant is a panic: the driver must then end the process.
//!
//! Code inside a shard sees none of this. It holds an [`Io`], and awaits what that hands out.

#![forbid(unsafe_code)]

mod contract;
mod disk;
mod executor;
pub mod format;
mod io;
mod link;
mod socket;
pub mod sync;
mod time;

pub use contract::*;
pub use disk::Disk;
pub use executor::{Executor, Flow};
pub use io::{Event, Io};
pub use link::{Link, LinkError};
pub use socket::Socket;
pub use time::{Instant, Now, Sleep};

#[doc(hidden)]
pub use tracing;

/// Marks a rare branch, so that the simulator can count how often it is reached.
///
/// A probe is a trace event with the target `probe`, and costs nothing where nobody listens.
#[macro_export]
macro_rules! probe {
    ($name:literal) => {
        $crate::tracing::trace!(target: "probe", $name)
    };
}
