//! Who may join a classic group, and whether that calls for a rebalance.

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use ottla_machine::probe;
use ottla_machine::sync::Promise;
use ottla_wire::ErrorCode;

use super::member::Member;
use super::{Classic, Phase, refuse_join};
use crate::groups::Join;
use crate::groups::record::MemberId;
use crate::groups::turn::{Turn, millis, own, wire};

/// From this version on, a member is given its id before it counts. One that gives up waiting and
/// asks again then leaves no ghost behind.
const INVITES: i16 = 4;

/// From this version on, a leader can be told that the assignment stands.
const SKIPS_ASSIGNMENT: i16 = 9;

/// The most that a group's members may say of themselves, since all of it is one record.
const MAX_METADATA_BYTES: usize = 128 << 20;

impl Classic {
    pub(in crate::groups) fn join(
        &mut self,
        turn: &mut Turn,
        join: &Join,
        reply: Promise<JoinGroupResponse>,
    ) {
        let Join { request, version, client } = join;
        let (id, instance) = (&*request.member_id, request.group_instance_id.as_deref());
        let predecessor =
            instance.and_then(|it| self.holder_of(it)).filter(|_| id.is_empty()).cloned();
        if let Some(refusal) = self.refusal(turn, request, predecessor.as_deref().unwrap_or(id)) {
            return reply.keep(refusal);
        }
        let mut member = Member::new(request, client.clone());
        let new_id =
            || MemberId::from(format!("{}-{}", instance.unwrap_or(&client.id), turn.new_id()));
        if let Some(old_id) = predecessor {
            let id = new_id();
            member.joining = Some(reply);
            self.succeed(turn, &old_id, (id, member), *version);
        } else if id.is_empty() && instance.is_none() && *version >= INVITES {
            let id = new_id();
            reply.keep(refuse_join(&id, ErrorCode::MemberIdRequired));
            self.invited.insert(id, turn.deadline_in(millis(request.session_timeout_ms)));
        } else if id.is_empty() || (instance.is_none() && self.invited.remove(id).is_some()) {
            let id = if id.is_empty() { new_id() } else { id.into() };
            member.joining = Some(reply);
            self.protocol_type = own(&request.protocol_type);
            self.admit(turn, id, member);
        } else {
            match self.check_member(id, instance) {
                Ok(()) => self.rejoin(turn, id, member, reply),
                Err(error) => reply.keep(refuse_join(id, error)),
            }
        }
    }

    fn refusal(
        &self,
        turn: &Turn,
        request: &JoinGroupRequest,
        id: &str,
    ) -> Option<JoinGroupResponse> {
        let is_shared = |name: &str| self.members.values().all(|it| it.terms.supports(name));
        let fits_in = request.protocols.iter().any(|protocol| is_shared(&protocol.name))
            && !request.protocol_type.is_empty()
            && (self.phase == Phase::Empty || *self.protocol_type == *request.protocol_type);
        let others = || self.members.iter().filter(|(other, _)| ***other != *id);
        let said = others().flat_map(|(_, it)| &it.terms.protocols).map(|it| it.metadata.len());
        let bytes: usize = said.chain(request.protocols.iter().map(|it| it.metadata.len())).sum();
        if others().count() >= turn.config.classic.max_size || bytes > MAX_METADATA_BYTES {
            Some(refuse_join("", ErrorCode::GroupMaxSizeReached))
        } else {
            (!fits_in)
                .then(|| refuse_join(&request.member_id, ErrorCode::InconsistentGroupProtocol))
        }
    }

    fn admit(&mut self, turn: &mut Turn, id: MemberId, member: Member) {
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
        if let Phase::Gathering { has_grown, .. } = &mut self.phase {
            *has_grown = true;
        }
        self.go_on(turn, true);
    }

    /// A member that has only missed its reply gets it again. A leader joins in order to assign anew.
    fn rejoin(
        &mut self,
        turn: &mut Turn,
        id: &str,
        new: Member,
        reply: Promise<JoinGroupResponse>,
    ) {
        let is_same = self.members[id].terms.protocols == new.terms.protocols;
        let leads = self.leader.as_deref() == Some(id);
        if is_same && (self.phase == Phase::Syncing || (self.is_stable() && !leads)) {
            return reply.keep(self.welcome(id));
        }
        let member = self.members.get_mut(id).expect("it has been checked");
        member.dismiss(id, ErrorCode::RebalanceInProgress);
        (member.terms, member.rebalance_ms, member.joining) =
            (new.terms, new.rebalance_ms, Some(reply));
        self.go_on(turn, true);
    }

    /// A static member that has restarted takes over its old self's assignment.
    fn succeed(
        &mut self,
        turn: &mut Turn,
        old_id: &MemberId,
        (id, mut member): (MemberId, Member),
        version: i16,
    ) {
        probe!("static member returns");
        let mut old = self.members.remove(old_id).expect("it holds the instance");
        old.dismiss(old_id, ErrorCode::FencedInstanceId);
        (member.assignment, member.has_synced) = (old.assignment, old.has_synced);
        member.renew(turn);
        self.members.insert(id.clone(), member);
        let old_leader = self.leader.clone();
        if old_leader.as_ref() == Some(old_id) {
            self.leader = Some(id.clone());
        }
        if !self.is_stable() || self.elect_protocol() != self.protocol {
            return self.go_on(turn, true);
        }
        self.store(turn);
        let mut welcome = self.welcome(&id);
        if version >= SKIPS_ASSIGNMENT {
            welcome.skip_assignment = self.leader.as_ref() == Some(&id);
        } else {
            // It would assign anew if it knew that it leads, and nobody would hear of that.
            (welcome.leader, welcome.members) = (wire(&old_leader.unwrap_or_default()), Vec::new());
        }
        let reply = self.members.get_mut(&id).and_then(|member| member.joining.take());
        reply.expect("it has just joined").keep(welcome);
    }

    /// Only the leader is told of the others.
    pub(super) fn welcome(&self, id: &str) -> JoinGroupResponse {
        let told = self.members.iter().take_while(|_| self.leader.as_deref() == Some(id));
        let members = told.map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(wire(id))
                .with_group_instance_id(member.instance.as_deref().map(wire))
                .with_metadata(member.terms.metadata(self.protocol.as_deref()))
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(wire(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_deref().map(wire))
            .with_leader(wire(self.leader.as_deref().unwrap_or_default()))
            .with_member_id(wire(id))
            .with_members(members.collect())
    }
}
