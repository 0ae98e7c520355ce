//! The header of a record batch, in Kafka's format version 2.

use std::fmt;
use std::str::FromStr;

use bytes::{Buf, BufMut};

use crate::compression::MAX_INFLATED_BYTES;
use crate::{Compression, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

/// The length of a batch's header, which its records follow.
pub const BATCH_HEADER_BYTES: usize = 61;

/// The base offset and the length field, which the length does not count.
pub(crate) const PREFIX_BYTES: usize = 12;
pub(crate) const MAGIC_AT: usize = 16;
pub(crate) const MAGIC: u8 = 2;
const CRC_AT: usize = 17;
/// The CRC covers everything from here on, so a broker assigns offsets without computing it anew.
const ATTRIBUTES_AT: usize = 21;

const COMPRESSION_MASK: u16 = 0x07;
const LOG_APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;
const DELETE_HORIZON: u16 = 0x40;

/// What a batch says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The length of the whole batch, this header included.
    pub len: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub compression: Compression,
    pub timestamp_type: TimestampType,
    pub is_transactional: bool,
    pub is_control: bool,
    /// Whether compaction has set `base_timestamp` to the time at which tombstones may go.
    pub has_delete_horizon: bool,
    pub last_offset_delta: i32,
    /// What the records' timestamps are counted from.
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub producer: Option<ProducerStamp>,
    pub record_count: i32,
}

/// What lets a broker tell an idempotent producer's retry from a new batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub base_sequence: i32,
}

/// Whose clock a record's time comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer's.
    #[default]
    CreateTime,
    /// The broker's.
    LogAppendTime,
}

/// Why bytes are not a record batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Incomplete,
    #[error("the batch is in format version {0}, and only version 2 is supported")]
    Magic(u8),
    #[error("the batch gives its length as {0}, which is too short for its header")]
    Length(i32),
    #[error("the batch's last offset delta is {0}, which is negative")]
    OffsetDelta(i32),
    #[error("the batch names compression type {0}, which does not exist")]
    UnknownCompression(u8),
    #[error("the batch's CRC is {stored:#010x}, but its bytes give {computed:#010x}")]
    Crc { stored: u32, computed: u32 },
    #[error("the batch's records are not valid {0} data")]
    Compressed(Compression),
    #[error("the batch's records inflate to over {MAX_INFLATED_BYTES} bytes; send smaller batches")]
    InflatesTooFar,
    #[error("record {0} of the batch is missing or malformed")]
    Record(i32),
    #[error("the batch has bytes after the {0} records that its header counts")]
    TrailingBytes(i32),
}

