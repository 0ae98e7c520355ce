//! How each [`Theme`] is played in a cluster, while the other faults go on.

use std::time::Duration;

use madsim::time::{sleep, timeout};
use ottla_client::Election;
use ottla_cluster::LogReport;

use super::ClusterNemesis;
use crate::faults::cuts::Split;
use crate::faults::siege::Siege;
use crate::faults::{ballast, harms, salvage};
use crate::history::Partition;
use crate::network::Cuts;
use crate::theme::Theme;
use crate::time::{demand, pause, until};
use crate::workload::FIRST_TOPIC;
use crate::{Dice, Node, Operator, Status};

/// How long a theme waits for each thing that it needs. Other faults may keep that from it.
const PATIENCE: Duration = Duration::from_secs(3);

const PARTITION: Partition = Partition { topic: FIRST_TOPIC, index: 0 };

impl ClusterNemesis {
    /// Only a siege outlasts this.
    pub(super) async fn play(&self, theme: Theme, dice: &mut Dice) -> Option<Siege> {
        wait_for(|| self.world.nodes().iter().all(Node::has_served)).await?;
        sleep(dice.millis(512..=2000)).await;
        match theme {
            Theme::Ballast => self.overload_metadata(dice).await,
            Theme::Salvage => _ = self.salvage(dice).await,
            Theme::Stranding => _ = self.strand(dice).await,
            Theme::Rebuild => self.rebuild_quorum(dice).await,
            Theme::Siege => return self.besiege(dice).await,
            Theme::Surge => unreachable!("only a lone node meets a surge"),
        }
        None
    }

    async fn overload_metadata(&self, dice: &mut Dice) {
        let node = self.aim(dice);
        let held = self.hold(Some(node.id())).await;
        let creations = ballast::load(&self.world, &node, dice).await;
        if dice.chance(0.5) {
            node.kill();
            self.world.start(&node);
        }
        sleep(self.outage(dice)).await;
        node.disk().make_room();
        drop(held);
        demand("room to let topics be created", creations).await.expect("nothing cancels it");
    }

    /// The partition then gains replicas, which copy the gap.
    async fn salvage(&self, dice: &mut Dice) -> Option<()> {
        let node = self.world.node(self.world.assigned(PARTITION)?.replicas[0]);
        let held = self.hold(Some(node.id())).await;
        wait_for(|| self.world.replica(&node, PARTITION).is_some()).await?;
        let is_maimed = salvage::maim(&self.world, &node, PARTITION, dice).await;
        self.start(&node, dice).await;
        drop(held);
        // A replica with peers would give up all that follows its gap.
        wait_for(|| is_maimed && !node.accepts_loss()).await?;
        let mut target = Vec::from_iter(self.world.brokers().iter().map(Node::id));
        dice.shuffle(&mut target);
        target.truncate(dice.range(2..=3));
        Operator::new(&self.world).reassign(PARTITION, Some(&target)).await.ok()
    }

    async fn strand(&self, dice: &mut Dice) -> Option<()> {
        let (world, _network) = (&self.world, self.hold(None).await);
        let isr = || world.assigned(PARTITION).map(|it| it.isr).unwrap_or_default();
        wait_for(|| isr().len() == 2).await?;
        let leader = world.node(world.assigned(PARTITION)?.leader?);
        let follower = world.node(isr().into_iter().find(|id| *id != leader.id())?);
        let _held = (self.hold(Some(leader.id())).await, self.hold(Some(follower.id())).await);
        world.cut(Split::FromPeers.cuts(&follower, &world.nodes(), &leader, dice));
        let committed = |node| Some(world.replica(node, PARTITION)?.high_watermark);
        let end = |node| Some(world.replica(node, PARTITION)?.end);
        if wait_for(|| committed(&leader) > end(&follower)).await.is_some()
            && let Some(before) = committed(&leader)
        {
            let operator = Operator::new(world);
            _ = timeout(PATIENCE, operator.delete_records(PARTITION, before)).await;
            leader.kill();
        }
        world.cut(Cuts::new());
        wait_for(|| isr().contains(&follower.id())).await;
        self.start(&leader, dice).await;
        Some(())
    }

    /// As `docs/cluster.md` says. Every node is surveyed, so the best one has every committed
    /// change, and nothing may be lost.
    async fn rebuild_quorum(&self, dice: &mut Dice) {
        let (mut nodes, mut held) = (self.world.nodes(), vec![self.hold(None).await]);
        for node in &nodes {
            held.push(self.hold(Some(node.id())).await);
        }
        dice.shuffle(&mut nodes);
        for node in &nodes {
            harms::calm(node);
            dice.pick(&self.plan.endings).befall(node, dice).await;
            pause(dice.millis(0..=500)).await;
        }
        let survivor = nodes.iter().max_by_key(|node| node.survey_quorum());
        let survivor = survivor.expect("a cluster has nodes");
        while !survivor.rebuild_quorum(dice.range(1..60)) {
            survivor.cut_power();
        }
        let others = Vec::from_iter(nodes.iter().filter(|node| node.id() != survivor.id()));
        self.start(survivor, dice).await;
        for node in others {
            pause(dice.millis(0..=500)).await;
            node.remove_metadata();
            node.join(survivor);
            self.start(node, dice).await;
        }
    }

    /// A rebuilt quorum trusts no replica, so a partition waits for a damaged one to be mended. The
    /// operator has the best of the others elected instead, and still nothing may be lost.
    pub(super) async fn give_up_on_damaged_logs(&self) {
        let world = &self.world;
        let stuck = || {
            let mut partitions = world.topics().into_iter().flat_map(|(topic, description)| {
                (0..description.partitions).map(move |index| Partition { topic, index })
            });
            let waits = |state: ottla_cluster::Partition| {
                state.reports.len() == state.replicas.len()
                    && state.reports.values().any(|report| *report == LogReport::Damaged)
            };
            // A restart may mend a log, and what its node last said stands until it is back.
            let are_all_back = world.nodes().iter().all(|node| node.status() == Status::Serving);
            partitions.find(|it| are_all_back && world.assigned(*it).is_some_and(waits))
        };
        loop {
            until(|| stuck().is_some() || world.witness().ailment().is_none()).await;
            let Some(partition) = stuck() else { return };
            _ = Operator::new(world).elect(partition, Election::Unclean).await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn besiege(&self, dice: &mut Dice) -> Option<Siege> {
        let node = self.aim(dice);
        let held = (self.hold(None).await, self.hold(Some(node.id())).await);
        let may_vote = node.shape().membership.is_some_and(|it| it.is_controller);
        wait_for(|| !may_vote || self.world.witness().can_spare_a_voter()).await?;
        self.besieged.replace(Some(node.id()));
        drop(held);
        Some(Siege::lay(&self.world, node, dice))
    }
}

async fn wait_for(condition: impl FnMut() -> bool) -> Option<()> {
    timeout(PATIENCE, until(condition)).await.ok()
}
