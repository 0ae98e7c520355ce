//! Names: which directory holds what, now and after a power cut.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use crate::Dice;

/// A file or directory, whatever its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Inode(pub(super) usize);

pub(super) const ROOT: Inode = Inode(0);

/// A directory, and a name in it.
pub(super) type Place = (Inode, String);

#[derive(Default)]
pub(super) struct Tree {
    current: Names,
    durable: Names,
    /// Oldest first.
    unsynced: Vec<Move>,
}

/// A creation, a rename or a removal. Each is atomic.
struct Move {
    inode: Inode,
    to: Option<Place>,
    /// The directory whose sync makes this durable.
    holder: Inode,
}

#[derive(Clone, Default)]
struct Names {
    entries: BTreeMap<Inode, BTreeMap<String, Inode>>,
    places: BTreeMap<Inode, Place>,
}

impl Tree {
    pub(super) fn find(&self, path: &Path) -> Option<Inode> {
        names(path).try_fold(ROOT, |directory, name| self.child(directory, name))
    }

    pub(super) fn child(&self, directory: Inode, name: &str) -> Option<Inode> {
        self.current.entries.get(&directory)?.get(name).copied()
    }

    pub(super) fn children(&self, directory: Inode) -> impl Iterator<Item = (&str, Inode)> {
        let entries = self.current.entries.get(&directory).into_iter().flatten();
        entries.map(|(name, inode)| (name.as_str(), *inode))
    }

    /// An inode and all that is under it, each directory after its contents.
    pub(super) fn subtree(&self, top: Inode) -> Vec<Inode> {
        self.children(top).flat_map(|(_, child)| self.subtree(child)).chain([top]).collect()
    }

    /// Gives an inode its first name or a new one, replacing whatever had that name.
    pub(super) fn name(&mut self, inode: Inode, place: Place) {
        self.change(Move { inode, holder: place.0, to: Some(place) });
    }

    pub(super) fn remove(&mut self, inode: Inode) {
        self.change(Move { inode, holder: self.current.places[&inode].0, to: None });
    }

    pub(super) fn sync(&mut self, directory: Inode) {
        for change in std::mem::take(&mut self.unsynced) {
            if change.holder == directory {
                self.durable.apply(&change);
                self.unsynced.retain(|earlier| earlier.inode != change.inode);
            } else {
                self.unsynced.push(change);
            }
        }
    }

    /// Keeps any subset of the unsynced changes.
    pub(super) fn cut_power(&mut self, dice: &mut Dice) {
        let kept = dice.pick(&[0.0, 0.5, 0.5, 0.9]);
        for change in self.unsynced.drain(..).filter(|_| dice.chance(kept)) {
            self.durable.apply(&change);
        }
        self.current = self.durable.clone();
    }

    fn change(&mut self, change: Move) {
        self.current.apply(&change);
        self.unsynced.push(change);
    }
}

impl Names {
    fn apply(&mut self, change: &Move) {
        if let Some((directory, name)) = self.places.remove(&change.inode) {
            self.entries.entry(directory).or_default().remove(&name);
        }
        if let Some((directory, name)) = &change.to {
            let entries = self.entries.entry(*directory).or_default();
            if let Some(replaced) = entries.insert(name.clone(), change.inode) {
                self.places.remove(&replaced);
            }
            self.places.insert(change.inode, (*directory, name.clone()));
        }
    }
}

pub(super) fn names(path: &Path) -> impl Iterator<Item = &str> {
    path.components().filter_map(move |component| match component {
        Component::Normal(name) => Some(name.to_str().expect("the core's paths are text")),
        Component::RootDir | Component::CurDir => None,
        _ => panic!("the core left its directories through {path:?}"),
    })
}
