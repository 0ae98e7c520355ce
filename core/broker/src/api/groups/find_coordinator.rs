//! FindCoordinator, which is also what creates `__consumer_offsets`.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{CreateTopics, Image, Layout, NewTopic};
use ottla_config::InternalTopic;
use ottla_coordinator::Machine;
use ottla_coordinator::groups::Groups;
use ottla_wire::ErrorCode;

use super::home_of;
use crate::api::Call;
use crate::broker::Broker;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

/// From this version on, a request has several keys.
const BATCHES: i16 = 4;

pub(in crate::api) async fn handle(
    call: &Call,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    if request.key_type == GROUP && call.broker.image().topic(Groups::TOPIC).is_none() {
        create_topic(&call.broker, Groups::TOPIC, &call.broker.node().groups.topic).await;
    }
    let image = call.broker.image();
    let answer = |key: StrBytes| {
        let found = find(call, &image, request.key_type, &key).unwrap_or_else(|error| {
            Coordinator::default()
                .with_error_code(error.code())
                .with_node_id((-1).into())
                .with_port(-1)
        });
        found.with_key(key)
    };
    if call.version >= BATCHES {
        let coordinators = request.coordinator_keys.into_iter().map(answer);
        return FindCoordinatorResponse::default().with_coordinators(coordinators.collect());
    }
    let Coordinator { node_id, host, port, error_code, .. } = answer(request.key);
    FindCoordinatorResponse::default()
        .with_error_code(error_code)
        .with_error_message((error_code == 0).then_some("NONE".into()))
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
}

fn find(call: &Call, image: &Image, key_type: i8, key: &str) -> Result<Coordinator, ErrorCode> {
    match key_type {
        GROUP => {}
        // A producer would wait for ever for one that is only unavailable.
        TRANSACTION => return Err(ErrorCode::TransactionalIdAuthorizationFailed),
        _ => return Err(ErrorCode::InvalidRequest),
    }
    let leader = home_of(image, key).and_then(|home| image.partition(home)?.leader);
    let endpoint = leader.and_then(|leader| image.broker(leader)?.endpoint(call.listener()));
    let (leader, endpoint) = leader.zip(endpoint).ok_or(ErrorCode::CoordinatorNotAvailable)?;
    Ok(Coordinator::default()
        .with_node_id(leader.0.into())
        .with_host(endpoint.host.clone().into())
        .with_port(endpoint.port.into()))
}

async fn create_topic(broker: &Broker, name: &str, topic: &InternalTopic) {
    // Kafka's files ask for three replicas, and its groups then fail on fewer brokers.
    let replication_factor = topic
        .replication_factor
        .filter(|factor| *factor as usize <= broker.image().brokers().len());
    let layout = Layout::Counted { partitions: topic.partitions, replication_factor };
    let topics = vec![NewTopic { name: name.to_owned(), layout, settings: topic.settings.clone() }];
    let reply = broker.submit(CreateTopics { topics, validate_only: false }).await;
    if let Err(error) = reply.and_then(|mut results| results.remove(0))
        && error.code != ErrorCode::TopicAlreadyExists
    {
        broker.warn_once(format!("{name} cannot be created: {error}"));
    }
}
