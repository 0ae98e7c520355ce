//! Liveness without a full recovery: one node's fault stays, and the rest must do without it.

use std::time::Duration;

use madsim::task::{JoinHandle, spawn_local};
use madsim::time::sleep;
use ottla_client::{ClientConfig, ProducerConfig};
use ottla_cluster::Doubt;
use tracing::info;

use super::cuts::Split;
use crate::history::Partition;
use crate::network::Cuts;
use crate::time::demand;
use crate::{Dice, Node, World, Writer};

const FOR_EVER: Duration = Duration::from_secs(1800);
const STALL: u8 = 3;

pub(super) struct Siege {
    world: World,
    pub(super) outcast: Node,
    /// The pause or the stall, if it is one of those.
    affliction: Option<JoinHandle<()>>,
    /// A node whose disk stalls is not fenced, and no logs are compared while it can be elected.
    stays_up: bool,
}

impl Siege {
    /// The quorum must be able to spare the outcast, and no other fault may touch it or the network.
    pub(super) fn lay(world: &World, outcast: Node, dice: &mut Dice) -> Siege {
        info!("node {}'s next fault stays", outcast.id());
        let (node, mut affliction) = (outcast.clone(), None);
        let kind = dice.range(0..7);
        match kind {
            0 => node.kill(),
            1 => node.cut_power(),
            2 => affliction = Some(spawn_local(async move { node.pause(FOR_EVER).await })),
            STALL => affliction = Some(spawn_local(async move { node.stall_disk(FOR_EVER).await })),
            _ => {
                let split = dice.pick(&[Split::FromPeers, Split::FromAll, Split::OneWay]);
                world.cut(split.cuts(&node, &world.nodes(), &node, dice));
            }
        }
        Siege { world: world.clone(), outcast, affliction, stays_up: kind == STALL }
    }

    /// The other nodes must be free of faults by now.
    pub(super) async fn demand_progress(&self) {
        for (topic, description) in self.world.topics() {
            for partition in (0..description.partitions).map(|index| Partition { topic, index }) {
                let what = format!("{partition:?} to do without node {}", self.outcast.id());
                demand(&what, self.write(partition)).await;
            }
        }
    }

    /// Leaves a node that is paused or stalled down.
    pub(super) async fn lift(self) {
        self.world.cut(Cuts::new());
        if let Some(affliction) = self.affliction {
            affliction.abort();
            self.outcast.kill();
            self.outcast.stall_disk(Duration::ZERO).await;
        }
    }

    /// Each try has a new client, since one that asks the outcast may never hear of a new leader.
    async fn write(&self, partition: Partition) {
        let mut core = self.world.brokers();
        core.retain(|node| node.id() != self.outcast.id());
        let timeout = Duration::from_secs(1);
        while self.is_owed(partition) {
            let bootstrap_servers = core.iter().map(|node| node.address().to_string()).collect();
            let config = ClientConfig { bootstrap_servers, ..ClientConfig::default() };
            let client = self.world.client_with(config).await;
            let config = ProducerConfig {
                delivery_timeout: timeout,
                create_topics: false,
                ..ProducerConfig::default()
            };
            let mut writer = Writer::on(&self.world, &client, config);
            if let Ok(Ok(_)) = madsim::time::timeout(2 * timeout, writer.write(partition, 0)).await
            {
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// The others have the minimum ISR among them, and one that is known to hold every committed
    /// record, or enough logs to compare.
    fn is_owed(&self, partition: Partition) -> bool {
        self.world.assigned(partition).is_some_and(|assigned| {
            let is_core = |id| id != self.outcast.id();
            let replicas = assigned.replicas.iter().filter(|id| is_core(**id)).count();
            let known = assigned.last_known.iter();
            let logs = known.filter(|(id, doubt)| is_core(**id) && **doubt < Doubt::Lost).count();
            replicas >= assigned.min_isr
                && (assigned.electable().any(is_core)
                    || (logs >= assigned.min_isr && !self.stays_up))
        })
    }
}
