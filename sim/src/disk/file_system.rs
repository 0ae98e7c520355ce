//! Files under names, on volumes of limited room.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use ottla_machine::{DirectoryEntry, DiskErrorKind, OpenFile, Space};

use super::file::{File, SECTOR_BYTES};
use super::tree::{Inode, Place, ROOT, Tree, names};
use crate::Dice;

/// The size of a volume that nobody has filled.
const VOLUME_BYTES: usize = 1 << 40;

/// An error's kind and cause.
pub(super) type Refusal = (DiskErrorKind, &'static str);

const NOT_FOUND: Refusal = (DiskErrorKind::NotFound, "no such file or directory");
const FULL: Refusal = (DiskErrorKind::Full, "no space left on device");
const LOCKED: Refusal = (DiskErrorKind::Locked, "another process holds the lock");
const IS_DIRECTORY: Refusal = (DiskErrorKind::Other, "is a directory");
const NOT_DIRECTORY: Refusal = (DiskErrorKind::Other, "not a directory");

/// Each directory under the root is a volume.
#[derive(Default)]
pub(super) struct FileSystem {
    tree: Tree,
    /// An inode that is not here is a directory.
    files: BTreeMap<Inode, File>,
    inodes_made: usize,
    /// How much our files may take of each volume that has been filled.
    limits: BTreeMap<Inode, usize>,
    /// Whether a filled volume is small, and not a large one that others have filled.
    pub(super) has_quotas: bool,
    /// An open file keeps its room after it is removed. The first inode is its volume.
    open: BTreeMap<(Inode, Inode), Weak<Inode>>,
    locked: BTreeSet<Inode>,
}

impl FileSystem {
    pub(super) fn mount(&mut self, volume: &Path) {
        self.create_directory(volume).expect("a new volume has room");
        self.tree.sync(ROOT);
    }

    pub(super) fn create_directory(&mut self, path: &Path) -> Result<(), Refusal> {
        let mut directory = ROOT;
        for name in names(path) {
            directory = match self.tree.child(directory, name) {
                Some(inode) if self.files.contains_key(&inode) => return Err(NOT_DIRECTORY),
                Some(inode) => inode,
                None if self.room(path) == 0 => return Err(FULL),
                None => self.make((directory, name.to_owned())),
            };
        }
        Ok(())
    }

    pub(super) fn list(&self, path: &Path) -> Result<Vec<DirectoryEntry>, Refusal> {
        let entries = self.tree.children(self.directory(path)?).map(|(name, inode)| {
            let file = self.files.get(&inode);
            let len = file.map_or(0, |file| file.contents().len() as u64);
            DirectoryEntry { name: name.to_owned(), is_directory: file.is_none(), len }
        });
        Ok(entries.collect())
    }

    /// Every file under a directory, in order of path.
    pub(super) fn walk(&self, path: &Path) -> Vec<PathBuf> {
        let entries = self.list(path).unwrap_or_default().into_iter();
        entries
            .flat_map(|entry| match entry.is_directory {
                true => self.walk(&path.join(entry.name)),
                false => vec![path.join(entry.name)],
            })
            .collect()
    }

    pub(super) fn file(&mut self, path: &Path) -> Result<&mut File, Refusal> {
        self.files.get_mut(&self.tree.find(path).ok_or(NOT_FOUND)?).ok_or(IS_DIRECTORY)
    }

    /// An empty file takes no room, but on a full volume its name may not fit.
    pub(super) fn create(&mut self, path: &Path, dice: &mut Dice) -> Result<&mut File, Refusal> {
        if self.tree.find(path).is_none() {
            let place = self.place(path)?;
            if self.room(path) == 0 && dice.chance(0.5) {
                return Err(FULL);
            }
            let inode = self.make(place);
            self.files.insert(inode, File::default());
        }
        self.file(path)
    }

    /// Writes as much as there is room for.
    pub(super) fn write(&mut self, path: &Path, at: usize, bytes: Bytes) -> Result<(), Refusal> {
        let fits = self.reach(path)?.saturating_sub(at).min(bytes.len());
        self.file(path)?.write(at, bytes.slice(..fits));
        if fits < bytes.len() { Err(FULL) } else { Ok(()) }
    }

    /// Allocates as much as there is room for.
    pub(super) fn allocate(&mut self, path: &Path, len: usize) -> Result<(), Refusal> {
        let fits = self.reach(path)?.min(len);
        self.file(path)?.allocate(fits);
        if fits < len { Err(FULL) } else { Ok(()) }
    }

    pub(super) fn sync(&mut self, path: &Path) -> Result<(), Refusal> {
        let inode = self.tree.find(path).ok_or(NOT_FOUND)?;
        match self.files.get_mut(&inode) {
            Some(file) => file.sync(),
            None => self.tree.sync(inode),
        }
        Ok(())
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> Result<(), Refusal> {
        let inode = self.tree.find(from).ok_or(NOT_FOUND)?;
        let place = self.place(to)?;
        if self.volume(from) != self.volume(to) {
            return Err((DiskErrorKind::Other, "invalid cross-device link"));
        }
        if let Some(replaced) = self.tree.find(to).filter(|replaced| *replaced != inode) {
            match (self.files.contains_key(&inode), self.files.contains_key(&replaced)) {
                (true, false) => return Err(IS_DIRECTORY),
                (false, true) => return Err(NOT_DIRECTORY),
                _ if self.tree.children(replaced).next().is_some() => {
                    return Err((DiskErrorKind::Other, "directory not empty"));
                }
                _ => {}
            }
        }
        self.tree.name(inode, place);
        Ok(())
    }

    pub(super) fn remove(&mut self, path: &Path) {
        for inode in self.tree.find(path).map(|top| self.tree.subtree(top)).unwrap_or_default() {
            self.tree.remove(inode);
        }
    }

    pub(super) fn lock(&mut self, path: &Path) -> Result<(), Refusal> {
        let inode = self.tree.find(path).ok_or(NOT_FOUND)?;
        if self.locked.insert(inode) { Ok(()) } else { Err(LOCKED) }
    }

    pub(super) fn open(&mut self, path: &Path) -> Result<OpenFile, Refusal> {
        let inode = self.tree.find(path).ok_or(NOT_FOUND)?;
        let shared = self.open.entry((self.volume(path), inode)).or_default();
        let handle = shared.upgrade().unwrap_or_else(|| Arc::new(inode));
        *shared = Arc::downgrade(&handle);
        Ok(OpenFile(handle))
    }

    pub(super) fn is_open(&self, path: &Path) -> bool {
        let handle =
            self.tree.find(path).and_then(|inode| self.open.get(&(self.volume(path), inode)));
        handle.is_some_and(|handle| handle.strong_count() > 0)
    }

    pub(super) fn read(&self, file: &OpenFile, range: Range<usize>) -> Option<&[u8]> {
        let inode = file.0.downcast_ref().expect("an open file comes from this disk");
        self.files[inode].contents().get(range)
    }

    pub(super) fn space(&self, path: &Path) -> Result<Space, Refusal> {
        self.tree.find(path).ok_or(NOT_FOUND)?;
        let volume = self.volume(path);
        let limit = self.limits.get(&volume).copied().unwrap_or(VOLUME_BYTES);
        let total = if self.has_quotas { limit } else { VOLUME_BYTES };
        let usable = limit.saturating_sub(self.used(volume));
        Ok(Space { total_bytes: total as u64, usable_bytes: usable as u64 })
    }

    pub(super) fn fill(&mut self, path: &Path, room_bytes: usize) {
        let volume = self.volume(path);
        self.limits.insert(volume, self.used(volume) + whole_sectors(room_bytes));
    }

    pub(super) fn make_room(&mut self) {
        self.limits.clear();
    }

    pub(super) fn is_filled(&self) -> bool {
        !self.limits.is_empty()
    }

    pub(super) fn end_process(&mut self) {
        self.locked.clear();
        self.open.clear();
    }

    pub(super) fn cut_power(&mut self, dice: &mut Dice) {
        self.tree.cut_power(dice);
        for inode in self.tree.subtree(ROOT) {
            if let Some(file) = self.files.get_mut(&inode) {
                file.cut_power(dice);
            }
        }
    }

    fn make(&mut self, place: Place) -> Inode {
        self.inodes_made += 1;
        self.tree.name(Inode(self.inodes_made), place);
        Inode(self.inodes_made)
    }

    fn directory(&self, path: &Path) -> Result<Inode, Refusal> {
        let inode = self.tree.find(path).ok_or(NOT_FOUND)?;
        if self.files.contains_key(&inode) { Err(NOT_DIRECTORY) } else { Ok(inode) }
    }

    fn place(&self, path: &Path) -> Result<Place, Refusal> {
        let (parent, name) = path.parent().zip(names(path).last()).ok_or(IS_DIRECTORY)?;
        Ok((self.directory(parent)?, name.to_owned()))
    }

    fn volume(&self, path: &Path) -> Inode {
        names(path).next().and_then(|name| self.tree.child(ROOT, name)).unwrap_or(ROOT)
    }

    /// The length to which a file can grow.
    fn reach(&mut self, path: &Path) -> Result<usize, Refusal> {
        Ok(self.room(path) + whole_sectors(self.file(path)?.allocated()))
    }

    fn room(&self, path: &Path) -> usize {
        let volume = self.volume(path);
        self.limits.get(&volume).map_or(VOLUME_BYTES, |size| size.saturating_sub(self.used(volume)))
    }

    fn used(&self, volume: Inode) -> usize {
        let open =
            self.open.iter().filter(|((on, _), file)| *on == volume && file.strong_count() > 0);
        let mut inodes: BTreeSet<_> = open.map(|((_, inode), _)| *inode).collect();
        inodes.extend(self.tree.subtree(volume));
        let files = inodes.iter().filter_map(|inode| self.files.get(inode));
        files.map(|file| whole_sectors(file.allocated())).sum()
    }
}

fn whole_sectors(bytes: usize) -> usize {
    bytes.next_multiple_of(SECTOR_BYTES)
}
