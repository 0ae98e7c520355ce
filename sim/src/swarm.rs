//! The story that every seed tells: draw a shape, do harm under load, heal, and read it all back.

use std::time::Duration;

use madsim::task::spawn_local;
use ottla_client::ProducerConfig;
use tracing::info;

use crate::faults::{ClusterNemesis, LoneNemesis};
use crate::history::Partition;
use crate::theme::Theme;
use crate::time::{demand, demand_none};
use crate::workload::{Workload, audit_table};
use crate::{Dice, Membership, Node, Operator, Shape, World, Writer};

/// The seed draws the number of nodes too, unless it is given.
pub async fn swarm(world: World, nodes: Option<usize>) {
    let mut dice = world.dice();
    let nodes = nodes.unwrap_or(dice.pick(&[1, 1, 3, 3, 3, 5]));
    let theme = Theme::draw(nodes, &mut dice);
    info!("the theme is {theme:?}");
    match nodes {
        1 => harm_lone_node(world, theme, dice).await,
        nodes => harm_cluster(world, nodes, theme, dice).await,
    }
}

async fn harm_lone_node(world: World, theme: Option<Theme>, mut dice: Dice) {
    let node = world.add_node(Shape::draw(&mut dice).suit(theme));
    let workload = spawn_local(Workload::new(&world, false, theme).run());

    let mut nemesis = LoneNemesis::new(&world, theme);
    nemesis.rage(Duration::from_millis(dice.range(2000..6000))).await;
    nemesis.heal().await;
    demand("every client to make progress", workload).await.expect("nothing cancels the workload");

    // Without this, the last records would be read from memory and never from the medium.
    if dice.chance(0.5) {
        node.cut_power();
        world.start(&node);
    }
    audit_table(&world).await;
    Operator::new(&world).settle().await;
    node.stop().await;
}

async fn harm_cluster(world: World, nodes: usize, theme: Option<Theme>, mut dice: Dice) {
    let memberships = Membership::draw_cluster(nodes, &mut dice);
    let (timing, damages) = (memberships[0].timing, theme.is_none() && dice.chance(0.5));
    let add = |membership| world.add_node(Shape::draw_member(membership, &mut dice).suit(theme));
    let nodes = Vec::from_iter(memberships.into_iter().map(add));
    let workload = spawn_local(Workload::new(&world, damages, theme).run());

    let nemesis = ClusterNemesis::new(&world, timing, damages, theme);
    nemesis.rage(Duration::from_millis(dice.range(3000..7000))).await;
    nemesis.heal().await;
    demand_none("the cluster to be whole", || world.witness().ailment()).await;
    demand("every client to make progress", workload).await.expect("nothing cancels the workload");
    demand("every partition to take a write", write_everywhere(&world)).await;

    if dice.chance(0.3) {
        nodes.iter().for_each(Node::cut_power);
        nodes.iter().for_each(|node| world.start(node));
    }
    world.at_rest().await;
    audit_table(&world).await;
    Operator::new(&world).settle().await;
    for node in nodes {
        node.stop().await;
    }
}

async fn write_everywhere(world: &World) {
    let config = ProducerConfig { create_topics: false, ..ProducerConfig::default() };
    let mut writer = Writer::connect(world, config).await;
    for (topic, description) in world.topics() {
        for index in 0..description.partitions {
            writer.insist(Partition { topic, index }).await;
        }
    }
}
