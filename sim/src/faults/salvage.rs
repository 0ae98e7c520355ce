//! Harm beyond the promise: a partition's only replica loses records, and the operator accepts it.

use ottla_wire::BatchHeader;

use crate::history::Partition;
use crate::{Dice, Node, Status, World};

/// Stops the node, and cuts one of the partition's segments short or removes it. Says whether it
/// did, in which case the node is to start with `--accept-loss`.
///
/// Only after a clean stop does the node know how far the log went, and so use no offset twice.
pub(super) async fn maim(
    world: &World,
    node: &Node,
    partition: Partition,
    dice: &mut Dice,
) -> bool {
    node.disk().make_room();
    let is_sound = world.replica(node, partition).is_some_and(|replica| !replica.is_broken);
    if !is_sound || node.status() != Status::Serving {
        return false;
    }
    let is_clean = node.stop_cleanly().await;
    let mut segments = node.segments(partition);
    let mut disk = node.disk();
    segments.retain(|path| disk.len_at_rest(path) > 0);
    drop(disk);
    if segments.is_empty() || !is_clean {
        return false;
    }
    let path = dice.pick(&segments);
    let bytes = node.disk().contents(&path).expect("it was just listed").to_vec();
    let within = dice.range(0..bytes.len());
    let kept = dice.pick(&[0, within]);
    let (mut position, mut lost) = (0, Vec::new());
    while position < bytes.len() {
        let header = BatchHeader::parse_checked(&bytes[position..]).expect("nothing has rotted");
        position += header.len;
        lost.extend((position > kept).then_some(header));
    }
    match kept {
        0 => node.disk().remove(&path),
        _ => node.disk().shorten(&path, kept),
    }
    world.accept_loss(node, partition, lost[0].base_offset..lost[lost.len() - 1].next_offset());
    true
}
