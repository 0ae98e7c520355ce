//! Each [`DiskOp`] as system calls.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex};

use ottla_machine::{DirectoryEntry, DiskError, DiskErrorKind, DiskOp, DiskOutput, Space};

use super::error::OrDiskError;
use super::open_files::{Access, OpenFiles};
use super::{Scratch, inspect, sync, write};

/// One for the node, because any shard may remove or rename what another has open.
pub(crate) struct FileSystem {
    files: Arc<OpenFiles>,
    locks: Mutex<Vec<File>>,
}

impl FileSystem {
    pub(crate) fn new(max_open_files: usize) -> FileSystem {
        FileSystem { files: Arc::new(OpenFiles::new(max_open_files)), locks: Mutex::default() }
    }

    pub(super) fn run(&self, op: DiskOp, scratch: &mut Scratch) -> Result<DiskOutput, DiskError> {
        let files = &self.files;
        match op {
            DiskOp::Lock { path } => self.lock(&path)?,
            DiskOp::CreateDirectory { path } => {
                fs::create_dir_all(&path).or_cannot_grow("create the directory", &path)?;
            }
            DiskOp::Write { path, position, chunks, mode } => {
                write::write(files, &path, position, &chunks, mode, scratch)?;
            }
            DiskOp::Allocate { path, len } => files
                .open(&path, Access::Write)
                .and_then(|file| write::allocate(&file, len))
                .or_cannot_grow("allocate", &path)?,
            DiskOp::Truncate { path, len } => files
                .open(&path, Access::Write)
                .and_then(|file| file.set_len(len))
                .or_cannot_grow("set the length of", &path)?,
            DiskOp::Sync { paths } => sync::sync(files, &paths)?,
            DiskOp::Rename { from, to } => {
                fs::rename(&from, &to).or_cannot_grow(&format!("rename {from:?} to"), &to)?;
                files.forget(&from);
                files.forget(&to);
            }
            DiskOp::Remove { path } => {
                // A removal that fails may still have removed some.
                let removed = remove(&path);
                files.forget(&path);
                removed.or_cannot("remove", &path)?;
            }
            DiskOp::List { path } => {
                return list(&path).map(DiskOutput::Entries).or_cannot("list", &path);
            }
            DiskOp::Inspect { path, range, inspector } => {
                return files
                    .open(&path, Access::Read)
                    .and_then(|file| inspect::inspect(file, range, inspector, scratch))
                    .or_cannot("read", &path);
            }
            DiskOp::Space { path } => {
                return space(&path).map(DiskOutput::Space).or_cannot("measure the room in", &path);
            }
        }
        Ok(DiskOutput::Done)
    }

    fn lock(&self, path: &Path) -> Result<(), DiskError> {
        let file = Access::Write.open(path).or_cannot_grow("create", path)?;
        match file.try_lock() {
            Ok(()) => {
                self.locks.lock().expect("a panic ends the process").push(file);
                Ok(())
            }
            Err(TryLockError::WouldBlock) => Err(DiskError {
                kind: DiskErrorKind::Locked,
                message: format!("cannot lock {path:?}: another process holds it"),
            }),
            Err(TryLockError::Error(error)) => Err(error).or_cannot("lock", path),
        }
    }
}

fn list(directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        // Links are followed, as they are when the entry is opened.
        if let Some(metadata) = unless_gone(fs::metadata(entry.path()))? {
            entries.push(DirectoryEntry {
                name: entry.file_name().to_string_lossy().into_owned(),
                is_directory: metadata.is_dir(),
                len: if metadata.is_dir() { 0 } else { metadata.len() },
            });
        }
    }
    Ok(entries)
}

fn remove(path: &Path) -> io::Result<()> {
    let removed = fs::symlink_metadata(path).and_then(|metadata| match metadata.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    });
    unless_gone(removed).map(drop)
}

fn space(path: &Path) -> io::Result<Space> {
    let volume = rustix::fs::statvfs(path)?;
    Ok(Space {
        total_bytes: volume.f_blocks.saturating_mul(volume.f_frsize),
        usable_bytes: volume.f_bavail.saturating_mul(volume.f_frsize),
    })
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
