//! Record batches with every field in the open, so that a case can get any one of them wrong.
//!
//! This shares no code with the broker: a mistake made twice would cancel out.

use std::io::{Read, Write};

use anyhow::{Result, bail};
use bytes::{Buf, BufMut, Bytes};

pub(crate) const CODECS: [(&str, i16); 5] =
    [("uncompressed", 0), ("gzip", GZIP), ("snappy", SNAPPY), ("lz4", LZ4), ("zstd", ZSTD)];
pub(crate) const GZIP: i16 = 1;
pub(crate) const SNAPPY: i16 = 2;
pub(crate) const LZ4: i16 = 3;
pub(crate) const ZSTD: i16 = 4;
pub(crate) const LOG_APPEND_TIME: i16 = 0x08;
pub(crate) const TRANSACTIONAL: i16 = 0x10;
pub(crate) const CONTROL: i16 = 0x20;
pub(crate) const DELETE_HORIZON: i16 = 0x40;

const CODEC_MASK: i16 = 0x07;
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

type Nullable = Option<Vec<u8>>;

#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) base_offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) magic: i8,
    pub(crate) attributes: i16,
    pub(crate) last_offset_delta: i32,
    pub(crate) base_timestamp: i64,
    pub(crate) max_timestamp: i64,
    pub(crate) producer_id: i64,
    pub(crate) producer_epoch: i16,
    pub(crate) base_sequence: i32,
    pub(crate) count: i32,
    pub(crate) records: Vec<Record>,
}

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) timestamp_delta: i64,
    pub(crate) offset_delta: i64,
    pub(crate) key: Nullable,
    pub(crate) value: Nullable,
    pub(crate) headers: Vec<(Nullable, Nullable)>,
    /// Added to the record's true length.
    pub(crate) length_error: i64,
}

impl Batch {
    /// A valid batch with a record for each of `timestamp_deltas`.
    pub(crate) fn new(
        base_timestamp: i64,
        timestamp_deltas: impl IntoIterator<Item = i64>,
    ) -> Self {
        let record = |(offset_delta, timestamp_delta)| Record {
            timestamp_delta,
            offset_delta,
            key: Some(format!("key {offset_delta}").into()),
            value: Some(format!("value {offset_delta}").into()),
            headers: vec![(Some("header".into()), None)],
            length_error: 0,
        };
        let records: Vec<_> = (0..).zip(timestamp_deltas).map(record).collect();
        Self {
            base_offset: 0,
            leader_epoch: -1,
            magic: 2,
            attributes: 0,
            last_offset_delta: records.len() as i32 - 1,
            base_timestamp,
            max_timestamp: base_timestamp
                + records.iter().map(|record| record.timestamp_delta).max().unwrap_or(0),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: records.len() as i32,
            records,
        }
    }

    pub(crate) fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    pub(crate) fn compressed(self, codec: i16) -> Self {
        Self { attributes: self.attributes | codec, ..self }
    }

    pub(crate) fn sent_by(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Self {
        Self { producer_id, producer_epoch, base_sequence, ..self }
    }

    /// Gives the first record a value of that many zeroes.
    pub(crate) fn padded(self, size: usize) -> Self {
        self.with(|batch| batch.records[0].value = Some(vec![0; size]))
    }

    pub(crate) fn encode(&self) -> Bytes {
        self.encode_around(&self.compress(&self.plain_records()))
    }

    pub(crate) fn compress(&self, plain: &[u8]) -> Vec<u8> {
        compress(self.attributes & CODEC_MASK, plain).expect("writing to memory cannot fail")
    }

    pub(crate) fn plain_records(&self) -> Vec<u8> {
        let mut plain = Vec::new();
        for record in &self.records {
            let mut body = vec![0];
            put_varint(&mut body, record.timestamp_delta);
            put_varint(&mut body, record.offset_delta);
            put_nullable(&mut body, &record.key);
            put_nullable(&mut body, &record.value);
            put_varint(&mut body, record.headers.len() as i64);
            for (key, value) in &record.headers {
                put_nullable(&mut body, key);
                put_nullable(&mut body, value);
            }
            put_varint(&mut plain, body.len() as i64 + record.length_error);
            plain.extend(body);
        }
        plain
    }

    /// This batch's header, with a true length and CRC, before any bytes.
    pub(crate) fn encode_around(&self, payload: &[u8]) -> Bytes {
        let mut checked = Vec::new();
        checked.put_i16(self.attributes);
        checked.put_i32(self.last_offset_delta);
        checked.put_i64(self.base_timestamp);
        checked.put_i64(self.max_timestamp);
        checked.put_i64(self.producer_id);
        checked.put_i16(self.producer_epoch);
        checked.put_i32(self.base_sequence);
        checked.put_i32(self.count);
        checked.put_slice(payload);

        let mut batch = Vec::new();
        batch.put_i64(self.base_offset);
        batch.put_i32(checked.len() as i32 + 9);
        batch.put_i32(self.leader_epoch);
        batch.put_i8(self.magic);
        batch.put_u32(crc32c::crc32c(&checked));
        batch.extend(checked);
        batch.into()
    }
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn put_nullable(out: &mut Vec<u8>, bytes: &Nullable) {
    put_varint(out, bytes.as_ref().map_or(-1, |bytes| bytes.len() as i64));
    out.extend(bytes.iter().flatten());
}

/// Frames each codec as the Java client does: snappy in xerial blocks, zstd without its size.
fn compress(codec: i16, plain: &[u8]) -> Result<Vec<u8>> {
    Ok(match codec {
        GZIP => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain)?;
            encoder.finish()?
        }
        SNAPPY => {
            let mut framed = XERIAL_HEADER.to_vec();
            for block in plain.chunks(32 << 10).map(raw_snappy) {
                framed.put_u32(block.len() as u32);
                framed.extend(block);
            }
            framed
        }
        LZ4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain)?;
            encoder.finish()?
        }
        ZSTD => zstd::encode_all(plain, 1)?,
        _ => plain.to_vec(),
    })
}

