//! A connection between two nodes.
//!
//! A frame is its length, as in Kafka's protocol, then a message in a [`Format`] frame, and then any
//! record batches that the message speaks of.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, ready};

use bytes::Bytes;
use ottla_wire::FrameReader;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::{Format, FormatError};
use crate::{Chunk, Socket};

const MESSAGE: Format = Format { magic: Link::MAGIC, version: 1 };

/// Above any batch or metadata snapshot. Memory is taken only as bytes arrive.
const MAX_FRAME_BYTES: i32 = 1 << 30;

/// One flow may send and receive at the same time. Two flows may not.
pub struct Link {
    socket: Socket,
    reader: RefCell<FrameReader>,
    is_receiving: Cell<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the connection closed")]
    Closed,
    #[error("a message cannot be read: {0}")]
    Format(#[from] FormatError),
}

impl Link {
    /// Stands where a Kafka request has its API key and version, and is none of them.
    pub const MAGIC: [u8; 4] = *b"OtPr";

    /// The reader holds whatever has been received from the socket so far.
    pub fn new(socket: Socket, reader: FrameReader) -> Link {
        Link { socket, reader: RefCell::new(reader), is_receiving: Cell::new(false) }
    }

    pub fn into_socket(self) -> Socket {
        self.socket
    }

    /// The next message, and the bytes that came with it. Dropping the future loses nothing.
    pub async fn receive<T: DeserializeOwned>(&self) -> Result<(T, Bytes), LinkError> {
        let frame = poll_fn(|context| {
            let mut reader = self.reader.borrow_mut();
            loop {
                if self.is_receiving.get() {
                    let buffer = ready!(self.socket.poll_received(context));
                    reader.restore(buffer.ok_or(LinkError::Closed)?);
                    self.is_receiving.set(false);
                }
                if reader.claimed_len().is_some_and(|len| !(0..=MAX_FRAME_BYTES).contains(&len)) {
                    return Poll::Ready(Err(FormatError::Damaged.into()));
                }
                if let Some(frame) = reader.take_frame() {
                    return Poll::Ready(Ok::<_, LinkError>(frame));
                }
                self.socket.receive(reader.lend());
                self.is_receiving.set(true);
            }
        });
        let frame = frame.await?;
        let (message, payload) = MESSAGE.decode(&frame)?;
        Ok((message, frame.slice_ref(payload)))
    }

    /// Ends when the socket has taken the frame.
    pub async fn send(
        &self,
        message: &impl Serialize,
        mut payload: Vec<Chunk>,
    ) -> Result<(), LinkError> {
        let message = MESSAGE.encode(message);
        let len = message.len() + payload.iter().map(Chunk::len).sum::<usize>();
        let len = i32::try_from(len).expect("a frame is under 2 GiB").to_be_bytes();
        payload.insert(0, Bytes::from([&len, &message[..]].concat()).into());
        self.socket.send(payload);
        let is_connected = poll_fn(|context| self.socket.poll_sent(context)).await;
        is_connected.then_some(()).ok_or(LinkError::Closed)
    }
}
