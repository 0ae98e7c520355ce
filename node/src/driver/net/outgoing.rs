//! What is left of one send.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;

use bytes::Buf;
use ottla_machine::Chunk;
use socket2::Socket;

use crate::driver::IOV_MAX;

/// Tells the socket to hold back a part-filled packet, because the rest follows at once.
const MORE: i32 = cfg_select! {
    target_os = "linux" => libc::MSG_MORE,
    _ => 0,
};

/// Holds no empty chunk, so whatever was sent with [`MORE`] is pushed out by a later write.
pub(super) struct Outgoing(VecDeque<Chunk>);

impl Outgoing {
    pub(super) fn new(mut chunks: Vec<Chunk>) -> Outgoing {
        chunks.retain(|chunk| !chunk.is_empty());
        Outgoing(chunks.into())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sends as much as one write can, and says how many bytes that was.
    pub(super) fn write_to(&mut self, socket: &Socket) -> io::Result<usize> {
        let sent = match &self.0[0] {
            Chunk::Bytes(bytes) if self.0.len() == 1 => socket.send(bytes)?,
            Chunk::Bytes(_) => self.send_bytes(socket)?,
            Chunk::File { file, range } => {
                let file = file.0.downcast_ref().expect("an open file comes from this driver");
                send_file(socket, file, range)?
            }
        };
        if sent == 0 {
            return Err(io::Error::new(ErrorKind::WriteZero, "a file shrank while it was sent"));
        }
        self.advance(sent);
        Ok(sent)
    }

    fn send_bytes(&self, socket: &Socket) -> io::Result<usize> {
        let slices = self.0.iter().take(IOV_MAX).map_while(|chunk| match chunk {
            Chunk::Bytes(bytes) => Some(IoSlice::new(bytes)),
            Chunk::File { .. } => None,
        });
        let slices: Vec<_> = slices.collect();
        let flags = if slices.len() < self.0.len() { MORE } else { 0 };
        socket.send_vectored_with_flags(&slices, flags)
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(chunk) = self.0.pop_front_if(|chunk| chunk.len() <= sent) {
            sent -= chunk.len();
        }
        match self.0.front_mut() {
            Some(Chunk::Bytes(bytes)) => bytes.advance(sent),
            Some(Chunk::File { range, .. }) => range.start += sent as u64,
            None => {}
        }
    }
}

#[cfg(target_os = "linux")]
fn send_file(socket: &Socket, file: &File, range: &Range<u64>) -> io::Result<usize> {
    let len = (range.end - range.start) as usize;
    Ok(rustix::fs::sendfile(socket, file, Some(&mut range.start.clone()), len)?)
}

/// What the socket does not take is read again, from the page cache.
#[cfg(not(target_os = "linux"))]
fn send_file(socket: &Socket, file: &File, range: &Range<u64>) -> io::Result<usize> {
    let mut buffer = [0; 64 << 10];
    let len = buffer.len().min((range.end - range.start) as usize);
    let read = std::os::unix::fs::FileExt::read_at(file, &mut buffer[..len], range.start)?;
    socket.send(&buffer[..read])
}
