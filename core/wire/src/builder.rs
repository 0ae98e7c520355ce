//! Makes record batches, as a producer does.

use bytes::{BufMut, Bytes, BytesMut};

use crate::compression::compress_batch;
use crate::varint::{put_signed, signed_len};
use crate::{
    BATCH_HEADER_BYTES, BatchError, BatchHeader, Compression, LeaderEpoch, Offset, ProducerStamp,
    RecordHeader, Timestamp, TimestampType,
};

/// A batch that records are still being added to.
///
/// ```
/// use ottla_wire::{BatchBuilder, Compression, Records, Timestamp};
///
/// let mut builder = BatchBuilder::new(Compression::Lz4);
/// builder.push(Timestamp(1_000), Some(b"key"), Some(b"value"), &[]);
/// let batch = builder.finish(None);
/// assert_eq!(Records::new(&batch).unwrap().count(), 1);
/// ```
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    /// Room for the header, and then the records, uncompressed.
    batch: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(compression: Compression) -> Self {
        let header = BatchHeader {
            base_offset: Offset(0),
            len: BATCH_HEADER_BYTES,
            leader_epoch: LeaderEpoch(-1),
            crc: 0,
            compression,
            timestamp_type: TimestampType::CreateTime,
            is_transactional: false,
            is_control: false,
            has_delete_horizon: false,
            last_offset_delta: 0,
            base_timestamp: Timestamp(-1),
            max_timestamp: Timestamp(-1),
            producer: None,
            record_count: 0,
        };
        Self { header, batch: vec![0; BATCH_HEADER_BYTES] }
    }

    pub fn push(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader],
    ) {
        let header = &mut self.header;
        if header.record_count == 0 {
            header.base_timestamp = timestamp;
        }
        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.last_offset_delta = header.record_count;
        header.record_count += 1;

        let timestamp_delta = timestamp.0.wrapping_sub(header.base_timestamp.0);
        let offset_delta = i64::from(header.last_offset_delta);
        let len = 1
            + signed_len(timestamp_delta)
            + signed_len(offset_delta)
            + content_len(key, value, headers);
        let out = &mut self.batch;
        out.reserve(5 + len);
        put_signed(out, len as i64);
        out.put_u8(0);
        put_signed(out, timestamp_delta);
        put_signed(out, offset_delta);
        put_nullable(out, key);
        put_nullable(out, value);
        put_signed(out, headers.len() as i64);
        for header in headers {
            put_nullable(out, Some(&header.name));
            put_nullable(out, header.value.as_deref());
        }
    }

    /// The most that pushing this record can add to [`BatchBuilder::uncompressed_len`].
    pub fn max_record_len(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader],
    ) -> usize {
        // The record's length, its attributes, its timestamp delta and its offset delta.
        5 + 1 + 10 + 5 + content_len(key, value, headers)
    }

    pub fn record_count(&self) -> i32 {
        self.header.record_count
    }

    /// The batch's length so far, header included.
    pub fn uncompressed_len(&self) -> usize {
        self.batch.len()
    }

    /// As [`BatchBuilder::finish`], for a batch that a leader makes for its own log.
    pub fn finish_at(mut self, base_offset: Offset, epoch: LeaderEpoch) -> (BatchHeader, Bytes) {
        (self.header.base_offset, self.header.leader_epoch) = (base_offset, epoch);
        let bytes = self.finish(None);
        (BatchHeader::parse(&bytes).expect("it has just been written"), bytes)
    }

    /// Compresses the records, at the codec's default level, and completes the header.
    pub fn finish(mut self, producer: Option<ProducerStamp>) -> Bytes {
        let codec = self.header.compression;
        if codec != Compression::None {
            self.batch = compress_batch(codec, None, &self.batch[BATCH_HEADER_BYTES..]);
        }
        self.header.producer = producer;
        self.header.seal(&mut self.batch);
        self.batch.into()
    }
}

/// Gives a finished batch another producer stamp, in place if nothing shares its memory.
pub fn restamp(batch: Bytes, producer: ProducerStamp) -> Result<Bytes, BatchError> {
    let mut header = BatchHeader { producer: Some(producer), ..BatchHeader::parse(&batch)? };
    let mut batch = BytesMut::from(batch);
    header.seal(&mut batch);
    Ok(batch.freeze())
}

fn content_len(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[RecordHeader]) -> usize {
    let header_len = |header: &RecordHeader| {
        nullable_len(Some(&header.name)) + nullable_len(header.value.as_deref())
    };
    nullable_len(key)
        + nullable_len(value)
        + signed_len(headers.len() as i64)
        + headers.iter().map(header_len).sum::<usize>()
}

fn nullable_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |field| signed_len(field.len() as i64) + field.len())
}

fn put_nullable(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_signed(out, field.map_or(-1, |field| field.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
