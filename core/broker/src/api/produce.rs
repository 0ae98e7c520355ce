//! Produce: check each batch here, append it on its own shard, and answer when it is committed.

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_machine::Io;
use ottla_replication::{Appended, Leader};
use ottla_wire::{
    Admission, AdmittedBatch, ApiError, BATCH_HEADER_BYTES, ErrorCode, Offset, Rejection,
    Timestamp, WireError, admit, decode_body, only_batch,
};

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
    let ProduceRequest { acks, mut topic_data, .. } = decode_body(body, call.version)?;
    let identity = |topic: &TopicProduceData| (topic.topic_id, topic.name.clone());
    repeats::merge_topics(&mut topic_data, identity, |topic| &mut topic.partition_data);
    let image = call.broker.image();
    let mut batches = Vec::new();
    let mut response = ProduceResponse::default();
    for TopicProduceData { name, topic_id, partition_data, .. } in topic_data {
        // The name is copied so that only batches refer to the frame.
        let name = StrBytes::from_string(String::from(&*StrBytes::from(name)));
        let topic = match call.version {
            ..13 => routing::by_name(&image, &name),
            13.. => routing::by_id(&image, topic_id),
        };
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
    let outcomes = call.broker.ask_leaders(batches, append);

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
        call.reply(&response)
    });
    Ok(Started { may_overlap: true, reply })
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
    let route = broker.route(topic, index)?;
    if !(-1..=1).contains(&acks) {
        return Err(ErrorCode::InvalidRequiredAcks.into());
    }
    let config = broker
        .partitions
        .config(route.partition.topic)
        .ok_or(ErrorCode::UnknownTopicOrPartition)?;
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

/// With one replica, `acks=1` waits for what `acks=all` does.
fn append(
    leader: Rc<Leader>,
    batch: Result<AdmittedBatch, Rejection>,
) -> impl Future<Output = Result<Stored, Failure>> {
    let appended = batch.and_then(|batch| {
        let appended = leader.append(batch, Io::current().wall_clock());
        appended.map_err(|error| Rejection { error, records: Vec::new() })
    });
    async move {
        let log_start = leader.log().start();
        let appended = appended.map_err(|rejection| Failure {
            log_start: tells_log_start(rejection.error.code).then_some(log_start),
            rejection,
        })?;
        leader.committed(appended).await?;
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
