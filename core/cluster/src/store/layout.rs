//! The bytes of one generation of the metadata log.
//!
//! | Position | Frames |
//! |---|---|
//! | 0 and 4096 | a boundary each: how much of the file was synced. They are written in turn |
//! | 8192 | a checkpoint, which is the whole of the [`Contents`] |
//! | after it | lists of [`Change`]s, and then room that holds anything at all |
//!
//! A frame that does not decode below the boundary is damage. Above it, it is where the log ends.

use bytes::Bytes;
use ottla_machine::format::{Format, FormatError};
use ottla_machine::{BLOCK_BYTES, probe};
use serde::{Deserialize, Serialize};

use super::contents::{Change, Contents};

const BOUNDARY: Format = Format { magic: *b"OtQB", version: 1 };
const CHECKPOINT: Format = Format { magic: *b"OtQS", version: 1 };
const CHANGES: Format = Format { magic: *b"OtQC", version: 1 };

/// Each has a block to itself, so that no torn write or bad sector takes both, or takes a boundary
/// together with what it vouches for.
const BOUNDARY_POSITIONS: [u64; 2] = [0, BLOCK_BYTES as u64];
const CHECKPOINT_POSITION: u64 = 2 * BLOCK_BYTES as u64;

/// Where the next frame of a generation goes. Every frame begins with its own place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    /// Drawn for each generation. Files are used again, and the frames that an earlier generation
    /// left in one have good checksums.
    salt: u64,
    pub(super) position: u64,
}

/// The start of a new generation's file.
pub(super) struct Opening {
    pub(super) chunks: Vec<Bytes>,
    pub(super) end: Place,
}

/// A frame that was synced and cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Unreadable {
    pub(super) position: u64,
    pub(super) cause: FormatError,
}

impl Opening {
    pub(super) fn new(salt: u64, contents: &Contents) -> Opening {
        let place = Place { salt, position: CHECKPOINT_POSITION };
        let checkpoint = CHECKPOINT.encode(&(place, contents));
        let end = place.after(checkpoint.len());
        let mut block = Vec::from(BOUNDARY.encode(&end));
        block.resize(BLOCK_BYTES, 0);
        let block = Bytes::from(block);
        Opening { chunks: vec![block.clone(), block, checkpoint], end }
    }

    pub(super) fn checkpoint_bytes(&self) -> u64 {
        self.end.position - CHECKPOINT_POSITION
    }
}

impl Place {
    /// The frame to write here, and the place after it.
    pub(super) fn frame(self, changes: &[Change]) -> (Bytes, Place) {
        let frame = CHANGES.encode(&(self, changes));
        let end = self.after(frame.len());
        (frame, end)
    }

    /// The position and bytes of a generation's nth boundary, which says that all before this
    /// place is synced.
    pub(super) fn boundary(self, nth: usize) -> (u64, Bytes) {
        (BOUNDARY_POSITIONS[nth % BOUNDARY_POSITIONS.len()], BOUNDARY.encode(&self))
    }

    fn after(self, bytes: usize) -> Place {
        Place { position: self.position + bytes as u64, ..self }
    }
}

/// Replays a generation's file.
pub(super) fn read(file: &[u8]) -> Result<Contents, Unreadable> {
    let ((start, mut contents), len): ((Place, Contents), _) =
        decode(CHECKPOINT, file, CHECKPOINT_POSITION)?;
    let synced = boundary(file, start.salt)?;
    let mut place = start.after(len);
    loop {
        match decode::<(Place, Vec<Change>)>(CHANGES, file, place.position) {
            Ok(((written_for, changes), len)) if written_for == place => {
                if place.position >= synced {
                    probe!("metadata frame above the boundary kept");
                }
                changes.into_iter().for_each(|change| contents.apply(change));
                place = place.after(len);
            }
            _ if place.position >= synced => return Ok(contents),
            Ok(_) => return Err(damaged(place.position)),
            Err(unreadable) => return Err(unreadable),
        }
    }
}

/// A crash can tear only the boundary that is being written, and the other one then covers all
/// that was acknowledged.
fn boundary(file: &[u8], salt: u64) -> Result<u64, Unreadable> {
    let read = |position| match decode::<Place>(BOUNDARY, file, position) {
        Ok((end, _)) if end.salt == salt => Some(end.position),
        _ => {
            probe!("metadata boundary torn");
            None
        }
    };
    BOUNDARY_POSITIONS.into_iter().filter_map(read).max().ok_or(damaged(0))
}

/// The frame at a position, and its length.
fn decode<'a, T: Deserialize<'a>>(
    format: Format,
    file: &'a [u8],
    position: u64,
) -> Result<(T, usize), Unreadable> {
    let bytes = file.get(position as usize..).unwrap_or_default();
    let (value, rest) = format.decode(bytes).map_err(|cause| Unreadable { position, cause })?;
    Ok((value, bytes.len() - rest.len()))
}

fn damaged(position: u64) -> Unreadable {
    Unreadable { position, cause: FormatError::Damaged }
}
