//! Turns operations into committed records.

mod operation;

pub use operation::{Decision, Operation};
