//! The two ways in which work passes between threads.
//!
//! Both take their locks from this module, so that `tests/loom.rs` can build them over loom's.

mod mailbox;
mod queue;

use std::sync::{Condvar, Mutex};

pub(crate) use mailbox::Mailbox;
pub(crate) use queue::Queue;
