//! ApiVersions: which APIs are served, and in which versions.

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use ottla_wire::ErrorCode;

use super::{APIS, Api, Call, Started};

pub(super) async fn handle(call: &Call, request: ApiVersionsRequest) -> ApiVersionsResponse {
    match check(call, &request) {
        Ok(()) => {
            let served = APIS.iter().filter(|api| call.serves(api));
            ApiVersionsResponse::default().with_api_keys(served.map(advertised).collect())
        }
        Err(error) => ApiVersionsResponse::default().with_error_code(error.code()),
    }
}

/// A newer client opens with a version that is unknown here. It is told the range of this API, in
/// the layout of version 0, and tries again.
pub(super) fn start_unknown_version(call: Call) -> Started {
    let own = APIS.iter().filter(|api| api.key == ApiKey::ApiVersions).map(advertised);
    let response = ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(own.collect());
    let reply = Call { version: 0, ..call }.reply(&response);
    Started { may_overlap: false, reply: Box::pin(std::future::ready(reply)) }
}

fn check(call: &Call, request: &ApiVersionsRequest) -> Result<(), ErrorCode> {
    let software = [&request.client_software_name, &request.client_software_version];
    if call.version >= 3 && !software.into_iter().all(|word| is_software_word(word)) {
        return Err(ErrorCode::InvalidRequest);
    }
    // A client may say whom it expects at this address, in case another node has taken it over.
    let own = (call.broker.image().cluster_id().to_string(), call.broker.node().node_id.0);
    match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ErrorCode::InvalidRequest),
        (Some(cluster), node) if cluster == own.0 && node == own.1 => Ok(()),
        _ => Err(ErrorCode::RebootstrapRequired),
    }
}

fn is_software_word(word: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    word.starts_with(is_alphanumeric)
        && word.ends_with(is_alphanumeric)
        && word.chars().all(|character| is_alphanumeric(character) || ".-".contains(character))
}

fn advertised(api: &Api) -> ApiVersion {
    // librdkafka before 2.11.1 does not compress unless it sees Produce v0, which it never sends.
    let min = if api.key == ApiKey::Produce { 0 } else { *api.versions.start() };
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(min)
        .with_max_version(*api.versions.end())
}
