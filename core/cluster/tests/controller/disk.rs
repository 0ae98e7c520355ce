//! One directory, which forgets as much as the contract allows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ottla_machine::{
    DirectoryEntry, DiskError, DiskErrorKind, DiskOp, DiskOutput, OpenFile, WriteMode,
};
use rand::rngs::StdRng;
use rand::{Rng, RngExt};

pub(crate) const DIRECTORY: &str = "/data/metadata";
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Disk {
    files: Vec<File>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_links: Vec<Link>,
    pub(crate) is_full: bool,
    /// How many syncs of files succeed before one fails.
    pub(crate) syncs_until_failure: Option<usize>,
    /// Counts waits for the disk, however many paths each names.
    pub(crate) syncs: usize,
    pub(crate) bytes_written: usize,
}

#[derive(Clone, Default, PartialEq)]
struct File {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: Vec<Range<usize>>,
}

/// A file's creation or renaming.
#[derive(Clone, PartialEq)]
struct Link {
    name: String,
    file: usize,
}

impl Disk {
    pub(crate) fn run(&mut self, op: DiskOp) -> Result<DiskOutput, DiskError> {
        match op {
            DiskOp::CreateDirectory { .. } => {}
            DiskOp::List { .. } => return Ok(DiskOutput::Entries(self.list())),
            DiskOp::Write { path, position, chunks, mode } => {
                let bytes = chunks.concat();
                let range = position as usize..position as usize + bytes.len();
                self.bytes_written += bytes.len();
                let file = self.extend(&path, range.end)?;
                file.cached[range.clone()].copy_from_slice(&bytes);
                file.dirty.push(range);
                if mode != WriteMode::Cached {
                    return self.run(DiskOp::Sync { paths: vec![path] });
                }
            }
            DiskOp::Allocate { path, len } => drop(self.extend(&path, len as usize)?),
            DiskOp::Sync { paths } => {
                self.syncs += 1;
                paths.iter().try_for_each(|path| self.sync(path))?;
            }
            DiskOp::Rename { from, to } => self.link(&to, self.names[&name_of(&from)]),
            DiskOp::Inspect { path, inspector, .. } => {
                let value = inspector(&self.files[self.names[&name_of(&path)]].cached);
                return Ok(DiskOutput::Inspected { value, file: OpenFile(Arc::new(())) });
            }
            _ => unimplemented!("the metadata store has no use for this operation"),
        }
        Ok(DiskOutput::Done)
    }

    /// Keeps, drops or garbles each unsynced sector, and keeps or undoes each unsynced name.
    pub(crate) fn cut_power(&mut self, random: &mut StdRng) {
        for link in self.unsynced_links.drain(..).filter(|_| random.random()) {
            link.apply(&mut self.durable_names);
        }
        self.names = self.durable_names.clone();
        for file in &mut self.files {
            let len = if random.random() { file.cached.len() } else { file.durable.len() };
            file.grow_durable();
            for range in file.dirty.drain(..) {
                let durable = file.durable[range.clone()].chunks_mut(SECTOR_BYTES);
                for (durable, cached) in durable.zip(file.cached[range].chunks(SECTOR_BYTES)) {
                    match random.random_range(0..4) {
                        0 => random.fill_bytes(durable),
                        1 => {}
                        _ => durable.copy_from_slice(cached),
                    }
                }
            }
            file.durable.truncate(len);
            file.cached.clone_from(&file.durable);
        }
    }

    pub(crate) fn list(&self) -> Vec<DirectoryEntry> {
        let entry = |(name, &file): (&String, &usize)| DirectoryEntry {
            name: name.clone(),
            is_directory: false,
            len: self.files[file].cached.len() as u64,
        };
        self.names.iter().map(entry).collect()
    }

    /// The bytes of the log, for a test to damage.
    pub(crate) fn log(&mut self) -> &mut Vec<u8> {
        let file = self.names[&self.log_name()];
        &mut self.files[file].cached
    }

    pub(crate) fn lose_log(&mut self) {
        self.names.remove(&self.log_name());
    }

    fn log_name(&self) -> String {
        self.names.keys().find(|name| name.starts_with("quorum-")).expect("a log").clone()
    }

    fn extend(&mut self, path: &Path, len: usize) -> Result<&mut File, DiskError> {
        if !self.names.contains_key(&name_of(path)) {
            self.files.push(File::default());
            self.link(path, self.files.len() - 1);
        }
        let file = &mut self.files[self.names[&name_of(path)]];
        if len > file.cached.len() && self.is_full {
            return Err(DiskError { kind: DiskErrorKind::Full, message: "no space".into() });
        }
        file.cached.extend_from_slice(&vec![0; len.saturating_sub(file.cached.len())]);
        Ok(file)
    }

    fn link(&mut self, path: &Path, file: usize) {
        let link = Link { name: name_of(path), file };
        link.apply(&mut self.names);
        self.unsynced_links.push(link);
    }

    fn sync(&mut self, path: &Path) -> Result<(), DiskError> {
        if path == Path::new(DIRECTORY) {
            self.unsynced_links.clear();
            self.durable_names = self.names.clone();
        } else if path.starts_with(DIRECTORY) {
            let file = &mut self.files[self.names[&name_of(path)]];
            // As in Linux, the pages are clean afterwards whether or not they were written.
            let dirty = std::mem::take(&mut file.dirty);
            let fails = self.syncs_until_failure == Some(0);
            self.syncs_until_failure = self.syncs_until_failure.and_then(|n| n.checked_sub(1));
            if fails {
                return Err(DiskError { kind: DiskErrorKind::Other, message: "I/O error".into() });
            }
            file.grow_durable();
            for range in dirty {
                file.durable[range.clone()].copy_from_slice(&file.cached[range]);
            }
        }
        Ok(())
    }
}

impl File {
    fn grow_durable(&mut self) {
        self.durable.extend_from_slice(&vec![0; self.cached.len() - self.durable.len()]);
    }
}

impl Link {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        names.retain(|_, file| *file != self.file);
        names.insert(self.name.clone(), self.file);
    }
}

fn name_of(path: &Path) -> String {
    path.strip_prefix(DIRECTORY).expect("the store stays in its directory").display().to_string()
}
