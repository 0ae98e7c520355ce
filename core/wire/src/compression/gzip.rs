//! gzip, of one member or several.

use std::io::{Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::{Failure, Output};

const STEP_BYTES: usize = 64 * 1024;

pub(super) fn inflate(input: &[u8], output: &mut Output) -> Result<(), Failure> {
    // flate2 builds a gzip decoder's state anew when it is reset, so there is nothing to keep.
    let mut decoder = MultiGzDecoder::new(input);
    loop {
        match decoder.read(output.room(STEP_BYTES)).map_err(|_| Failure::Malformed)? {
            0 => return Ok(()),
            len => output.advance(len)?,
        }
    }
}

pub(super) fn compress(input: &[u8], level: Option<i32>, output: &mut Vec<u8>) {
    let level = match level {
        Some(level @ 0..=9) => flate2::Compression::new(level as u32),
        _ => flate2::Compression::default(),
    };
    let mut encoder = GzEncoder::new(output, level);
    encoder.write_all(input).and_then(|()| encoder.try_finish()).expect("a vector takes any write");
}
