//! ElectLeaders: a preferred or an unclean election, for some partitions or for all.

use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use ottla_cluster::{ElectLeaders, Election};
use ottla_wire::{ApiError, ErrorCode};

use super::Call;
use super::changes::{explained_error_fields, partition_id, submit_each};
use super::metadata::name_of;

pub(super) async fn handle(call: &Call, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let (image, is_for_all) = (call.broker.image(), request.topic_partitions.is_none());
    let asked = request.topic_partitions.unwrap_or_default().into_iter();
    let mut asked: Vec<_> = asked.map(|topic| (topic.topic, topic.partitions)).collect();
    let election = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        _ if asked.is_empty() && !is_for_all => return ElectLeadersResponse::default(),
        other => {
            let message = format!("There is no election type {other}.");
            let refusal = Err(ApiError::new(ErrorCode::InvalidRequest, message));
            let response = answer(asked, std::iter::repeat(refusal));
            return response.with_error_code(ErrorCode::InvalidRequest.code());
        }
    };
    if is_for_all {
        let topics = image.topics();
        asked.extend(topics.map(|it| (name_of(it), (0..it.partitions.len() as i32).collect())));
    }
    let partitions = asked
        .iter()
        .flat_map(|(name, indexes)| indexes.iter().map(|&index| partition_id(&image, name, index)));
    let elect = |partitions| ElectLeaders { election, partitions };
    let results = submit_each(&call.broker, request.timeout_ms, partitions.collect(), elect).await;

    let mut response = answer(asked, results.into_iter());
    if is_for_all {
        for topic in &mut response.replica_election_results {
            topic
                .partition_result
                .retain(|it| it.error_code != ErrorCode::ElectionNotNeeded.code());
        }
    }
    response
}

fn answer(
    asked: Vec<(TopicName, Vec<i32>)>,
    mut results: impl Iterator<Item = Result<(), ApiError>>,
) -> ElectLeadersResponse {
    let topics = asked.into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().zip(&mut results).map(|(index, result)| {
            let (code, message) = explained_error_fields(&result);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        let partitions = partitions.collect();
        ReplicaElectionResult::default().with_topic(name).with_partition_result(partitions)
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}
