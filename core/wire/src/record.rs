//! Reads the records inside a batch.

use bytes::{Buf, Bytes};

use crate::compression::with_inflated;
use crate::varint::{take_i32, take_i64};
use crate::{
    BATCH_HEADER_BYTES, BatchError, BatchHeader, Compression, Offset, Timestamp, TimestampType,
};

/// One record of a stored batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    /// `None` is a tombstone, which is not the same as an empty value.
    pub value: Option<Bytes>,
    pub headers: Vec<RecordHeader>,
}

/// A named value that travels with a record. Names may repeat, and their order is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordHeader {
    /// UTF-8 by convention, which brokers do not check.
    pub name: Bytes,
    pub value: Option<Bytes>,
}

/// The records of one batch, in order. It ends after its first error.
#[derive(Debug)]
pub struct Records {
    header: BatchHeader,
    index: i32,
    rest: Bytes,
}

impl Records {
    /// Opens the batch that `bytes` starts with: checks its CRC and inflates it. The records of
    /// an uncompressed batch share its memory.
    pub fn new(bytes: &Bytes) -> Result<Self, BatchError> {
        let header = BatchHeader::parse_checked(bytes)?;
        let stored = bytes.slice(BATCH_HEADER_BYTES..header.len);
        let rest = match header.compression {
            Compression::None => stored,
            codec => with_inflated(codec, &stored, Bytes::copy_from_slice)?,
        };
        Ok(Self { header, index: 0, rest })
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    fn take_record(&mut self) -> Option<Record> {
        let mut rest = &self.rest[..];
        let share = |field: &[u8]| self.rest.slice_ref(field);
        let mut headers = Vec::new();
        let view = RecordView::take(&mut rest, |name, value| {
            headers.push(RecordHeader { name: share(name), value: value.map(share) });
        })?;
        let record = Record {
            offset: view.offset(&self.header),
            timestamp: view.timestamp(&self.header),
            key: view.key.map(share),
            value: view.value.map(share),
            headers,
        };
        self.rest.advance(self.rest.len() - rest.len());
        Some(record)
    }
}

impl Iterator for Records {
    type Item = Result<Record, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let (index, count) = (self.index, self.header.record_count);
        let outcome = if index < count {
            self.index += 1;
            self.take_record().ok_or(BatchError::Record(index))
        } else if self.rest.is_empty() {
            return None;
        } else {
            Err(BatchError::TrailingBytes(count))
        };
        if outcome.is_err() {
            self.index = count;
            self.rest.clear();
        }
        Some(outcome)
    }
}

/// The first record of a batch, at or after `from`, whose time is `at_least` or later.
pub fn find_timestamp(
    batch: &[u8],
    at_least: Timestamp,
    from: Offset,
) -> Result<Option<(Offset, Timestamp)>, BatchError> {
    let header = BatchHeader::parse_checked(batch)?;
    if header.max_timestamp < at_least || header.last_offset() < from {
        return Ok(None);
    }
    with_inflated(header.compression, &batch[BATCH_HEADER_BYTES..header.len], |mut records| {
        for index in 0..header.record_count {
            let view =
                RecordView::take(&mut records, |_, _| {}).ok_or(BatchError::Record(index))?;
            let (offset, timestamp) = (view.offset(&header), view.timestamp(&header));
            if offset >= from && timestamp >= at_least {
                return Ok(Some((offset, timestamp)));
            }
        }
        Ok(None)
    })?
}

/// A record where it lies.
pub(crate) struct RecordView<'a> {
    /// The length that it gives itself, which leaves out the length field.
    pub(crate) len: usize,
    pub(crate) offset_delta: i32,
    timestamp_delta: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a> RecordView<'a> {
    /// Takes one record off the front of `records`, if its fields exactly fill its length.
    ///
    /// Every produced record passes through here, so it must inline into its caller's loop.
    #[inline(always)]
    pub(crate) fn take(
        records: &mut &'a [u8],
        mut on_header: impl FnMut(&'a [u8], Option<&'a [u8]>),
    ) -> Option<Self> {
        let record = take_nullable(records)??;
        let (_attributes, mut fields) = record.split_first()?;
        let timestamp_delta = take_i64(&mut fields)?;
        let offset_delta = take_i32(&mut fields)?;
        let key = take_nullable(&mut fields)?;
        let value = take_nullable(&mut fields)?;
        for _ in 0..u32::try_from(take_i32(&mut fields)?).ok()? {
            on_header(take_nullable(&mut fields)??, take_nullable(&mut fields)?);
        }
        fields.is_empty().then_some(Self {
            len: record.len(),
            offset_delta,
            timestamp_delta,
            key,
            value,
        })
    }

    /// The time that the producer gave the record.
    #[inline(always)]
    pub(crate) fn create_time(&self, header: &BatchHeader) -> Timestamp {
        Timestamp(header.base_timestamp.0.wrapping_add(self.timestamp_delta))
    }

    fn timestamp(&self, header: &BatchHeader) -> Timestamp {
        match header.timestamp_type {
            TimestampType::CreateTime => self.create_time(header),
            TimestampType::LogAppendTime => header.max_timestamp,
        }
    }

    pub(crate) fn offset(&self, header: &BatchHeader) -> Offset {
        Offset(header.base_offset.0.saturating_add(self.offset_delta.into()))
    }
}

/// Takes a length and that many bytes. The outer `None` is an error; the inner one is a null.
#[inline(always)]
fn take_nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(take_i32(bytes)?) {
        Ok(len) => bytes.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}
