//! ConsumerGroupHeartbeat, by which a member joins, learns its partitions, and leaves.

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_config::GroupsConfig;
use ottla_machine::probe;
use ottla_wire::{ApiError, ErrorCode, PartitionId, TopicId};

use super::assignors::Share;
use super::member::{AWAY, Grants, Progress, Tenure, group};
use super::{Consumer, subscriptions};
use crate::groups::record::{Change, MemberId, Profile};
use crate::groups::turn::{Client, Turn, check_lengths, own, wire};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

/// What can be judged without the group.
pub(in crate::groups) fn check_heartbeat(
    request: &ConsumerGroupHeartbeatRequest,
    version: i16,
    config: &GroupsConfig,
) -> Result<(), ApiError> {
    let ConsumerGroupHeartbeatRequest { member_id, instance_id, rack_id, server_assignor, .. } =
        request;
    let (epoch, names, pattern) =
        (request.member_epoch, &request.subscribed_topic_names, &request.subscribed_topic_regex);
    let is_blank = |text: &StrBytes| text.trim().is_empty();
    let flaws = [
        (is_blank(member_id) && (version >= 1 || epoch != JOINING), "The member id is empty."),
        (is_blank(&request.group_id), "The group id is empty."),
        (instance_id.iter().any(is_blank), "The instance id is empty; give one, or null."),
        (rack_id.iter().any(is_blank), "The rack is empty; give one, or null."),
        (
            epoch == JOINING && request.rebalance_timeout_ms == -1,
            "A join needs a rebalance timeout.",
        ),
        (
            epoch == JOINING && request.topic_partitions.as_ref().is_none_or(|it| !it.is_empty()),
            "A join must say that it owns no partitions.",
        ),
        (
            epoch == JOINING && names.is_none() && pattern.is_none(),
            "A join needs topics or a pattern.",
        ),
        (epoch == AWAY && instance_id.is_none(), "Only a static member can leave for a while."),
        (epoch < AWAY, "No member has this epoch."),
    ];
    if let Some((_, flaw)) = flaws.into_iter().find(|(is_so, _)| *is_so) {
        return Err(ApiError::new(ErrorCode::InvalidRequest, flaw));
    }
    let texts = [instance_id, rack_id, pattern].into_iter().flatten().chain([member_id]);
    check_lengths(texts.chain(names.iter().flatten().map(|name| &name.0)))?;
    let assignors = &config.consumer.assignors;
    if server_assignor.as_ref().is_some_and(|name| assignors.iter().all(|it| **it != **name)) {
        let message =
            format!("There is no such assignor; this broker has {}.", assignors.join(", "));
        return Err(ApiError::new(ErrorCode::UnsupportedAssignor, message));
    }
    pattern.iter().try_for_each(|pattern| subscriptions::compile(pattern).map(drop))
}

impl Consumer {
    pub(in crate::groups) fn heartbeat(
        &mut self,
        turn: &mut Turn,
        request: &ConsumerGroupHeartbeatRequest,
        client: Client,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        self.take_heartbeat(turn, request, client).map_err(explain)
    }

    fn take_heartbeat(
        &mut self,
        turn: &mut Turn,
        request: &ConsumerGroupHeartbeatRequest,
        client: Client,
    ) -> Result<ConsumerGroupHeartbeatResponse, ErrorCode> {
        let (epoch, instance) = (request.member_epoch, request.instance_id.as_deref());
        let id: MemberId = match request.member_id.is_empty() {
            true => turn.new_id().to_string().into(),
            false => own(&request.member_id),
        };
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(wire(&id)));
        let owned = request.topic_partitions.as_ref().map(|topics| {
            Share::from_iter(topics.iter().flat_map(|it| {
                it.partitions
                    .iter()
                    .map(|&index| PartitionId { topic: TopicId(it.topic_id), index })
            }))
        });
        if epoch == JOINING {
            self.make_way(turn, &id, instance)?;
        } else if epoch <= LEAVING {
            return self
                .leave(turn, &id, instance, epoch)
                .map(|()| response.with_member_epoch(epoch));
        } else if !self.member(&id, instance)?.tenure.admits(epoch, owned.as_ref()) {
            probe!("stale member fenced");
            return Err(ErrorCode::FencedMemberEpoch);
        }

