//! What a follower's shard and a leader's say to each other. One link carries all their partitions.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select;
use ottla_machine::sync::{Signal, yield_now};
use ottla_machine::{Chunk, Io, Link, probe};
use ottla_wire::{LeaderEpoch, Offset, PartitionId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Producers;

/// A frame takes no more messages once it has this many bytes of records.
const FRAME_BYTES: usize = 1 << 20;

/// How long a message that is in no hurry waits for one that is.
const LINGER: Duration = Duration::from_millis(10);

/// One standing request. A follower never uses a number twice, so what is said of a stream that has
/// ended is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct StreamId(pub(crate) u64);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToLeader {
    Follow(Ask),
    /// The follower has committed this far.
    Holds(Offset),
    /// Ends the stream. It is paused if the follower can take nothing for now.
    Leave {
        is_paused: bool,
    },
    /// The follower has compacted its log this far.
    Cleaned(Offset),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ask {
    pub(crate) partition: PartitionId,
    pub(crate) leader_epoch: LeaderEpoch,
    /// The epoch of the follower's last record, and its log's end. `None` if it has nothing to keep.
    pub(crate) tip: Option<(LeaderEpoch, Offset)>,
    /// Its log has no record that was deleted by a tombstone below this.
    pub(crate) purged: Offset,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToFollower {
    /// The leader's greatest epoch that is not above the follower's, and its end. Nothing follows.
    Diverged { epoch: LeaderEpoch, end: Offset },
    /// The leader has nothing from before this offset but its producers' state.
    Restart {
        base: Offset,
        /// The follower's records from here on are not the leader's.
        lost_from: Offset,
        previous_epoch: Option<LeaderEpoch>,
        producers: Producers,
        purged: Offset,
    },
    /// The logs match, and whatever batches come with this are next.
    Records { high_watermark: Offset },
    /// Every replica has compacted its log this far.
    AllCleaned(Offset),
}

/// Each message with its stream, and the length of the batches that it brings.
type Frame<M> = Vec<(StreamId, M, usize)>;

pub(crate) struct Outbox<M> {
    queue: RefCell<VecDeque<(StreamId, M, Vec<Chunk>)>>,
    is_urgent: Cell<bool>,
    filled: Signal,
}

impl<M> Default for Outbox<M> {
    fn default() -> Self {
        Outbox { queue: RefCell::default(), is_urgent: Cell::new(false), filled: Signal::default() }
    }
}

impl<M: Serialize> Outbox<M> {
    pub(crate) fn send(&self, stream: StreamId, message: M, batches: Vec<Chunk>) {
        self.queue.borrow_mut().push_back((stream, message, batches));
        if !self.is_urgent.replace(true) {
            self.filled.notify();
        }
    }

    /// It goes with the next frame, or soon.
    pub(crate) fn send_lazily(&self, stream: StreamId, message: M) {
        let mut queue = self.queue.borrow_mut();
        queue.push_back((stream, message, Vec::new()));
        if queue.len() == 1 {
            self.filled.notify();
        }
    }

    /// Sends and receives until the link closes, or has been silent for the timeout.
    pub(crate) async fn exchange<In: DeserializeOwned>(
        &self,
        (io, link, timeout): (&Io, &Link, Duration),
        mut handle: impl FnMut(StreamId, In, Bytes),
    ) {
        let heard_at = Cell::new(io.now());
        let receive = async {
            while let Ok((frame, mut batches)) = link.receive::<Frame<In>>().await {
                heard_at.set(io.now());
                let frame_bytes = batches.len();
                for (stream, message, len) in frame {
                    if len > batches.len() {
                        return;
                    }
                    // A small piece must not keep a large frame in memory.
                    let piece = batches.split_to(len);
                    let is_small = len < frame_bytes / 2;
                    handle(
                        stream,
                        message,
                        if is_small { Bytes::copy_from_slice(&piece) } else { piece },
                    );
                }
            }
        };
        let keep_alive = async {
            while io.now() - heard_at.get() < timeout {
                io.sleep(timeout / 4).await;
                self.is_urgent.set(true);
                self.filled.notify();
            }
            probe!("replication link falls silent");
        };
        select(select(pin!(receive), pin!(keep_alive)), pin!(self.keep_sending(io, link))).await;
    }

    async fn keep_sending(&self, io: &Io, link: &Link) {
        let is_at_ease = || !self.is_urgent.get();
        loop {
            self.filled.wait_while(|| is_at_ease() && self.queue.borrow().is_empty()).await;
            if is_at_ease() {
                io.before(io.now() + LINGER, self.filled.wait_while(is_at_ease)).await;
            }
            // Other partitions that woke for the same reason join this frame.
            yield_now().await;
            let (frame, batches) = self.take_frame();
            if link.send(&frame, batches).await.is_err() {
                return;
            }
        }
    }

    fn take_frame(&self) -> (Frame<M>, Vec<Chunk>) {
        let mut queue = self.queue.borrow_mut();
        let (mut frame, mut chunks, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some((stream, message, mut batches)) = queue.pop_front_if(|_| bytes < FRAME_BYTES)
        {
            let len = batches.iter().map(Chunk::len).sum();
            frame.push((stream, message, len));
            chunks.append(&mut batches);
            bytes += len;
        }
        self.is_urgent.set(!queue.is_empty());
        (frame, chunks)
    }
}
