//! Decides whether what a producer sent for one partition may enter its log.
//!
//! The checks run in Kafka's order, so that a batch with two faults gets the same error code.

use bytes::{Buf, Bytes, BytesMut};

use crate::batch::{MAGIC, MAGIC_AT, PREFIX_BYTES, check_crc};
use crate::compression::{MAX_INFLATED_BYTES, compress_batch, with_inflated};
use crate::record::RecordView;
use crate::{
    ApiError, BATCH_HEADER_BYTES, BatchError, BatchHeader, Compression, ErrorCode, LeaderEpoch,
    Offset, Timestamp, TimestampType,
};

/// The most records that a [`Rejection`] names.
pub const MAX_RECORD_ERRORS: usize = 100;

/// The most over all of one request's batches, each of which may be far smaller than its rejection.
const MAX_REQUEST_RECORD_ERRORS: usize = 100 * MAX_RECORD_ERRORS;

/// Bounds how long one request can keep its shard from the others.
pub const MAX_INFLATED_REQUEST_BYTES: usize = 8 * MAX_INFLATED_BYTES;

const FIRST_ZSTD_PRODUCE_VERSION: i16 = 7;
/// The least that a length field could say in any version of the format.
const MIN_LEGACY_LEN: i32 = 14;
const NO_TIMESTAMP: Timestamp = Timestamp(-1);

/// What a topic's settings ask of its batches.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchPolicy {
    pub max_message_bytes: usize,
    /// The most that one record of a compressed batch may inflate to.
    pub max_record_bytes: usize,
    /// `None` keeps the producer's codec.
    pub compression: Option<Compression>,
    /// 1 to 9, or -1 for the codec's default.
    pub gzip_level: i32,
    pub zstd_level: i32,
    pub timestamp_type: TimestampType,
    /// How far a producer's timestamp may lie before the broker's clock.
    pub max_before_ms: i64,
    /// How far a producer's timestamp may lie after the broker's clock.
    pub max_after_ms: i64,
    pub requires_key: bool,
}

/// Why a batch was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub error: ApiError,
    /// The records at fault, by their index in the batch: at most [`MAX_RECORD_ERRORS`].
    pub records: Vec<(i32, String)>,
}

/// A batch that passed every check, and lacks only its place in the log.
#[derive(Debug)]
pub struct AdmittedBatch {
    header: BatchHeader,
    bytes: BytesMut,
}

/// What the batches of one Produce request share.
#[derive(Debug)]
pub struct Admission {
    produce_version: i16,
    request_bytes: usize,
    now: Timestamp,
    inflated_bytes: usize,
    record_errors: usize,
}

impl Admission {
    pub fn new(produce_version: i16, request_bytes: usize, now: Timestamp) -> Admission {
        Admission { produce_version, request_bytes, now, inflated_bytes: 0, record_errors: 0 }
    }

    /// Leaves a rejection only as many of its records as the request may still name.
    fn ration(&mut self, mut rejection: Rejection) -> Rejection {
        rejection.records.truncate(MAX_REQUEST_RECORD_ERRORS - self.record_errors);
        rejection.records.shrink_to_fit();
        self.record_errors += rejection.records.len();
        rejection
    }

