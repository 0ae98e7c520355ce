//! What a leader knows of its followers, and whom its high watermark must wait for.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_cluster::{Image, IsrChange, Partition};
use ottla_machine::{Instant, probe};
use ottla_wire::{BrokerId, Offset, RunId};

/// It lasts for one leader epoch, so that no progress is credited to the wrong history.
#[derive(Debug, Default)]
pub(crate) struct Isr {
    followers: BTreeMap<BrokerId, Follower>,
    /// Whether the ISR that the controller has committed is below its minimum.
    is_too_small: bool,
    version: u32,
    /// It stands until the partition's version moves, whatever the controller replies.
    proposal: Option<IsrChange>,
}

#[derive(Debug, Default)]
struct Follower {
    run: Option<RunId>,
    is_member: bool,
    is_active: bool,
    /// How far it has committed. `None` until its log is known to match.
    holds: Option<Offset>,
    /// What it needed to join when it last spoke.
    chased: Option<Offset>,
    /// It is outside the ISR and one step behind. Under steady load it would stay so for ever, were
    /// the high watermark not to wait for it.
    is_closing_in: bool,
    /// Where the log ended at some time, if it has not got that far since.
    behind: Option<(Offset, Instant)>,
    has_lapsed: bool,
    /// How far it has compacted, as its present stream has said.
    cleaned: Offset,
}

/// Where the leader's own log stands.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    pub(crate) epoch_start: Offset,
    pub(crate) high_watermark: Offset,
}

impl Marks {
    /// A follower joins only with all that any leader may have committed. The high watermark alone
    /// does not show that, since a new leader's may lag its predecessor's.
    fn needed_to_join(self) -> Offset {
        self.high_watermark.max(self.epoch_start)
    }
}

impl Isr {
    pub(crate) fn handle_image(&mut self, leader: BrokerId, partition: &Partition, image: &Image) {
        self.followers.retain(|id, _| partition.replicas.contains(id));
        for &id in partition.replicas.iter().filter(|id| **id != leader) {
            let follower = self.followers.entry(id).or_default();
            let run = image.broker(id).map(|broker| broker.run);
            if follower.run != run {
                *follower = Follower { run, ..Follower::default() };
            }
            follower.is_member = partition.isr.contains(&id);
            follower.is_active = image.is_active(id);
            follower.is_closing_in &= follower.is_active && !follower.is_member;
        }
        self.is_too_small = partition.isr.len() < partition.min_isr;
        self.version = partition.version;
        self.proposal.take_if(|proposal| proposal.version != partition.version);
    }

    pub(crate) fn handle_holds(&mut self, id: BrokerId, run: RunId, holds: Offset, marks: Marks) {
        let Some(follower) = self.followers.get_mut(&id).filter(|it| it.run == Some(run)) else {
            return probe!("word from a follower's earlier run");
        };
        follower.holds = follower.holds.max(Some(holds));
        follower.behind.take_if(|(end, _)| holds >= *end);
        let has_caught =
            follower.chased.replace(marks.needed_to_join()).is_some_and(|it| holds >= it);
        follower.has_lapsed &= !has_caught && holds < marks.high_watermark;
        follower.is_closing_in |= has_caught && follower.is_active && !follower.is_member;
    }

    pub(crate) fn handle_cleaned(&mut self, id: BrokerId, cleaned: Offset) {
        self.followers.entry(id).and_modify(|follower| follower.cleaned = cleaned);
    }

    /// Of every follower, in the ISR or not.
    pub(crate) fn least_cleaned(&self) -> Offset {
        self.followers.values().map(|follower| follower.cleaned).min().unwrap_or(Offset(i64::MAX))
    }

    /// The follower has said that it can take nothing for now.
    pub(crate) fn handle_paused(&mut self, id: BrokerId) {
        self.followers.get_mut(&id).into_iter().for_each(Follower::lapse);
    }

    /// Gives up on those who have not reached, in so long, where the log once ended.
    pub(crate) fn check_lag(&mut self, end: Offset, now: Instant, limit: Duration) {
        for follower in self.followers.values_mut().filter(|it| it.holds < Some(end)) {
            let (_, since) = *follower.behind.get_or_insert((end, now));
            if now - since >= limit {
                follower.lapse();
            }
        }
    }

    /// Makes a proposal if one is called for and none stands, and says whether it did.
    pub(crate) fn propose(&mut self, marks: Marks) -> bool {
        let needed = Some(marks.needed_to_join());
        let joins =
            |it: &Follower| !it.is_member && it.is_active && !it.has_lapsed && it.holds >= needed;
        let leaves = |it: &Follower| it.is_member && it.has_lapsed;
        if self.proposal.is_some() || !self.followers.values().any(|it| joins(it) || leaves(it)) {
            return false;
        }
        let joining = self.followers.iter().filter(|(_, it)| joins(it));
        let leaving = self.followers.iter().filter(|(_, it)| leaves(it));
        self.proposal = Some(IsrChange {
            version: self.version,
            joining: joining.filter_map(|(id, it)| Some((*id, it.run?))).collect(),
            leaving: leaving.map(|(id, _)| *id).collect(),
        });
        true
    }

