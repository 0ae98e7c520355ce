//! The two files of the metadata log, and the order of their writes, syncs and renames.
//!
//! `quorum-<generation>` holds the log, and `spare` is as long and holds nothing. A new generation
//! is written into the spare, synced, and renamed; the old one then becomes the spare. So the
//! highest generation is always whole, and starting a new one takes no free space.

use std::path::{Path, PathBuf};

use ottla_machine::format::FormatError;
use ottla_machine::{BLOCK_BYTES, DirectoryEntry, DiskError, DiskErrorKind, Io, WriteMode, probe};

use super::contents::{Change, Contents};
use super::layout::{self, Opening, Place, Unreadable};
use crate::OpenError;

const GENERATION_PREFIX: &str = "quorum-";
const SPARE: &str = "spare";
/// The first generation, until it is whole. A directory that holds only this is still blank.
const FOUNDING: &str = "founding";

/// How far beyond the log's end both files are allocated, when the disk allows.
pub(super) const ROOM_BYTES: u64 = 1 << 20;
/// Room is renewed once this much of it is used.
const RENEWAL_BYTES: u64 = ROOM_BYTES / 4;

/// The files as an earlier process left them. They can be read, and not appended to.
pub(super) struct Directory {
    io: Io,
    path: PathBuf,
    generation: u64,
    /// The length that both files have.
    capacity: u64,
    /// What a crash left undone of the last change of generation.
    unfinished: Option<Unfinished>,
}

struct Unfinished {
    previous_generation: Option<u64>,
}

/// A generation that this process began, and so knows to be on the disk.
pub(super) struct Files {
    directory: Directory,
    end: Place,
    boundaries_written: usize,
}

impl Directory {
    /// Reads the newest generation, or gives `None` if the directory is blank. Writes nothing.
    pub(super) async fn read(
        io: &Io,
        path: &Path,
    ) -> Result<Option<(Directory, Contents)>, OpenError> {
        let entries = match io.disk().list(path).await {
            Err(error) if error.kind == DiskErrorKind::NotFound => return Ok(None),
            listing => listing?,
        };
        let spare = entries.iter().find(|entry| entry.name == SPARE);
        let mut generations: Vec<_> = entries.iter().filter_map(generation_and_len).collect();
        generations.sort_unstable();
        let Some((generation, len)) = generations.pop() else {
            return match spare {
                Some(_) => Err(OpenError::Missing { directory: path.to_owned() }),
                None => Ok(None),
            };
        };
        let previous = generations.pop();
        let spare_len = spare.map(|spare| spare.len).or(previous.map(|(_, len)| len));
        let previous_generation = previous.map(|(generation, _)| generation);
        let directory = Directory {
            io: io.clone(),
            path: path.to_owned(),
            generation,
            capacity: len.min(spare_len.unwrap_or(0)),
            unfinished: spare.is_none().then_some(Unfinished { previous_generation }),
        };
        let file = directory.current();
        match io.disk().inspect(file.clone(), 0..len, layout::read).await?.0 {
            Ok(contents) => Ok(Some((directory, contents))),
            Err(Unreadable { position, cause: FormatError::Damaged }) => {
                Err(OpenError::Damaged { file, position })
            }
            Err(Unreadable { cause, .. }) => Err(OpenError::Format { file, cause }),
        }
    }

    /// Copies what was read into a new generation, and gives the contents as they were written.
    ///
    /// Syncing the old file would not do:
    ///
    /// 1. A sync fails. The kernel marks the pages clean, and the node exits.
    /// 2. The next process reads those pages from the cache. Its own sync finds nothing to write.
    /// 3. It acts on them, the power fails, and they are gone.
    ///
    /// Nor would writing them again in place, since a power cut could then tear entries that were
    /// acknowledged.
    pub(super) async fn resume(mut self, read: Contents) -> Result<(Files, Contents), DiskError> {
        if let Some(Unfinished { previous_generation }) = self.unfinished.take() {
            probe!("metadata generation change finished at start");
            self.io.disk().sync([self.path.clone()]).await?;
            if let Some(previous) = previous_generation {
                self.io.disk().rename(self.file_of(previous), self.spare()).await?;
            }
        }
        let mut contents = read.compacted();
        let mut opening = Opening::new(self.io.random(), &contents);
        if !self.renew_room(opening.end.position).await? {
            probe!("metadata log opened on a full disk");
            // A snapshot can be larger than the entries that it replaces, and those are known to fit.
            let verbatim = Opening::new(self.io.random(), &read);
            if verbatim.end.position < opening.end.position {
                (contents, opening) = (read, verbatim);
            }
            self.grow_to(opening.end.position).await?;
        }
        let end = self.begin_generation(opening).await?;
        Ok((Files { directory: self, end, boundaries_written: 0 }, contents))
    }

