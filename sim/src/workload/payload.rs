//! A value as the bytes of a record, such that any change to those bytes shows.

use bytes::{Buf, BufMut, Bytes};
use ottla_client::{ProducerRecord, RecordHeader};

use crate::Dice;
use crate::history::{Partition, Topic, Value};

/// The value's fields, and the record's length.
pub(super) const MIN_BYTES: usize = 20;

const HEADER: &str = "serial";

pub(super) fn encode(value: Value, len: usize) -> ProducerRecord {
    let Partition { topic, index } = value.partition;
    let mut record = ProducerRecord::new(topic.name(), body(value, len)).with_partition(index);
    if let Some(key) = serial_if(value, 2) {
        record = record.with_key(key);
    }
    if let Some(header) = serial_if(value, 3) {
        record = record.with_header(HEADER, header);
    }
    record
}

/// `None` unless the record is just as [`encode`] made it.
pub(super) fn decode(
    key: &Option<Bytes>,
    value: &Option<Bytes>,
    headers: &[RecordHeader],
) -> Option<Value> {
    let bytes = value.as_ref()?;
    let mut fields = bytes.get(..MIN_BYTES)?;
    let topic = Topic { number: fields.get_u16(), generation: fields.get_u16() };
    let partition = Partition { topic, index: fields.get_i32() };
    let value = Value { partition, producer: fields.get_u32(), serial: fields.get_u32() };
    let headers = headers.iter().map(|header| (&header.name[..], header.value.clone()));
    let is_whole = *bytes == body(value, bytes.len())
        && *key == serial_if(value, 2)
        && headers.eq(serial_if(value, 3).map(|header| (HEADER.as_bytes(), Some(header))));
    is_whole.then_some(value)
}

/// The most room that a record of this length takes: a batch of its own, under a codec that only
/// makes it longer.
pub(super) fn max_stored_bytes(len: usize) -> u64 {
    (len + len / 6 + 160) as u64
}

/// Half of the filling is random and half is zeros, so that codecs have something to do.
fn body(value: Value, len: usize) -> Bytes {
    let mut body = vec![0; len];
    let (mut fields, filling) = body.split_at_mut(MIN_BYTES);
    fields.put_u16(value.partition.topic.number);
    fields.put_u16(value.partition.topic.generation);
    fields.put_i32(value.partition.index);
    fields.put_u32(value.producer);
    fields.put_u32(value.serial);
    fields.put_u32(len as u32);
    let mut dice = Dice::new(u64::from(value.producer) << 32 | u64::from(value.serial));
    dice.fill(&mut filling[..(len - MIN_BYTES) / 2]);
    body.into()
}

/// Some records have a key or a header, and some have none.
fn serial_if(value: Value, every: u32) -> Option<Bytes> {
    value.serial.is_multiple_of(every).then(|| value.serial.to_string().into())
}
