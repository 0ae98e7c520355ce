//! Kafka's four codecs, with a bound on what they inflate to.
//!
//! A broker inflates every compressed batch only to check it, so each thread keeps one buffer to
//! inflate into. Nothing that is left in it can affect a later call.

mod gzip;
mod lz4;
mod snappy;
mod zstd;

use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

use crate::{BATCH_HEADER_BYTES, BatchError};

/// The most that the records of one compressed batch may inflate to.
pub const MAX_INFLATED_BYTES: usize = 64 * 1024 * 1024;

/// A thread gives back a buffer that an unusual batch has grown beyond this.
const KEPT_BYTES: usize = 8 * 1024 * 1024 + SPARE_BYTES;

/// Keeps a codec's request for room just past the bound from doubling a buffer that is full.
const SPARE_BYTES: usize = 128 * 1024;

thread_local! {
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// How a batch's records are compressed. The numbers are those in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(crate) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Reads both of Kafka's names for no compression: a producer's `none` and a topic's
/// `uncompressed`.
impl FromStr for Compression {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = if name == "uncompressed" { "none" } else { name };
        Self::ALL.into_iter().find(|codec| codec.name() == name).ok_or_else(|| {
            format!("{name:?} is not a compression type; use none, gzip, snappy, lz4 or zstd")
        })
    }
}

/// Lends `read` the records of a batch, inflated.
#[inline]
pub(crate) fn with_inflated<T>(
    codec: Compression,
    stored: &[u8],
    read: impl FnOnce(&[u8]) -> T,
) -> Result<T, BatchError> {
    let inflate = match codec {
        Compression::None => return Ok(read(stored)),
        Compression::Gzip => gzip::inflate,
        Compression::Snappy => snappy::inflate,
        Compression::Lz4 => lz4::inflate,
        Compression::Zstd => zstd::inflate,
    };
    let mut output = Output { buffer: BUFFER.take(), len: 0 };
    let outcome = match inflate(stored, &mut output) {
        Ok(()) => Ok(read(&output.buffer[..output.len])),
        Err(Failure::Malformed) => Err(BatchError::Compressed(codec)),
        Err(Failure::TooLarge) => Err(BatchError::InflatesTooFar),
    };
    if output.buffer.len() <= KEPT_BYTES {
        BUFFER.set(output.buffer);
    }
    outcome
}

/// Room for a batch's header, and then `records` compressed. Only gzip and zstd have levels.
pub(crate) fn compress_batch(codec: Compression, level: Option<i32>, records: &[u8]) -> Vec<u8> {
    let mut batch = vec![0; BATCH_HEADER_BYTES];
    match codec {
        Compression::None => batch.extend_from_slice(records),
        Compression::Gzip => gzip::compress(records, level, &mut batch),
        Compression::Snappy => snappy::compress(records, &mut batch),
        Compression::Lz4 => lz4::compress(records, &mut batch),
        Compression::Zstd => zstd::compress(records, level, &mut batch),
    }
    batch
}

enum Failure {
    Malformed,
    TooLarge,
}

/// Where a codec inflates to. The buffer keeps its length between batches, so that it is not
/// zeroed again for each.
struct Output {
    buffer: Vec<u8>,
    len: usize,
}

impl Output {
    /// Room for `len` more bytes, of which [`Output::advance`] keeps those that were used.
    fn room(&mut self, len: usize) -> &mut [u8] {
        let end = self.len + len;
        if end > self.buffer.len() {
            // Unlike `resize`, this leaves pages untouched until they are written.
            let mut larger = vec![0; end.next_power_of_two() + SPARE_BYTES];
            larger[..self.len].copy_from_slice(&self.buffer[..self.len]);
            self.buffer = larger;
        }
        &mut self.buffer[self.len..end]
    }

    fn advance(&mut self, len: usize) -> Result<(), Failure> {
        self.check_fits(len)?;
        self.len += len;
        Ok(())
    }

    fn check_fits(&self, len: usize) -> Result<(), Failure> {
        if len <= MAX_INFLATED_BYTES - self.len { Ok(()) } else { Err(Failure::TooLarge) }
    }
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Failure> {
    input.split_off(..len).ok_or(Failure::Malformed)
}

fn take_array<const LEN: usize>(input: &mut &[u8]) -> Result<[u8; LEN], Failure> {
    take(input, LEN)?.try_into().map_err(|_| Failure::Malformed)
}