    pub(crate) fn proposal(&self) -> Option<&IsrChange> {
        self.proposal.as_ref()
    }

    pub(crate) fn is_too_small(&self) -> bool {
        self.is_too_small
    }

    pub(crate) fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    pub(crate) fn is_awaited(&self, follower: BrokerId) -> bool {
        self.awaited().any(|(id, _)| id == follower)
    }

    /// The members that have committed this far.
    pub(crate) fn holding(&self, offset: Offset) -> impl Iterator<Item = BrokerId> {
        let holds = move |it: &Follower| it.is_member && it.holds >= Some(offset);
        self.followers.iter().filter(move |(_, it)| holds(it)).map(|(id, _)| *id)
    }

    /// The offset below which every follower that could be elected has committed the log.
    pub(crate) fn ceiling(&self) -> Offset {
        let holds = self.awaited().map(|(_, holds)| holds).min();
        if self.is_too_small { Offset(0) } else { holds.unwrap_or(Offset(i64::MAX)) }
    }

    /// While an ISR change is in flight the controller may hold either set, so both count.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = (BrokerId, Offset)> {
        let joining = self.proposal.as_ref().map_or(&[][..], |proposal| &proposal.joining);
        let is_joining = move |id| joining.iter().any(|(joins, _)| *joins == id);
        (self.followers.iter())
            .filter(move |(id, it)| it.is_member || it.is_closing_in || is_joining(**id))
            .map(|(id, it)| (*id, it.holds.unwrap_or_default()))
    }
}

impl Follower {
    fn lapse(&mut self) {
        (self.has_lapsed, self.is_closing_in, self.chased) = (true, false, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMBER: BrokerId = BrokerId(2);
    const OUTSIDER: BrokerId = BrokerId(3);
    const LAG: Duration = Duration::from_secs(10);

    fn run() -> RunId {
        RunId::from_random(1)
    }

    fn marks(epoch_start: i64, high_watermark: i64) -> Marks {
        Marks { epoch_start: Offset(epoch_start), high_watermark: Offset(high_watermark) }
    }

    /// The member holds 100 records.
    fn isr() -> Isr {
        let follower = |is_member| Follower {
            run: Some(run()),
            is_member,
            is_active: true,
            ..Follower::default()
        };
        let followers = [(MEMBER, follower(true)), (OUTSIDER, follower(false))].into();
        let mut isr = Isr { followers, ..Isr::default() };
        isr.handle_holds(MEMBER, run(), Offset(100), marks(0, 0));
        isr
    }

    #[test]
    fn a_follower_at_a_new_leaders_lagging_watermark_does_not_join() {
        let mut isr = isr();
        isr.handle_holds(OUTSIDER, run(), Offset(40), marks(50, 40));
        assert!(!isr.propose(marks(50, 40)));

        isr.handle_holds(OUTSIDER, run(), Offset(50), marks(50, 40));
        assert!(isr.propose(marks(50, 40)));
    }

    #[test]
    fn a_follower_is_waited_for_from_the_moment_that_it_is_proposed() {
        let mut isr = isr();
        isr.handle_holds(OUTSIDER, run(), Offset(60), marks(0, 60));
        assert_eq!(isr.ceiling(), Offset(100));

        assert!(isr.propose(marks(0, 60)));
        assert_eq!(isr.ceiling(), Offset(60));
    }

    #[test]
    fn a_member_is_waited_for_until_an_image_shows_that_it_has_left() {
        let mut isr = isr();
        isr.handle_paused(MEMBER);
        assert!(isr.propose(marks(0, 100)));
        assert_eq!(isr.proposal().unwrap().leaving, [MEMBER]);
        assert_eq!(isr.ceiling(), Offset(100));
    }

    #[test]
    fn a_follower_that_stays_one_step_behind_is_waited_for() {
        let mut isr = isr();
        isr.handle_holds(OUTSIDER, run(), Offset(10), marks(0, 20));
        isr.handle_holds(OUTSIDER, run(), Offset(20), marks(0, 30));
        assert!(!isr.propose(marks(0, 30)));
        assert_eq!(isr.ceiling(), Offset(20));
    }

    #[test]
    fn an_earlier_runs_progress_counts_for_nothing() {
        let mut isr = isr();
        isr.handle_holds(OUTSIDER, RunId::from_random(2), Offset(100), marks(0, 100));
        assert!(!isr.propose(marks(0, 100)));
    }

    #[test]
    fn a_member_lapses_only_if_it_stays_short_of_one_end_for_the_whole_limit() {
        let (mut isr, at) = (isr(), |steps: u32| Instant(LAG * steps));
        isr.check_lag(Offset(110), at(0), LAG);
        isr.handle_holds(MEMBER, run(), Offset(110), marks(0, 100));
        isr.check_lag(Offset(120), at(1), LAG);
        assert!(!isr.propose(marks(0, 110)));

        isr.check_lag(Offset(130), at(2), LAG);
        assert!(isr.propose(marks(0, 110)));
    }
}
