//! Writing and allocating.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use ottla_machine::{DiskError, FilePath, WriteMode};

use super::Scratch;
use super::error::OrDiskError;
use super::open_files::{Access, OpenFiles};
use crate::driver::IOV_MAX;

const LARGE_WRITE_BYTES: u64 = 512 << 10;

pub(super) fn write(
    files: &Arc<OpenFiles>,
    path: &FilePath,
    position: u64,
    chunks: &[Bytes],
    mode: WriteMode,
    scratch: &mut Scratch,
) -> Result<(), DiskError> {
    if mode == WriteMode::Through {
        match write_direct(files, path, position, chunks, scratch) {
            // This file system has no direct I/O, or wants larger blocks for it.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            // The write is a sync as well, so it must not be tried again.
            result => return result.or_cannot("write and sync", path),
        }
    }
    let file = files.open(path, Access::Write).or_cannot_grow("open", path)?;
    allocate_if_large(&file, position, chunks.iter().map(|chunk| chunk.len() as u64).sum());
    write_all(&file, position, chunks).or_cannot_grow("write", path)?;
    if mode != WriteMode::Cached {
        files.writer_to_sync(path);
        file.sync_data().or_cannot("sync", path)?;
    }
    Ok(())
}

/// Taking the blocks in one call spares the file system its accounting for each, which is a quarter
/// of what a large write costs. If it fails, the write says why.
fn allocate_if_large(file: &File, position: u64, len: u64) {
    #[cfg(target_os = "linux")]
    if len >= LARGE_WRITE_BYTES {
        _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, position, len);
    }
}

fn write_all(file: &File, mut position: u64, chunks: &[Bytes]) -> io::Result<()> {
    let filled = chunks.iter().filter(|chunk| !chunk.is_empty());
    let mut slices: Vec<_> = filled.map(|chunk| IoSlice::new(chunk)).collect();
    let mut left = &mut slices[..];
    while !left.is_empty() {
        let next = &left[..left.len().min(IOV_MAX)];
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, next, position))?;
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        position += written as u64;
        IoSlice::advance_slices(&mut left, written);
    }
    Ok(())
}

pub(super) fn allocate(file: &File, len: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if len > 0 {
        use rustix::fs::{FallocateFlags, fallocate};
        match rustix::io::retry_on_intr(|| fallocate(file, FallocateFlags::empty(), 0, len)) {
            Err(rustix::io::Errno::OPNOTSUPP) => {}
            result => return Ok(result?),
        }
    }
    extend_with_zeros(file, len)
}

fn extend_with_zeros(file: &File, len: u64) -> io::Result<()> {
    let zeros = vec![0; 256 << 10];
    for position in (file.metadata()?.len()..len).step_by(zeros.len()) {
        let piece_bytes = (len - position).min(zeros.len() as u64) as usize;
        file.write_all_at(&zeros[..piece_bytes], position)?;
    }
    Ok(())
}

/// A write longer than the buffer goes in pieces, each of which waits for the device.
fn write_direct(
    files: &Arc<OpenFiles>,
    path: &FilePath,
    mut position: u64,
    chunks: &[Bytes],
    scratch: &mut Scratch,
) -> io::Result<()> {
    let file = files.open(path, Access::Direct)?;
    let buffer = scratch.bytes()?;
    let mut filled = 0;
    for chunk in chunks {
        let mut left = &chunk[..];
        while !left.is_empty() {
            filled += left.read(&mut buffer[filled..])?;
            if filled == buffer.len() {
                file.write_all_at(buffer, position)?;
                position += filled as u64;
                filled = 0;
            }
        }
    }
    file.write_all_at(&buffer[..filled], position)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_extend_a_file_and_leave_its_contents() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().write_all_at(b"kept", 0).unwrap();

        extend_with_zeros(file.as_file(), 600_000).unwrap();
        extend_with_zeros(file.as_file(), 2).unwrap();

        let mut expected = b"kept".to_vec();
        expected.resize(600_000, 0);
        assert!(std::fs::read(file.path()).unwrap() == expected);
    }
}
