//! DescribeProducers: the idempotent producers that a partition remembers.

use std::rc::Rc;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::topic_name;
use ottla_replication::Leader;
use ottla_wire::ApiError;

use super::Call;
use crate::routing;

pub(super) async fn handle(
    call: &Call,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let (broker, image) = (&call.broker, call.broker.image());
    let questions = request.topics.iter().flat_map(|topic| {
        let found = routing::by_name(&image, &topic.name);
        topic.partition_indexes.iter().map(move |index| {
            topic_name::check(&topic.name)?;
            let topic = found.map_err(|code| ApiError::new(code, "There is no such topic."))?;
            Ok((broker.route(Ok(topic), *index)?, ()))
        })
    });
    let mut answers = broker.ask_leaders(questions.collect(), describe).await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partition_indexes.iter().zip(&mut answers).map(|(index, producers)| {
                let answer = PartitionResponse::default().with_partition_index(*index);
                match producers {
                    Ok(producers) => answer.with_active_producers(producers),
                    Err(ApiError { code, message }) => answer
                        .with_error_code(code.code())
                        .with_error_message(message.map(StrBytes::from_string)),
                }
            });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

async fn describe(leader: Rc<Leader>, (): ()) -> Result<Vec<ProducerState>, ApiError> {
    leader.check(None)?;
    let producers = leader.log().ledger();
    let states = producers.active().map(|producer| {
        ProducerState::default()
            .with_producer_id(producer.id.0.into())
            .with_producer_epoch(producer.epoch.0.into())
            .with_last_sequence(producer.last_sequence)
            .with_last_timestamp(producer.last_timestamp.0)
            .with_coordinator_epoch(-1)
    });
    Ok(states.collect())
}
