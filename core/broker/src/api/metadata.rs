//! Metadata: the brokers, and who leads each partition. It is also what creates a topic on its
//! first use.

use std::collections::BTreeSet;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{self, MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{
    CreateTopics, Endpoint, Image, Layout, MAX_NEW_PARTITIONS, NewTopic, Partition, Topic,
    topic_name,
};
use ottla_config::Overrides;
use ottla_wire::{BrokerId, ErrorCode, TopicId};

use super::Call;
use crate::broker::Broker;
use crate::routing::{self, Lookup};

/// Without access control, all that can be done to a topic, as a bit for each of Kafka's operation
/// codes: read, write, create, delete, alter, describe, describe configs and alter configs.
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;

/// Likewise: create, alter, describe, cluster action, describe configs, alter configs and
/// idempotent write.
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// Versions 10 and 11 have a field for a topic's id, and may not use it.
const ASKS_BY_ID: i16 = 12;

enum Asked {
    All,
    Names(BTreeSet<TopicName>),
    Ids(BTreeSet<TopicId>),
}

pub(super) async fn handle(call: &Call, request: MetadataRequest) -> MetadataResponse {
    let Some(asked) = Asked::read(request.topics.as_deref(), call.version) else {
        return refuse(request.topics.unwrap_or_default());
    };
    if let Asked::Names(names) = &asked
        && request.allow_auto_topic_creation
    {
        create_missing(&call.broker, names).await;
    }

    let image = call.broker.image();
    let brokers = reachable_brokers(call, &image).map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.0.into())
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(StrBytes::from))
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(image.cluster_id().to_string().into()))
        .with_controller_id(controller_id(call))
        .with_topics(asked.answer(call, &image));
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    if request.include_topic_authorized_operations {
        for topic in response.topics.iter_mut().filter(|topic| topic.name.is_some()) {
            topic.topic_authorized_operations = TOPIC_OPERATIONS;
        }
    }
    response
}

impl Asked {
    /// As in Kafka, a request that holds any id is answered for its ids alone.
    fn read(topics: Option<&[MetadataRequestTopic]>, version: i16) -> Option<Asked> {
        let topics = match topics {
            None => return Some(Asked::All),
            Some([]) if version == 0 => return Some(Asked::All),
            Some(topics) => topics,
        };
        let ids: BTreeSet<_> =
            topics.iter().filter_map(|topic| TopicId::from_wire(topic.topic_id)).collect();
        if ids.is_empty() {
            topics.iter().map(|topic| topic.name.clone()).collect::<Option<_>>().map(Asked::Names)
        } else {
            (version >= ASKS_BY_ID).then_some(Asked::Ids(ids))
        }
    }

    fn answer(self, call: &Call, image: &Image) -> Vec<MetadataResponseTopic> {
        let failure = |error: ErrorCode, name: Option<TopicName>| {
            MetadataResponseTopic::default()
                .with_error_code(error.code())
                .with_is_internal(name.as_ref().is_some_and(|name| topic_name::is_internal(name)))
                .with_name(name)
        };
        let by_name = |name: TopicName| match find(image, &name) {
            Ok(topic) => describe(call, image, topic),
            Err(error) => failure(error, Some(name)),
        };
        let by_id = |id: TopicId| match routing::by_id(image, id.0) {
            Ok(topic) => describe(call, image, topic),
            Err(error) => failure(error, None).with_topic_id(id.0),
        };
        match self {
            Asked::All => image.topics().map(|topic| describe(call, image, topic)).collect(),
            Asked::Names(names) => names.into_iter().map(by_name).collect(),
            Asked::Ids(ids) => ids.into_iter().map(by_id).collect(),
        }
    }
}