    /// Inflates a batch, unless those before it have used up what a request may take.
    fn with_inflated<T>(
        &mut self,
        codec: Compression,
        stored: &[u8],
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, Rejection> {
        if codec != Compression::None && self.inflated_bytes >= MAX_INFLATED_REQUEST_BYTES {
            return Err(invalid(format!(
                "the request's batches inflate to more than {MAX_INFLATED_REQUEST_BYTES} bytes; \
                 send them in several requests"
            )));
        }
        let outcome = with_inflated(codec, stored, |records| (records.len(), read(records)));
        // A batch may turn out to be malformed only at its very end.
        self.inflated_bytes += outcome.as_ref().map_or(MAX_INFLATED_BYTES, |(len, _)| *len);
        Ok(outcome?.1)
    }
}

/// Checks the `records` field of one partition of a Produce request, and gives its batch in the
/// codec that the topic asks for.
///
/// A batch that is most of its request keeps the request's buffer, if nothing else shares that. Any
/// other is copied, so that it does not hold its neighbours in memory.
pub fn admit(
    mut records: Bytes,
    request: &mut Admission,
    policy: &BatchPolicy,
) -> Result<AdmittedBatch, Rejection> {
    let Admission { produce_version, request_bytes, now, .. } = *request;
    records.truncate(only_batch(&records)?.len());
    let batch = &records[..];
    let parsed = BatchHeader::parse(batch);
    let is_zstd = parsed.is_ok_and(|header| header.compression == Compression::Zstd);
    if is_zstd && produce_version < FIRST_ZSTD_PRODUCE_VERSION {
        let message = "zstd needs version 7 of Produce; upgrade the client or use another codec";
        return Err(reject(ErrorCode::UnsupportedCompressionType, message));
    }
    if batch[..8] != [0; 8] {
        return Err(invalid("a produced batch must have base offset 0"));
    }
    check_size(batch.len(), policy)?;
    check_crc(batch)?;
    let sent = parsed?;
    check_header(&sent)?;

    let mut header = sent;
    header.compression = policy.compression.unwrap_or(sent.compression);
    header.timestamp_type = policy.timestamp_type;
    let recompressed =
        request.with_inflated(sent.compression, &batch[BATCH_HEADER_BYTES..], |records| {
            header.max_timestamp = check_records(&sent, records, now, policy)?;
            let is_other_codec = header.compression != sent.compression;
            is_other_codec.then(|| recompress(header.compression, records, policy)).transpose()
        })?;
    let recompressed = recompressed.map_err(|rejection| request.ration(rejection))?;
    let mut bytes = match recompressed {
        Some(bytes) => bytes,
        None if 2 * batch.len() > request_bytes => BytesMut::from(records),
        None => BytesMut::from(batch),
    };
    header.len = bytes.len();
    // A batch that takes the broker's time is sealed once, when it is stamped.
    if header != sent && header.timestamp_type == TimestampType::CreateTime {
        header.seal(&mut bytes);
    }
    Ok(AdmittedBatch { header, bytes })
}

impl AdmittedBatch {
    /// The header, but for what [`AdmittedBatch::stamp`] sets.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// Gives the batch its place in the log, and the time `now` if its topic keeps the broker's.
    pub fn stamp(
        self,
        base_offset: Offset,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> (BatchHeader, Bytes) {
        let Self { mut header, mut bytes } = self;
        header.base_offset = base_offset;
        header.leader_epoch = epoch;
        match header.timestamp_type {
            TimestampType::CreateTime => header.write_unchecked_fields(&mut bytes),
            TimestampType::LogAppendTime => {
                header.max_timestamp = now;
                header.seal(&mut bytes);
            }
        }
        (header, bytes.freeze())
    }
}

/// The field's one batch. As in Kafka, a piece of another after it is dropped.
pub fn only_batch(records: &[u8]) -> Result<&[u8], Rejection> {
    let batch = whole_batch(records)?.ok_or_else(|| invalid("the records hold no whole batch"))?;
    if batch[MAGIC_AT] != MAGIC {
        return Err(BatchError::Magic(batch[MAGIC_AT]).into());
    }
    match whole_batch(&records[batch.len()..])? {
        Some(_) => Err(invalid("a Produce request may hold only one batch for each partition")),
        None => Ok(batch),
    }
}

/// The batch, in any version of the format, that `bytes` starts with, if all of it is there.
fn whole_batch(bytes: &[u8]) -> Result<Option<&[u8]>, Rejection> {
    let Some(mut len_field) = bytes.get(8..PREFIX_BYTES) else { return Ok(None) };
    let len = len_field.get_i32();
    if len < MIN_LEGACY_LEN {
        return Err(BatchError::Length(len).into());
    }
    match bytes.get(MAGIC_AT) {
        Some(&magic) if magic > MAGIC => {
            Err(reject(ErrorCode::CorruptMessage, BatchError::Magic(magic).to_string()))
        }
        _ => Ok(bytes.get(..PREFIX_BYTES + len as usize)),
    }
}

fn check_size(len: usize, policy: &BatchPolicy) -> Result<(), Rejection> {
    let limit = policy.max_message_bytes;
    if len <= limit {
        return Ok(());
    }
    let message = format!(
        "the batch takes {len} bytes and the topic allows {limit}; \
         send less, or raise max.message.bytes"
    );
    Err(reject(ErrorCode::MessageTooLarge, message))
}

fn check_header(header: &BatchHeader) -> Result<(), Rejection> {
    let offsets = i64::from(header.last_offset_delta) + 1;
    if i64::from(header.record_count) != offsets {
        let count = header.record_count;
        return Err(invalid(format!("the batch counts {count} records but {offsets} offsets")));
    }
    if header.is_control {
        return Err(invalid("only a broker may write a control batch"));
    }
    if header.producer.is_some_and(|producer| producer.base_sequence < 0) {
        return Err(invalid("a batch with a producer id needs a sequence number of 0 or more"));
    }
    Ok(())
}

/// Walks every record, and returns the greatest timestamp, which some clients do not fill in.
fn check_records(
    header: &BatchHeader,
    mut records: &[u8],
    now: Timestamp,
    policy: &BatchPolicy,
) -> Result<Timestamp, Rejection> {
    let (earliest, latest) = match policy.timestamp_type {
        TimestampType::CreateTime => {
            (now.0.saturating_sub(policy.max_before_ms), now.0.saturating_add(policy.max_after_ms))
        }
        TimestampType::LogAppendTime => (i64::MIN, i64::MAX),
    };
    let claims_broker_time = header.timestamp_type == TimestampType::LogAppendTime;
    let is_compressed = header.compression != Compression::None;
    let max_record_len = if is_compressed { policy.max_record_bytes } else { usize::MAX };
    let mut faults = Faults::default();
    let mut max_timestamp = NO_TIMESTAMP;
    for index in 0..header.record_count {
        let record = RecordView::take(&mut records, |_, _| {}).ok_or(BatchError::Record(index))?;
        if record.len > max_record_len {
            return Err(record_too_large(index, record.len, max_record_len));
        }
        let timestamp = record.create_time(header);
        max_timestamp = max_timestamp.max(timestamp);
        // Kafka lets this pass in an uncompressed batch, whose readers then see wrong offsets.
        if record.offset_delta != index {
            faults.add(index, Fault::Offset(record.offset_delta));
        } else if policy.requires_key && record.key.is_none() {
            faults.add(index, Fault::NoKey);
        } else if !(earliest..=latest).contains(&timestamp.0) && timestamp != NO_TIMESTAMP {
            faults.add(index, Fault::Time { timestamp, earliest, latest });
        } else if claims_broker_time
            && (policy.timestamp_type == TimestampType::LogAppendTime || timestamp == NO_TIMESTAMP)
        {
            faults.add(index, Fault::ClaimsBrokerTime);
        }
    }
    if !records.is_empty() {
        return Err(BatchError::TrailingBytes(header.record_count).into());
    }
    faults.into_result().map(|()| max_timestamp)
}

#[cold]
fn record_too_large(index: i32, len: usize, limit: usize) -> Rejection {
    invalid(format!(
        "record {index} of the batch inflates to {len} bytes and the topic allows {limit}; \
         send less, or raise max.decompressed.message.bytes"
    ))
}

fn recompress(
    codec: Compression,
    records: &[u8],
    policy: &BatchPolicy,
) -> Result<BytesMut, Rejection> {
    // The log must never hold a batch that the broker itself would refuse to inflate.
    if records.len() > MAX_INFLATED_BYTES {
        return Err(BatchError::InflatesTooFar.into());
    }
    let level = if codec == Compression::Gzip { policy.gzip_level } else { policy.zstd_level };
    let batch = compress_batch(codec, Some(level), records);
    check_size(batch.len(), policy)?;
    Ok(BytesMut::from(&batch[..]))
}

/// What can be wrong with a record that is well formed.
#[derive(thiserror::Error, Debug)]
enum Fault {
    #[error("its offset delta is {0}, which is not its place in the batch")]
    Offset(i32),
    #[error("it has no key, which a compacted topic needs")]
    NoKey,
    #[error(
        "its timestamp, {timestamp}, is outside {earliest} to {latest}; check the producer's \
         clock, or raise message.timestamp.before.max.ms or message.timestamp.after.max.ms"
    )]
    Time { timestamp: Timestamp, earliest: i64, latest: i64 },
    #[error("it is marked as LogAppendTime, which only a broker may do")]
    ClaimsBrokerTime,
}