pub(crate) fn raw_snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).expect("the input is below 4 GiB")
}

fn decompress(codec: i16, mut packed: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    match codec {
        0 => plain.extend(packed),
        GZIP => drop(flate2::read::MultiGzDecoder::new(packed).read_to_end(&mut plain)?),
        SNAPPY if packed.starts_with(XERIAL_HEADER) => {
            packed.advance(XERIAL_HEADER.len());
            while let Ok(size) = packed.try_get_u32() {
                plain.extend(
                    snap::raw::Decoder::new()
                        .decompress_vec(&packed.copy_to_bytes(size as usize))?,
                );
            }
        }
        SNAPPY => plain = snap::raw::Decoder::new().decompress_vec(packed)?,
        LZ4 => drop(lz4_flex::frame::FrameDecoder::new(packed).read_to_end(&mut plain)?),
        ZSTD => plain = zstd::decode_all(packed)?,
        _ => bail!("codec {codec} is unknown"),
    }
    Ok(plain)
}

/// Puts fetched batches into words: each header, and a digest of the records once decompressed,
/// since two compressors need not give the same bytes. A cut-off batch at the end is left out, as
/// every client leaves it out.
pub(crate) fn describe(mut records: Bytes, started_ms: i64) -> String {
    let mut batches = Vec::new();
    while let Some(mut length) = records.get(8..12)
        && let size = 12 + length.get_u32() as usize
        && size <= records.len()
    {
        let mut batch = records.split_to(size);
        let (offset, _, epoch, magic) =
            (batch.get_i64(), batch.get_i32(), batch.get_i32(), batch.get_i8());
        let crc = if batch.get_u32() == crc32c::crc32c(&batch) { "" } else { " BAD CRC" };
        let (attributes, delta) = (batch.get_i16(), batch.get_i32());
        let [first, max] =
            [batch.get_i64(), batch.get_i64()].map(|ms| describe_time(ms, started_ms));
        let (producer, count) =
            ((batch.get_i64(), batch.get_i16(), batch.get_i32()), batch.get_i32());
        let digest = decompress(attributes & CODEC_MASK, &batch)
            .map_or("unreadable".to_owned(), |plain| format!("{:08x}", crc32c::crc32c(&plain)));
        batches.push(format!(
            "<{offset}+{delta} epoch {epoch} v{magic} {attributes:#04x} {first}..{max} by {producer:?} {count} {digest}{crc}>"
        ));
    }
    batches.concat()
}

/// The offset that follows the last of these whole batches.
pub(crate) fn end(mut records: &[u8]) -> Option<i64> {
    let mut end = None;
    while let Some(mut length) = records.get(8..12) {
        let batch = records.split_off(..12 + length.get_u32() as usize)?;
        end = Some((&batch[..8]).get_i64() + i64::from(batch.get(23..27)?.get_i32()) + 1);
    }
    end
}

/// The time from which the cases count their timestamps: early enough not to pass for a broker's
/// clock, and late enough that retention leaves the records alone.
pub(crate) fn epoch_ms(started_ms: i64) -> i64 {
    started_ms - 600_000
}

pub(crate) fn describe_time(ms: i64, started_ms: i64) -> String {
    match ms {
        ..=0 => ms.to_string(),
        _ if (started_ms..=crate::session::now_ms()).contains(&ms) => "now".to_owned(),
        _ => format!("T{:+}", ms - epoch_ms(started_ms)),
    }
}
