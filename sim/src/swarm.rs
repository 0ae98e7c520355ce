//! The story that every seed tells: draw a shape, do harm under load, heal, and read it all back.

use std::time::Duration;

use madsim::task::spawn_local;

use crate::faults::Nemesis;
use crate::time::demand;
use crate::workload::Workload;
use crate::{Operator, Shape, World};

pub async fn swarm(world: World) {
    let mut dice = world.dice();
    let node = world.add_node(Shape::draw(&mut dice));
    let workload = spawn_local(Workload::new(&world).run());

    let mut nemesis = Nemesis::new(&world);
    nemesis.rage(Duration::from_millis(dice.range(2000..6000))).await;
    nemesis.heal().await;
    demand("every client to make progress", workload).await.expect("nothing cancels the workload");

    // Without this, the last records would be read from memory and never from the medium.
    if dice.chance(0.5) {
        node.cut_power();
        world.start(&node);
    }
    Operator::new(&world).settle().await;
    node.stop().await;
}
