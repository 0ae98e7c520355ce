//! Consumer groups and their committed offsets.
//!
//! The leader of each partition of an internal topic runs a [`Machine`], whose state is what the
//! partition's records add up to. An operation changes the state and yields the records that say so.
//! They are appended at once, so the next operation builds on them, and no reply leaves before all
//! that it has seen is committed. A deposed leader drops its machine, and the next one replays the
//! log.
//!
//! This crate knows nothing of connections or of shards.

#![forbid(unsafe_code)]

mod codec;
pub mod groups;
mod runtime;

pub use runtime::{Context, Coordinator, Coordinators, Machine, partition_of};
