//! CreatePartitions: more, and never fewer.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use ottla_cluster::{CreatePartitions, MorePartitions};
use ottla_wire::BrokerId;

use super::Call;
use super::changes::{error_fields, refuse_repeats, submit_each};

pub(super) async fn handle(
    call: &Call,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let (names, topics): (Vec<_>, Vec<_>) =
        refuse_repeats(request.topics, |topic| topic.name.clone())
            .into_iter()
            .map(|(topic, once)| (topic.name.clone(), once.map(|()| read(topic))))
            .unzip();
    let grow = |topics| CreatePartitions { topics, validate_only: request.validate_only };
    let results = submit_each(&call.broker, request.timeout_ms, topics, grow).await;

    let results = names.into_iter().zip(results).map(|(name, result)| {
        let (code, message) = error_fields(&result);
        let answer = CreatePartitionsTopicResult::default().with_name(name);
        answer.with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn read(topic: CreatePartitionsTopic) -> MorePartitions {
    let brokers = |partition: CreatePartitionsAssignment| {
        partition.broker_ids.iter().map(|id| BrokerId(id.0)).collect()
    };
    MorePartitions {
        topic: topic.name.to_string(),
        total: topic.count,
        assignments: topic.assignments.map(|all| all.into_iter().map(brokers).collect()),
    }
}
