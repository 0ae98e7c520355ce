//! A bounded cache of open files.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use ottla_machine::FilePath;

const NOT_POISONED: &str = "a panic ends the process";

/// Whatever the limit on descriptors: each open file holds memory in the kernel.
const MAX_CAPACITY: usize = 16_384;

const IDLE_TIME: Duration = Duration::from_secs(5);

/// The kernel remembers a failed write-back only while it has the inode in memory, and an open file
/// keeps it there for the sync to find.
const UNSYNCED_IDLE_TIME: Duration = Duration::from_secs(120);

/// Files are closed outside its locks, since the last close of a removed file frees its blocks.
pub(super) struct OpenFiles {
    capacity: usize,
    state: Mutex<State>,
    /// Shared from before a file is opened until it is cached, and taken alone to forget a path.
    /// Otherwise: (1) a read opens a file; (2) a removal unlinks it and finds nothing to forget;
    /// (3) the read caches it; (4) whatever is written to that path from then on is lost.
    opening: RwLock<()>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Read,
    /// Creates the file if need be.
    Write,
    /// Past the page cache, and durable as each write returns.
    Direct,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<Key, Entry>,
    has_closer: bool,
}

/// Ordered by the path's bytes, which is many times quicker than by its components. Paths that
/// begin alike lie together.
#[derive(Clone, Eq)]
struct Key(FilePath, Access);

impl Ord for Key {
    fn cmp(&self, other: &Key) -> Ordering {
        (self.0.as_os_str(), self.1).cmp(&(other.0.as_os_str(), other.1))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Key) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        self.cmp(other).is_eq()
    }
}

struct Entry {
    file: Arc<File>,
    used: Instant,
    unsynced: bool,
}

impl OpenFiles {
    pub(super) fn new(capacity: usize) -> OpenFiles {
        let capacity = capacity.clamp(1, MAX_CAPACITY);
        OpenFiles { capacity, state: Mutex::default(), opening: RwLock::default() }
    }

    pub(super) fn open(self: &Arc<Self>, path: &FilePath, access: Access) -> io::Result<Arc<File>> {
        let key = Key(path.clone(), access);
        let (used, unsynced) = (Instant::now(), access == Access::Write);
        if let Some(entry) = self.lock().entries.get_mut(&key) {
            (entry.used, entry.unsynced) = (used, unsynced);
            return Ok(entry.file.clone());
        }

        let opening = self.opening.read().expect(NOT_POISONED);
        let file = Arc::new(access.open(path)?);
        let mut state = self.lock();
        let evicted = state.make_room(self.capacity);
        let replaced = state.entries.insert(key, Entry { file: file.clone(), used, unsynced });
        if !state.has_closer {
            let files = self.clone();
            let closer = thread::Builder::new().name("file-closer".into());
            state.has_closer = closer.spawn(move || files.close_while_any_is_open()).is_ok();
        }
        drop((state, opening, evicted, replaced));
        Ok(file)
    }

    /// The descriptor that wrote to this path, if it is still open. The caller is about to sync it.
    pub(super) fn writer_to_sync(&self, path: &FilePath) -> Option<Arc<File>> {
        let mut state = self.lock();
        let entry = state.entries.get_mut(&Key(path.clone(), Access::Write))?;
        entry.unsynced = false;
        Some(entry.file.clone())
    }

    /// Closes the file, or all under the directory, that this path has just ceased to name.
    pub(super) fn forget(&self, path: &FilePath) {
        let opening = self.opening.write().expect(NOT_POISONED);
        let mut state = self.lock();
        let from_path = state.entries.range(Key(path.clone(), Access::Read)..).map(|(key, _)| key);
        let prefix = path.as_os_str().as_encoded_bytes();
        let alike =
            from_path.take_while(|key| key.0.as_os_str().as_encoded_bytes().starts_with(prefix));
        let keys: Vec<_> = alike.filter(|key| key.0.starts_with(path)).cloned().collect();
        let forgotten: Vec<_> = keys.iter().map(|key| state.entries.remove(key)).collect();
        drop((state, opening, forgotten));
    }

