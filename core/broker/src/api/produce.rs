//! Produce: check each batch here, append it on its own shard, and answer when it is committed.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{Image, topic_name};
use ottla_machine::Instant;
use ottla_replication::{Acks, Appended, Replica};
use ottla_wire::{
    Admission, AdmittedBatch, ApiError, BATCH_HEADER_BYTES, ErrorCode, Offset, Rejection,
    Timestamp, WireError, admit, decode_body, only_batch,
};
use uuid::Uuid;

use super::redirects::Redirects;
use super::{Call, Started, repeats};
use crate::connection::Closing;
use crate::routing::{self, Lookup, Route};

struct Stored {
    appended: Appended,
    log_start: Offset,
}

struct Failure {
    rejection: Rejection,
    log_start: Option<Offset>,
}

/// Every batch is on its way before this returns, so pipelined requests keep their order.
pub(super) fn start(call: Call, body: Bytes) -> Result<Started, WireError> {
    let mut admission = Admission::new(call.version, body.len(), call.broker.io.wall_clock());
    let ProduceRequest { acks, timeout_ms, mut topic_data, .. } = decode_body(body, call.version)?;
    let identity = |topic: &TopicProduceData| (topic.topic_id, topic.name.clone());
    repeats::merge_topics(&mut topic_data, identity, |topic| &mut topic.partition_data);
    let image = call.broker.image();
    let mut batches = Vec::new();
    let mut response = ProduceResponse::default();
    for TopicProduceData { name, topic_id, partition_data, .. } in topic_data {
        // The name is copied so that only batches refer to the frame.
        let name = StrBytes::from_string(String::from(&*StrBytes::from(name)));
        let topic = find(&call, &image, &name, topic_id);
        let partitions = partition_data.into_iter().map(|partition| {
            batches.push(check(
                &call,
                &mut admission,
                acks,
                topic,
                partition.index,
                partition.records,
            ));
            PartitionProduceResponse::default().with_index(partition.index)
        });
        let answer = TopicProduceResponse::default()
            .with_name(name.into())
            .with_topic_id(topic_id)
            .with_partition_responses(partitions.collect());
        response.responses.push(answer);
    }
    let awaited = if acks == -1 { Acks::All } else { Acks::Leader };
    let deadline = call.broker.io.now() + Duration::from_millis(timeout_ms.max(0) as u64);
    let append = move |replica: Rc<Replica>, batch| append(&replica, batch, awaited, deadline);
    let outcomes = call.broker.ask_replicas(batches, append);

    let reply = Box::pin(async move {
        let outcomes = outcomes.await;
        if acks == 0 {
            // Hanging up is the only way to tell such a producer to refresh its metadata.
            return if outcomes.iter().all(Result::is_ok) {
                Ok(vec![])
            } else {
                Err(Closing::Quietly)
            };
        }
        let partitions =
            response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        partitions.zip(outcomes).for_each(|(partition, outcome)| fill(&call, partition, outcome));
        if call.version >= 10 {
            redirect(&call, &mut response);
        }
        call.reply(&response)
    });
    Ok(Started { may_overlap: true, reply })
}

fn find<'a>(call: &Call, image: &'a Image, name: &str, id: Uuid) -> Lookup<'a> {
    match call.version {
        ..13 => routing::by_name(image, name),
        13.. => routing::by_id(image, id),
    }
}

/// A batch that is refused goes to its leader all the same, to learn the start of the log.
fn check(
    call: &Call,
    admission: &mut Admission,
    acks: i16,
    topic: Lookup<'_>,
    index: i32,
    records: Option<Bytes>,
) -> Result<(Route, Result<AdmittedBatch, Rejection>), Failure> {
    let broker = &call.broker;
    let route = match broker.route(topic, index) {
        Ok(_) | Err(ErrorCode::NotLeaderOrFollower) if !(-1..=1).contains(&acks) => {
            Err(ErrorCode::InvalidRequiredAcks)
        }
        route => route,
    }?;
    let config = broker
        .partitions
        .config(route.partition.topic)
        .ok_or(ErrorCode::UnknownTopicOrPartition)?;
    if topic.is_ok_and(|topic| topic_name::is_internal(&topic.name)) {
        let message = "only the coordinators write to an internal topic";
        return Err(ApiError::new(ErrorCode::InvalidTopicException, message).into());
    }
    let records = records.unwrap_or_default();
    let has_header = only_batch(&records).is_ok_and(|batch| batch.len() >= BATCH_HEADER_BYTES);
    match admit(records, admission, &config.batch) {
        Ok(batch) if batch.header().is_transactional => {
            let code = ErrorCode::TransactionalIdAuthorizationFailed;
            Err(ApiError::new(code, "Ottla has no transactions yet").into())
        }
        Err(rejection) if !has_header => Err(Failure { rejection, log_start: None }),
        batch => Ok((route, batch)),
    }
}