impl BatchHeader {
    /// Reads the header from the first [`BATCH_HEADER_BYTES`] of a batch, and looks no further.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let mut fields = bytes.get(..BATCH_HEADER_BYTES).ok_or(BatchError::Incomplete)?;
        let (base_offset, len) = (Offset(fields.get_i64()), fields.get_i32());
        let (leader_epoch, magic) = (LeaderEpoch(fields.get_i32()), fields.get_u8());
        let (crc, attributes) = (fields.get_u32(), fields.get_u16());
        let last_offset_delta = fields.get_i32();
        let base_timestamp = Timestamp(fields.get_i64());
        let max_timestamp = Timestamp(fields.get_i64());
        let id = ProducerId::from_wire(fields.get_i64());
        let (epoch, base_sequence) = (ProducerEpoch(fields.get_i16()), fields.get_i32());
        if magic != MAGIC {
            return Err(BatchError::Magic(magic));
        }
        if len < (BATCH_HEADER_BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::Length(len));
        }
        if last_offset_delta < 0 {
            return Err(BatchError::OffsetDelta(last_offset_delta));
        }
        let codec = (attributes & COMPRESSION_MASK) as u8;
        Ok(Self {
            base_offset,
            len: PREFIX_BYTES + len as usize,
            leader_epoch,
            crc,
            compression: Compression::from_id(codec)
                .ok_or(BatchError::UnknownCompression(codec))?,
            timestamp_type: match attributes & LOG_APPEND_TIME {
                0 => TimestampType::CreateTime,
                _ => TimestampType::LogAppendTime,
            },
            is_transactional: attributes & TRANSACTIONAL != 0,
            is_control: attributes & CONTROL != 0,
            has_delete_horizon: attributes & DELETE_HORIZON != 0,
            last_offset_delta,
            base_timestamp,
            max_timestamp,
            producer: id.map(|id| ProducerStamp { id, epoch, base_sequence }),
            record_count: fields.get_i32(),
        })
    }

    /// Reads the header of the batch that `bytes` starts with, and checks the batch's CRC.
    pub fn parse_checked(bytes: &[u8]) -> Result<Self, BatchError> {
        let header = Self::parse(bytes)?;
        check_crc(bytes.get(..header.len).ok_or(BatchError::Incomplete)?)?;
        Ok(header)
    }

    pub fn last_offset(&self) -> Offset {
        Offset(self.base_offset.0.saturating_add(self.last_offset_delta.into()))
    }

    /// Where the following batch starts.
    pub fn next_offset(&self) -> Offset {
        Offset(self.last_offset().0.saturating_add(1))
    }

    /// The last record's sequence number, if the batch has any.
    pub fn last_sequence(&self) -> Option<i32> {
        let base = self.producer?.base_sequence;
        (base >= 0).then(|| sequence_after(base, self.last_offset_delta))
    }

    /// Writes this header over the start of `batch`, whose length and CRC it takes first.
    pub(crate) fn seal(&mut self, batch: &mut [u8]) {
        self.len = batch.len();
        let flag = |is_set: bool, bit: u16| if is_set { bit } else { 0 };
        let attributes = self.compression as u16
            | flag(self.timestamp_type == TimestampType::LogAppendTime, LOG_APPEND_TIME)
            | flag(self.is_transactional, TRANSACTIONAL)
            | flag(self.is_control, CONTROL)
            | flag(self.has_delete_horizon, DELETE_HORIZON);
        let mut fields = &mut batch[ATTRIBUTES_AT..BATCH_HEADER_BYTES];
        fields.put_u16(attributes);
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp.0);
        fields.put_i64(self.max_timestamp.0);
        fields.put_i64(self.producer.map_or(-1, |producer| producer.id.0));
        fields.put_i16(self.producer.map_or(-1, |producer| producer.epoch.0));
        fields.put_i32(self.producer.map_or(-1, |producer| producer.base_sequence));
        fields.put_i32(self.record_count);
        self.crc = crc32c::crc32c(&batch[ATTRIBUTES_AT..]);
        self.write_unchecked_fields(batch);
    }

    /// Writes the fields that the CRC does not cover.
    pub(crate) fn write_unchecked_fields(&self, mut batch: &mut [u8]) {
        batch.put_i64(self.base_offset.0);
        batch.put_i32(i32::try_from(self.len - PREFIX_BYTES).expect("a batch is under 2 GiB"));
        batch.put_i32(self.leader_epoch.0);
        batch.put_u8(MAGIC);
        batch.put_u32(self.crc);
    }
}

/// The sequence number that comes `records` after `sequence`. The one after `i32::MAX` is zero.
pub fn sequence_after(sequence: i32, records: i32) -> i32 {
    sequence.wrapping_add(records) & i32::MAX
}

/// Checks one whole batch, whatever its header says.
pub(crate) fn check_crc(batch: &[u8]) -> Result<(), BatchError> {
    if batch.len() < BATCH_HEADER_BYTES {
        return Err(BatchError::Incomplete);
    }
    let stored = (&batch[CRC_AT..]).get_u32();
    let computed = crc32c::crc32c(&batch[ATTRIBUTES_AT..]);
    if stored == computed { Ok(()) } else { Err(BatchError::Crc { stored, computed }) }
}

impl fmt::Display for TimestampType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::CreateTime => "CreateTime",
            Self::LogAppendTime => "LogAppendTime",
        })
    }
}

impl FromStr for TimestampType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "CreateTime" => Ok(Self::CreateTime),
            "LogAppendTime" => Ok(Self::LogAppendTime),
            _ => Err(format!("{name:?} is not a timestamp type; use CreateTime or LogAppendTime")),
        }
    }
}
