//! Members of the classic protocol in a consumer group, which is how a live group changes protocol.
//!
//! The coordinator does the leader's work. To such a member, each step is a rebalance of its own.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, JoinGroupResponse, SyncGroupRequest,
    SyncGroupResponse, consumer_protocol_assignment,
};
use kafka_protocol::protocol::{Decodable, Encodable, Message};
use ottla_cluster::Image;
use ottla_machine::probe;
use ottla_wire::{ErrorCode, PartitionId, decode_body};

use super::Consumer;
use super::assignors::Share;
use super::member::{Member, Progress, Tenure, group};
use crate::groups::classic::{elect_protocol, refuse_join};
use crate::groups::record::{
    Change, ClassicTerms, Generation, GroupEpoch, MemberId, Profile, Protocol, Seat, TargetEpoch,
};
use crate::groups::turn::{Client, Turn, check_lengths, millis, own, wire};
use crate::groups::{CONSUMER, Claim, Join};

/// Changing protocol.
impl Consumer {
    /// `None` if its members are not consumers, or their assignor passes data of its own.
    pub(in crate::groups) fn upgrade(turn: &mut Turn, classic: Generation) -> Option<Consumer> {
        let Generation { protocol_type, number: epoch, protocol, members, .. } = classic;
        let convert = |seat| convert(turn.image(), seat, protocol.clone()?, epoch);
        let members: Vec<_> = members.into_iter().map(convert).collect::<Option<_>>()?;
        if !members.is_empty() && *protocol_type != *CONSUMER {
            return None;
        }
        let mut group = Consumer::default();
        turn.log(&Change::Generation(None));
        if !members.is_empty() {
            probe!("group upgraded");
            members.into_iter().for_each(|(id, member)| group.insert(turn, &id, member));
            // With no hash it is assigned anew, as it must be if it was amid a rebalance.
            group.commit(turn, Change::GroupEpoch(Some(GroupEpoch { epoch, topics_hash: None })));
            group.commit(turn, Change::TargetEpoch(Some(TargetEpoch { epoch, time: None })));
            group.handle_resumed(turn);
        }
        Some(group)
    }

    /// What it would be as a classic group, if it has members and all of them are classic. It has
    /// no leader, so they all join again, and meanwhile those in the latest epoch may commit.
    pub(in crate::groups) fn as_generation(&self, turn: &Turn) -> Option<Generation> {
        let terms = self.members.values().map(|member| member.profile.classic.as_deref());
        let terms: Vec<_> = terms.collect::<Option<_>>()?;
        let protocol = elect_protocol(&terms)?;
        let seats = self.members.iter().zip(terms).map(|((id, member), terms)| Seat {
            id: id.clone(),
            instance: member.profile.instance.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            rebalance_ms: member.profile.rebalance_ms,
            session_ms: terms.session_ms,
            subscription: terms.metadata(Some(&protocol)),
            assignment: encode_assignment(turn.image(), terms, &member.tenure),
        });
        Some(Generation {
            protocol_type: CONSUMER.into(),
            number: self.members.values().map(|member| member.tenure.epoch).max()?,
            leader: None,
            since: turn.wall_clock(),
            members: seats.collect(),
            protocol: Some(protocol),
        })
    }
}

