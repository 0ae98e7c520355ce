//! CreateTopics. The controller judges each topic, and the reply waits until they are usable.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{CreateTopics, CreatedTopic, Layout, NewTopic};
use ottla_config::{BrokerConfig, Overrides};
use ottla_wire::{ApiError, BrokerId, ErrorCode};

use super::Call;
use super::changes::{error_fields, refuse_repeats, submit_each};

pub(super) async fn handle(call: &Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let (config, validate_only) = (call.broker.config(), request.validate_only);
    let (names, topics): (Vec<_>, Vec<_>) =
        refuse_repeats(request.topics, |topic| topic.name.clone())
            .into_iter()
            .map(|(topic, once)| (topic.name.clone(), once.and_then(|()| read(&topic, &config))))
            .unzip();
    let create = |topics| CreateTopics { topics, validate_only };
    let results = submit_each(&call.broker, request.timeout_ms, topics, create).await;

    let topics = names.into_iter().zip(results).map(|(name, result)| {
        let (code, message) = error_fields(&result);
        let answer = result.map(|created| describe(&created, &config)).unwrap_or_default();
        answer.with_name(name).with_error_code(code).with_error_message(message)
    });
    CreateTopicsResponse::default().with_topics(topics.collect())
}

fn read(topic: &CreatableTopic, config: &BrokerConfig) -> Result<NewTopic, ApiError> {
    let (settings, layout) = (settings(topic)?, layout(topic, config)?);
    Ok(NewTopic { name: topic.name.to_string(), layout, settings })
}

/// Of a setting that is given twice, the last value counts.
fn settings(topic: &CreatableTopic) -> Result<Overrides, ApiError> {
    let pairs = topic.configs.iter().map(|setting| match &setting.value {
        Some(value) => Ok((setting.name.to_string(), value.to_string())),
        None => {
            let name: String = setting.name.chars().take(100).collect();
            let message = format!("The setting {name:?} is null; give it a value or leave it out.");
            Err(ApiError::new(ErrorCode::InvalidConfig, message))
        }
    });
    pairs.collect()
}

fn layout(topic: &CreatableTopic, config: &BrokerConfig) -> Result<Layout, ApiError> {
    let partitions = Some(topic.num_partitions).filter(|&count| count != -1);
    let replication_factor = Some(topic.replication_factor).filter(|&factor| factor != -1);
    if topic.assignments.is_empty() {
        return Ok(Layout::Counted {
            partitions: partitions.unwrap_or(config.num_partitions),
            replication_factor: replication_factor.or(config.default_replication_factor),
        });
    }
    if partitions.is_some() || replication_factor.is_some() {
        let message = "With an assignment, the partition count and replication factor must be -1.";
        return Err(ApiError::new(ErrorCode::InvalidRequest, message));
    }
    let assignments = topic.assignments.iter().map(|partition| {
        (partition.partition_index, partition.broker_ids.iter().map(|id| BrokerId(id.0)).collect())
    });
    Ok(Layout::Assigned(assignments.collect()))
}

fn describe(created: &CreatedTopic, config: &BrokerConfig) -> CreatableTopicResult {
    let settings = config.describe_topic(&created.settings, created.replication_factor);
    let settings = settings.into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into_owned().into())
            .with_value(setting.value.map(StrBytes::from))
            .with_read_only(setting.read_only)
            .with_config_source(setting.source as i8)
            .with_is_sensitive(setting.sensitive)
    });
    CreatableTopicResult::default()
        .with_topic_id(created.id.0)
        .with_num_partitions(created.partitions as i32)
        .with_replication_factor(created.replication_factor as i16)
        .with_configs(Some(settings.collect()))
}
