//! What goes into a shard, and what comes out.

use std::any::Any;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

/// Something that happened outside the shard.
pub enum Input {
    /// A client connected to the listener of this name.
    Accepted { connection: ConnectionId, listener: Arc<str>, peer: SocketAddr },
    /// An [`Effect::Connect`] ended.
    Connected { ticket: u64, result: Result<(ConnectionId, SocketAddr), ConnectError> },
    /// A sibling's [`Effect::Pass`], under an id of this shard's.
    Passed { connection: ConnectionId, peer: SocketAddr, note: Opaque },
    /// An [`Effect::Listen`] ended, with the port that it got or one line for the operator.
    Listening(Result<u16, String>),
    /// The buffer of an [`Effect::Receive`], longer by at least one byte.
    Received { connection: ConnectionId, buffer: BytesMut },
    /// The socket has taken all of an [`Effect::Send`].
    Sent { connection: ConnectionId },
    /// A receive met the end of the stream, or either direction failed. The shard still answers
    /// with [`Effect::Close`].
    Closed { connection: ConnectionId },
    /// An [`Effect::Disk`] ended.
    Disk { ticket: DiskTicket, result: Result<DiskOutput, DiskError> },
    /// A sibling's [`Effect::Message`].
    Message(Message),
    /// The operator wants the node to stop. Only [`ShardId::CONTROL`] is told.
    Stop,
}

/// Something that the shard wants done.
pub enum Effect {
    /// Open a connection to `host:port`, looking the name up afresh. Give up after the timeout.
    Connect { ticket: u64, address: String, timeout: Duration },
    /// Hand a connection that has nothing in flight to a sibling, in place of closing it.
    Pass { connection: ConnectionId, to: ShardId, note: Opaque },
    /// Wait for bytes, and append them to the buffer without growing it.
    Receive { connection: ConnectionId, buffer: BytesMut },
    /// Write these, in order.
    Send { connection: ConnectionId, chunks: Vec<Chunk> },
    /// Drop the socket and whatever is in flight on it.
    Close { connection: ConnectionId },
    /// Run this where it cannot hold up the shard.
    Disk { ticket: DiskTicket, op: DiskOp },
    /// Hand this to a sibling.
    Message { to: ShardId, message: Message },
    /// Open a listener, whose clients wait until the next [`Effect::Accept`]. An empty host is every
    /// interface, and port 0 any that is free. From [`ShardId::CONTROL`], one at a time.
    Listen { listener: String, host: String, port: u16 },
    /// Free a listener's port before any later [`Effect::Listen`]. Its connections stay open.
    StopListening { listener: String },
    /// Give the data shards the connections of every listener that is open. Those of the node's
    /// settings are open from the start. From [`ShardId::CONTROL`].
    Accept,
    /// The node serves clients, on every listener that accepts. From [`ShardId::CONTROL`], and
    /// again when the listeners have changed.
    Ready,
    /// The node is done: end every shard. An error is one line for the operator.
    Exit(Result<(), String>),
}

/// A shard's place in its node: the control shard first, then the data shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub usize);

impl ShardId {
    /// Runs the metadata quorum and the controller, and no client's load.
    pub const CONTROL: ShardId = ShardId(0);
}

/// Chosen by the driver, and never used twice in one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// Why an [`Effect::Connect`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    /// The host is there, and says that nothing listens on the port.
    #[error("the connection was refused")]
    Refused,
    #[error("{0}")]
    Other(String),
}

/// Pairs a disk operation with its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DiskTicket(pub u64);

/// A value whose type only the core knows.
pub type Opaque = Box<dyn Any + Send>;

/// What one shard says to another. Drivers only carry it.
pub struct Message(pub(crate) Envelope);

pub(crate) enum Envelope {
    Cast(Opaque),
    Reply { ticket: u64, value: Opaque },
}

/// A piece of a reply.
#[derive(Clone)]
pub enum Chunk {
    Bytes(Bytes),
    /// Bytes that an inspection has just checked, to be sent straight from the file.
    File {
        file: OpenFile,
        range: Range<u64>,
    },
}

impl From<Bytes> for Chunk {
    fn from(bytes: Bytes) -> Chunk {
        Chunk::Bytes(bytes)
    }
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Chunk::Bytes(bytes) => bytes.len(),
            Chunk::File { range, .. } => (range.end - range.start) as usize,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// The driver's handle on a file, which stays readable after the file is removed.
#[derive(Clone)]
pub struct OpenFile(pub Arc<dyn Any + Send + Sync>);

/// Cheap to clone, because each disk operation carries one.
pub type FilePath = Arc<Path>;

/// A pure function of a file's bytes.
pub type Inspector = Box<dyn FnOnce(&[u8]) -> Opaque + Send>;

/// The unit of [`WriteMode::Through`].
pub const BLOCK_BYTES: usize = 4096;

/// One operation on the file system.
///
/// A file's contents and length are durable once the file is synced. Its name, like a rename or a
/// removal, is durable once the directory that holds it is synced. Until then a power cut may keep
/// any part of what changed, and may leave garbage in its place. It never harms other bytes, nor
/// a durable byte that is written again with the value that it has.
pub enum DiskOp {
    /// Creates the file if need be, and holds an exclusive lock on it until the process ends.
    Lock { path: FilePath },
    /// Creates a directory and its parents, unless they exist.
    CreateDirectory { path: FilePath },
    /// Gives [`DiskOutput::Entries`], in any order.
    List { path: FilePath },
    /// Writes the chunks end to end, creating the file if need be. A failed write may have written
    /// any part of them.
    Write { path: FilePath, position: u64, chunks: Vec<Bytes>, mode: WriteMode },
    /// Creates the file if need be, and extends it with zeros to at least this length. Writes
    /// within that length will not run out of room.
    Allocate { path: FilePath, len: u64 },
    /// Sets the length of a file, creating it if need be.
    Truncate { path: FilePath, len: u64 },
    /// Syncs each of these files and directories.
    Sync { paths: Vec<FilePath> },
    /// Renames a file or a directory. A file replaces the one at `to`.
    Rename { from: FilePath, to: FilePath },
    /// Removes a file, or a directory with all that is in it, unless it is gone already.
    Remove { path: FilePath },
    /// Runs a function over as much of the range as the file has, and gives
    /// [`DiskOutput::Inspected`]. The core never shortens a file while it is inspected.
    Inspect { path: FilePath, range: Range<u64>, inspector: Inspector },
    /// Gives [`DiskOutput::Space`] for the file system that holds the path.
    Space { path: FilePath },
}

/// How far a write has gone when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// It survives the process, and not a power cut.
    Cached,
    /// The whole file is synced after it.
    Synced,
    /// These bytes are durable, and need not be cached. The position and the total length are
    /// multiples of [`BLOCK_BYTES`], within a length that is allocated and synced.
    Through,
}

/// What a [`DiskOp`] gives back.
pub enum DiskOutput {
    Done,
    Entries(Vec<DirectoryEntry>),
    Inspected { value: Opaque, file: OpenFile },
    Space(Space),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DirectoryEntry {
    pub name: String,
    pub is_directory: bool,
    /// Of a file; zero for a directory.
    pub len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

/// Why a [`DiskOp`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct DiskError {
    pub kind: DiskErrorKind,
    /// Names the operation, the path and the cause.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskErrorKind {
    NotFound,
    /// Another process holds the lock.
    Locked,
    /// There was no room, and the operation may be tried again. A failed sync is never of this
    /// kind, whatever its cause: it may have dropped what it was to write.
    Full,
    Other,
}
