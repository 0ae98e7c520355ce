//! Cuts a byte stream into frames, and sizes the buffers that it is read into.

use bytes::{Buf, Bytes, BytesMut};

/// How far a read may run past the frame that it completes. That much is copied when the next
/// frame needs a buffer of its own, so it is small; a run of small frames still takes one read.
pub const READ_AHEAD_BYTES: usize = 8 * 1024;

/// The most that is allocated on a frame's word alone. Beyond it, buffers grow as bytes arrive.
const TRUSTED_BYTES: usize = 2 * 1024 * 1024;

/// A frame this long does not share its buffer with the next, so it can be changed in place.
const UNSHARED_BYTES: usize = 8 * READ_AHEAD_BYTES;

const LENGTH_BYTES: usize = 4;

/// The bytes that have arrived on a connection and are not yet part of a whole frame.
///
/// A large frame is read straight into a buffer of its size, which its fields then share.
#[derive(Default)]
pub struct FrameReader {
    buffer: BytesMut,
}

impl FrameReader {
    /// The length that the next frame claims. Check it before calling [`FrameReader::lend`].
    pub fn claimed_len(&self) -> Option<i32> {
        self.buffer.first_chunk().copied().map(i32::from_be_bytes)
    }

    /// As much of the next frame as has arrived, and whatever follows it.
    pub fn peek(&self) -> &[u8] {
        self.buffer.get(LENGTH_BYTES..).unwrap_or_default()
    }

    /// The next frame without its length, if all of it has arrived.
    pub fn take_frame(&mut self) -> Option<Bytes> {
        let len = usize::try_from(self.claimed_len()?).ok()?;
        if self.peek().len() < len {
            return None;
        }
        self.buffer.advance(LENGTH_BYTES);
        let frame = self.buffer.split_to(len);
        if len >= UNSHARED_BYTES && self.buffer.len() <= READ_AHEAD_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Some(frame.freeze())
    }

    /// The buffer, with spare capacity to read into. Give it back to [`FrameReader::restore`].
    pub fn lend(&mut self) -> BytesMut {
        let mut buffer = std::mem::take(&mut self.buffer);
        let claimed = buffer.first_chunk().map_or(0, |len| u32::from_be_bytes(*len) as usize);
        let frame_end = LENGTH_BYTES + claimed;
        let allowed = frame_end.min(TRUSTED_BYTES.max(4 * buffer.len()));
        let has_room = buffer.capacity() >= frame_end.max(buffer.len() + READ_AHEAD_BYTES / 16)
            || (buffer.capacity() > buffer.len() && buffer.capacity() >= TRUSTED_BYTES);
        if has_room {
            return buffer;
        }
        let mut larger = BytesMut::with_capacity(allowed.max(buffer.len()) + READ_AHEAD_BYTES);
        larger.extend_from_slice(&buffer.split());
        larger
    }

    pub fn restore(&mut self, buffer: BytesMut) {
        self.buffer = buffer;
    }
}
