//! A group of the classic protocol, in which all members join, and their leader assigns.
//!
//! Only a finished generation is a record. A rebalance lives in memory, and after a failover the
//! members begin it again.

mod join;
mod member;
mod rebalance;

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use ottla_machine::sync::Promise;
use ottla_machine::{Instant, probe};
use ottla_wire::{ErrorCode, Timestamp};

use self::member::Member;
pub(super) use self::member::elect_protocol;
pub use self::member::{refuse_join, refuse_sync};
use super::Claim;
use super::record::{Change, Generation, MemberId, Seat};
use super::turn::{Turn, wire};
use crate::codec::Text;

#[derive(Default)]
pub(super) struct Classic {
    phase: Phase,
    /// When the phase began.
    since: Timestamp,
    generation: i32,
    protocol_type: Text,
    protocol: Option<Text>,
    leader: Option<MemberId>,
    members: BTreeMap<MemberId, Member>,
    /// Ids that were given out and have not come back yet, each with its expiry.
    invited: BTreeMap<MemberId, Instant>,
    /// Whoever has not asked for its assignment by then is removed.
    sync_deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    /// A group that was empty waits a little for more members, and longer while they keep coming.
    Gathering {
        until: Instant,
        limit: Instant,
        has_grown: bool,
    },
    Joining {
        until: Instant,
    },
    /// The leader has yet to send the assignment.
    Syncing,
    Stable,
}

impl From<Generation> for Classic {
    fn from(stored: Generation) -> Classic {
        let Generation { protocol_type, number, protocol, leader, since, members } = stored;
        let member = |seat: Seat| (seat.id.clone(), Member::from_seat(seat, protocol.clone()));
        let members: BTreeMap<_, _> = members.into_iter().map(member).collect();
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let blank = Classic::default();
        Classic {
            phase,
            since,
            generation: number,
            protocol_type,
            protocol,
            leader,
            members,
            ..blank
        }
    }
}

/// Looking.
impl Classic {
    /// The generation of a group that nobody has joined yet.
    pub(super) fn blank(turn: &Turn) -> Generation {
        Classic { since: turn.wall_clock(), ..Classic::default() }.snapshot()
    }

    pub(super) fn snapshot(&self) -> Generation {
        let protocol = if self.is_stable() { self.protocol.clone() } else { self.elect_protocol() };
        let seats = self.members.iter().map(|(id, it)| it.seat(id, protocol.as_deref()));
        Generation {
            protocol_type: self.protocol_type.clone(),
            number: self.generation,
            leader: self.leader.clone(),
            since: self.since,
            members: seats.collect(),
            protocol,
        }
    }

    /// Since when it has had no members.
    pub(super) fn empty_since(&self) -> Option<Timestamp> {
        (self.phase == Phase::Empty).then_some(self.since)
    }

    pub(super) fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    pub(super) fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub(super) fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// Each member's metadata under its favourite protocol.
    pub(super) fn subscriptions(&self) -> impl Iterator<Item = &Bytes> {
        self.members.values().filter_map(|it| Some(&it.terms.protocols.first()?.metadata))
    }

