//! DescribeConfigs: the settings of topics and groups, of this broker, and those set for all brokers.

use std::borrow::Cow;
use std::collections::BTreeSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{Resource, automatic_replication_factor, topic_name};
use ottla_config::Description;
use ottla_coordinator::groups::check_group_id;
use ottla_wire::{ApiError, ErrorCode};

use super::Call;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const GROUP: i8 = 32;
/// Kafka also has a broker's loggers, and client metrics.
pub(super) const KAFKAS_TYPES: [i8; 5] = [TOPIC, BROKER, 8, 16, GROUP];

/// Kafka answers for a resource as often as it is named. A few bytes ask for hundreds of settings,
/// so without a bound a small request could fill the memory.
const MAX_REPEATS: usize = 16;

pub(super) async fn handle(
    call: &Call,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // Kafka fails the whole request for a type that it has never heard of.
    let mut types = request.resources.iter().map(|asked| asked.resource_type);
    let unknown_type = types.find(|kind| !KAFKAS_TYPES.contains(kind));
    let (mut seen, mut repeats) = (BTreeSet::new(), 0);
    let mut describe_once = |asked: &DescribeConfigsResource| {
        let resource =
            resource(call, unknown_type.unwrap_or(asked.resource_type), &asked.resource_name)?;
        if !seen.insert(resource.clone()) {
            repeats += 1;
            if repeats > MAX_REPEATS {
                return Err(invalid_request("The request has named this resource already."));
            }
        }
        describe(call, &resource)
    };
    let results = request.resources.iter().map(|asked| {
        let result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        match describe_once(asked) {
            Ok(all) => {
                let keys: BTreeSet<&str> =
                    asked.configuration_keys.iter().flatten().map(|key| &**key).collect();
                let wanted =
                    all.into_iter().filter(|one| keys.is_empty() || keys.contains(&*one.name));
                result.with_configs(wanted.map(|one| entry(&request, one)).collect())
            }
            Err(ApiError { code, message }) => result
                .with_error_code(code.code())
                .with_error_message(message.map(StrBytes::from_string)),
        }
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

/// What a request about settings names. Only a broker knows its own file, so it speaks for no other.
pub(super) fn resource(call: &Call, resource_type: i8, name: &str) -> Result<Resource, ApiError> {
    let id = call.broker.node().node_id;
    match resource_type {
        TOPIC => Ok(Resource::Topic(name.to_owned())),
        GROUP if name.is_empty() => Err(invalid_request("Name a group.")),
        GROUP => Ok(check_group_id(name).map(|()| Resource::Group(name.to_owned()))?),
        BROKER if name.is_empty() => Ok(Resource::Cluster),
        BROKER if name.parse() == Ok(id.0) => Ok(Resource::Broker(id)),
        BROKER => Err(invalid_request(format!(
            "This is broker {id}: give that id, or an empty name for the defaults of all brokers."
        ))),
        other => Err(invalid_request(format!(
            "Only topics, groups and brokers have settings here, and not resource type {other}."
        ))),
    }
}

pub(super) fn invalid_request(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::InvalidRequest, message)
}

fn describe(call: &Call, resource: &Resource) -> Result<Vec<Description>, ApiError> {
    let (image, config) = (call.broker.image(), call.broker.config());
    Ok(match resource {
        Resource::Topic(name) => {
            topic_name::check(name)?;
            let topic = image.topic(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
            config.describe_topic(&topic.settings, topic.partitions[0].min_isr)
        }
        Resource::Broker(_) => {
            let mut settings = config.describe_broker();
            // Tools take this for a number of replicas, and would not know what -1 stands for.
            let factor = settings.iter_mut().find(|it| it.name == "default.replication.factor");
            if let Some(factor) = factor.filter(|_| config.default_replication_factor.is_none()) {
                factor.value = Some(automatic_replication_factor(&image).to_string());
            }
            settings
        }
        Resource::Group(id) => config.describe_group(image.group_settings(id)),
        Resource::Cluster => config.describe_cluster(),
    })
}

fn entry(request: &DescribeConfigsRequest, setting: Description) -> DescribeConfigsResourceResult {
    let documentation = request.include_documentation.then(|| setting.documentation()).flatten();
    let synonyms =
        setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| {
            DescribeConfigsSynonym::default()
                .with_name(text(synonym.name))
                .with_value(synonym.value.map(StrBytes::from_string))
                .with_source(synonym.source as i8)
        });
    DescribeConfigsResourceResult::default()
        .with_name(text(setting.name))
        .with_value(setting.value.map(StrBytes::from_string))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source as i8)
        .with_is_sensitive(setting.sensitive)
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.kind.map_or(0, |kind| kind as i8))
        .with_documentation(documentation.map(text))
}

fn text(text: Cow<'static, str>) -> StrBytes {
    match text {
        Cow::Borrowed(text) => StrBytes::from_static_str(text),
        Cow::Owned(text) => StrBytes::from_string(text),
    }
}
