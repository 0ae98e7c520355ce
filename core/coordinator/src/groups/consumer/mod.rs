//! A group of KIP-848's protocol, in which the coordinator assigns and each member moves alone.
//!
//! The group's epoch rises when its members or its topics change. A *target* is then worked out for
//! that epoch, and with each heartbeat a member steps towards its part of it. All of that is records,
//! so a new coordinator carries on where the last one stopped.

mod assignors;
mod classic_members;
mod describe;
mod heartbeat;
mod member;
mod subscriptions;

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_machine::probe;
use ottla_wire::{ErrorCode, PartitionId, Timestamp};

use self::assignors::{Assignor, Share};
pub(super) use self::classic_members::read_subscription;
pub(super) use self::heartbeat::check_heartbeat;
use self::member::{Member, Progress, Tenure, group, ungroup};
use self::subscriptions::Patterns;
use super::Claim;
use super::record::{Change, GroupEpoch, MemberId, Profile, Target, TargetEpoch};
use super::turn::{Turn, millis};

/// Kafka's groups begin here, before their first member.
const FIRST_EPOCH: i32 = 1;

pub(super) struct Consumer {
    epoch: i32,
    topics_hash: i64,
    target_epoch: i32,
    /// When the target was worked out.
    assigned_at: Timestamp,
    members: BTreeMap<MemberId, Member>,
    patterns: Patterns,
    /// The version of the image against which `topics_hash` was last checked.
    checked_version: Option<u64>,
}

impl Default for Consumer {
    fn default() -> Consumer {
        let (topics_hash, assigned_at, members, patterns, checked_version) = Default::default();
        let (epoch, target_epoch) = (FIRST_EPOCH, FIRST_EPOCH);
        Consumer {
            epoch,
            topics_hash,
            target_epoch,
            assigned_at,
            members,
            patterns,
            checked_version,
        }
    }
}

impl Consumer {
    /// Compaction keeps only the last record of each key, so a member's may come in any order.
    pub(super) fn replay(&mut self, change: Change) {
        match change {
            Change::GroupEpoch(Some(GroupEpoch { epoch, topics_hash })) => {
                (self.epoch, self.topics_hash) = (epoch, topics_hash.unwrap_or(0));
            }
            Change::TargetEpoch(Some(TargetEpoch { epoch, time })) => {
                (self.target_epoch, self.assigned_at) = (epoch, time.unwrap_or_default());
            }
            Change::Profile(id, Some(profile)) => {
                self.members.entry(id).or_default().profile = profile
            }
            Change::Target(id, Some(target)) => {
                self.members.entry(id).or_default().target = ungroup(&target.topics).collect();
            }
            Change::Holding(id, Some(holding)) => {
                self.members.entry(id).or_default().tenure = Tenure::from(&holding);
            }
            // A member's three tombstones are written together.
            Change::Profile(id, None) => _ = self.members.remove(&id),
            _ => {}
        }
    }

    /// Since when it has had no members.
    pub(super) fn empty_since(&self) -> Option<Timestamp> {
        self.members.is_empty().then_some(self.assigned_at)
    }

    pub(super) fn subscribes_to(&self, topic: &str) -> bool {
        self.members.values().any(|member| self.patterns.covers(&member.profile, topic))
    }

    pub(super) fn handle_resumed(&mut self, turn: &mut Turn) {
        self.patterns.keep_to(self.members.values().map(|member| &member.profile));
        for member in self.members.values_mut() {
            member.expires = turn.deadline_in(session_timeout(turn, &member.profile));
            member.step_deadline = (member.tenure.progress == Progress::Revoking)
                .then(|| turn.deadline_in(millis(member.profile.rebalance_ms)));
        }
    }

    pub(super) fn handle_deadline(&mut self, turn: &mut Turn) {
        let mut is_late = |member: &Member| {
            turn.is_due(member.expires) || member.step_deadline.is_some_and(|it| turn.is_due(it))
        };
        let late = self.members.iter().filter(|(_, member)| is_late(member));
        let late = Vec::from_iter(late.map(|(id, _)| id.clone()));
        if !late.is_empty() {
            probe!("member of a consumer group expires");
            self.expel(turn, &late);
        }
    }

