//! Turns batches into a Produce request, and its response into an answer for each.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use ottla_wire::{ErrorCode, Offset, Timestamp, TopicId};

use super::Acks;
use super::delivery::Stored;
use crate::cluster::wire_millis;
use crate::error::check;
use crate::topic::topic_name;
use crate::{Error, TopicPartition};

/// One batch of a request.
pub(super) struct Shipment {
    pub(super) partition: TopicPartition,
    pub(super) topic_id: TopicId,
    pub(super) number: u64,
    pub(super) bytes: Bytes,
}

/// Shipments of one topic must be next to each other.
pub(super) fn request(shipments: &[Shipment], acks: Acks, timeout: Duration) -> ProduceRequest {
    let topics = shipments.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(|topic| {
        let partitions = topic.iter().map(|shipment| {
            PartitionProduceData::default()
                .with_index(shipment.partition.index)
                .with_records(Some(shipment.bytes.clone()))
        });
        TopicProduceData::default()
            .with_name(topic_name(&topic[0].partition.topic))
            .with_topic_id(topic[0].topic_id.0)
            .with_partition_data(partitions.collect())
    });
    ProduceRequest::default()
        .with_acks(acks as i16)
        .with_timeout_ms(wire_millis(timeout))
        .with_topic_data(topics.collect())
}

/// An answer for each shipment, in order.
pub(super) fn answers(
    shipments: &[Shipment],
    response: Result<Option<ProduceResponse>, Error>,
) -> Vec<Result<Stored, Error>> {
    let response = match response {
        Ok(Some(response)) => response,
        Ok(None) => return vec![Ok(Stored::default()); shipments.len()],
        Err(error) => return vec![Err(error); shipments.len()],
    };
    // A topic comes back by name or by id, as the version has it, and the other is left blank.
    let mut answers = BTreeMap::new();
    for topic in &response.responses {
        let key = |index| (topic.name.as_str(), TopicId::from_wire(topic.topic_id), index);
        answers.extend(topic.partition_responses.iter().map(|answer| (key(answer.index), answer)));
    }
    let answer = |Shipment { partition, topic_id, .. }: &Shipment| {
        let answer = answers
            .get(&("", Some(*topic_id), partition.index))
            .or_else(|| answers.get(&(&*partition.topic, None, partition.index)))
            .ok_or_else(|| Error::unanswered(partition))?;
        if answer.error_code != ErrorCode::DuplicateSequenceNumber.code() {
            check(partition, answer.error_code, answer.error_message.as_ref())?;
        }
        Ok(Stored {
            base_offset: Offset::from_wire(answer.base_offset),
            append_time: Timestamp::from_wire(answer.log_append_time_ms),
        })
    };
    shipments.iter().map(answer).collect()
}
