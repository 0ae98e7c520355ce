//! How far a cluster is from having got over its faults.

use ottla_cluster::QuorumView;
use ottla_wire::BrokerId;

use super::{State, Witness};

impl Witness {
    /// What keeps the cluster from being whole: every node serving and in the quorum, and every
    /// replica in sync.
    pub(crate) fn ailment(&self) -> Option<String> {
        let state = self.0.lock();
        let ailing = state.nodes.keys().find_map(|node| state.ailment_of(*node));
        ailing.or_else(|| {
            state.ledgers.values().filter(|ledger| !ledger.is_deleted).find_map(|ledger| {
                let (name, assigned, views) = (ledger.name, &ledger.assigned, &ledger.views);
                let is_sound = |replica| views.get(replica).is_some_and(|view| !view.is_broken);
                let is_whole = assigned.reassignment.is_none()
                    && assigned.isr.len() == assigned.replicas.len()
                    && assigned.isr.iter().all(is_sound)
                    && ledger.offices.latest() == Some(assigned.leader_epoch);
                (!is_whole).then(|| format!("{name:?} is {assigned:?}, with {views:?}"))
            })
        })
    }

    /// What keeps a cluster that nobody writes to from being whole, and alike on every node.
    pub(crate) fn unrest(&self) -> Option<String> {
        let lagging = || {
            let state = self.0.lock();
            let ledgers = state.ledgers.values().filter(|ledger| !ledger.is_deleted);
            let mut views = ledgers.flat_map(|it| it.views.iter().map(|view| (it.name, view)));
            let (name, (node, view)) = views.find(|(_, (_, it))| it.high_watermark < it.end)?;
            Some(format!("{name:?} has records that are not committed on node {node}: {view:?}"))
        };
        self.ailment().or_else(|| self.laggard(self.image().version())).or_else(lagging)
    }

    /// A running node that lacks this version, or still has a replica of a deleted topic.
    pub(crate) fn laggard(&self, version: u64) -> Option<String> {
        let state = self.0.lock();
        let behind = state.metadata.views.iter().find(|(_, (image, _))| image.version() < version);
        let behind = behind.map(|(node, _)| format!("node {node} lacks version {version}"));
        behind.or_else(|| {
            let kept = state.ledgers.values().find(|it| it.is_deleted && !it.views.is_empty())?;
            Some(format!("{:?} is deleted, and is still {:?}", kept.name, kept.views))
        })
    }

    /// Whether the quorum has three voters or more, and no change of them is in flight.
    pub(crate) fn can_spare_a_voter(&self) -> bool {
        let metadata = &self.0.lock().metadata;
        metadata.controller().and_then(|id| metadata.views.get(&id)).is_some_and(|(_, view)| {
            let voters = Vec::from_iter(view.members.iter().filter(|member| member.is_voter));
            voters.len() >= 3 && voters.iter().all(|voter| voter.log_end == Some(view.committed))
        })
    }

    /// Whether the cluster promises to outlive the loss of all that this node holds.
    pub(crate) fn can_spare(&self, node: BrokerId) -> bool {
        let is_spare = |view: &QuorumView| {
            let voters = Vec::from_iter(view.members.iter().filter(|member| member.is_voter));
            voters.len() >= 3 || voters.iter().all(|voter| voter.node != node)
        };
        self.ailment().is_none() && {
            let metadata = &self.0.lock().metadata;
            metadata.newest.partitions().all(|(_, partition)| partition.min_isr >= 2)
                && metadata.views.values().all(|(_, view)| is_spare(view))
        }
    }
}

impl State {
    fn ailment_of(&self, node: BrokerId) -> Option<String> {
        let shown = self.metadata.views.get(&node).filter(|_| self.serving.contains(&node));
        let Some((_, view)) = shown else { return Some(format!("node {node} does not serve")) };
        if self.nodes[&node] && !self.metadata.newest.is_active(node) {
            return Some(format!("broker {node} is {:?}", self.metadata.newest.broker(node)));
        }
        let is_seated = view.members.len() == self.nodes.len()
            && view.leader.is_some()
            && view.members.iter().all(|member| !self.metadata.wiped.contains(&member.disk));
        (!is_seated).then(|| format!("node {node} sees {view:?}"))
    }
}
