//! Showing a range of a file to the core.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memmap2::{Mmap, MmapMut};
use ottla_machine::{DiskOutput, Inspector, OpenFile};

use super::Scratch;

/// A copy into a warm buffer costs a third less than making and ending a mapping, and far less for
/// small ranges. Only a range too long for the buffer is mapped, which takes no memory of its own.
pub(super) fn inspect(
    file: Arc<File>,
    range: Range<u64>,
    inspector: Inspector,
    scratch: &mut Scratch,
) -> io::Result<DiskOutput> {
    let end = range.end.min(file.metadata()?.len());
    let start = range.start.min(end);
    let len = (end - start) as usize;
    let value = if len <= Scratch::BYTES {
        inspector(read(&file, start, &mut scratch.bytes()?[..len])?)
    } else if let Ok(mapping) = map(&file, start, len) {
        inspector(&mapping)
    } else {
        // If the fault is the disk's, this names it.
        inspector(read(&file, start, &mut MmapMut::map_anon(len)?)?)
    };
    Ok(DiskOutput::Inspected { value, file: OpenFile(file) })
}

fn read<'a>(file: &File, start: u64, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    file.read_exact_at(buffer, start)?;
    Ok(buffer)
}

/// Maps a range and reads it in, so that a bad sector is an error here and not a SIGBUS later.
#[cfg(target_os = "linux")]
fn map(file: &File, start: u64, len: usize) -> io::Result<Mmap> {
    // SAFETY: the range is within the file, the directory's lock keeps other nodes away, and the
    // core neither shortens a file nor rewrites its bytes while they are inspected.
    let mapping = unsafe { memmap2::MmapOptions::new().offset(start).len(len).map(file)? };
    mapping.advise(memmap2::Advice::PopulateRead)?;
    Ok(mapping)
}

/// Elsewhere a mapping has no way to report a bad sector.
#[cfg(not(target_os = "linux"))]
fn map(_: &File, _: u64, _: usize) -> io::Result<Mmap> {
    Err(io::ErrorKind::Unsupported.into())
}
