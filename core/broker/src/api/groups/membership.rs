//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, and ConsumerGroupHeartbeat which replaces them.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use ottla_coordinator::groups::{Claim, Join, refuse_join, refuse_sync};
use ottla_wire::{ApiError, ErrorCode};

use super::{check_named, code};
use crate::api::Call;

pub(in crate::api) async fn join(call: &Call, mut request: JoinGroupRequest) -> JoinGroupResponse {
    if call.version == 0 {
        request.rebalance_timeout_ms = request.session_timeout_ms;
    }
    let (group, member) = (request.group_id.clone(), request.member_id.clone());
    let join = Join { request, version: call.version, client: call.client() };
    let outcome = call.ask_group(&group, async move |coordinator| {
        check_named(&join.request.group_id)?;
        coordinator.write_and_wait(|groups, context| groups.join(context, &join)).await
    });
    let mut response = outcome.await.unwrap_or_else(|error| refuse_join(&member, error));
    // Only later versions can say that there is none.
    if call.version >= 7 {
        response.protocol_name.take_if(|name| name.is_empty());
    }
    response
}

pub(in crate::api) async fn sync(call: &Call, request: SyncGroupRequest) -> SyncGroupResponse {
    let group = request.group_id.clone();
    if call.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return refuse_sync(ErrorCode::InconsistentGroupProtocol);
    }
    let outcome = call.ask_group(&group, async move |coordinator| {
        check_named(&request.group_id)?;
        coordinator.write_and_wait(|groups, context| groups.sync(context, &request)).await
    });
    outcome
        .await
        .unwrap_or_else(|error| refuse_sync(unless_loading(error, ErrorCode::RebalanceInProgress)))
}

pub(in crate::api) async fn heartbeat(call: &Call, request: HeartbeatRequest) -> HeartbeatResponse {
    let group = request.group_id.clone();
    let outcome = call.ask_group(&group, async move |coordinator| {
        let HeartbeatRequest { group_id, member_id, group_instance_id, generation_id, .. } =
            &request;
        check_named(group_id)?;
        let claim = Claim::new(member_id, group_instance_id, *generation_id);
        match coordinator.read(|groups, context| groups.heartbeat(context, group_id, claim)).await {
            // No session runs out meanwhile, and no client expects this error here.
            Err(ErrorCode::CoordinatorLoadInProgress) => Ok(()),
            outcome => outcome.flatten(),
        }
    });
    HeartbeatResponse::default().with_error_code(code(&outcome.await))
}

pub(in crate::api) async fn leave(call: &Call, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let LeaveGroupRequest { group_id, member_id, mut members, .. } = request;
    if call.version < 3 {
        members = vec![MemberIdentity::default().with_member_id(member_id)];
    }
    let (group, leaving) = (group_id.clone(), members.clone());
    let outcomes = call.ask_group(&group_id, async move |coordinator| {
        check_named(&group)?;
        let leaving = leaving.iter().map(|it| (&*it.member_id, it.group_instance_id.as_deref()));
        let leaving = Vec::from_iter(leaving);
        coordinator.write(|groups, context| groups.leave(context, &group, &leaving)).await
    });
    let response = LeaveGroupResponse::default();
    match outcomes.await {
        Err(error) => response.with_error_code(error.code()),
        Ok(outcomes) if call.version < 3 => response.with_error_code(code(&outcomes[0])),
        Ok(outcomes) => {
            let answers = members.into_iter().zip(outcomes).map(|(member, outcome)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(code(&outcome))
            });
            response.with_members(answers.collect())
        }
    }
}

pub(in crate::api) async fn consumer_heartbeat(
    call: &Call,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let (group, sender) = (request.group_id.clone(), (call.version, call.client()));
    let outcome = call.ask_group(&group, async move |coordinator| {
        coordinator
            .write(|groups, context| groups.consumer_heartbeat(context, &request, sender))
            .await?
    });
    outcome.await.unwrap_or_else(|ApiError { code, message }| {
        ConsumerGroupHeartbeatResponse::default()
            .with_error_code(code.code())
            .with_error_message(message.map(StrBytes::from_string))
    })
}

fn unless_loading(error: ErrorCode, instead: ErrorCode) -> ErrorCode {
    if error == ErrorCode::CoordinatorLoadInProgress { instead } else { error }
}
