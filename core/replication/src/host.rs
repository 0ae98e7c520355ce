//! What one shard's replicas share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ottla_cluster::Image;
use ottla_config::NodeConfig;
use ottla_machine::sync::Signal;
use ottla_machine::{Io, ShardId};
use ottla_wire::{BrokerId, PartitionId, RunId};

use crate::throttle::Throttle;
use crate::uplink::Uplinks;

pub(crate) struct Host {
    pub(crate) io: Io,
    pub(crate) id: BrokerId,
    pub(crate) run: RunId,
    pub(crate) memory_bytes: usize,
    pub(crate) stall_limit: Duration,
    pub(crate) image: RefCell<Arc<Image>>,
    pub(crate) is_stopping: Cell<bool>,
    /// No controller has answered this node for a session, so it may have been deposed unawares.
    pub(crate) is_out_of_touch: Cell<bool>,
    /// The broker at the other end of each open link to a follower.
    pub(crate) downlinks: RefCell<Vec<BrokerId>>,
    pub(crate) uplinks: Uplinks,
    pub(crate) throttle: Throttle,
    pub(crate) roles_changed: Signal,
    /// The replicas that may have something to tell the controller.
    pub(crate) reporting: RefCell<BTreeSet<PartitionId>>,
    pub(crate) has_reports: Signal,
}

impl Host {
    pub(crate) fn new(io: &Io, node: &NodeConfig, run: RunId, image: Arc<Image>) -> Host {
        Host {
            io: io.clone(),
            id: node.node_id,
            run,
            memory_bytes: node.memory_bytes / node.shards,
            stall_limit: node.cluster.stall_limit(),
            image: RefCell::new(image),
            is_stopping: Cell::new(false),
            is_out_of_touch: Cell::new(false),
            downlinks: RefCell::default(),
            uplinks: Uplinks::new(node.cluster.session_timeout),
            throttle: Throttle::new(node.shards),
            roles_changed: Signal::default(),
            reporting: RefCell::default(),
            has_reports: Signal::default(),
        }
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// Until the image names this run, its roles are those of an earlier one.
    pub(crate) fn has_roles(&self) -> bool {
        let is_registered = self.image().broker(self.id).is_some_and(|own| own.run == self.run);
        is_registered && !self.is_stopping.get()
    }

    pub(crate) fn ask_for_report(&self, partition: PartitionId) {
        self.reporting.borrow_mut().insert(partition);
        self.has_reports.notify();
    }
}

/// A topic's partitions go round a broker's data shards. That goes by its name and not its id, so
/// that one shard sees both the removal of a folder and the creation of the next of that name.
/// Followers reckon it for their leaders, so it is part of the protocol between nodes.
pub fn owner(shards: usize, topic_name: &str, index: i32) -> ShardId {
    ShardId(1 + (crc32c::crc32c(topic_name.as_bytes()) as usize + index as usize) % shards)
}
