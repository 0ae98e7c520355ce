//! Snappy, either as one raw block or in the framing of the JVM's xerial library.

use bytes::BufMut;

use super::{Failure, Output, take, take_array};

/// The magic number, the format's version, and the oldest version that can read it.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;

/// Snappy's densest instruction turns 3 bytes into 64.
const MAX_RATIO: usize = 22;

pub(super) fn inflate(mut input: &[u8], output: &mut Output) -> Result<(), Failure> {
    let magic = &XERIAL_HEADER[..XERIAL_MAGIC_BYTES];
    if !input.starts_with(magic) {
        return inflate_block(input, output);
    }
    while !input.is_empty() {
        // Streams may be joined end to end, each with its header.
        if input.starts_with(magic) {
            take(&mut input, XERIAL_HEADER.len())?;
        } else {
            let len = u32::from_be_bytes(take_array(&mut input)?);
            inflate_block(take(&mut input, len as usize)?, output)?;
        }
    }
    Ok(())
}

fn inflate_block(block: &[u8], output: &mut Output) -> Result<(), Failure> {
    let len = snap::raw::decompress_len(block).map_err(|_| Failure::Malformed)?;
    if len / MAX_RATIO > block.len() {
        return Err(Failure::Malformed);
    }
    output.check_fits(len)?;
    let inflated = snap::raw::Decoder::new().decompress(block, output.room(len));
    output.advance(inflated.map_err(|_| Failure::Malformed)?)
}

/// Writes xerial's framing, as Kafka does.
pub(super) fn compress(input: &[u8], output: &mut Vec<u8>) {
    output.put_slice(XERIAL_HEADER);
    let mut encoder = snap::raw::Encoder::new();
    for block in input.chunks(XERIAL_BLOCK_BYTES) {
        let block = encoder.compress_vec(block).expect("the block is far below Snappy's limit");
        output.put_u32(block.len() as u32);
        output.put_slice(&block);
    }
}
