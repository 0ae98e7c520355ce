//! DescribeCluster: the cluster's id, and its brokers or, on a controller listener, its voters.

use std::rc::Rc;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::{BrokerId, ErrorCode};

use super::Call;
use super::describe_quorum::voters;
use super::metadata::{CLUSTER_OPERATIONS, controller_id};
use crate::control::Control;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(super) async fn handle(
    call: &Call,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let mismatch = ErrorCode::MismatchedEndpointType;
    let mut response = match (request.endpoint_type, call.is_on_controller_listener()) {
        (BROKER_ENDPOINTS, false) => brokers(call, request.include_fenced_brokers),
        (CONTROLLER_ENDPOINTS, true) => controllers(call).await,
        (BROKER_ENDPOINTS, true) => {
            let message = "This is a controller's listener, and the request asks for brokers.";
            let code = if call.version == 0 { ErrorCode::InvalidRequest } else { mismatch };
            return refuse(code, message.to_owned());
        }
        (CONTROLLER_ENDPOINTS, false) => {
            let message = "This is a broker's listener, and the request asks for controllers.";
            return refuse(mismatch, message.to_owned());
        }
        (other, _) => {
            let message = format!("There is no endpoint type {other}.");
            return refuse(ErrorCode::UnsupportedEndpointType, message);
        }
    };
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response.with_cluster_id(call.broker.image().cluster_id().to_string().into())
}

fn brokers(call: &Call, with_fenced: bool) -> DescribeClusterResponse {
    let image = call.broker.image();
    let listed = image.brokers().filter(|broker| with_fenced || image.is_up(broker.id));
    let brokers = listed.filter_map(|broker| {
        let endpoint = broker.endpoint(call.listener())?;
        let described = DescribeClusterBroker::default()
            .with_broker_id(broker.id.0.into())
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(StrBytes::from))
            .with_is_fenced(!image.is_up(broker.id));
        Some(described)
    });
    DescribeClusterResponse::default()
        .with_controller_id(controller_id(call))
        .with_brokers(brokers.collect())
}

/// As this node knows them, so that it answers while the quorum has no leader.
async fn controllers(call: &Call) -> DescribeClusterResponse {
    let view = async |control: Rc<Control>| control.member.view();
    let (_, quorum) = call.ask_control(view).await.expect("a node that serves has joined");
    let leader = quorum.leader.filter(|leader| voters(&quorum).any(|(id, ..)| id == *leader));
    let controllers = voters(&quorum).map(|(id, host, port)| {
        let controller = DescribeClusterBroker::default().with_broker_id(id.0.into());
        controller.with_host(host).with_port(port.into())
    });
    DescribeClusterResponse::default()
        .with_endpoint_type(CONTROLLER_ENDPOINTS)
        .with_controller_id(BrokerId::to_wire(leader).into())
        .with_brokers(controllers.collect())
}

fn refuse(code: ErrorCode, message: String) -> DescribeClusterResponse {
    let refusal = DescribeClusterResponse::default().with_error_code(code.code());
    refusal.with_error_message(Some(message.into()))
}
