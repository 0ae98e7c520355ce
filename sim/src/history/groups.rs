//! Checks what the members of a consumer group were given, on a topic that deletes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ottla_wire::Offset;

use super::{Anomaly, Event, History, Kind, Partition};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GroupEvent {
    /// A poll gave these records. No two spells of ownership have the same tenure.
    Handled { tenure: (u32, u64), offsets: Range<Offset> },
    /// A member is about to commit.
    Committing { tenure: (u32, u64) },
    /// That commit succeeded at its only try.
    Committed { tenure: (u32, u64), offset: Offset },
    /// A commit may take effect at any later time.
    MayCommit(Offset),
}

#[derive(Default)]
struct Progress {
    /// In the order in which they began.
    tenures: Vec<(u32, u64)>,
    /// Those who have begun a commit after their successor was given records.
    zombies: BTreeSet<(u32, u64)>,
    handled_end: Offset,
    committed: Offset,
    doubtful: BTreeSet<Offset>,
}

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let (mut anomalies, mut partitions) = (Vec::new(), BTreeMap::<Partition, Progress>::new());
    for (at, event) in history.events() {
        let Event::Group { partition, event } = event else { continue };
        if let Some(kind) = partitions.entry(*partition).or_default().take(event) {
            let Progress { tenures, handled_end, committed, .. } = &partitions[partition];
            let detail = format!(
                "{event:?} of {partition:?}, which is handled up to {handled_end}, committed at \
                 {committed}, and has had the owners {tenures:?}"
            );
            anomalies.push(kind.at(at, detail));
        }
    }
    anomalies
}

impl Progress {
    fn take(&mut self, event: &GroupEvent) -> Option<Kind> {
        match event {
            GroupEvent::Committing { tenure } => {
                self.zombies.extend((self.tenures.last() != Some(tenure)).then_some(tenure));
            }
            GroupEvent::Committed { tenure, .. } if self.zombies.contains(tenure) => {
                return Some(Kind::TwoOwners);
            }
            GroupEvent::Committed { offset, .. } => self.committed = *offset,
            GroupEvent::MayCommit(offset) => _ = self.doubtful.insert(*offset),
            GroupEvent::Handled { tenure, offsets } => {
                let is_new = !self.tenures.contains(tenure);
                self.tenures.extend(is_new.then_some(*tenure));
                if self.tenures.last() != Some(tenure) {
                    return Some(Kind::TwoOwners);
                } else if offsets.start > self.handled_end {
                    return Some(Kind::Unprocessed);
                }
                self.handled_end = self.handled_end.max(offsets.end);
                if is_new
                    && offsets.start < self.committed
                    && !self.doubtful.contains(&offsets.start)
                {
                    return Some(Kind::CommitLost);
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn handled(member: u32, from: i64, to: i64) -> GroupEvent {
        GroupEvent::Handled { tenure: (member, 0), offsets: Offset(from)..Offset(to) }
    }

    fn committed(member: u32, offset: i64) -> GroupEvent {
        GroupEvent::Committed { tenure: (member, 0), offset: Offset(offset) }
    }

    fn judge(events: &[GroupEvent]) -> Option<Kind> {
        let mut progress = Progress::default();
        events.iter().find_map(|event| progress.take(event))
    }

    #[test]
    fn a_member_may_not_go_on_once_its_successor_has_begun() {
        assert_eq!(judge(&[handled(1, 0, 5), handled(2, 0, 5)]), None);
        assert_eq!(
            judge(&[handled(1, 0, 5), handled(2, 0, 5), handled(1, 5, 6)]),
            Some(Kind::TwoOwners)
        );
    }

    #[test]
    fn a_commit_may_succeed_only_if_it_began_before_the_successor_did() {
        let (first, second) = (handled(1, 0, 5), handled(2, 0, 5));
        let begins = GroupEvent::Committing { tenure: (1, 0) };
        assert_eq!(judge(&[first.clone(), begins.clone(), second.clone(), committed(1, 5)]), None);
        assert_eq!(judge(&[first, second, begins, committed(1, 5)]), Some(Kind::TwoOwners));
    }

    #[test]
    fn a_successor_may_not_skip_a_record() {
        assert_eq!(judge(&[handled(1, 0, 5), handled(2, 6, 7)]), Some(Kind::Unprocessed));
    }

    #[test]
    fn a_successor_begins_before_a_commit_only_where_a_late_one_may_have_put_it() {
        let (late, known) = (GroupEvent::MayCommit(Offset(2)), committed(1, 5));
        assert_eq!(
            judge(&[handled(1, 0, 5), known.clone(), handled(2, 2, 7)]),
            Some(Kind::CommitLost)
        );
        assert_eq!(judge(&[handled(1, 0, 5), late, known, handled(2, 2, 7)]), None);
    }
}
