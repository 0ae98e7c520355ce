//! Membership by KIP-848's protocol, which has one request.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_group_heartbeat_response::Assignment;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use ottla_wire::{ErrorCode, TopicId};

use super::GroupConfig;
use super::coordinator::Coordinator;
use super::membership::{Membership, Share, Standing};
use crate::cluster::wire_millis;
use crate::topic::topic_name;
use crate::{Error, TopicPartition};

/// Joins, and ends when the member is no longer in the group.
pub(super) async fn stay(
    membership: &Membership,
    coordinator: &Coordinator,
    config: &GroupConfig,
) -> Result<Infallible, Error> {
    let (cluster, mut names) = (&coordinator.cluster, BTreeMap::new());
    let mut member = membership.standing().member;
    if member.is_empty() {
        member =
            format!("{:016x}{:016x}", cluster.runtime.random(), cluster.runtime.random()).into();
    }
    membership.set_standing(member.clone(), 0);
    // Saying everything each time costs a few bytes, and makes a lost reply harmless.
    let heartbeat = || {
        let request = request(coordinator, membership.standing())
            .with_rebalance_timeout_ms(wire_millis(config.max_poll_interval))
            .with_subscribed_topic_names(Some(
                config.topics.iter().map(|it| topic_name(it)).collect(),
            ))
            .with_topic_partitions(Some(by_topic(&membership.claimed())));
        async move { Ok((cluster.runtime.now(), send(coordinator, &request).await?)) }
    };
    loop {
        let (sent_at, response) = cluster.retry(Error::is_retriable, heartbeat).await?;
        membership.set_standing(member.clone(), response.member_epoch);
        if let Some(assignment) = response.assignment {
            membership.set_share(resolve(coordinator, config, &mut names, assignment).await?);
        }
        membership.renew(sent_at + config.session_timeout);
        membership.rest(Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64)).await;
    }
}

/// A static member keeps its place for its session.
pub(super) async fn leave(coordinator: &Coordinator, standing: Standing) -> Result<(), Error> {
    if standing.member.is_empty() {
        return Ok(());
    }
    let epoch = if standing.instance.is_some() { -2 } else { -1 };
    send(coordinator, &request(coordinator, Standing { epoch, ..standing })).await.map(drop)
}

fn request(coordinator: &Coordinator, standing: Standing) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(coordinator.group.clone())
        .with_member_id(standing.member)
        .with_instance_id(standing.instance)
        .with_member_epoch(standing.epoch)
}

async fn send(
    coordinator: &Coordinator,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Error> {
    let response = coordinator.call(request, Duration::ZERO).await?;
    coordinator.check(response.error_code, response.error_message.as_ref()).map(|()| response)
}

fn by_topic(share: &Share) -> Vec<TopicPartitions> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    share.iter().for_each(|(it, tenure)| topics.entry(tenure.topic.0).or_default().push(it.index));
    let topic =
        |(id, indexes)| TopicPartitions::default().with_topic_id(id).with_partitions(indexes);
    topics.into_iter().map(topic).collect()
}

/// A topic whose name is not known yet is left out, until the next heartbeat tells of it again.
async fn resolve(
    coordinator: &Coordinator,
    config: &GroupConfig,
    names: &mut BTreeMap<TopicId, Arc<str>>,
    assignment: Assignment,
) -> Result<Vec<(TopicPartition, TopicId)>, Error> {
    let topics = assignment.topic_partitions;
    if topics.iter().any(|topic| !names.contains_key(&TopicId(topic.topic_id))) {
        let subscribed = Vec::from_iter(config.topics.iter().map(|name| name.as_str().into()));
        match coordinator.cluster.describe(Some(&subscribed), false).await {
            Ok(described) => {
                names.extend(described.0.into_values().flatten().map(|it| (it.id, it.name.into())));
            }
            Err(error)
                if error.is_retriable() || error.code() == Some(ErrorCode::UnknownTopicId) => {}
            Err(error) => return Err(error),
        }
    }
    let partitions = topics
        .iter()
        .flat_map(|it| it.partitions.iter().map(|index| (TopicId(it.topic_id), *index)));
    let named = |(id, index)| Some((TopicPartition::new(names.get(&id)?.clone(), index), id));
    Ok(partitions.filter_map(named).collect())
}
