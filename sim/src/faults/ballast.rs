//! Makes the metadata larger than the room that its log keeps, on a full disk.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use madsim::task::{JoinHandle, spawn_local};
use madsim::time::{sleep, timeout};

use crate::history::{Description, Topic};
use crate::time::until;
use crate::workload::THROTTLED;
use crate::{Dice, Node, Operator, World};

/// The settings of each take 60 KB.
const HEAVY: Range<u16> = 100..120;

/// These come last, and have many partitions, which take more room in a snapshot than in the log.
const WIDE: Range<u16> = 120..123;

/// Creates topics that nobody uses, and returns after a while. Some may still be waiting for room.
pub(super) async fn load(world: &World, node: &Node, dice: &mut Dice) -> JoinHandle<()> {
    node.disk().fill(&node.shape().metadata_directory(), 0);
    let replicas =
        Vec::from_iter((0..1500).map(|index| format!("{}:1000000", 1_000_000_000 + index)));
    let settings = THROTTLED.map(|name| (name.to_owned(), replicas.join(",")));
    let heavy = Description { partitions: 1, settings: settings.into() };
    let wide = Description { partitions: 24, ..Description::default() };
    let longest_delay_ms = dice.pick(&[100, 1000]);
    let creations =
        Vec::from_iter(HEAVY.chain(WIDE.filter(|_| !world.is_cluster())).map(|number| {
            let (description, delays_ms) = match WIDE.contains(&number) {
                true => (wide.clone(), 900..1400),
                false => (heavy.clone(), 0..longest_delay_ms),
            };
            let (operator, delay) =
                (Operator::new(world), Duration::from_millis(dice.range(delays_ms)));
            async move {
                sleep(delay).await;
                let topic = Topic { number, generation: 0 };
                operator.create_replicated(topic, description, Some(1)).await;
            }
        }));
    let creations = spawn_local(async move { _ = join_all(creations).await });
    _ = timeout(Duration::from_millis(1500), until(|| creations.is_finished())).await;
    creations
}
