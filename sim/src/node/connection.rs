//! The node's end of a connection, and all that can go wrong on it.
//!
//! madsim's streams keep order and never push back. Splits, slowness and breaks are laid on top.

use std::net::SocketAddr;

use bytes::{BufMut, BytesMut};
use madsim::net::TcpStream;
use madsim::task::{JoinHandle, spawn_local};
use madsim::time::sleep;
use ottla_machine::{Chunk, ConnectionId, Input};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tracing::info;

use super::Node;
use super::process::Inbox;
use crate::{Dice, trace};

/// Each direction is a task, whose channel has room for the one request that may be in flight.
pub(super) struct Connection {
    peer: SocketAddr,
    receives: Sender<BytesMut>,
    sends: Sender<Vec<Chunk>>,
    tasks: [JoinHandle<()>; 2],
}

impl Connection {
    pub(super) fn open(
        node: &Node,
        id: ConnectionId,
        stream: TcpStream,
        peer: SocketAddr,
        inbox: &Inbox,
        dice: &mut Dice,
    ) -> Connection {
        *node.state.lock().connections.entry(peer.ip()).or_default() += 1;
        let mut half =
            || Half { node: node.clone(), id, peer, inbox: inbox.clone(), dice: dice.fork() };
        let (reader, writer) = tokio::io::split(stream);
        let ((receives, buffers), (sends, replies)) = (channel(1), channel(1));
        let tasks = [
            spawn_local(half().keep_receiving(reader, buffers)),
            spawn_local(half().keep_sending(writer, replies)),
        ];
        Connection { peer, receives, sends, tasks }
    }

    pub(super) fn receive(&self, buffer: BytesMut) {
        assert!(buffer.capacity() > buffer.len(), "the core gave a receive no room");
        assert!(self.receives.capacity() > 0, "the core has two receives in flight");
        _ = self.receives.try_send(buffer);
    }

    pub(super) fn send(&self, chunks: Vec<Chunk>) {
        assert!(self.sends.capacity() > 0, "the core has two sends in flight");
        _ = self.sends.try_send(chunks);
    }

    pub(super) fn close(self, node: &Node) {
        self.tasks.iter().for_each(JoinHandle::abort);
        node.state.lock().connections.entry(self.peer.ip()).and_modify(|count| *count -= 1);
    }
}

struct Half {
    node: Node,
    id: ConnectionId,
    peer: SocketAddr,
    inbox: Inbox,
    dice: Dice,
}

impl Half {
    async fn keep_receiving(
        mut self,
        mut stream: ReadHalf<TcpStream>,
        mut buffers: Receiver<BytesMut>,
    ) {
        while let Some(buffer) = buffers.recv().await
            && let Some(buffer) = self.receive(&mut stream, buffer).await
        {
            _ = self.inbox.send(Input::Received { connection: self.id, buffer });
        }
        _ = self.inbox.send(Input::Closed { connection: self.id });
    }

    async fn keep_sending(
        mut self,
        mut stream: WriteHalf<TcpStream>,
        mut replies: Receiver<Vec<Chunk>>,
    ) {
        while let Some(chunks) = replies.recv().await
            && self.send(&mut stream, chunks).await.is_some()
        {
            _ = self.inbox.send(Input::Sent { connection: self.id });
        }
        _ = self.inbox.send(Input::Closed { connection: self.id });
    }

    async fn receive(
        &mut self,
        stream: &mut ReadHalf<TcpStream>,
        mut buffer: BytesMut,
    ) -> Option<BytesMut> {
        let room = self.portion(buffer.capacity() - buffer.len(), self.node.weather().split);
        let len = stream.read_buf(&mut (&mut buffer).limit(room)).await.ok()?;
        if len == 0 || self.breaks("request") {
            return None;
        }
        if self.dice.chance(self.node.weather().late_request) {
            let delay = self.dice.millis(128..=4000);
            info!(target: "fault", "a request from {} is held up for {delay:?}", self.peer);
            sleep(delay).await;
        }
        Some(buffer)
    }

    /// A file's bytes are read only as they are sent, as `sendfile` does.
    async fn send(&mut self, stream: &mut WriteHalf<TcpStream>, chunks: Vec<Chunk>) -> Option<()> {
        let weather = self.node.weather();
        let is_slow = self.dice.chance(weather.slow_reader);
        let len: usize = chunks.iter().map(Chunk::len).sum();
        let mut sent = 0;
        while sent < len {
            if self.breaks("reply") {
                return None;
            }
            let portion = self.portion(len - sent, if is_slow { 0.8 } else { weather.split });
            let bytes = self.gather(&chunks, sent, portion);
            trace::digest(&bytes);
            stream.write_all(&bytes).await.ok()?;
            stream.flush().await.ok()?;
            sent += portion;
            if is_slow {
                sleep(self.dice.millis(1..=100)).await;
            }
        }
        Some(())
    }

    fn gather(&self, chunks: &[Chunk], mut skip: usize, len: usize) -> Vec<u8> {
        let mut gathered = Vec::with_capacity(len);
        let disk = self.node.disk();
        for chunk in chunks {
            let bytes = match chunk {
                Chunk::Bytes(bytes) => bytes,
                Chunk::File { file, range } => disk.read(file, range.clone()),
            };
            let rest = bytes.get(skip..).unwrap_or_default();
            gathered.extend_from_slice(&rest[..rest.len().min(len - gathered.len())]);
            skip = skip.saturating_sub(bytes.len());
        }
        gathered
    }

    fn portion(&mut self, len: usize, split: f64) -> usize {
        if self.dice.chance(split) { self.dice.scale(1..=len as u64) as usize } else { len }
    }

    fn breaks(&mut self, during: &str) -> bool {
        let breaks = self.dice.chance(self.node.weather().reset);
        if breaks {
            info!(target: "fault", "the connection from {} breaks during a {during}", self.peer);
        }
        breaks
    }
}
