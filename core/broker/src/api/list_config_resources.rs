//! ListConfigResources: all that DescribeConfigs can be asked about.

use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use ottla_wire::ErrorCode;

use super::Call;
use super::describe_configs::{BROKER, GROUP, KAFKAS_TYPES, TOPIC};

pub(super) async fn handle(
    call: &Call,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (asked, response) = (request.resource_types, ListConfigResourcesResponse::default());
    if asked.iter().any(|kind| !KAFKAS_TYPES.contains(kind)) {
        return response.with_error_code(ErrorCode::UnsupportedVersion.code());
    }
    // The first version lists only client metrics.
    let is_asked = |kind| call.version > 0 && (asked.is_empty() || asked.contains(&kind));
    let image = call.broker.image();
    let groups = image.groups_with_settings().map(|id| (GROUP, id.to_owned()));
    let brokers = image.brokers().map(|broker| (BROKER, broker.id.to_string()));
    let topics = image.topics().map(|topic| (TOPIC, topic.name.to_string()));
    let listed = groups.chain(brokers).chain(topics).filter(|(kind, _)| is_asked(*kind));
    let resource = |(kind, name): (i8, String)| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
    };
    response.with_config_resources(listed.map(resource).collect())
}
