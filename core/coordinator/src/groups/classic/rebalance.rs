//! How a classic group goes from one generation to the next, as members come and time passes.

use std::time::Duration;

use ottla_machine::probe;
use ottla_wire::ErrorCode;

use super::member::Member;
use super::{Classic, Phase, refuse_sync};
use crate::groups::record::MemberId;
use crate::groups::turn::{Turn, millis};

impl Classic {
    pub(in crate::groups) fn handle_resumed(&mut self, turn: &mut Turn) {
        self.members.values_mut().for_each(|member| member.renew(turn));
        let timeout = self.rebalance_timeout();
        if let Phase::Joining { until } = &mut self.phase {
            *until = turn.deadline_in(timeout);
        }
        self.sync_deadline = self.sync_deadline.map(|_| turn.deadline_in(timeout));
        // It was a consumer group, and may have partitions that no member has.
        if self.is_stable() && self.leader.is_none() {
            self.go_on(turn, true);
        }
    }

    pub(in crate::groups) fn handle_deadline(&mut self, turn: &mut Turn) {
        self.invited.retain(|_, expires| !turn.is_due(*expires));
        let is_sync_over = self.sync_deadline.take_if(|it| turn.is_due(*it)).is_some();
        let has_lost = self.remove_where(|_, member| {
            let is_parked = member.joining.is_some() || member.syncing.is_some();
            (!is_parked && turn.is_due(member.expires)) || (is_sync_over && !member.has_synced)
        });
        if has_lost {
            probe!("member of a classic group expires");
        }
        match self.phase {
            Phase::Gathering { until, limit, has_grown } if turn.is_due(until) => {
                if has_grown && until < limit {
                    let wait = turn.config.classic.initial_delay.min(limit - turn.now());
                    let until = turn.deadline_in(wait);
                    self.phase = Phase::Gathering { until, limit, has_grown: false };
                } else {
                    self.end_joining(turn);
                }
            }
            Phase::Joining { until } if turn.is_due(until) => self.end_joining(turn),
            _ => self.go_on(turn, has_lost),
        }
    }

    /// Begins a rebalance if the members have changed, and ends one that waits for nobody.
    pub(in crate::groups) fn go_on(&mut self, turn: &mut Turn, has_changed: bool) {
        let timeout = self.rebalance_timeout();
        match self.phase {
            Phase::Empty if has_changed => {
                let until = turn.deadline_in(turn.config.classic.initial_delay);
                self.enter(
                    turn,
                    Phase::Gathering { until, limit: turn.now() + timeout, has_grown: false },
                );
            }
            Phase::Syncing | Phase::Stable if has_changed => {
                for member in self.members.values_mut() {
                    let Some(reply) = member.syncing.take() else { continue };
                    member.renew(turn);
                    reply.keep(refuse_sync(ErrorCode::RebalanceInProgress));
                }
                let until = turn.deadline_in(timeout);
                self.sync_deadline = None;
                self.enter(turn, Phase::Joining { until });
            }
            _ => {}
        }
        let have_all_joined = self.members.values().all(|member| member.joining.is_some());
        if matches!(self.phase, Phase::Joining { .. }) && have_all_joined && self.invited.is_empty()
        {
            self.end_joining(turn);
        }
    }

    pub(super) fn enter(&mut self, turn: &Turn, phase: Phase) {
        (self.phase, self.since) = (phase, turn.wall_clock());
    }

    /// Says whether it removed any.
    pub(super) fn remove_where(
        &mut self,
        mut goes: impl FnMut(&MemberId, &Member) -> bool,
    ) -> bool {
        let before = self.members.len();
        for (id, mut member) in self.members.extract_if(.., |id, member| goes(id, member)) {
            member.dismiss(&id, ErrorCode::UnknownMemberId);
        }
        self.members.len() < before
    }

    /// A static member that has not joined keeps its place until its session ends.
    fn end_joining(&mut self, turn: &mut Turn) {
        self.remove_where(|_, member| member.joining.is_none() && member.instance.is_none());
        let has_joined =
            |id: &&MemberId| self.members.get(*id).is_some_and(|it| it.joining.is_some());
        let leader = self.leader.iter().chain(self.members.keys()).find(has_joined).cloned();
        if leader.is_none() && !self.members.is_empty() {
            let wait = self.rebalance_timeout().max(Duration::from_secs(1));
            self.phase = Phase::Joining { until: turn.deadline_in(wait) };
            return;
        }
        (self.generation, self.protocol, self.leader) =
            (self.generation + 1, self.elect_protocol(), leader);
        if self.members.is_empty() {
            self.enter(turn, Phase::Empty);
            return self.store(turn);
        }
        self.enter(turn, Phase::Syncing);
        self.sync_deadline = Some(turn.deadline_in(self.rebalance_timeout()));
        let mut replies = Vec::new();
        for (id, member) in &mut self.members {
            // It keeps its assignment until the leader sends another, since it may be reading on.
            member.has_synced = false;
            replies.extend(member.joining.take().map(|reply| (id.clone(), reply)));
            member.renew(turn);
        }
        replies.into_iter().for_each(|(id, reply)| reply.keep(self.welcome(&id)));
    }

    fn rebalance_timeout(&self) -> Duration {
        millis(self.members.values().map(|member| member.rebalance_ms).max().unwrap_or(0))
    }
}