/// The classic protocol's requests.
impl Consumer {
    pub(in crate::groups) fn classic_join(
        &mut self,
        turn: &mut Turn,
        Join { request, version, client }: &Join,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let (terms, instance) = (ClassicTerms::of(request), request.group_instance_id.as_deref());
        let others = || self.members.values().filter_map(|it| it.profile.classic.as_ref());
        let is_shared = |it: &Protocol| others().all(|other| other.supports(&it.name));
        let favourite = terms.protocols.first().cloned();
        let favourite = favourite
            .filter(|_| {
                *request.protocol_type == *CONSUMER && terms.protocols.iter().any(is_shared)
            })
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let subscription =
            read_subscription(&favourite.metadata).ok_or(ErrorCode::InconsistentGroupProtocol)?;

        let is_new = request.member_id.is_empty();
        let id: MemberId =
            if is_new { turn.new_id().to_string().into() } else { own(&request.member_id) };
        match instance.map(|it| self.holder_of(it).map(|(id, _)| id.clone())) {
            Some(Some(old_id)) if is_new => self.succeed(turn, &old_id, &id),
            Some(_) if !is_new => _ = self.member(&id, instance)?,
            None if is_new && *version >= 4 => {
                return Ok(refuse_join(&id, ErrorCode::MemberIdRequired));
            }
            _ => self.check_room(turn, &id)?,
        }
        let owned = owned_partitions(turn.image(), &subscription);
        let (instance, rebalance_ms) = (instance.map(Into::into), request.rebalance_timeout_ms);
        let profile =
            Profile { instance, rebalance_ms, ..profile(&subscription, client.clone(), terms) };
        self.advance(turn, &id, profile, Some(&owned));
        let member = self.members.get_mut(&id).expect("it has just joined");
        member.step_deadline = Some(turn.deadline_in(millis(rebalance_ms)));
        Ok(JoinGroupResponse::default()
            .with_member_id(wire(&id))
            .with_generation_id(member.tenure.epoch)
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(Some(wire(&favourite.name))))
    }

    pub(in crate::groups) fn classic_sync(
        &mut self,
        turn: &mut Turn,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let claim =
            Claim::new(&request.member_id, &request.group_instance_id, request.generation_id);
        let is_outdated = claim.generation < self.target_epoch;
        let (member, terms) = self.classic_claimant(turn, claim)?;
        if request.protocol_type.as_deref().is_some_and(|it| it != CONSUMER)
            || request.protocol_name.as_deref().is_some_and(|it| !terms.supports(it))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if is_outdated && member.tenure.progress != Progress::Revoking {
            return Err(ErrorCode::RebalanceInProgress);
        }
        member.step_deadline = None;
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(encode_assignment(turn.image(), &terms, &member.tenure)))
    }

    /// It is told to join whenever that would move it on.
    pub(in crate::groups) fn classic_heartbeat(
        &mut self,
        turn: &mut Turn,
        claim: Claim<'_>,
    ) -> Result<(), ErrorCode> {
        self.classic_claimant(turn, claim)?;
        let Member { tenure, target, .. } = &self.members[claim.member];
        let is_free = |id: &PartitionId| self.members.values().all(|it| !it.tenure.holds(id));
        let can_move = match tenure.progress {
            _ if tenure.epoch < self.epoch => true,
            Progress::Stable => false,
            Progress::Revoking => true,
            Progress::Awaiting => target.iter().any(is_free),
        };
        let member = self.members.get_mut(claim.member).filter(|_| can_move);
        let Some(Member { step_deadline, profile, .. }) = member else { return Ok(()) };
        step_deadline.get_or_insert_with(|| turn.deadline_in(millis(profile.rebalance_ms)));
        Err(ErrorCode::RebalanceInProgress)
    }

    pub(in crate::groups) fn classic_leave(
        &mut self,
        turn: &mut Turn,
        leaving: &[(&str, Option<&str>)],
    ) -> Vec<Result<(), ErrorCode>> {
        let find = |&(id, instance): &(&str, Option<&str>)| match instance {
            Some(instance) if id.is_empty() => {
                self.holder_of(instance).map(|(id, _)| id.clone()).ok_or(ErrorCode::UnknownMemberId)
            }
            _ => self.member(id, instance).map(|_| id.into()),
        };
        let found = Vec::from_iter(leaving.iter().map(find));
        let ids = Vec::from_iter(found.iter().flatten().cloned());
        if !ids.is_empty() {
            self.expel(turn, &ids);
        }
        found.into_iter().map(|found| found.map(drop)).collect()
    }

    /// Renews its session.
    fn classic_claimant(
        &mut self,
        turn: &mut Turn,
        claim: Claim<'_>,
    ) -> Result<(&mut Member, ClassicTerms), ErrorCode> {
        let terms = self.member(claim.member, claim.instance)?.profile.classic.as_deref().cloned();
        let terms = terms.ok_or(ErrorCode::UnknownMemberId)?;
        let member =
            self.members.get_mut(claim.member).filter(|it| it.tenure.epoch == claim.generation);
        let member = member.ok_or(ErrorCode::IllegalGeneration)?;
        member.expires = turn.deadline_in(millis(terms.session_ms));
        Ok((member, terms))
    }
}

