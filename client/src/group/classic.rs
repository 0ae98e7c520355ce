//! Membership by the classic protocol, with eager rebalances and Kafka's `range` assignor.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::{Either, select};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as Run;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use ottla_wire::{ErrorCode, TopicId, decode_body};

use super::GroupConfig;
use super::coordinator::Coordinator;
use super::membership::{Membership, Standing};
use crate::cluster::wire_millis;
use crate::topic::topic_name;
use crate::{Error, TopicPartition};

const PROTOCOL_TYPE: &str = "consumer";
const ASSIGNOR: &str = "range";

/// Each topic's id and number of partitions.
type Sizes = BTreeMap<Arc<str>, (TopicId, usize)>;

struct Member<'a> {
    membership: &'a Membership,
    coordinator: &'a Coordinator,
    config: &'a GroupConfig,
    /// No rebalance had begun by then.
    calm_at: Mutex<Option<Duration>>,
}

/// Joins, and ends when the member is no longer in the group.
pub(super) async fn stay(
    membership: &Membership,
    coordinator: &Coordinator,
    config: &GroupConfig,
) -> Result<Infallible, Error> {
    let member = Member { membership, coordinator, config, calm_at: Mutex::default() };
    loop {
        let Err(error) = member.serve_generation().await else { continue };
        match error.code() {
            Some(ErrorCode::RebalanceInProgress | ErrorCode::MemberIdRequired) => {}
            Some(ErrorCode::UnknownMemberId) => {
                membership.set_standing(StrBytes::new(), -1);
                return Err(error);
            }
            _ => return Err(error),
        }
    }
}

/// A static member keeps its place for its session.
pub(super) async fn leave(coordinator: &Coordinator, standing: Standing) -> Result<(), Error> {
    if standing.instance.is_some() || standing.member.is_empty() {
        return Ok(());
    }
    let request = LeaveGroupRequest::default()
        .with_group_id(coordinator.group.clone())
        .with_members(vec![MemberIdentity::default().with_member_id(standing.member)]);
    coordinator.check(coordinator.call(&request, Duration::ZERO).await?.error_code, None)
}

