//! UnregisterBroker: a broker that is gone for good leaves the cluster, and the quorum.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use ottla_cluster::{MemberView, SeatChange, UnregisterBroker};
use ottla_wire::{ApiError, BrokerId};

use super::Call;
use super::changes::error_fields;
use crate::control::Control;

pub(super) async fn handle(
    call: &Call,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let id = BrokerId(request.broker_id.0);
    let unregister = async move |control: Rc<Control>| {
        control.submit(UnregisterBroker(id)).await?;
        if let Err(error) = give_up_seat(&control, id).await {
            tracing::warn!(
                "broker {id} is unregistered, and may still be a voter of the metadata quorum: {error}"
            );
        }
        Ok(())
    };
    let (code, message) = error_fields(&call.ask_control(unregister).await);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}

/// A node that has dropped its broker role and goes on as a controller keeps its seat.
async fn give_up_seat(control: &Control, node: BrokerId) -> Result<(), ApiError> {
    let timeout = control.setup.config.cluster.session_timeout;
    let is_gone =
        |it: &MemberView| it.silent_ms.is_none_or(|ms| Duration::from_millis(ms) >= timeout);
    let is_vacant = async || {
        let members = control.member.describe_quorum().await?.members;
        let voter = members.iter().find(|member| member.node == node && member.is_voter);
        Ok::<_, ApiError>(voter.map(is_gone))
    };
    let mut vacancy = is_vacant().await?;
    // One that stopped a moment ago has not been silent for long enough to tell.
    if vacancy == Some(false) {
        control.io.sleep(timeout).await;
        vacancy = is_vacant().await?;
    }
    if vacancy == Some(true) {
        control.member.change_seat(SeatChange { node, disk: None, votes: false }).await?;
    }
    Ok(())
}
