//! Zstandard. A frame is inflated in one call, so the output is its only window, whatever size of
//! window it asks for.

use std::cell::RefCell;

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::{Failure, MAX_INFLATED_BYTES, Output, take};

/// A frame header's code for a window of 128 MiB, the most that consumers' decoders will take.
const MAX_WINDOW_CODE: u8 = (27 - 10) << 3;
/// In a frame header, says that there is no window code.
const SINGLE_SEGMENT: u8 = 0x20;

const FIRST_GUESS_BYTES: usize = 256 * 1024;
const OUTPUT_TOO_SMALL: usize =
    (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

thread_local! {
    static DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static ENCODER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
}

pub(super) fn inflate(mut input: &[u8], output: &mut Output) -> Result<(), Failure> {
    while !input.is_empty() {
        let len = zstd_safe::find_frame_compressed_size(input).map_err(|_| Failure::Malformed)?;
        inflate_frame(take(&mut input, len)?, output)?;
    }
    Ok(())
}

fn inflate_frame(frame: &[u8], output: &mut Output) -> Result<(), Failure> {
    if let [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] = *frame
        && flags & SINGLE_SEGMENT == 0
        && window > MAX_WINDOW_CODE
    {
        return Err(Failure::Malformed);
    }
    // Java's frames do not give their size. A guess that proves too small is made four times
    // larger, so the attempts that fail cost at most a third of the one after them.
    let limit = MAX_INFLATED_BYTES - output.len;
    let mut guess = (output.buffer.len() - output.len).max(FIRST_GUESS_BYTES);
    loop {
        let room = output.room(guess.min(limit));
        match DECODER.with_borrow_mut(|decoder| decoder.decompress(room, frame)) {
            Ok(len) => return output.advance(len),
            Err(OUTPUT_TOO_SMALL) if guess < limit => guess *= 4,
            Err(OUTPUT_TOO_SMALL) => return Err(Failure::TooLarge),
            Err(_) => return Err(Failure::Malformed),
        }
    }
}

pub(super) fn compress(input: &[u8], level: Option<i32>, output: &mut Vec<u8>) {
    let level = level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL);
    let mut frame = Vec::with_capacity(zstd::compress_bound(input.len()));
    ENCODER
        .with_borrow_mut(|encoder| encoder.compress(&mut frame, input, level))
        .expect("the frame has room for the worst case");
    output.extend_from_slice(&frame);
}
