//! What a scenario may look at, to make sure that its situation has arisen.

use std::sync::Arc;

use madsim::time::sleep;
use ottla_cluster::{Image, QuorumView};
use ottla_replication::ReplicaView;

use crate::history::Partition;
use crate::time::demand_none;
use crate::{Node, Weather, World, trace};

impl World {
    /// The committed metadata, as far as any node knows it.
    pub fn image(&self) -> Arc<Image> {
        self.witness().image()
    }

    /// As that metadata has it.
    pub(crate) fn assigned(&self, partition: Partition) -> Option<ottla_cluster::Partition> {
        self.image()
            .topic(&partition.topic.name())?
            .partitions
            .get(partition.index as usize)
            .cloned()
    }

    /// The leader of the quorum's latest term that had one. It may have ended since.
    pub fn controller(&self) -> Option<Node> {
        self.witness().controller().map(|id| self.node(id))
    }

    /// As a running node has it.
    pub fn metadata_on(&self, node: &Node) -> Option<(Arc<Image>, QuorumView)> {
        self.witness().metadata_on(node.id())
    }

    /// As a running node has it.
    pub fn replica(&self, node: &Node, partition: Partition) -> Option<ReplicaView> {
        self.witness().replica(node.id(), partition)
    }

    /// How often the `probe!` of this name has been reached so far, on any node.
    pub fn times_reached(&self, probe: &str) -> u64 {
        trace::times_reached(probe)
    }

    /// Waits until a cluster that nobody writes to is whole, and alike on every node.
    pub async fn at_rest(&self) {
        demand_none("the cluster to come to rest", || self.witness().unrest()).await;
        // Data shards get an image a little after their control shard.
        sleep(4 * Weather::MAX_DELAY).await;
    }
}
