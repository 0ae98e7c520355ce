//! Making record batches, tampering with them, and taking fetched ones apart.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use bytes::Bytes;
pub use ottla_wire::{BATCH_HEADER_BYTES as HEADER_BYTES, BatchHeader, Compression};
use ottla_wire::{BatchBuilder, BatchError, Records, Timestamp};

/// A record without its key and headers.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub value: Bytes,
}

/// Milliseconds since the Unix epoch.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}

/// An uncompressed batch of these values, made now by no producer in particular.
pub fn build(values: &[impl AsRef<[u8]>]) -> Vec<u8> {
    build_with(values, Compression::None, now())
}

pub fn build_with(values: &[impl AsRef<[u8]>], compression: Compression, time: i64) -> Vec<u8> {
    let mut builder = BatchBuilder::new(compression);
    for value in values {
        builder.push(Timestamp(time), None, Some(value.as_ref()), &[]);
    }
    builder.finish(None).into()
}

/// Makes a batch that of an idempotent producer in its first epoch. Unlike the wire crate's
/// `restamp`, this works on a batch that lies inside an encoded request.
pub fn stamp(batch: &mut [u8], producer: i64, sequence: i32) {
    batch[43..51].copy_from_slice(&producer.to_be_bytes());
    batch[51..53].fill(0);
    batch[53..57].copy_from_slice(&sequence.to_be_bytes());
    seal(batch);
}

/// Gives a batch the length and checksum that fit whatever it now holds.
pub fn seal(batch: &mut [u8]) {
    let (length, crc) = (batch.len() as u32 - 12, crc32c::crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
}

/// The batches in a fetched range, with their checksums checked. A broker may cut the last short.
pub fn split(mut fetched: Bytes) -> Result<Vec<(BatchHeader, Bytes)>> {
    let mut batches = Vec::new();
    loop {
        match BatchHeader::parse_checked(&fetched) {
            Ok(header) => batches.push((header, fetched.split_to(header.len))),
            Err(BatchError::Incomplete) => return Ok(batches),
            Err(error) => return Err(error).context("the broker served a damaged batch"),
        }
    }
}

/// The records in a fetched range.
pub fn records(fetched: Bytes) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (_, batch) in split(fetched)? {
        for record in Records::new(&batch)? {
            let ottla_wire::Record { offset, timestamp, value, .. } = record?;
            let value = value.unwrap_or_default();
            records.push(Record { offset: offset.0, timestamp: timestamp.0, value });
        }
    }
    Ok(records)
}