fn convert(
    image: &Image,
    seat: Seat,
    name: crate::codec::Text,
    epoch: i32,
) -> Option<(MemberId, Member)> {
    let subscription = read_subscription(&seat.subscription)?;
    let assignment: ConsumerProtocolAssignment = match seat.assignment.is_empty() {
        true => ConsumerProtocolAssignment::default(),
        false => read_versioned(&seat.assignment)?,
    };
    if assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return None;
    }
    let owned = assignment.assigned_partitions.iter().map(|it| (&**it.topic, &it.partitions[..]));
    let target = partitions(image, owned);
    let assigned = target.iter().map(|id| (*id, epoch)).collect();
    // A cooperative member may not have heard yet that it is to give some up.
    let kept = &owned_partitions(image, &subscription) - &target;
    let progress = if kept.is_empty() { Progress::Stable } else { Progress::Revoking };
    let revoking = kept.into_iter().map(|id| (id, epoch)).collect();
    let tenure = Tenure { epoch, previous_epoch: epoch, progress, assigned, revoking };
    let protocols = vec![Protocol { name, metadata: seat.subscription }];
    let terms = ClassicTerms { session_ms: seat.session_ms, protocols };
    let profile = Profile {
        instance: seat.instance,
        rebalance_ms: seat.rebalance_ms,
        ..profile(&subscription, Client { id: seat.client_id, host: seat.client_host }, terms)
    };
    Some((seat.id, Member { profile, target, tenure, ..Member::default() }))
}

fn profile(
    subscription: &ConsumerProtocolSubscription,
    client: Client,
    terms: ClassicTerms,
) -> Profile {
    let mut topics = Vec::from_iter(subscription.topics.iter().map(own));
    topics.sort();
    topics.dedup();
    Profile {
        rack: subscription.rack_id.as_ref().filter(|rack| !rack.is_empty()).map(own),
        client_id: client.id,
        client_host: client.host,
        topics,
        classic: Some(Box::new(terms)),
        ..Profile::default()
    }
}

pub(in crate::groups) fn read_subscription(
    metadata: &Bytes,
) -> Option<ConsumerProtocolSubscription> {
    let subscription: ConsumerProtocolSubscription = read_versioned(metadata)?;
    check_lengths(subscription.topics.iter().chain(&subscription.rack_id)).ok()?;
    Some(subscription)
}

/// A later version only adds fields at the end.
fn read_versioned<T: Decodable + Message>(bytes: &Bytes) -> Option<T> {
    let mut bytes = bytes.clone();
    let version = bytes.try_get_i16().ok().filter(|version| *version >= 0)?;
    decode_body(bytes, version.min(T::VERSIONS.max)).ok()
}

/// In the version of the member's own subscription.
fn encode_assignment(image: &Image, terms: &ClassicTerms, tenure: &Tenure) -> Bytes {
    let topics = group(tenure.assigned.keys()).into_iter().filter_map(|it| {
        let topic =
            consumer_protocol_assignment::TopicPartition::default().with_partitions(it.indexes);
        Some(topic.with_topic(wire(&image.topic_by_id(it.topic)?.name).into()))
    });
    let assignment =
        ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    let asked = terms.protocols.first().and_then(|it| it.metadata.clone().try_get_i16().ok());
    let version = asked.unwrap_or(0).clamp(0, ConsumerProtocolAssignment::VERSIONS.max);
    let mut bytes = Vec::new();
    bytes.put_i16(version);
    assignment.encode(&mut bytes, version).expect("every version has these fields");
    bytes.into()
}

fn owned_partitions(image: &Image, subscription: &ConsumerProtocolSubscription) -> Share {
    let owned = subscription.owned_partitions.iter();
    partitions(image, owned.map(|it| (&**it.topic, &it.partitions[..])))
}

fn partitions<'a>(image: &Image, named: impl Iterator<Item = (&'a str, &'a [i32])>) -> Share {
    let known = named.filter_map(|(name, indexes)| Some((image.topic(name)?.id, indexes)));
    known
        .flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index }))
        .collect()
}
