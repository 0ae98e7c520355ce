//! Partition leaders, leader epochs and producer state.
//!
//! Today every partition has one replica, so its high watermark is what its own log has committed.
//! This crate knows nothing of connections or of the layout of requests.

#![forbid(unsafe_code)]

mod leader;
mod producers;

pub use leader::{Appended, Leader, error_code};
pub use producers::{ActiveProducer, Producers};
