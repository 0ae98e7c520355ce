//! The journal: where one write makes the appends of many logs durable.
//!
//! A journal file is a sequence of rounds. Each is an [`Extent`], a [`Header`], the batches that it
//! lists, and zeros up to a whole block, so that no round shares a sector with an earlier one. Files
//! are reused from the start, and a round counts only if it is of the generation that is looked for.

use std::cell::Cell;
use std::path::Path;

use bytes::Bytes;
use ottla_machine::format::{Format, FormatError};
use ottla_machine::sync::Signal;
use ottla_machine::{BLOCK_BYTES, FilePath, ShardId, WriteMode, probe};
use ottla_wire::Offset;
use serde::{Deserialize, Serialize};

use crate::directory::{Condition, Directory, Offline};
use crate::folder::LogId;
use crate::limits::Limits;
use crate::tail::Run;
use crate::{Ledger, layout};

const EXTENT: Format = Format { magic: *b"OtJx", version: 1 };
const ROUND: Format = Format { magic: *b"OtJr", version: 1 };

/// No round is longer, so recovery knows how far past a bad round the next could start.
pub(crate) const MAX_ROUND_BYTES: usize = 4 * 1024 * 1024;

/// The weight of the batches in one round, which leaves room for its header and padding.
pub(crate) const MAX_ROUND_WEIGHT: u64 = (MAX_ROUND_BYTES - BLOCK_BYTES) as u64;

/// Drawn at each start. Being random, it also keeps a record's value from passing for a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BootId(pub(crate) u64);

/// One use of one journal file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Generation {
    pub(crate) boot: BootId,
    pub(crate) sequence: u64,
}

/// How long the file durably was before a round was written. A shorter one is damaged.
///
/// Each round starts within the length that was stated before it, by the last round or by the start
/// checkpoint. So a cut either falls short of a stated length, or spares the next statement. This
/// is a frame of its own so that it can be read when the rest of its round is cut off.
#[derive(Serialize, Deserialize)]
pub(crate) struct Extent {
    boot: BootId,
    /// Of fixed width, so that a round's size is known before the file has grown for it.
    file_len: [u8; 8],
}

impl Extent {
    fn encode(boot: BootId, file_len: u64) -> Bytes {
        EXTENT.encode(&Extent { boot, file_len: file_len.to_be_bytes() })
    }

    /// The length that the round at the start of these bytes states, whole or not.
    pub(crate) fn stated(bytes: &[u8], boot: BootId) -> Option<u64> {
        let (extent, _) = EXTENT.decode::<Extent>(bytes).ok()?;
        (extent.boot == boot).then_some(u64::from_be_bytes(extent.file_len))
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    generation: Generation,
    entries: Vec<Entry>,
    payload_checksum: u32,
}

/// Says that a log is durable up to an offset, given the bytes that come with the entry. One
/// without bytes marks what the log has synced in its own segments.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) log: LogId,
    pub(crate) end: Offset,
    pub(crate) watermark: Offset,
    pub(crate) segment: Offset,
    pub(crate) position: u64,
    pub(crate) len: usize,
}

/// How far a log has synced its own segments.
pub(crate) struct Mark {
    pub(crate) end: Offset,
    pub(crate) watermark: Offset,
}

/// What one write will make durable.
#[derive(Default)]
pub(crate) struct Round {
    entries: Vec<Entry>,
    payload: Vec<Bytes>,
}

impl Round {
    pub(crate) fn add(&mut self, log: LogId, run: Run, watermark: Offset) {
        let Run { segment, position, end, chunks } = run;
        let len = chunks.iter().map(Bytes::len).sum();
        self.entries.push(Entry { log, end, watermark, segment, position, len });
        self.payload.extend(chunks);
    }

    pub(crate) fn mark(&mut self, log: LogId, Mark { end, watermark }: Mark) {
        self.entries.push(Entry { log, end, watermark, segment: end, position: 0, len: 0 });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn encode(self, generation: Generation, file_len: u64) -> Vec<Bytes> {
        static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];
        let Round { entries, payload: mut chunks } = self;
        let payload_checksum =
            chunks.iter().fold(0, |sum, chunk| crc32c::crc32c_append(sum, chunk));
        chunks.insert(0, ROUND.encode(&Header { generation, entries, payload_checksum }));
        chunks.insert(0, Extent::encode(generation.boot, file_len));
        let len: usize = chunks.iter().map(Bytes::len).sum();
        assert!(len <= MAX_ROUND_BYTES, "recovery relies on the bound");
        chunks.push(Bytes::from_static(&ZEROS[..len.next_multiple_of(BLOCK_BYTES) - len]));
        chunks
    }
}

/// A whole round, as it was read back.
pub(crate) struct StoredRound<'a> {
    pub(crate) generation: Generation,
    pub(crate) entries: Vec<Entry>,
    pub(crate) payload: &'a [u8],
    /// With its padding.
    pub(crate) len: usize,
}

