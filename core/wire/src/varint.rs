//! Variable-length integers: seven bits to a byte, lowest first, and zigzagged if signed.

use bytes::BufMut;

pub fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

pub(crate) fn put_signed(out: &mut impl BufMut, value: i64) {
    put_unsigned(out, zigzag(value));
}

pub(crate) fn signed_len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
pub(crate) fn take_i32(bytes: &mut &[u8]) -> Option<i32> {
    let value = take_unsigned(bytes, 5)? as u32;
    Some((value >> 1) as i32 ^ -((value & 1) as i32))
}

#[inline(always)]
pub(crate) fn take_i64(bytes: &mut &[u8]) -> Option<i64> {
    let value = take_unsigned(bytes, 10)?;
    Some((value >> 1) as i64 ^ -((value & 1) as i64))
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

/// Nearly every number in a record takes one byte or two, and those take no loop.
#[inline(always)]
pub fn take_unsigned(bytes: &mut &[u8], max_len: usize) -> Option<u64> {
    let (value, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => split_long(bytes, max_len)?,
    };
    *bytes = rest;
    Some(value)
}

#[inline]
fn split_long(bytes: &[u8], max_len: usize) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(max_len).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &bytes[index + 1..]));
        }
    }
    None
}
