//! Keeps harm to synced data within the promise: one node's copies at a time.

use std::path::PathBuf;

use crate::{Dice, Node, World};

#[derive(Default)]
pub(super) struct Damage {
    /// Whether a fault that does damage is under way.
    is_claimed: bool,
    /// The bits that have been flipped, which nobody may have noticed yet.
    flips: Vec<Flip>,
}

struct Flip {
    node: Node,
    path: PathBuf,
    position: usize,
    rotten: u8,
}

impl Damage {
    /// Says whether the node may be damaged now. If so, no other may until it is mended.
    pub(super) fn claim(&mut self, world: &World, node: &Node) -> bool {
        let may = !self.is_claimed
            && world.witness().can_spare(node.id())
            && self.flips.iter().all(|flip| flip.node.id() == node.id() || flip.is_gone());
        self.is_claimed |= may;
        may
    }

    pub(super) fn release(&mut self) {
        self.is_claimed = false;
    }

    /// Bytes that rot between their check and their sending are beyond any broker, so a file that
    /// is open is spared.
    pub(super) fn rot_segments(&mut self, node: &Node, dice: &mut Dice) {
        let mut disk = node.disk();
        let mut paths = disk.paths();
        paths.retain(|path| path.extension().is_some_and(|end| end == "log"));
        // A flip is tracked by its path, which a future folder is about to change.
        paths.retain(|path| !path.to_string_lossy().contains(".future/"));
        paths.retain(|path| disk.len_at_rest(path) > 0);
        dice.shuffle(&mut paths);
        for path in paths.into_iter().take(dice.range(1..=3)) {
            let position = dice.range(0..disk.len_at_rest(&path));
            disk.flip_bit(&path, position);
            let rotten = disk.contents(&path).expect("it was just listed")[position];
            self.flips.push(Flip { node: node.clone(), path, position, rotten });
        }
    }
}

impl Flip {
    fn is_gone(&self) -> bool {
        let mut disk = self.node.disk();
        disk.contents(&self.path).and_then(|bytes| bytes.get(self.position)) != Some(&self.rotten)
    }
}
