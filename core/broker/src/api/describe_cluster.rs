//! DescribeCluster: the cluster's id and its brokers.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ErrorCode;

use super::Call;
use super::metadata::{CLUSTER_OPERATIONS, controller_id, reachable_brokers};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(super) async fn handle(
    call: &Call,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let (code, message) = match request.endpoint_type {
        BROKER_ENDPOINTS => return describe(call, request.include_cluster_authorized_operations),
        CONTROLLER_ENDPOINTS => (
            ErrorCode::MismatchedEndpointType,
            "This is a broker's listener, and the request asks for controllers.".to_owned(),
        ),
        other => {
            (ErrorCode::UnsupportedEndpointType, format!("There is no endpoint type {other}."))
        }
    };
    let refusal = DescribeClusterResponse::default().with_error_code(code.code());
    refusal.with_error_message(Some(message.into()))
}

fn describe(call: &Call, with_operations: bool) -> DescribeClusterResponse {
    let image = call.broker.image();
    let brokers = reachable_brokers(call, &image).map(|(broker, endpoint)| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(StrBytes::from))
    });
    let mut response = DescribeClusterResponse::default()
        .with_cluster_id(image.cluster_id().to_string().into())
        .with_controller_id(controller_id(call))
        .with_brokers(brokers.collect());
    if with_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}
