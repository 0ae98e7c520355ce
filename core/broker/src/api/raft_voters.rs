//! AddRaftVoter and RemoveRaftVoter: an operator's say in who votes in the metadata quorum.

use std::rc::Rc;

use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use ottla_cluster::SeatChange;
use ottla_wire::{ApiError, BrokerId, DirectoryId, ErrorCode};
use uuid::Uuid;

use super::Call;
use super::changes::{error_fields, within};
use super::describe_configs::invalid_request;
use crate::control::Control;

/// The listeners go unused, since a node's heartbeats say where it is. The reply waits for the
/// commit even if the request does not ask that.
pub(super) async fn add(call: &Call, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let add = async {
        check_cluster(call, request.cluster_id.as_deref())?;
        let change = seat_change(request.voter_id, request.voter_directory_id, true)?;
        if request.listeners.is_empty() {
            return Err(invalid_request("A new voter needs a listener."));
        }
        change_seat(call, change).await
    };
    let (code, message) = error_fields(&within(&call.broker, request.timeout_ms, add).await);
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub(super) async fn remove(
    call: &Call,
    request: RemoveRaftVoterRequest,
) -> RemoveRaftVoterResponse {
    let remove = async {
        check_cluster(call, request.cluster_id.as_deref())?;
        change_seat(call, seat_change(request.voter_id, request.voter_directory_id, false)?).await
    };
    let (code, message) = error_fields(&remove.await);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

fn check_cluster(call: &Call, meant: Option<&str>) -> Result<(), ApiError> {
    let own = call.broker.image().cluster_id().to_string();
    if meant.is_none_or(|meant| meant == own) {
        return Ok(());
    }
    let message = format!("The request is for another cluster than this, which is {own}.");
    Err(ApiError::new(ErrorCode::InconsistentClusterId, message))
}

fn seat_change(node: i32, disk: Uuid, votes: bool) -> Result<SeatChange, ApiError> {
    match (node, DirectoryId::from_wire(disk)) {
        (0.., disk @ Some(_)) => Ok(SeatChange { node: BrokerId(node), disk, votes }),
        _ => Err(invalid_request(
            "Name a voter by its node id and its directory id, as the quorum's description has them.",
        )),
    }
}

async fn change_seat(call: &Call, change: SeatChange) -> Result<(), ApiError> {
    let change = async move |control: Rc<Control>| control.member.change_seat(change).await;
    call.ask_control(change).await
}
