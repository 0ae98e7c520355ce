//! What the replicas of a cluster held, and who led, from moment to moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_cluster::Image;
use ottla_replication::ReplicaView;
use ottla_wire::{BrokerId, LeaderEpoch, Offset, PartitionId};

use crate::shared::Shared;
use crate::time::elapsed;

#[derive(Clone, Default)]
pub(crate) struct Chronicle(Shared<State>);

/// One replica.
#[derive(Clone, PartialEq)]
pub(crate) struct Sighting {
    view: Arc<ReplicaView>,
    /// How often its broker's process had ended.
    ends: u32,
}

/// When a broker's replica changed, from what and to what.
pub(crate) type Step = (Duration, BrokerId, Option<Sighting>, Sighting);

#[derive(Default)]
struct State {
    image: Arc<Image>,
    ends: BTreeMap<BrokerId, u32>,
    latest: BTreeMap<(BrokerId, PartitionId), Sighting>,
    steps: Vec<(PartitionId, Step)>,
}

impl Chronicle {
    pub(crate) fn handle_image(&self, image: Arc<Image>) {
        let state = &mut *self.0.lock();
        if image.version() > state.image.version() {
            state.image = image;
        }
    }

    pub(crate) fn handle_replicas(&self, node: BrokerId, views: &[ReplicaView]) {
        let state = &mut *self.0.lock();
        let ends = state.ends.get(&node).copied().unwrap_or(0);
        for view in views {
            let key = (node, view.partition);
            if state.latest.get(&key).is_none_or(|last| last.ends != ends || *last.view != *view) {
                let now = Sighting { view: Arc::new(view.clone()), ends };
                let before = state.latest.insert(key, now.clone());
                state.steps.push((view.partition, (elapsed(), node, before, now)));
            }
        }
    }

    pub(crate) fn handle_end(&self, node: BrokerId) {
        *self.0.lock().ends.entry(node).or_default() += 1;
    }

    /// The committed metadata, as far as any node knows it.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.0.lock().image.clone()
    }

    /// Those of a topic that has one partition.
    pub(crate) fn of(&self, topic: &str) -> Vec<Step> {
        let state = self.0.lock();
        let id = state.image.topic(topic).map(|topic| topic.id);
        state
            .steps
            .iter()
            .filter(|(of, _)| Some(of.topic) == id)
            .map(|(_, step)| step.clone())
            .collect()
    }
}

impl Sighting {
    pub(crate) fn end(&self) -> Offset {
        self.view.end
    }

    pub(crate) fn leads(&self) -> bool {
        self.view.leadership.is_some()
    }

    /// An epoch and an offset name one record.
    pub(crate) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.view.epochs.at(offset).filter(|_| offset < self.view.end)
    }

    pub(crate) fn has_restarted_since(&self, before: &Sighting) -> bool {
        self.ends > before.ends
    }
}
