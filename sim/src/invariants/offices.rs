//! Who acted as a partition's leader, and when. A deposed leader is in office until it learns of it.

use std::collections::BTreeMap;

use ottla_wire::{BrokerId, LeaderEpoch};

use crate::history::Moment;

#[derive(Default)]
pub(super) struct Offices(BTreeMap<LeaderEpoch, Office>);

struct Office {
    holder: BrokerId,
    began: Moment,
    ended: Option<Moment>,
}

impl Offices {
    /// Gives the epoch's first holder.
    pub(super) fn begin(&mut self, epoch: LeaderEpoch, holder: BrokerId, now: Moment) -> BrokerId {
        let office = self.0.entry(epoch).or_insert(Office { holder, began: now, ended: None });
        office.ended = None;
        office.holder
    }

    pub(super) fn end(&mut self, epoch: LeaderEpoch, now: Moment) {
        self.0.entry(epoch).and_modify(|office| office.ended = Some(now));
    }

    pub(super) fn latest(&self) -> Option<LeaderEpoch> {
        self.0.keys().next_back().copied()
    }

    /// The epochs whose leaders have been in office at any time since this moment, in order.
    pub(super) fn since(&self, moment: Moment) -> Vec<LeaderEpoch> {
        let open = self.0.iter().filter(|(_, it)| it.ended.is_none_or(|ended| ended >= moment));
        open.map(|(epoch, _)| *epoch).collect()
    }

    /// The last moment at which whoever answered a question was sure to be up to date.
    pub(super) fn as_of(&self, asked: Moment) -> Moment {
        let Some(oldest) = self.since(asked).first().copied() else { return asked };
        self.0
            .range(oldest..)
            .skip(1)
            .map(|(_, successor)| successor.began)
            .fold(asked, Moment::min)
    }
}
