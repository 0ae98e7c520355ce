//! DescribeProducers: the idempotent producers that a partition remembers.

use std::collections::{BTreeMap, BTreeSet};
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

/// Kafka answers for a partition as often as it is named, and four bytes ask for all its producers.
const MAX_REPEATS: usize = 16;

pub(super) async fn handle(
    call: &Call,
    mut request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    drop_excess_repeats(&mut request);
    let (broker, image) = (&call.broker, call.broker.image());
    let questions = request.topics.iter().flat_map(|topic| {
        let found = routing::by_name(&image, &topic.name);
        let checked = topic_name::check(&topic.name);
        topic.partition_indexes.iter().map(move |index| {
            checked.clone()?;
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

fn drop_excess_repeats(request: &mut DescribeProducersRequest) {
    let (mut seen, mut repeats) = (BTreeMap::<_, BTreeSet<i32>>::new(), 0);
    for topic in &mut request.topics {
        let seen = seen.entry(topic.name.clone()).or_default();
        topic.partition_indexes.retain(|index| {
            let is_new = seen.insert(*index);
            repeats += usize::from(!is_new);
            is_new || repeats <= MAX_REPEATS
        });
    }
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
