//! What can be done to one node, whether or not it has peers.

use std::path::PathBuf;

use crate::{Dice, Node, Weather};

/// Less than `producer.id.expiration.ms`, past which a node may rightly forget a producer.
const MAX_CLOCK_SKEW_MS: u64 = 3 * 3600 * 1000;

#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Stop,
    Kill,
    PowerCut,
}

impl Ending {
    pub(super) fn draw_some(dice: &mut Dice) -> Vec<Ending> {
        let mut endings = vec![Ending::Stop, Ending::Kill, Ending::PowerCut, Ending::PowerCut];
        dice.shuffle(&mut endings);
        endings.truncate(dice.range(1..=4));
        endings
    }

    /// A crash may come in the middle of a shutdown.
    pub(super) async fn befall(self, node: &Node, dice: &mut Dice) {
        if !matches!(self, Ending::Stop) && dice.chance(0.15) {
            node.ask_to_stop();
            node.disk_changes(dice.scale(1..=30)).await;
        }
        match self {
            Ending::Stop => node.stop().await,
            Ending::Kill => node.kill(),
            Ending::PowerCut => node.cut_power(),
        }
    }
}

/// A seed has only some kinds of fault, because one kind can undo the state that another needs.
pub(super) fn draw_some<T: Copy>(kinds: &[(T, f64)], dice: &mut Dice) -> Vec<T> {
    kinds.iter().filter_map(|(kind, odds)| dice.chance(*odds).then_some(*kind)).collect()
}

pub(super) fn jump_clock(node: &Node, dice: &mut Dice) {
    let skew_ms = dice.scale(100..=MAX_CLOCK_SKEW_MS) as i64;
    node.skew_clock(dice.pick(&[-skew_ms, 0, skew_ms]));
}

/// Must do no harm, since an index can be done without.
pub(super) fn rot_indexes(node: &Node, dice: &mut Dice) {
    let mut disk = node.disk();
    let is_index =
        |path: &PathBuf| path.extension().is_some_and(|end| end == "index" || end == "timeindex");
    for path in disk.paths().into_iter().filter(is_index) {
        let len = disk.contents(&path).map_or(0, <[u8]>::len);
        if len > 0 && dice.chance(0.1) {
            disk.flip_bit(&path, dice.range(0..len));
        }
    }
}

pub(super) fn fill_disk(node: &Node, dice: &mut Dice) {
    let volume = dice.pick(&node.shape().volumes());
    let room_bytes = dice.scale(256..=32 << 10) as usize;
    node.disk().fill(&volume, dice.pick(&[0, room_bytes, room_bytes]));
}

/// Ends the troubles that need no restart.
pub(super) fn calm(node: &Node) {
    node.set_weather(Weather::CALM);
    node.skew_clock(0);
    node.disk().make_room();
    node.disk().spare();
}
