//! A member of a consumer group, and how it steps towards its target.

use std::collections::BTreeMap;

use ottla_machine::Instant;
use ottla_wire::PartitionId;

use super::assignors::Share;
use crate::groups::record::{Holding, Partitions, Profile};

/// The epoch of a static member that has left, and means to return.
pub(super) const AWAY: i32 = -2;

#[derive(Clone, Default)]
pub(super) struct Member {
    pub(super) profile: Profile,
    pub(super) target: Share,
    pub(super) tenure: Tenure,
    pub(super) expires: Instant,
    /// By when it must have given up what it was told to, or if it is classic, have joined or synced.
    pub(super) step_deadline: Option<Instant>,
}

/// A [`Holding`], in the shape that is worked with.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Tenure {
    pub(super) epoch: i32,
    pub(super) previous_epoch: i32,
    pub(super) progress: Progress,
    pub(super) assigned: Grants,
    pub(super) revoking: Grants,
}

/// Each partition with the member's epoch when it was given.
pub(super) type Grants = BTreeMap<PartitionId, i32>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Progress {
    #[default]
    Stable = 0,
    /// It must give partitions up before it moves to the next epoch.
    Revoking = 1,
    /// Others have yet to give up partitions that it is to have.
    Awaiting = 2,
}

impl Tenure {
    pub(super) fn holds(&self, partition: &PartitionId) -> bool {
        self.assigned.contains_key(partition) || self.revoking.contains_key(partition)
    }

    /// A member that has missed a reply is one epoch behind, and owns no more than it may.
    pub(super) fn admits(&self, epoch: i32, owned: Option<&Share>) -> bool {
        let owns_no_more =
            owned.is_some_and(|it| it.iter().all(|id| self.assigned.contains_key(id)));
        epoch == 0 || epoch == self.epoch || (epoch == self.previous_epoch && owns_no_more)
    }

    /// A partition is given only when nobody else holds it, so it never has two owners. What a
    /// member does not say of its partitions, it is taken to own.
    pub(super) fn step(
        &self,
        (target_epoch, target): (i32, &Share),
        owned: Option<&Share>,
        is_taken: impl Fn(&PartitionId) -> bool,
    ) -> Option<Tenure> {
        let owns_any =
            |grants: &Grants| grants.keys().any(|id| owned.is_none_or(|it| it.contains(id)));
        match self.progress {
            Progress::Stable if self.epoch == target_epoch => return None,
            Progress::Revoking if owns_any(&self.revoking) => return None,
            _ => {}
        }
        let (mut assigned, revoking): (Grants, Grants) =
            self.assigned.iter().partition(|(id, _)| target.contains(id));
        let next = if owns_any(&revoking) {
            Tenure { progress: Progress::Revoking, assigned, revoking, ..*self }
        } else {
            for id in target.iter().filter(|id| !self.assigned.contains_key(id) && !is_taken(id)) {
                assigned.insert(*id, target_epoch);
            }
            let progress =
                if assigned.len() < target.len() { Progress::Awaiting } else { Progress::Stable };
            let previous_epoch =
                if self.epoch == target_epoch { self.previous_epoch } else { self.epoch };
            Tenure {
                epoch: target_epoch,
                previous_epoch,
                progress,
                assigned,
                revoking: Grants::new(),
            }
        };
        (next != *self).then_some(next)
    }
}

impl From<&Holding> for Tenure {
    fn from(holding: &Holding) -> Tenure {
        let grants = |topics: &[Partitions]| {
            let epochs = topics.iter().flat_map(|topic| topic.epochs.iter().flatten().copied());
            ungroup(topics).zip(epochs).collect()
        };
        let known = [Progress::Stable, Progress::Revoking];
        let progress = known.into_iter().find(|it| *it as i8 == holding.progress);
        Tenure {
            epoch: holding.epoch,
            previous_epoch: holding.previous_epoch,
            progress: progress.unwrap_or(Progress::Awaiting),
            assigned: grants(&holding.assigned),
            revoking: grants(&holding.revoking),
        }
    }
}

impl From<&Tenure> for Holding {
    fn from(tenure: &Tenure) -> Holding {
        let grouped = |grants: &Grants| {
            let (mut topics, mut epochs) = (group(grants.keys()), grants.values().copied());
            for topic in &mut topics {
                topic.epochs = Some(epochs.by_ref().take(topic.indexes.len()).collect());
            }
            topics
        };
        Holding {
            epoch: tenure.epoch,
            previous_epoch: tenure.previous_epoch,
            progress: tenure.progress as i8,
            assigned: grouped(&tenure.assigned),
            revoking: grouped(&tenure.revoking),
        }
    }
}

/// The partitions must be in order.
pub(super) fn group<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> Vec<Partitions> {
    let mut topics = Vec::<Partitions>::new();
    for &PartitionId { topic, index } in partitions {
        match topics.last_mut().filter(|last| last.topic == topic) {
            Some(last) => last.indexes.push(index),
            None => topics.push(Partitions { topic, indexes: vec![index], epochs: None }),
        }
    }
    topics
}

pub(super) fn ungroup(topics: &[Partitions]) -> impl Iterator<Item = PartitionId> {
    topics
        .iter()
        .flat_map(|it| it.indexes.iter().map(|&index| PartitionId { topic: it.topic, index }))
}