fn append(
    replica: &Replica,
    batch: Result<AdmittedBatch, Rejection>,
    acks: Acks,
    deadline: Instant,
) -> impl Future<Output = Result<Stored, Failure>> + use<> {
    let refuse = |error| Rejection { error, records: Vec::new() };
    let appended = match batch {
        Ok(batch) => replica.append(batch, acks).map_err(refuse),
        // Kafka judges the codec by the request's version, and leaves all else to the leader.
        Err(rejection) if rejection.error.code == ErrorCode::UnsupportedCompressionType => {
            Err(rejection)
        }
        Err(rejection) => {
            Err(replica.leader().map_or_else(|code| refuse(code.into()), |_| rejection))
        }
    };
    let log_start = replica.log().start();
    async move {
        let (leader, appended) = appended.map_err(|rejection| Failure {
            log_start: tells_log_start(rejection.error.code).then_some(log_start),
            rejection,
        })?;
        leader.committed(appended.end, acks, deadline).await?;
        Ok(Stored { appended, log_start })
    }
}

/// Whether Kafka gives the start of the log beside this refusal of a batch.
fn tells_log_start(error: ErrorCode) -> bool {
    !matches!(
        error,
        ErrorCode::CorruptMessage
            | ErrorCode::KafkaStorageError
            | ErrorCode::MessageTooLarge
            | ErrorCode::NotLeaderOrFollower
            | ErrorCode::RecordListTooLarge
            | ErrorCode::UnknownTopicOrPartition
            | ErrorCode::UnsupportedCompressionType
    )
}

fn fill(call: &Call, answer: &mut PartitionProduceResponse, outcome: Result<Stored, Failure>) {
    match outcome {
        Ok(Stored { appended, log_start }) => {
            answer.base_offset = appended.base_offset.0;
            answer.log_append_time_ms = Timestamp::to_wire(appended.log_append_time);
            answer.log_start_offset = log_start.0;
        }
        Err(Failure { rejection: Rejection { error, records }, log_start }) => {
            let record_error = |(index, message)| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(index)
                    .with_batch_index_error_message(Some(StrBytes::from_string(message)))
            };
            answer.base_offset = -1;
            answer.log_start_offset = Offset::to_wire(log_start);
            answer.error_code = call.for_version(error.code, 4).code();
            answer.error_message = error.message.map(StrBytes::from_string);
            answer.record_errors = records.into_iter().map(record_error).collect();
        }
    }
}

/// Names the leader of each partition that was sent to the wrong broker.
fn redirect(call: &Call, response: &mut ProduceResponse) {
    const ERROR: ErrorCode = ErrorCode::NotLeaderOrFollower;
    let is_misdirected = |answer: &PartitionProduceResponse| answer.error_code == ERROR.code();
    if !response.responses.iter().flat_map(|topic| &topic.partition_responses).any(is_misdirected) {
        return;
    }
    let image = call.broker.image();
    let mut redirects = Redirects::new(call, &image);
    for TopicProduceResponse { name, topic_id, partition_responses, .. } in &mut response.responses
    {
        let topic = find(call, &image, name, *topic_id);
        for answer in partition_responses.iter_mut().filter(|answer| is_misdirected(answer)) {
            if let Some((leader, epoch)) = redirects.leader(topic, answer.index, ERROR) {
                answer.current_leader.leader_id = leader.0.into();
                answer.current_leader.leader_epoch = epoch.0;
            }
        }
    }
    let endpoints = redirects.endpoints().into_iter().map(|(broker, endpoint)| {
        NodeEndpoint::default()
            .with_node_id(broker.id.0.into())
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(StrBytes::from))
    });
    response.node_endpoints = endpoints.collect();
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Failure {
        Failure { rejection: Rejection { error, records: Vec::new() }, log_start: None }
    }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Failure {
        ApiError::from(code).into()
    }
}