    fn close_while_any_is_open(&self) {
        loop {
            thread::sleep(IDLE_TIME);
            if !self.close_idle(Instant::now()) {
                return;
            }
        }
    }

    /// Says whether any file is left.
    fn close_idle(&self, now: Instant) -> bool {
        let mut state = self.lock();
        let idle = state.remove_if(|entry| entry.expiry() <= now);
        let any_left = !state.entries.is_empty();
        state.has_closer = any_left;
        drop((state, idle));
        any_left
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(NOT_POISONED)
    }
}

impl State {
    /// Evicts an eighth at a time, so that few opens pay for the search.
    fn make_room(&mut self, capacity: usize) -> Vec<Entry> {
        if self.entries.len() < capacity {
            return Vec::new();
        }
        let mut expiries: Vec<_> = self.entries.values().map(Entry::expiry).collect();
        let (_, &mut cutoff, _) = expiries.select_nth_unstable(capacity / 8);
        self.remove_if(|entry| entry.expiry() <= cutoff)
    }

    fn remove_if(&mut self, condition: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        self.entries.extract_if(.., |_, entry| condition(entry)).map(|(_, entry)| entry).collect()
    }
}

impl Entry {
    fn expiry(&self) -> Instant {
        self.used + if self.unsynced { UNSYNCED_IDLE_TIME } else { IDLE_TIME }
    }
}

impl Access {
    pub(super) fn open(self, path: &Path) -> io::Result<File> {
        let mut options = File::options();
        match self {
            Access::Read => options.read(true),
            Access::Write => options.write(true).create(true),
            #[cfg(target_os = "linux")]
            Access::Direct => {
                use std::os::unix::fs::OpenOptionsExt;
                options.write(true).custom_flags(libc::O_DIRECT | libc::O_DSYNC)
            }
            // Elsewhere `O_DSYNC` may leave the bytes in the device's own cache.
            #[cfg(not(target_os = "linux"))]
            Access::Direct => return Err(io::ErrorKind::InvalidInput.into()),
        }
        .open(path)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Weak;

    use tempfile::{TempDir, tempdir};

    use super::*;

    /// The descriptor is closed when the result has no strong count.
    fn write(files: &Arc<OpenFiles>, directory: &TempDir, name: &str, sync: bool) -> Weak<File> {
        let path = directory.path().join(name).into();
        let file = files.open(&path, Access::Write).unwrap();
        if sync {
            files.writer_to_sync(&path).unwrap();
        }
        Arc::downgrade(&file)
    }

    #[test]
    fn idle_files_are_closed_and_those_with_unsynced_writes_last() {
        let (files, directory) = (Arc::new(OpenFiles::new(8)), tempdir().unwrap());
        let synced = write(&files, &directory, "synced", true);
        let unsynced = write(&files, &directory, "unsynced", false);

        assert!(files.close_idle(Instant::now() + IDLE_TIME));
        assert_eq!((synced.strong_count(), unsynced.strong_count()), (0, 1));

        assert!(!files.close_idle(Instant::now() + UNSYNCED_IDLE_TIME));
        assert_eq!(unsynced.strong_count(), 0);
    }

    #[test]
    fn a_full_cache_keeps_its_bound_and_evicts_synced_files_first() {
        let (files, directory) = (Arc::new(OpenFiles::new(8)), tempdir().unwrap());
        let unsynced = write(&files, &directory, "unsynced", false);

        let synced: Vec<_> =
            (0..50).map(|name| write(&files, &directory, &name.to_string(), true)).collect();

        assert_eq!(unsynced.strong_count(), 1);
        assert!(synced.iter().map(Weak::strong_count).sum::<usize>() < 8);
    }
}