    pub(super) fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_deref().filter(|_| self.is_stable());
        let members = self.members.iter().map(|(id, member)| {
            let assignment = protocol.map(|_| member.assignment.clone());
            DescribedGroupMember::default()
                .with_member_id(wire(id))
                .with_group_instance_id(member.instance.as_deref().map(wire))
                .with_client_id(wire(&member.client.id))
                .with_client_host(wire(&member.client.host))
                .with_member_metadata(member.terms.metadata(protocol))
                .with_member_assignment(assignment.unwrap_or_default())
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(wire(&self.protocol_type))
            .with_protocol_data(wire(protocol.unwrap_or_default()))
            .with_members(members.collect())
    }

    fn elect_protocol(&self) -> Option<Text> {
        elect_protocol(&Vec::from_iter(self.members.values().map(|member| &member.terms)))
    }

    fn holder_of(&self, instance: &str) -> Option<&MemberId> {
        let mut members = self.members.iter();
        members.find(|(_, it)| it.instance.as_deref() == Some(instance)).map(|(id, _)| id)
    }

    fn check_member(&self, id: &str, instance: Option<&str>) -> Result<(), ErrorCode> {
        match (self.members.get(id), instance) {
            (Some(member), _) if instance.is_none() || member.instance.as_deref() == instance => {
                Ok(())
            }
            (_, Some(instance)) if self.holder_of(instance).is_some() => {
                probe!("static member fenced");
                Err(ErrorCode::FencedInstanceId)
            }
            _ => Err(ErrorCode::UnknownMemberId),
        }
    }

    fn claimant(&mut self, claim: Claim<'_>) -> Result<&mut Member, ErrorCode> {
        self.check_member(claim.member, claim.instance)?;
        let is_current = claim.generation == self.generation;
        self.members
            .get_mut(claim.member)
            .filter(|_| is_current)
            .ok_or(ErrorCode::IllegalGeneration)
    }
}

/// Requests other than a join.
impl Classic {
    pub(super) fn sync(
        &mut self,
        turn: &mut Turn,
        request: &SyncGroupRequest,
        reply: Promise<SyncGroupResponse>,
    ) {
        let claim =
            Claim::new(&request.member_id, &request.group_instance_id, request.generation_id);
        let agrees = request.protocol_type.as_deref().is_none_or(|it| *it == *self.protocol_type)
            && request
                .protocol_name
                .as_deref()
                .is_none_or(|it| Some(it) == self.protocol.as_deref());
        let phase = self.phase;
        let member = self.claimant(claim).and_then(|member| match phase {
            _ if !agrees => Err(ErrorCode::InconsistentGroupProtocol),
            Phase::Syncing | Phase::Stable => Ok(member),
            _ => Err(ErrorCode::RebalanceInProgress),
        });
        match member {
            Err(error) => return reply.keep(refuse_sync(error)),
            Ok(member) => {
                member.dismiss(claim.member, ErrorCode::RebalanceInProgress);
                (member.syncing, member.has_synced) = (Some(reply), true);
            }
        }
        if phase == Phase::Syncing && self.leader.as_deref() == Some(claim.member) {
            self.members.values_mut().for_each(|member| member.assignment.clear());
            for share in &request.assignments {
                if let Some(member) = self.members.get_mut(&*share.member_id) {
                    member.assignment = Bytes::copy_from_slice(&share.assignment);
                }
            }
            self.enter(turn, Phase::Stable);
            self.store(turn);
        }
        if self.is_stable() {
            self.answer_syncs(turn);
        }
    }

    pub(super) fn heartbeat(&mut self, turn: &mut Turn, claim: Claim<'_>) -> Result<(), ErrorCode> {
        self.claimant(claim)?.renew(turn);
        match self.phase {
            Phase::Syncing | Phase::Stable => Ok(()),
            _ => Err(ErrorCode::RebalanceInProgress),
        }
    }

    /// An operator names a static member by its instance alone.
    pub(super) fn leave(
        &mut self,
        turn: &mut Turn,
        leaving: &[(&str, Option<&str>)],
    ) -> Vec<Result<(), ErrorCode>> {
        let before = self.members.len();
        let mut leave = |&(id, instance): &(&str, Option<&str>)| {
            let id = match instance {
                _ if self.invited.remove(id).is_some() => return Ok(()),
                Some(instance) if id.is_empty() => {
                    self.holder_of(instance).cloned().ok_or(ErrorCode::UnknownMemberId)?
                }
                _ => self.check_member(id, instance).map(|()| id.into())?,
            };
            self.remove_where(|other, _| *other == id);
            Ok(())
        };
        let outcomes = leaving.iter().map(&mut leave).collect();
        self.go_on(turn, self.members.len() < before);
        outcomes
    }

    /// A commit counts as a heartbeat. One that claims nothing is an operator's.
    pub(super) fn check_commit(
        &mut self,
        turn: &mut Turn,
        claim: Claim<'_>,
    ) -> Result<(), ErrorCode> {
        match self.phase {
            Phase::Empty if claim.generation < 0 => Ok(()),
            Phase::Syncing => self.claimant(claim).and(Err(ErrorCode::RebalanceInProgress)),
            _ => self.claimant(claim).map(|member| member.renew(turn)),
        }
    }

    /// Tells whoever waits that the group is to be another kind.
    pub(super) fn dissolve(&mut self) {
        for (id, member) in &mut self.members {
            member.dismiss(id, ErrorCode::RebalanceInProgress);
        }
    }

    pub(super) fn store(&self, turn: &mut Turn) {
        turn.log(&Change::Generation(Some(self.snapshot())));
    }

    fn answer_syncs(&mut self, turn: &mut Turn) {
        for member in self.members.values_mut() {
            let Some(reply) = member.syncing.take() else { continue };
            member.renew(turn);
            reply.keep(
                SyncGroupResponse::default()
                    .with_protocol_type(Some(wire(&self.protocol_type)))
                    .with_protocol_name(self.protocol.as_deref().map(wire))
                    .with_assignment(member.assignment.clone()),
            );
        }
    }
}
