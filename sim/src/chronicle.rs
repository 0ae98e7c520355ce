//! What the replicas of a cluster held, and who led, from moment to moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_cluster::Image;
use ottla_replication::ReplicaView;
use ottla_wire::{BrokerId, Offset, PartitionId};

use crate::shared::Shared;
use crate::time::elapsed;

#[derive(Clone, Default)]
pub(crate) struct Chronicle(Shared<State>);

/// One replica.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Sighting {
    pub(crate) end: Offset,
    pub(crate) leads: bool,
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
            let now = Sighting { end: view.end, leads: view.leadership.is_some(), ends };
            let before = state.latest.insert((node, view.partition), now);
            if before != Some(now) {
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
        state.steps.iter().filter(|(of, _)| Some(of.topic) == id).map(|(_, step)| *step).collect()
    }
}

impl Sighting {
    pub(crate) fn has_restarted_since(&self, before: &Sighting) -> bool {
        self.ends > before.ends
    }
}
