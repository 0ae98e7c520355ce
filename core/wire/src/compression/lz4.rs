//! The LZ4 frame format, as far as Kafka reads it: one frame of independent blocks.
//!
//! The frame is read here, because lz4_flex's reader allocates and zeroes a block's worth of
//! memory, up to 4 MiB, for each frame.

use std::io::Write;

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{Failure, Output, take, take_array};

const MAGIC: u32 = 0x184d_2204;

const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;

/// In a block's length, marks a block that is stored as it is.
const STORED: u32 = 1 << 31;

/// Each further byte of a match's length adds at most this much.
const MAX_RATIO: usize = 255;

pub(super) fn inflate(mut input: &[u8], output: &mut Output) -> Result<(), Failure> {
    let (flags, max_block_len) = take_header(&mut input)?;
    loop {
        let word = u32::from_le_bytes(take_array(&mut input)?);
        let len = (word & !STORED) as usize;
        if len == 0 {
            break;
        }
        ensure(len <= max_block_len)?;
        let block = take(&mut input, len)?;
        if flags & BLOCK_CHECKSUMS != 0 {
            ensure(u32::from_le_bytes(take_array(&mut input)?) == XxHash32::oneshot(0, block))?;
        }
        let inflated_len = if word & STORED != 0 {
            output.room(len).copy_from_slice(block);
            len
        } else {
            let room = output.room(max_block_len.min(len * MAX_RATIO));
            lz4_flex::block::decompress_into(block, room).map_err(|_| Failure::Malformed)?
        };
        output.advance(inflated_len)?;
    }
    // Kafka does not compute the content's checksum either: the batch's CRC covers these bytes.
    if flags & CONTENT_CHECKSUM != 0 {
        take(&mut input, 4)?;
    }
    Ok(())
}

/// Returns the frame's flags and the most that one of its blocks may hold.
fn take_header(input: &mut &[u8]) -> Result<(u8, usize), Failure> {
    ensure(u32::from_le_bytes(take_array(input)?) == MAGIC)?;
    let flags = *input.first().ok_or(Failure::Malformed)?;
    let optional = BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
    ensure(flags & !optional == VERSION_1 | INDEPENDENT_BLOCKS)?;
    let descriptor = take(input, if flags & CONTENT_SIZE != 0 { 10 } else { 2 })?;
    ensure(take_array(input)? == [(XxHash32::oneshot(0, descriptor) >> 8) as u8])?;
    match descriptor[1] {
        code @ (0x40 | 0x50 | 0x60 | 0x70) => Ok((flags, 1 << (8 + 2 * (code >> 4)))),
        _ => Err(Failure::Malformed),
    }
}

fn ensure(is_well_formed: bool) -> Result<(), Failure> {
    if is_well_formed { Ok(()) } else { Err(Failure::Malformed) }
}

pub(super) fn compress(input: &[u8], output: &mut Vec<u8>) {
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, output);
    encoder.write_all(input).expect("a vector takes any write");
    encoder.finish().expect("a vector takes any write");
}
