//! Syncing a few paths, or thousands.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use ottla_machine::{DiskError, FilePath};

use super::error::OrDiskError;
use super::open_files::OpenFiles;

pub(super) fn sync(files: &OpenFiles, paths: &[FilePath]) -> Result<(), DiskError> {
    #[cfg(target_os = "linux")]
    if paths.len() >= whole::MIN_PATHS {
        return whole::sync(files, paths);
    }
    paths.iter().try_for_each(|path| {
        match files.writer_to_sync(path) {
            Some(file) => file.sync_data(),
            None => open(path).and_then(|file| file.sync_all()),
        }
        .or_cannot("sync", path)
    })
}

/// Opens a file or a directory. The parent of a bare name is the empty path.
fn open(path: &Path) -> io::Result<Arc<File>> {
    File::open(Path::new(".").join(path)).map(Arc::new)
}

/// One flush of the device for a whole file system, where a sync of each file would make one each.
#[cfg(target_os = "linux")]
mod whole {
    use std::collections::btree_map::{BTreeMap, Entry};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// `syncfs` also waits for whatever else is dirty, which is not worth it for fewer.
    pub(super) const MIN_PATHS: usize = 64;

    /// Where `syncfs` is as good as `fsync`: ext4, XFS and Btrfs. On FUSE, for one, it is not.
    const TRUSTED: [u32; 3] = [0xEF53, 0x5846_5342, 0x9123_683E];

    pub(super) fn sync(files: &OpenFiles, paths: &[FilePath]) -> Result<(), DiskError> {
        let mut devices = BTreeMap::new();
        paths.iter().try_for_each(|path| {
            let file = files.writer_to_sync(path).map_or_else(|| open(path), Ok);
            file.and_then(|file| sync_file(&file, &mut devices)).or_cannot("sync", path)
        })
    }

    /// `devices` tells, for each one met so far, whether it was synced whole.
    fn sync_file(file: &File, devices: &mut BTreeMap<u64, bool>) -> io::Result<()> {
        let synced = match devices.entry(file.metadata()?.dev()) {
            Entry::Occupied(device) => *device.get(),
            Entry::Vacant(device) => *device.insert(sync_file_system(file)?),
        };
        if synced { check_write_back(file) } else { file.sync_all() }
    }

    fn sync_file_system(file: &File) -> io::Result<bool> {
        let trusted = TRUSTED.contains(&(rustix::fs::fstatfs(file)?.f_type as u32));
        if trusted {
            rustix::fs::syncfs(file)?;
        }
        Ok(trusted)
    }

    /// Gives the write-back error that `fsync` would, without touching the device.
    ///
    /// `syncfs` alone may miss it: before Linux 5.8 it reports none, and since then it does not
    /// report one that another process was told of before the descriptor was opened.
    fn check_write_back(file: &File) -> io::Result<()> {
        let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE;
        // SAFETY: the call takes no pointer, and the descriptor is open.
        match unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