impl Member<'_> {
    /// Ends, with every partition given up, when it is time to join again.
    async fn serve_generation(&self) -> Result<(), Error> {
        let joined = self.join().await?;
        let subscriptions = BTreeMap::from_iter(joined.members.iter().map(subscription));
        let watched = subscriptions.values().flat_map(|(_, topics)| topics).cloned();
        let watched =
            BTreeSet::from_iter(watched.chain(self.config.topics.iter().map(|it| (**it).into())));
        let sizes = self.sizes(&watched).await?;
        let assignments =
            if joined.skip_assignment { Vec::new() } else { assign(&subscriptions, &sizes) };
        let is_whole = self.sync(assignments, &sizes).await?;

        let interval = self.config.session_timeout / 10;
        while self.heartbeat().await? {
            self.membership.rest(interval).await;
            if !is_whole || self.sizes(&watched).await.is_ok_and(|now| now != sizes) {
                break;
            }
        }
        // The session must last for as long as the caller takes to poll.
        let keep_alive = async {
            loop {
                self.coordinator.cluster.runtime.sleep(interval).await;
                self.heartbeat().await?;
            }
        };
        match select(pin!(self.membership.release()), pin!(keep_alive)).await {
            Either::Left(_) => Ok(()),
            Either::Right((failure, _)) => failure,
        }
    }

    async fn join(&self) -> Result<JoinGroupResponse, Error> {
        let Member { membership, coordinator, config, .. } = self;
        let topics = config.topics.iter().map(|name| name.clone().into()).collect();
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(ASSIGNOR.into())
            .with_metadata(encode(&ConsumerProtocolSubscription::default().with_topics(topics)));
        let Standing { member, instance, .. } = membership.standing();
        let request = JoinGroupRequest::default()
            .with_group_id(coordinator.group.clone())
            .with_member_id(member)
            .with_group_instance_id(instance)
            .with_session_timeout_ms(wire_millis(config.session_timeout))
            .with_rebalance_timeout_ms(wire_millis(config.max_poll_interval))
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(vec![protocol]);
        let response = coordinator.call(&request, config.max_poll_interval).await?;
        if !response.member_id.is_empty() {
            membership.set_standing(response.member_id.clone(), response.generation_id);
        }
        coordinator.check(response.error_code, None).map(|()| response)
    }

    /// Says whether it knew every topic that it was given.
    async fn sync(
        &self,
        assignments: Vec<SyncGroupRequestAssignment>,
        sizes: &Sizes,
    ) -> Result<bool, Error> {
        let Member { membership, coordinator, config, .. } = self;
        let Standing { member, instance, epoch } = membership.standing();
        let request = SyncGroupRequest::default()
            .with_group_id(coordinator.group.clone())
            .with_member_id(member)
            .with_group_instance_id(instance)
            .with_generation_id(epoch)
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(ASSIGNOR.into()))
            .with_assignments(assignments);
        let response = coordinator.call(&request, config.max_poll_interval).await?;
        coordinator.check(response.error_code, None)?;
        let runs = decode::<ConsumerProtocolAssignment>(response.assignment).assigned_partitions;
        let partitions =
            runs.iter().flat_map(|run| run.partitions.iter().map(move |index| (run, *index)));
        membership.set_share(partitions.filter_map(|(run, index)| {
            let (name, (id, _)) = sizes.get_key_value(run.topic.as_str())?;
            Some((TopicPartition::new(name.clone(), index), *id))
        }));
        Ok(runs.iter().all(|run| sizes.contains_key(run.topic.as_str())))
    }

    /// Says whether the generation goes on.
    async fn heartbeat(&self) -> Result<bool, Error> {
        let Member { membership, coordinator, config, calm_at } = self;
        let Standing { member, instance, epoch } = membership.standing();
        let request = HeartbeatRequest::default()
            .with_group_id(coordinator.group.clone())
            .with_member_id(member)
            .with_group_instance_id(instance)
            .with_generation_id(epoch);
        let attempt = || async {
            let sent_at = coordinator.cluster.runtime.now();
            let code = coordinator.call(&request, Duration::ZERO).await?.error_code;
            let (goes_on, mut calm_at) =
                (code != ErrorCode::RebalanceInProgress.code(), calm_at.lock().unwrap());
            if goes_on {
                coordinator.check(code, None)?;
                *calm_at = Some(sent_at);
            }
            // A rebalance goes on without a member that takes too long to join.
            if let Some(limit) = calm_at.map(|at| at + config.max_poll_interval) {
                membership.renew(limit.min(sent_at + config.session_timeout));
            }
            Ok(goes_on)
        };
        coordinator.cluster.retry(Error::is_retriable, attempt).await
    }

    async fn sizes(&self, names: &BTreeSet<Arc<str>>) -> Result<Sizes, Error> {
        let names = Vec::from_iter(names.iter().cloned());
        let described = self.coordinator.cluster.describe(Some(&names), false).await?;
        let topics = described.0.into_values().flatten();
        Ok(topics.map(|topic| (topic.name.into(), (topic.id, topic.partitions.len()))).collect())
    }
}

/// Each member's id and topics, in an order in which a static member keeps its place.
type Subscriptions = BTreeMap<StrBytes, (StrBytes, BTreeSet<Arc<str>>)>;

fn subscription(member: &JoinGroupResponseMember) -> (StrBytes, (StrBytes, BTreeSet<Arc<str>>)) {
    let topics = decode::<ConsumerProtocolSubscription>(member.metadata.clone()).topics;
    let place = member.group_instance_id.as_ref().unwrap_or(&member.member_id).clone();
    (place, (member.member_id.clone(), topics.iter().map(|name| name.as_str().into()).collect()))
}

fn assign(subscriptions: &Subscriptions, sizes: &Sizes) -> Vec<SyncGroupRequestAssignment> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for (name, &(_, count)) in sizes {
        let readers =
            Vec::from_iter(subscriptions.values().filter(|(_, topics)| topics.contains(name)));
        let mut indexes = 0..count as i32;
        for (place, (id, _)) in readers.iter().enumerate() {
            let quota = count / readers.len() + usize::from(place < count % readers.len());
            let run = Run::default().with_partitions(indexes.by_ref().take(quota).collect());
            runs.entry(id).or_default().push(run.with_topic(topic_name(name)));
        }
    }
    let shares = runs.into_iter().map(|(id, runs)| {
        let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(runs);
        SyncGroupRequestAssignment::default()
            .with_member_id(id.clone())
            .with_assignment(encode(&assignment))
    });
    shares.collect()
}

/// In the first version, which every later one begins with.
fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = vec![0, 0];
    message.encode(&mut bytes, 0).expect("it has only the first version's fields");
    bytes.into()
}

fn decode<T: Decodable + Default>(mut bytes: Bytes) -> T {
    bytes.try_get_i16().ok().and_then(|_| decode_body(bytes, 0).ok()).unwrap_or_default()
}