        let old = self.members.get(&id);
        let (profile, before) =
            old.map(|it| (it.profile.clone(), it.tenure.clone())).unwrap_or_default();
        self.advance(turn, &id, updated(profile, request, client), owned.as_ref());
        let tenure = &self.members[&id].tenure;
        // A member says everything again after an error, when it may have missed a reply.
        let says_all = request.rebalance_timeout_ms != -1 && owned.is_some();
        let must_tell = says_all || tenure.assigned != before.assigned;
        Ok(response
            .with_member_epoch(tenure.epoch)
            .with_heartbeat_interval_ms(turn.pace().heartbeat_interval.as_millis() as i32)
            .with_assignment(must_tell.then(|| assignment(&tenure.assigned))))
    }

    fn make_way(
        &mut self,
        turn: &mut Turn,
        id: &MemberId,
        instance: Option<&str>,
    ) -> Result<(), ErrorCode> {
        let Some((old_id, old)) = instance.and_then(|it| self.holder_of(it)) else {
            return self.check_room(turn, id);
        };
        if old.tenure.epoch == AWAY || old.profile.classic.is_some() {
            self.succeed(turn, &old_id.clone(), id);
        } else if old_id != id {
            return Err(ErrorCode::UnreleasedInstanceId);
        }
        Ok(())
    }

    fn leave(
        &mut self,
        turn: &mut Turn,
        id: &MemberId,
        instance: Option<&str>,
        epoch: i32,
    ) -> Result<(), ErrorCode> {
        let tenure = self.member(id, instance)?.tenure.clone();
        if epoch == LEAVING {
            self.expel(turn, std::slice::from_ref(id));
        } else {
            let away =
                Tenure { epoch, progress: Progress::Stable, revoking: Grants::new(), ..tenure };
            self.commit(turn, Change::Holding(id.clone(), Some((&away).into())));
            self.members.entry(id.clone()).and_modify(|member| member.step_deadline = None);
        }
        Ok(())
    }
}

fn explain(code: ErrorCode) -> ApiError {
    let message = match code {
        ErrorCode::UnknownMemberId => "The group has no such member; join it again.",
        ErrorCode::FencedMemberEpoch => "The member has another epoch; give up all and join again.",
        ErrorCode::FencedInstanceId => "Another member has taken over this group.instance.id.",
        ErrorCode::UnreleasedInstanceId => "A live member has this group.instance.id already.",
        ErrorCode::GroupMaxSizeReached => "The group has group.consumer.max.size members already.",
        _ => return code.into(),
    };
    ApiError::new(code, message)
}

/// What a heartbeat leaves out has not changed.
fn updated(old: Profile, request: &ConsumerGroupHeartbeatRequest, client: Client) -> Profile {
    let newer = |given: &Option<StrBytes>, old| given.as_ref().map(own).or(old);
    let mut topics = match &request.subscribed_topic_names {
        Some(names) => names.iter().map(|name| own(name)).collect(),
        None => old.topics,
    };
    topics.sort();
    topics.dedup();
    Profile {
        instance: newer(&request.instance_id, old.instance),
        rack: newer(&request.rack_id, old.rack),
        client_id: client.id,
        client_host: client.host,
        topics,
        pattern: newer(&request.subscribed_topic_regex, old.pattern).filter(|it| !it.is_empty()),
        rebalance_ms: Some(request.rebalance_timeout_ms)
            .filter(|ms| *ms != -1)
            .unwrap_or(old.rebalance_ms),
        assignor: newer(&request.server_assignor, old.assignor),
        classic: None,
    }
}

fn assignment(grants: &Grants) -> Assignment {
    let topics = group(grants.keys()).into_iter().map(|topic| {
        TopicPartitions::default().with_topic_id(topic.topic.0).with_partitions(topic.indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