    /// A commit may be of an earlier epoch, if the member has held the partitions ever since.
    pub(super) fn check_commit(
        &self,
        claim: Claim<'_>,
        knows_epochs: bool,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ErrorCode> {
        if claim.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        let Member { profile, tenure, .. } =
            self.members.get(claim.member).ok_or(ErrorCode::UnknownMemberId)?;
        let has_held = |id: PartitionId| {
            let since = tenure.assigned.get(&id).or(tenure.revoking.get(&id));
            since.is_some_and(|since| (*since..tenure.epoch).contains(&claim.generation))
        };
        match profile.classic {
            None if !knows_epochs => Err(ErrorCode::UnsupportedVersion),
            _ if claim.generation == tenure.epoch || partitions.all(has_held) => Ok(()),
            None => Err(ErrorCode::StaleMemberEpoch),
            Some(_) => Err(ErrorCode::IllegalGeneration),
        }
    }

    /// Anyone may read offsets, but one who claims to be a member must be right.
    pub(super) fn check_fetch(&self, id: &str, epoch: i32) -> Result<(), ErrorCode> {
        let member = self.members.get(id).ok_or(ErrorCode::UnknownMemberId)?;
        (member.tenure.epoch == epoch).then_some(()).ok_or(ErrorCode::StaleMemberEpoch)
    }

    /// Writes the tombstones of all that it is.
    pub(super) fn erase(&mut self, turn: &mut Turn) {
        for id in Vec::from_iter(self.members.keys().cloned()) {
            self.remove(turn, &id);
        }
        self.commit(turn, Change::TargetEpoch(None));
        self.commit(turn, Change::GroupEpoch(None));
    }

    fn commit(&mut self, turn: &mut Turn, change: Change) {
        turn.log(&change);
        self.replay(change);
    }

    fn holder_of(&self, instance: &str) -> Option<(&MemberId, &Member)> {
        self.members.iter().find(|(_, it)| it.profile.instance.as_deref() == Some(instance))
    }

    fn member(&self, id: &str, instance: Option<&str>) -> Result<&Member, ErrorCode> {
        match (self.members.get(id), instance) {
            (Some(member), _)
                if instance.is_none() || member.profile.instance.as_deref() == instance =>
            {
                Ok(member)
            }
            (_, Some(instance)) if self.holder_of(instance).is_some() => {
                Err(ErrorCode::FencedInstanceId)
            }
            _ => Err(ErrorCode::UnknownMemberId),
        }
    }

    fn check_room(&self, turn: &Turn, id: &str) -> Result<(), ErrorCode> {
        let has_room = self.members.len() < turn.config.consumer.max_size;
        (has_room || self.members.contains_key(id))
            .then_some(())
            .ok_or(ErrorCode::GroupMaxSizeReached)
    }

    fn insert(&mut self, turn: &mut Turn, id: &MemberId, member: Member) {
        self.commit(turn, Change::Profile(id.clone(), Some(member.profile)));
        self.commit(
            turn,
            Change::Target(id.clone(), Some(Target { topics: group(&member.target) })),
        );
        self.commit(turn, Change::Holding(id.clone(), Some((&member.tenure).into())));
    }

    fn remove(&mut self, turn: &mut Turn, id: &MemberId) {
        self.commit(turn, Change::Holding(id.clone(), None));
        self.commit(turn, Change::Target(id.clone(), None));
        self.commit(turn, Change::Profile(id.clone(), None));
    }

    fn expel(&mut self, turn: &mut Turn, ids: &[MemberId]) {
        ids.iter().for_each(|id| self.remove(turn, id));
        self.review(turn, true);
    }

    /// A static member that has restarted takes over its old self's partitions.
    fn succeed(&mut self, turn: &mut Turn, old_id: &MemberId, id: &MemberId) {
        let mut member = self.members[old_id].clone();
        (member.tenure.epoch, member.tenure.previous_epoch) = (0, 0);
        self.remove(turn, old_id);
        self.insert(turn, id, member);
    }

    /// Takes what a member says of itself, and moves it as far towards its target as it can go.
    fn advance(&mut self, turn: &mut Turn, id: &MemberId, profile: Profile, owned: Option<&Share>) {
        let old = self.members.get(id).map(|member| &member.profile);
        let wishes = |it: &Profile| (it.topics.clone(), it.pattern.clone(), it.assignor.clone());
        let is_news = old != Some(&profile);
        let wants_other = is_news && old.map(wishes) != Some(wishes(&profile));
        let (session, patience) = (session_timeout(turn, &profile), millis(profile.rebalance_ms));
        if is_news {
            self.commit(turn, Change::Profile(id.clone(), Some(profile)));
        }
        self.review(turn, wants_other);

        let Member { tenure, target, .. } = &self.members[id];
        let others = || self.members.iter().filter(|(other, _)| *other != id);
        let is_taken = |partition: &_| others().any(|(_, other)| other.tenure.holds(partition));
        if let Some(next) = tenure.step((self.target_epoch, target), owned, is_taken) {
            self.commit(turn, Change::Holding(id.clone(), Some((&next).into())));
            let deadline =
                (next.progress == Progress::Revoking).then(|| turn.deadline_in(patience));
            self.members.entry(id.clone()).and_modify(|member| member.step_deadline = deadline);
        }
        self.members
            .entry(id.clone())
            .and_modify(|member| member.expires = turn.deadline_in(session));
    }

    /// Raises the epoch if the members or their topics have changed, and keeps the target up to it.
    fn review(&mut self, turn: &mut Turn, have_members_changed: bool) {
        let version = Some(turn.image().version());
        if std::mem::replace(&mut self.checked_version, version) != version || have_members_changed
        {
            let profiles = || self.members.values().map(|member| &member.profile);
            self.patterns.keep_to(profiles());
            let hash = subscriptions::hash(&self.patterns.demands(turn.image(), profiles()));
            if have_members_changed || hash != self.topics_hash {
                let epoch = GroupEpoch { epoch: self.epoch + 1, topics_hash: Some(hash) };
                self.commit(turn, Change::GroupEpoch(Some(epoch)));
            }
        }
        // Members that come in a rush are assigned together. A clock that has gone back delays nothing.
        let age = Duration::from_millis(turn.wall_clock().0.abs_diff(self.assigned_at.0));
        let is_ripe = || self.members.len() < 2 || age >= turn.pace().assignment_interval;
        if self.epoch > self.target_epoch && is_ripe() {
            self.assign(turn);
        }
    }

    fn assign(&mut self, turn: &mut Turn) {
        // A static member keeps its place in the order when it returns under a new id.
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|(id, member)| member.profile.instance.as_ref().unwrap_or(id));
        let demands =
            self.patterns.demands(turn.image(), members.iter().map(|(_, it)| &it.profile));
        let old = Vec::from_iter(members.iter().map(|(_, member)| &member.target));
        let assignor = Assignor::named(self.assignor_name(turn)).expect("the settings are checked");
        let shares = members.iter().zip(assignor.assign(&demands, &old));
        let changes = shares.filter(|((_, member), share)| member.target != *share).map(
            |((id, _), share)| {
                Change::Target((*id).clone(), Some(Target { topics: group(&share) }))
            },
        );
        let epoch = TargetEpoch { epoch: self.epoch, time: Some(turn.wall_clock()) };
        for change in Vec::from_iter(changes.chain([Change::TargetEpoch(Some(epoch))])) {
            self.commit(turn, change);
        }
    }

    /// The one that most members ask for, or else the broker's first.
    fn assignor_name<'a>(&self, turn: &Turn<'a, '_>) -> &'a str {
        let votes = |name: &&String| {
            self.members.values().filter(|it| it.profile.assignor.as_deref() == Some(name)).count()
        };
        turn.config.consumer.assignors.iter().rev().max_by_key(votes).expect("there is an assignor")
    }
}

fn session_timeout(turn: &Turn, profile: &Profile) -> Duration {
    profile.classic.as_ref().map_or_else(|| turn.pace().session_timeout, |it| millis(it.session_ms))
}
