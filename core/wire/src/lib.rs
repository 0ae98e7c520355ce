//! Kafka's frames, record batches and compression.

#![forbid(unsafe_code)]

mod admit;
mod batch;
mod builder;
mod compression;
mod error;
mod frame;
mod ids;
mod pieces;
mod reader;
mod record;
mod thin;
pub mod varint;

pub use admit::{
    Admission, AdmittedBatch, BatchPolicy, MAX_INFLATED_REQUEST_BYTES, MAX_RECORD_ERRORS,
    Rejection, admit, only_batch,
};
pub use batch::{
    BATCH_HEADER_BYTES, BatchError, BatchHeader, ProducerStamp, TimestampType, sequence_after,
};
pub use builder::{BatchBuilder, restamp};
pub use compression::{Compression, MAX_INFLATED_BYTES};
pub use error::{ApiError, ErrorCode};
pub use frame::{
    MAX_REQUEST_ARRAY_LEN, MAX_REQUEST_FIELDS, WireError, decode_body, decode_request_header,
    decode_response, encode_produce_request, encode_request, encode_response,
};
pub use ids::*;
pub use pieces::Pieces;
pub use reader::{FrameReader, READ_AHEAD_BYTES};
pub use record::{Record, RecordHeader, Records, find_timestamp};
pub use thin::{Keyed, filler, for_each_record, thin};
