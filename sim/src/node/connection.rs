//! The node's end of a connection, and all that can go wrong on it.
//!
//! The network's streams keep order. Splits, slowness and breaks are laid on top.

use std::net::SocketAddr;

use bytes::{BufMut, BytesMut};
use madsim::task::{JoinHandle, spawn_local};
use madsim::time::sleep;
use ottla_machine::{Chunk, ConnectionId, Input};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tracing::info;

use super::process::Inbox;
use super::{Node, is_node};
use crate::network::Stream;
use crate::shared::Shared;
use crate::{Dice, trace};

/// Each direction is a task, whose channel has room for the one request that may be in flight.
pub(super) struct Connection {
    peer: SocketAddr,
    owner: Shared<Owner>,
    receives: Sender<BytesMut>,
    sends: Sender<Vec<Chunk>>,
    tasks: [JoinHandle<()>; 2],
}

/// The shard that has the connection now, and what it waits for.
struct Owner {
    id: ConnectionId,
    inbox: Inbox,
    is_receiving: bool,
    is_sending: bool,
}

impl Connection {
    pub(super) fn open(
        node: &Node,
        id: ConnectionId,
        stream: Stream,
        inbox: &Inbox,
        dice: &mut Dice,
    ) -> Connection {
        let owner = Owner { id, inbox: inbox.clone(), is_receiving: false, is_sending: false };
        let (peer, owner) = (stream.peer, Shared::new(owner));
        let mut half =
            || Half { node: node.clone(), peer, owner: owner.clone(), dice: dice.fork() };
        let (reader, writer) = tokio::io::split(stream);
        let ((receives, buffers), (sends, replies)) = (channel(1), channel(1));
        let tasks = [
            spawn_local(half().keep_receiving(reader, buffers)),
            spawn_local(half().keep_sending(writer, replies)),
        ];
        Connection { peer, owner, receives, sends, tasks }
    }

    pub(super) fn receive(&self, buffer: BytesMut) {
        assert!(buffer.capacity() > buffer.len(), "the core gave a receive no room");
        let was_receiving = std::mem::replace(&mut self.owner.lock().is_receiving, true);
        assert!(!was_receiving, "the core has two receives in flight");
        _ = self.receives.try_send(buffer);
    }

    pub(super) fn send(&self, chunks: Vec<Chunk>) {
        let was_sending = std::mem::replace(&mut self.owner.lock().is_sending, true);
        assert!(!was_sending, "the core has two sends in flight");
        _ = self.sends.try_send(chunks);
    }

    /// Gives the peer's address.
    pub(super) fn pass(&self, id: ConnectionId, inbox: &Inbox) -> SocketAddr {
        let mut owner = self.owner.lock();
        assert!(!owner.is_receiving && !owner.is_sending, "the core passed a busy connection");
        (owner.id, owner.inbox) = (id, inbox.clone());
        self.peer
    }

