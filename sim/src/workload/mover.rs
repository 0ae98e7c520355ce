//! An operator who keeps moving replicas between the data directories of their brokers.

use std::time::Duration;

use madsim::time::sleep;
use ottla_client::{Resource, SettingChange};
use tracing::info;

use super::reader::address;
use crate::history::Partition;
use crate::{Dice, Node, Shape, World};

const THROTTLE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

/// Ends once the faults are over, and every move has ended too.
pub(super) async fn keep_moving(world: World) {
    let (mut dice, mut brokers) = (world.dice(), world.brokers());
    brokers.retain(|node| node.shape().log_dirs > 1);
    if brokers.is_empty() || dice.chance(0.3) {
        return;
    }
    let longest_pause = dice.pick(&[20, 100, 500]);
    while !world.is_healed() {
        sleep(dice.millis(1..=longest_pause)).await;
        let node = dice.pick(&brokers);
        if dice.chance(0.05) {
            throttle(&world, &node, &mut dice).await;
        } else {
            move_any(&world, &node, &mut dice).await;
        }
    }
    let admin = world.client().await.admin();
    for node in brokers {
        while !(admin.describe_log_dirs(node.id()).await)
            .is_ok_and(|stored| stored.iter().all(|replica| replica.future_lag.is_none()))
        {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// The replica may be elsewhere, on its way, or in that directory already.
async fn move_any(world: &World, node: &Node, dice: &mut Dice) {
    let topics = Vec::from_iter(world.topics());
    if topics.is_empty() {
        return;
    }
    let (topic, description) = dice.pick(&topics);
    let partition = Partition { topic, index: dice.range(0..=description.partitions) };
    let log_dir = Shape::directory(dice.range(0..node.shape().log_dirs));
    info!("moves {partition:?} to {log_dir} on node {}", node.id());
    let admin = world.client_retrying(0).await.admin();
    _ = admin.alter_log_dir(node.id(), &address(partition), &log_dir).await;
}

async fn throttle(world: &World, node: &Node, dice: &mut Dice) {
    let change = match dice.chance(0.5) {
        true => {
            SettingChange::Set(THROTTLE.to_owned(), dice.scale(256 << 10..=4 << 20).to_string())
        }
        false => SettingChange::Delete(THROTTLE.to_owned()),
    };
    info!("asks node {} for {change:?}", node.id());
    let admin = world.client_retrying(0).await.admin();
    _ = admin.alter_settings(&Resource::Broker(node.id()), &[change]).await;
}