    async fn begin_generation(&mut self, opening: Opening) -> Result<Place, DiskError> {
        assert!(opening.end.position <= self.capacity, "a generation begins in allocated room");
        let (disk, previous) = (self.io.disk(), self.current());
        disk.write(self.spare(), 0, opening.chunks, WriteMode::Cached).await?;
        // The old file is in this for its length alone, which the next spare needs.
        disk.sync([self.spare(), previous.clone(), self.path.clone()]).await?;
        disk.rename(self.spare(), self.file_of(self.generation + 1)).await?;
        disk.sync([self.path.clone()]).await?;
        self.generation += 1;
        disk.rename(previous, self.spare()).await.map_err(too_late_to_retry)?;
        // If the old name came back and the new file were lost, the voter would forget unawares.
        disk.sync([self.path.clone()]).await.map_err(too_late_to_retry)?;
        Ok(opening.end)
    }

    /// Says whether there is ample room beyond this position. Without it, the disk is full.
    async fn renew_room(&mut self, end: u64) -> Result<bool, DiskError> {
        if end + ROOM_BYTES <= self.capacity + RENEWAL_BYTES {
            return Ok(true);
        }
        match self.grow_to(end + ROOM_BYTES).await {
            Ok(()) => Ok(true),
            Err(error) if error.kind == DiskErrorKind::Full => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn grow_to(&mut self, len: u64) -> Result<(), DiskError> {
        if len > self.capacity {
            let (disk, len) = (self.io.disk(), len.next_multiple_of(BLOCK_BYTES as u64));
            disk.allocate(self.current(), len).await?;
            disk.allocate(self.spare(), len).await?;
            disk.sync([self.current(), self.spare(), self.path.clone()]).await?;
            self.capacity = len;
        }
        Ok(())
    }

    fn current(&self) -> PathBuf {
        self.file_of(self.generation)
    }

    fn file_of(&self, generation: u64) -> PathBuf {
        self.path.join(format!("{GENERATION_PREFIX}{generation}"))
    }

    fn spare(&self) -> PathBuf {
        self.path.join(SPARE)
    }
}

impl Files {
    /// Writes the first generation. A crash leaves the directory blank, or founded in full.
    pub(super) async fn found(io: &Io, path: &Path, first: &Contents) -> Result<Files, DiskError> {
        let (disk, founding) = (io.disk(), path.join(FOUNDING));
        let Opening { chunks, end } = Opening::new(io.random(), first);
        let mut directory = Directory {
            io: io.clone(),
            path: path.to_owned(),
            generation: 1,
            capacity: 0,
            unfinished: None,
        };
        disk.create_directory(path).await?;
        disk.write(founding.clone(), 0, chunks, WriteMode::Cached).await?;
        disk.sync([founding.as_path()].into_iter().chain(path.parent())).await?;
        disk.rename(founding, directory.current()).await?;
        // A spare with no generation beside it means that a log was lost, so it has to come second.
        disk.sync([path]).await?;
        directory.grow_to(end.position + ROOM_BYTES).await?;
        Ok(Files { directory, end, boundaries_written: 0 })
    }

    /// Makes the changes durable, and gives their size.
    ///
    /// The boundary is synced before anyone is told. Otherwise the newest frame could rot after it
    /// was acknowledged, and pass for a torn one.
    pub(super) async fn append(&mut self, changes: &[Change]) -> Result<u64, DiskError> {
        let (frame, end) = self.end.frame(changes);
        self.directory.grow_to(end.position).await?;
        let (disk, file) = (self.directory.io.disk(), self.directory.current());
        disk.write(file.clone(), self.end.position, vec![frame], WriteMode::Synced).await?;
        let (position, boundary) = end.boundary(self.boundaries_written);
        let written = disk.write(file, position, vec![boundary], WriteMode::Synced).await;
        written.map_err(too_late_to_retry)?;
        self.boundaries_written += 1;
        Ok(end.position - std::mem::replace(&mut self.end, end).position)
    }

    /// Tries to keep ample room beyond so many more bytes, and says whether it could.
    pub(super) async fn renew_room(&mut self, bytes: u64) -> Result<bool, DiskError> {
        self.directory.renew_room(self.end.position + bytes).await
    }

    /// How much can be appended with no free space on the disk.
    pub(super) fn room(&self) -> u64 {
        self.directory.capacity - self.end.position
    }

    /// Whether a generation that begins so would leave ample room, or at least more than now.
    pub(super) async fn can_afford(&mut self, opening: &Opening) -> Result<bool, DiskError> {
        let end = opening.end.position;
        Ok(self.directory.renew_room(end).await? || end < self.end.position)
    }

    pub(super) async fn begin_generation(&mut self, opening: Opening) -> Result<(), DiskError> {
        self.directory.grow_to(opening.end.position).await?;
        self.end = self.directory.begin_generation(opening).await?;
        Ok(())
    }
}

/// A job that lacks room is run again from its start, which is safe only while nothing on the disk
/// vouches for its first attempt.
fn too_late_to_retry(error: DiskError) -> DiskError {
    DiskError { kind: DiskErrorKind::Other, ..error }
}

fn generation_and_len(entry: &DirectoryEntry) -> Option<(u64, u64)> {
    Some((entry.name.strip_prefix(GENERATION_PREFIX)?.parse().ok()?, entry.len))
}