impl StoredRound<'_> {
    pub(crate) fn decode(bytes: &[u8]) -> Result<StoredRound<'_>, FormatError> {
        let (Extent { .. }, rest) = EXTENT.decode(bytes)?;
        let (Header { generation, entries, payload_checksum }, rest) = ROUND.decode(rest)?;
        let payload_len = entries.iter().fold(0, |sum, entry| entry.len.saturating_add(sum));
        let payload = rest.get(..payload_len).ok_or(FormatError::Damaged)?;
        if crc32c::crc32c(payload) != payload_checksum {
            return Err(FormatError::Damaged);
        }
        let len = (bytes.len() - rest.len() + payload_len).next_multiple_of(BLOCK_BYTES);
        Ok(StoredRound { generation, entries, payload, len })
    }
}

/// The writing end of one shard's journal in one directory.
pub(crate) struct Journal {
    files: [JournalFile; 2],
    generation: Cell<Generation>,
    position: Cell<u64>,
    rotated: Signal,
}

struct JournalFile {
    path: FilePath,
    allocated: Cell<u64>,
}

impl Journal {
    pub(crate) fn new(directory: &Path, shard: ShardId, boot: BootId, limits: &Limits) -> Journal {
        Journal {
            files: [0, 1].map(|sequence| JournalFile {
                path: layout::journal_file(directory, shard, sequence).into(),
                allocated: Cell::new(limits.initial_journal_bytes()),
            }),
            generation: Cell::new(Generation { boot, sequence: 0 }),
            position: Cell::new(0),
            rotated: Signal::default(),
        }
    }

    pub(crate) fn boot(&self) -> BootId {
        self.generation.get().boot
    }

    /// Sends further rounds to the other file, which the last checkpoint has freed.
    pub(crate) fn rotate(&self) -> Generation {
        self.generation.update(|old| Generation { sequence: old.sequence + 1, ..old });
        self.position.set(0);
        self.rotated.notify();
        self.generation.get()
    }
}

/// Makes a round durable. Only one may be in flight: a good round after a bad one is then proof
/// that the bad one was once whole.
pub(crate) async fn write<L: Ledger>(
    directory: &Directory<L>,
    round: Round,
) -> Result<(), Offline> {
    let Directory { io, journal, limits, .. } = directory;
    let is_full = || journal.position.get() >= limits.journal_bytes;
    if is_full() {
        probe!("commit waits for a checkpoint");
        journal.rotated.wait_while(is_full).await;
    }
    let (generation, position) = (journal.generation.get(), journal.position.get());
    let file = &journal.files[(generation.sequence % 2) as usize];
    let mut chunks = round.encode(generation, file.allocated.get());
    let end = position + chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
    journal.position.set(end);
    if is_full() {
        directory.checkpoints.request();
    }
    // The next round, if this file is to have one, must start within the length that this states.
    let needed = if is_full() { end } else { end + BLOCK_BYTES as u64 };
    if needed > file.allocated.get() {
        let doubled = needed.max((2 * file.allocated.get()).min(limits.journal_bytes));
        let grow = async || {
            // On a full disk, the reserve has room for this round but perhaps for no more.
            let len = if directory.condition() == Condition::Full { needed } else { doubled };
            io.disk().allocate(file.path.clone(), len).await.map(|()| len)
        };
        let len = directory.persist(grow).await?;
        directory.persist(async || io.disk().sync([file.path.clone()]).await).await?;
        file.allocated.set(len);
        chunks[0] = Extent::encode(generation.boot, len);
    }
    let write = async || {
        io.disk().write(file.path.clone(), position, chunks.clone(), WriteMode::Through).await
    };
    directory.persist(write).await
}

#[cfg(test)]
mod tests {
    use ottla_wire::{PartitionId, TopicId};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const GENERATION: Generation = Generation { boot: BootId(7), sequence: 3 };

    /// The round's bytes, its entries, and the length before its padding.
    fn encode(payloads: &[Vec<u8>]) -> (Vec<u8>, Vec<Entry>, usize) {
        let mut round = Round::default();
        for (index, payload) in (0..).zip(payloads) {
            let partition = PartitionId { topic: TopicId::from_random(1), index };
            let chunks = vec![Bytes::from(payload.clone())];
            let run = Run { segment: Offset(0), position: 9, end: Offset(1), chunks };
            round.add(LogId { partition, incarnation: 1, moves: 0 }, run, Offset(0));
        }
        let entries = round.entries.clone();
        let chunks = round.encode(GENERATION, 1 << 20);
        let bytes = chunks.concat();
        let unpadded = bytes.len() - chunks.last().unwrap().len();
        (bytes, entries, unpadded)
    }

    proptest! {
        #[test]
        fn a_round_reads_back_as_written(payloads in vec(vec(any::<u8>(), 0..3000), 1..5)) {
            let (bytes, entries, _) = encode(&payloads);
            let round = StoredRound::decode(&bytes).unwrap();
            prop_assert_eq!((round.generation, round.len), (GENERATION, bytes.len()));
            prop_assert_eq!(round.entries, entries);
            prop_assert_eq!(round.payload, payloads.concat());
        }

        #[test]
        fn a_round_with_a_flipped_bit_is_refused(
            payloads in vec(vec(any::<u8>(), 0..100), 1..5),
            byte in any::<prop::sample::Index>(),
            bit in 0..8u8,
        ) {
            let (mut bytes, _, unpadded) = encode(&payloads);
            bytes[byte.index(unpadded)] ^= 1 << bit;
            prop_assert_eq!(StoredRound::decode(&bytes).err(), Some(FormatError::Damaged));
        }
    }
}
