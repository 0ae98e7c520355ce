//! Kafka's frames, record batches and compression.

#![forbid(unsafe_code)]

mod error;
mod ids;
mod reader;

pub use error::{ApiError, ErrorCode};
pub use ids::*;
pub use reader::{FrameReader, READ_AHEAD_BYTES};