#[derive(Default)]
struct Faults {
    named: Vec<(i32, String)>,
    is_any_about_time: bool,
}

impl Faults {
    #[cold]
    fn add(&mut self, index: i32, fault: Fault) {
        self.is_any_about_time |= matches!(fault, Fault::Time { .. } | Fault::ClaimsBrokerTime);
        if self.named.len() < MAX_RECORD_ERRORS {
            self.named.push((index, fault.to_string()));
        }
    }

    fn into_result(self) -> Result<(), Rejection> {
        let Some((index, fault)) = self.named.first() else { return Ok(()) };
        let code = if self.is_any_about_time {
            ErrorCode::InvalidTimestamp
        } else {
            ErrorCode::InvalidRecord
        };
        let error = ApiError::new(code, format!("record {index} of the batch is refused: {fault}"));
        Err(Rejection { error, records: self.named })
    }
}

impl From<BatchError> for Rejection {
    #[cold]
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Length(_) | BatchError::Crc { .. } => ErrorCode::CorruptMessage,
            // Kafka has no code of its own for these.
            BatchError::Incomplete
            | BatchError::UnknownCompression(_)
            | BatchError::Compressed(_) => ErrorCode::UnknownServerError,
            BatchError::Magic(_)
            | BatchError::OffsetDelta(_)
            | BatchError::InflatesTooFar
            | BatchError::Record(_)
            | BatchError::TrailingBytes(_) => ErrorCode::InvalidRecord,
        };
        reject(code, error.to_string())
    }
}

fn invalid(message: impl Into<String>) -> Rejection {
    reject(ErrorCode::InvalidRecord, message)
}

fn reject(code: ErrorCode, message: impl Into<String>) -> Rejection {
    Rejection { error: ApiError::new(code, message), records: Vec::new() }
}
