//! One end of a connection.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Buf;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Network, Segment, wake};
use crate::time::{Alarm, elapsed};

/// A write waits while this much is unread.
const WINDOW_BYTES: usize = 128 << 10;

/// Dropping it closes the connection.
pub struct Stream {
    network: Network,
    id: u64,
    side: usize,
    pub peer: SocketAddr,
    next_arrival: Alarm,
}

impl Stream {
    pub(super) fn new(network: &Network, id: u64, side: usize, peer: SocketAddr) -> Stream {
        Stream { network: network.clone(), id, side, peer, next_arrival: Alarm::default() }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Stream { network, id, side, next_arrival, .. } = self.get_mut();
        let (state, now) = (&mut *network.0.lock(), elapsed());
        let ends = state.connections.get_mut(id).expect("an open end keeps its connection");
        let end = &mut ends[*side];
        if !end.incoming.front().is_some_and(|next| next.has_arrived(now)) {
            if let Some(arrives) = end.incoming.front().and_then(|next| next.arrives) {
                _ = next_arrival.poll_until(arrives, context);
            }
            end.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        while let Some(next) = end.incoming.front_mut().filter(|next| next.has_arrived(now))
            && let len @ 1.. = next.bytes.len().min(buffer.remaining())
        {
            buffer.put_slice(&next.bytes[..len]);
            next.bytes.advance(len);
            end.incoming.pop_front_if(|next| next.bytes.is_empty());
        }
        wake(&mut ends[1 - *side].writer);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.network.0.lock();
        let ends = state.connections.get_mut(&self.id).expect("an open end keeps its connection");
        let is_the_end = |last: &Segment| last.bytes.is_empty() && last.arrives.is_some();
        if ends[self.side].incoming.back().is_some_and(is_the_end) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        let unread: usize = ends[1 - self.side].incoming.iter().map(|it| it.bytes.len()).sum();
        if unread >= WINDOW_BYTES {
            ends[self.side].writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let bytes = Vec::from_iter(slices.iter().map(|slice| &**slice)).concat();
        let len = bytes.len();
        if len > 0 {
            state.routes.send(ends, self.side, bytes.into());
        }
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.network.0.lock().close(self.id, self.side);
    }
}
