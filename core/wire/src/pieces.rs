//! Writes the two messages that carry records, which kafka-protocol would copy.

use bytes::{BufMut, Bytes, BytesMut};

use crate::varint::put_unsigned;

/// A frame under construction, as the pieces that are done and the one being written.
pub struct Pieces<P> {
    /// Fields of a fixed size go straight in here.
    pub open: BytesMut,
    is_flexible: bool,
    done: Vec<P>,
}

impl<P: From<Bytes>> Pieces<P> {
    pub fn new(is_flexible: bool) -> Pieces<P> {
        Pieces { open: BytesMut::with_capacity(512), is_flexible, done: Vec::new() }
    }

    /// The length of an array, a string or some bytes, which before the flexible versions took a
    /// fixed number of bytes.
    pub fn put_len(&mut self, len: Option<usize>, fixed_bytes: usize) {
        let len = len.map_or(-1, |len| len as i64);
        if self.is_flexible {
            put_unsigned(&mut self.open, (len + 1) as u64);
        } else {
            self.open.put_int(len, fixed_bytes);
        }
    }

    pub fn put_string(&mut self, text: Option<&str>) {
        self.put_len(text.map(str::len), 2);
        self.open.put_slice(text.unwrap_or_default().as_bytes());
    }

    /// Adds pieces without copying them.
    pub fn put_shared(&mut self, pieces: impl IntoIterator<Item = P>) {
        for piece in pieces {
            self.close_piece();
            self.done.push(piece);
        }
    }

    /// Ends a structure that has no tagged fields.
    pub fn end_struct(&mut self) {
        if self.is_flexible {
            self.open.put_u8(0);
        }
    }

    /// Ends a structure of a flexible version with one tagged field, which is encoded already.
    pub fn end_struct_with(&mut self, tag: u8, field: &[u8]) {
        self.open.put_slice(&[1, tag]);
        put_unsigned(&mut self.open, field.len() as u64);
        self.open.put_slice(field);
    }

    pub fn finish(mut self) -> Vec<P> {
        self.close_piece();
        self.done
    }

    fn close_piece(&mut self) {
        if !self.open.is_empty() {
            self.done.push(self.open.split().freeze().into());
        }
    }
}
