//! What a shard holds at this moment, for the simulator to check its invariants against.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use ottla_cluster::{Image, Member, QuorumView};
use ottla_replication::ReplicaView;

use crate::Shard;
use crate::broker::Broker;

/// Each is set when the shard has got that far. The shard's first flow owns this.
#[derive(Default)]
pub(crate) struct Parts {
    pub(crate) member: OnceCell<Member>,
    pub(crate) broker: OnceCell<Rc<Broker>>,
}

impl Shard {
    /// A data shard's replicas, in order. It has none until its logs are recovered.
    pub fn replicas(&self) -> Vec<ReplicaView> {
        let replicas =
            self.parts.upgrade().and_then(|it| Some(it.broker.get()?.partitions.replicas.all()));
        replicas.iter().flatten().map(|replica| replica.view()).collect()
    }

    /// The committed metadata as far as the control shard knows it, and its place in the quorum.
    pub fn quorum(&self) -> Option<(Arc<Image>, QuorumView)> {
        let parts = self.parts.upgrade()?;
        self.executor.enter(|| parts.member.get()?.view())
    }
}