/// Waits for the topics, so that a producer's first send needs no retry. One that cannot be
/// created now is reported as unknown, and the client asks again.
async fn create_missing(broker: &Broker, names: &BTreeSet<TopicName>) {
    let (image, config) = (broker.image(), broker.config());
    if !config.auto_create_topics {
        return;
    }
    let layout = Layout::Counted {
        partitions: config.num_partitions,
        replication_factor: config.default_replication_factor,
    };
    let topics: Vec<_> = names
        .iter()
        .filter(|name| find(&image, name).err() == Some(ErrorCode::UnknownTopicOrPartition))
        .filter(|name| !topic_name::is_internal(name))
        .take((MAX_NEW_PARTITIONS / config.num_partitions as usize).max(1))
        .map(|name| NewTopic {
            name: name.to_string(),
            layout: layout.clone(),
            settings: Overrides::new(),
        })
        .collect();
    if topics.is_empty() {
        return;
    }
    let reply = broker.submit(CreateTopics { topics, validate_only: false }).await;
    let results = reply.unwrap_or_else(|error| vec![Err(error)]);
    let mut errors = results.into_iter().filter_map(Result::err);
    if let Some(error) = errors.find(|error| error.code != ErrorCode::TopicAlreadyExists) {
        broker.warn_once(format!("a topic cannot be created on its first use: {error}"));
    }
}

fn describe(call: &Call, image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.numbered_partitions().map(|(id, partition)| {
        describe_partition(call, image, partition).with_partition_index(id.index)
    });
    MetadataResponseTopic::default()
        .with_name(Some(name_of(topic)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic_name::is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

fn describe_partition(
    call: &Call,
    image: &Image,
    partition: &Partition,
) -> MetadataResponsePartition {
    let leader = partition.leader.filter(|leader| is_reachable(call, image, *leader));
    let offline = offline_replicas(call, image, partition);
    // A client of version 0 expects to find each replica among the brokers.
    let hidden = if call.version == 0 { &offline[..] } else { &[] };
    let shown = |replicas: &[BrokerId]| {
        broker_ids(replicas.iter().copied().filter(|id| !hidden.contains(&id.0.into())))
    };
    let error = match (partition.leader, leader) {
        (Some(_), None) if call.version >= 6 => Some(ErrorCode::ListenerNotFound),
        (_, None) => Some(ErrorCode::LeaderNotAvailable),
        (_, Some(_)) => (!hidden.is_empty()).then_some(ErrorCode::ReplicaNotAvailable),
    };
    MetadataResponsePartition::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_leader_id(BrokerId::to_wire(leader).into())
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(shown(&partition.replicas))
        .with_isr_nodes(shown(&partition.isr))
        .with_offline_replicas(offline)
}

fn refuse(topics: Vec<MetadataRequestTopic>) -> MetadataResponse {
    let code = ErrorCode::InvalidRequest.code();
    let topics = topics.into_iter().map(|topic| {
        MetadataResponseTopic::default()
            .with_error_code(code)
            .with_name(Some(topic.name.unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    });
    MetadataResponse::default().with_error_code(code).with_topics(topics.collect())
}

/// Tells a name that no topic has from one that no topic can have.
pub(super) fn find<'a>(image: &'a Image, name: &str) -> Lookup<'a> {
    routing::by_name(image, name)
        .map_err(|unknown| topic_name::check(name).map_or_else(|bad| bad.code, |()| unknown))
}

/// The brokers that are up and have the listener which this client came through, and where.
pub(super) fn reachable_brokers<'a>(
    call: &'a Call,
    image: &'a Image,
) -> impl Iterator<Item = (&'a ottla_cluster::Broker, &'a Endpoint)> {
    let up = image.brokers().filter(|broker| image.is_up(broker.id));
    up.filter_map(|broker| Some((broker, broker.endpoint(call.listener())?)))
}

/// Whether the broker is among [`reachable_brokers`].
pub(super) fn is_reachable(call: &Call, image: &Image, id: BrokerId) -> bool {
    image.is_up(id) && image.broker(id).is_some_and(|it| it.endpoint(call.listener()).is_some())
}

pub(super) fn offline_replicas(
    call: &Call,
    image: &Image,
    partition: &Partition,
) -> Vec<messages::BrokerId> {
    broker_ids(partition.replicas.iter().copied().filter(|id| !is_reachable(call, image, *id)))
}

/// Clients send admin requests to "the controller", and any broker takes them.
pub(super) fn controller_id(call: &Call) -> messages::BrokerId {
    call.broker.node().node_id.0.into()
}

pub(super) fn name_of(topic: &Topic) -> TopicName {
    TopicName(topic.name.to_string().into())
}

pub(super) fn broker_ids(brokers: impl Iterator<Item = BrokerId>) -> Vec<messages::BrokerId> {
    brokers.map(|broker| broker.0.into()).collect()
}