    pub(super) fn close(self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

struct Half {
    node: Node,
    peer: SocketAddr,
    owner: Shared<Owner>,
    dice: Dice,
}

impl Half {
    async fn keep_receiving(
        mut self,
        mut stream: ReadHalf<Stream>,
        mut buffers: Receiver<BytesMut>,
    ) {
        while let Some(buffer) = buffers.recv().await
            && let Some(buffer) = self.receive(&mut stream, buffer).await
        {
            self.owner.lock().is_receiving = false;
            self.tell(|connection| Input::Received { connection, buffer });
        }
        self.tell(|connection| Input::Closed { connection });
    }

    async fn keep_sending(
        mut self,
        mut stream: WriteHalf<Stream>,
        mut replies: Receiver<Vec<Chunk>>,
    ) {
        while let Some(chunks) = replies.recv().await
            && self.send(&mut stream, chunks).await.is_some()
        {
            self.owner.lock().is_sending = false;
            self.tell(|connection| Input::Sent { connection });
        }
        self.tell(|connection| Input::Closed { connection });
    }

    fn tell(&self, input: impl FnOnce(ConnectionId) -> Input) {
        let owner = self.owner.lock();
        _ = owner.inbox.send(input(owner.id));
    }

    async fn receive(
        &mut self,
        stream: &mut ReadHalf<Stream>,
        mut buffer: BytesMut,
    ) -> Option<BytesMut> {
        let room = self.portion(buffer.capacity() - buffer.len(), self.node.weather().split);
        let len = stream.read_buf(&mut (&mut buffer).limit(room)).await.ok()?;
        if len == 0 || self.breaks("read") {
            return None;
        }
        let is_held_up = self.node.state.lock().held_up == Some(self.peer.ip());
        if is_held_up || self.dice.chance(self.node.weather().late_request) {
            let delay = self.dice.millis(128..=4000);
            info!(target: "fault", "what {} sent to node {} is held up for {delay:?}", self.peer, self.node.id);
            sleep(delay).await;
        }
        Some(buffer)
    }

    /// A file's bytes are read only as they are sent, as `sendfile` does.
    async fn send(&mut self, stream: &mut WriteHalf<Stream>, chunks: Vec<Chunk>) -> Option<()> {
        let weather = self.node.weather();
        let is_slow = self.dice.chance(weather.slow_reader);
        let len: usize = chunks.iter().map(Chunk::len).sum();
        let (mut sent, garbled) = (0, self.garble(&chunks));
        while sent < len {
            if self.breaks("write") {
                return None;
            }
            let portion = self.portion(len - sent, if is_slow { 0.8 } else { weather.split });
            let bytes = self.gather(&chunks, sent, portion);
            let is_lone = || self.node.origin().is_none();
            assert!(bytes.is_some() || !is_lone(), "the core sent more of a file than there is");
            let mut bytes = bytes?;
            if let Some(byte) = garbled.and_then(|at| bytes.get_mut(at.checked_sub(sent)?)) {
                info!(target: "fault", "node {} sends {} a damaged batch", self.node.id, self.peer);
                *byte ^= 1;
            }
            trace::digest(&bytes);
            stream.write_all(&bytes).await.ok()?;
            sent += portion;
            if is_slow {
                sleep(self.dice.millis(1..=100)).await;
            }
        }
        Some(())
    }

    /// `None` if a file has been cut short of what is to be sent.
    fn gather(&self, chunks: &[Chunk], mut skip: usize, len: usize) -> Option<Vec<u8>> {
        let mut gathered = Vec::with_capacity(len);
        let disk = self.node.disk();
        for chunk in chunks {
            let (start, end) = (skip, chunk.len().min(skip + len - gathered.len()));
            skip = skip.saturating_sub(chunk.len());
            gathered.extend_from_slice(match chunk {
                _ if start >= end => &[],
                Chunk::Bytes(bytes) => &bytes[start..end],
                Chunk::File { file, range } => {
                    disk.read(file, range.start + start as u64..range.start + end as u64)?
                }
            });
        }
        Some(gathered)
    }

    /// Where a byte is to be damaged: at a batch's end, which its checksum covers.
    fn garble(&mut self, chunks: &[Chunk]) -> Option<usize> {
        let file = chunks.iter().position(|chunk| matches!(chunk, Chunk::File { .. }))?;
        let is_garbled = is_node(self.peer) && self.dice.chance(self.node.weather().garbled_copy);
        is_garbled.then(|| chunks[..=file].iter().map(Chunk::len).sum::<usize>() - 1)
    }

    fn portion(&mut self, len: usize, split: f64) -> usize {
        if self.dice.chance(split) { self.dice.scale(1..=len as u64) as usize } else { len }
    }

    fn breaks(&mut self, during: &str) -> bool {
        let breaks = self.dice.chance(self.node.weather().reset);
        if breaks {
            info!(target: "fault", "node {}'s connection with {} breaks during a {during}", self.node.id, self.peer);
        }
        breaks
    }
}
