//! Reads a connection's frames, no faster than the shard has memory for them.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use ottla_machine::sync::{Promised, Share};
use ottla_machine::{Sleep, Socket, probe};
use ottla_wire::{FrameReader, READ_AHEAD_BYTES};

use crate::broker::Broker;
use crate::connection::Closing;

/// The limit for every request but Produce, which `socket.request.max.bytes` alone bounds.
const MAX_OTHER_REQUEST_BYTES: usize = 8 * 1024 * 1024;

/// A frame that takes longer than this to arrive gives its share of memory back until it has, so
/// that a few stalled senders cannot stop the rest.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Intake {
    reader: FrameReader,
    is_receiving: bool,
    memory: Memory,
    /// What the reader held after the last read, which is known while its buffer is lent too.
    arrived_bytes: usize,
    stalled: Rc<StalledBytes>,
    /// This connection's part of `stalled`.
    stalled_bytes: usize,
    is_over_limit: bool,
}

/// What has arrived of one shard's frames that have given their shares back.
pub(crate) struct StalledBytes {
    total: Cell<usize>,
    limit: usize,
}

impl StalledBytes {
    pub(crate) fn new(limit: usize) -> Rc<StalledBytes> {
        Rc::new(StalledBytes { total: Cell::new(0), limit })
    }
}

/// How the frame that is arriving stands with the shard's budget.
#[derive(Default)]
enum Memory {
    #[default]
    NotAsked,
    Waiting(Promised<Share>),
    Granted(Share, Sleep),
    Stalled,
}

pub(crate) struct Frame {
    pub(crate) bytes: Bytes,
    pub(crate) share: Option<Share>,
}

impl Intake {
    pub(crate) fn new(reader: FrameReader, stalled: Rc<StalledBytes>) -> Intake {
        Intake {
            reader,
            is_receiving: false,
            memory: Memory::NotAsked,
            arrived_bytes: 0,
            stalled,
            stalled_bytes: 0,
            is_over_limit: false,
        }
    }

    /// Whether a stalled frame was refused for want of room.
    pub(crate) fn is_over_limit(&self) -> bool {
        self.is_over_limit
    }

    /// The next frame, if one is wanted. If not, this reads just enough to notice a hang-up.
    pub(crate) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
        broker: &Broker,
        socket: &Socket,
        is_wanted: bool,
    ) -> Poll<Result<Frame, Closing>> {
        loop {
            if self.is_receiving {
                self.check_patience(context);
                self.count_if_stalled()?;
                let buffer = ready!(socket.poll_received(context)).ok_or(Closing::ByPeer)?;
                self.reader.restore(buffer);
                self.is_receiving = false;
                self.arrived_bytes = self.reader.peek().len();
                self.count_if_stalled()?;
            }
            if let Some((len, is_produce)) = self.check_start(broker.node().max_request_bytes)? {
                if !is_wanted {
                    return Poll::Pending;
                }
                let is_whole = self.reader.peek().len() >= len;
                let needs_share = len > READ_AHEAD_BYTES || (is_produce && is_whole);
                if needs_share && (is_whole || !matches!(self.memory, Memory::Stalled)) {
                    ready!(self.poll_memory(context, broker, len));
                }
                if let Some(bytes) = self.reader.take_frame() {
                    self.arrived_bytes = self.reader.peek().len();
                    self.release_stalled();
                    let share = match std::mem::take(&mut self.memory) {
                        Memory::Granted(share, _) => Some(share),
                        _ => None,
                    };
                    return Poll::Ready(Ok(Frame { bytes, share }));
                }
            }
            socket.receive(self.reader.lend());
            self.is_receiving = true;
        }
    }

    /// The next frame's length, and whether it is a Produce, once both are known and acceptable.
    fn check_start(&self, max_request_bytes: usize) -> Result<Option<(usize, bool)>, Closing> {
        let Some(claimed) = self.reader.claimed_len() else { return Ok(None) };
        let check = |limit: usize| match usize::try_from(claimed) {
            Ok(len) if (size_of::<i16>()..=limit).contains(&len) => Ok(len),
            _ => Err(Closing::Refused(format!(
                "it sent a frame of {claimed} bytes where the limit is {limit}; it may not be \
                 speaking Kafka's protocol in plain text"
            ))),
        };
        let len = check(max_request_bytes)?;
        let Some(key) = self.reader.peek().first_chunk() else { return Ok(None) };
        let is_produce = i16::from_be_bytes(*key) == ApiKey::Produce as i16;
        if !is_produce {
            check(MAX_OTHER_REQUEST_BYTES)?;
        }
        Ok(Some((len, is_produce)))
    }

    fn poll_memory(&mut self, context: &mut Context<'_>, broker: &Broker, len: usize) -> Poll<()> {
        if let Memory::NotAsked | Memory::Stalled = self.memory {
            self.memory = Memory::Waiting(broker.connections.take_memory(len));
        }
        if let Memory::Waiting(share) = &mut self.memory {
            let share = ready!(Pin::new(share).poll(context));
            self.memory = Memory::Granted(share, broker.io.sleep(PATIENCE));
        }
        Poll::Ready(())
    }

    fn check_patience(&mut self, context: &mut Context<'_>) {
        if let Memory::Granted(_, patience) = &mut self.memory
            && Pin::new(patience).poll(context).is_ready()
        {
            probe!("sender stalls in mid-frame");
            self.memory = Memory::Stalled;
        }
    }

    fn count_if_stalled(&mut self) -> Result<(), Closing> {
        if !matches!(self.memory, Memory::Stalled) {
            return Ok(());
        }
        self.release_stalled();
        let StalledBytes { total, limit } = &*self.stalled;
        if total.get() + self.arrived_bytes > *limit {
            self.is_over_limit = true;
            return Err(Closing::Refused(format!(
                "it is slow to send a frame, and such frames already fill the {limit} bytes that \
                 a shard has for them; send smaller requests, or raise memory.budget.bytes"
            )));
        }
        total.update(|bytes| bytes + self.arrived_bytes);
        self.stalled_bytes = self.arrived_bytes;
        Ok(())
    }

    fn release_stalled(&mut self) {
        let own = std::mem::take(&mut self.stalled_bytes);
        self.stalled.total.update(|bytes| bytes - own);
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.release_stalled();
    }
}
