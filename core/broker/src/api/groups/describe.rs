//! What operators ask of groups: ListGroups, the two kinds of description, and DeleteGroups.

use std::rc::Rc;

use futures_util::future::{join_all, try_join_all};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    ListGroupsRequest, ListGroupsResponse, consumer_group_describe_response,
    describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ErrorCode;

use super::{GROUP_OPERATIONS, check_named, code};
use crate::api::{Call, repeats};
use crate::broker::Broker;
use crate::control::data_shards;

/// From this version on, a group that does not exist is an error, and not only dead.
const TELLS_OF_ABSENCE: i16 = 6;

pub(in crate::api) async fn list(call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
    let by_shard = data_shards(call.broker.node()).map(|shard| call.broker.ask(shard, list_here));
    let outcome = try_join_all(by_shard).await;
    let passes = |filter: &[StrBytes], word: &str| {
        filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(word))
    };
    let is_wanted = |group: &ListedGroup| {
        passes(&request.states_filter, &group.group_state)
            && passes(&request.types_filter, &group.group_type)
    };
    ListGroupsResponse::default()
        .with_error_code(code(&outcome))
        .with_groups(outcome.into_iter().flatten().flatten().filter(is_wanted).collect())
}

async fn list_here(broker: Rc<Broker>) -> Result<Vec<ListedGroup>, ErrorCode> {
    let mut listed = Vec::new();
    for coordinator in broker.groups.all() {
        match coordinator.read(|groups, _| Vec::from_iter(groups.list())).await {
            Err(ErrorCode::NotCoordinator) => {}
            groups => listed.append(&mut groups?),
        }
    }
    Ok(listed)
}

pub(in crate::api) async fn classic(
    call: &Call,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let describe = async |group: GroupId| {
        let (id, blank) = (group.clone(), describe_groups_response::DescribedGroup::default());
        let found = call.ask_group(&group, async move |coordinator| {
            coordinator.read(|groups, _| groups.describe_classic(&id)).await
        });
        let mut answer = match found.await {
            Ok(Some(answer)) => answer,
            Ok(None) if call.version < TELLS_OF_ABSENCE => blank.with_group_state("Dead".into()),
            Ok(None) => blank
                .with_group_state("Dead".into())
                .with_error_code(ErrorCode::GroupIdNotFound.code())
                .with_error_message(Some("There is no such classic group.".into())),
            Err(error) => blank.with_error_code(error.code()),
        };
        if request.include_authorized_operations && answer.error_code == 0 {
            answer.authorized_operations = GROUP_OPERATIONS;
        }
        answer.with_group_id(group)
    };
    DescribeGroupsResponse::default()
        .with_groups(join_all(distinct(&request.groups).map(describe)).await)
}

pub(in crate::api) async fn consumer(
    call: &Call,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let describe = async |group: GroupId| {
        let id = group.clone();
        let found = call.ask_group(&group, async move |coordinator| {
            check_named(&id)?;
            let found =
                coordinator.read(|groups, context| groups.describe_consumer(context, &id)).await?;
            found.ok_or(ErrorCode::GroupIdNotFound)
        });
        let answer = match found.await {
            Ok(answer) if request.include_authorized_operations => {
                answer.with_authorized_operations(GROUP_OPERATIONS)
            }
            Ok(answer) => answer,
            Err(error) => consumer_group_describe_response::DescribedGroup::default()
                .with_error_code(error.code())
                .with_error_message(
                    (error == ErrorCode::GroupIdNotFound)
                        .then_some("There is no such consumer group.".into()),
                ),
        };
        answer.with_group_id(group)
    };
    let groups = join_all(distinct(&request.group_ids).map(describe)).await;
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

pub(in crate::api) async fn delete(
    call: &Call,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let delete = async |group: GroupId| {
        let id = group.clone();
        let outcome = call.ask_group(&group, async move |coordinator| {
            coordinator.write(|groups, context| groups.delete(context, &id)).await?
        });
        DeletableGroupResult::default().with_error_code(code(&outcome.await)).with_group_id(group)
    };
    DeleteGroupsResponse::default()
        .with_results(join_all(distinct(&request.groups_names).map(delete)).await)
}

fn distinct(groups: &[GroupId]) -> impl Iterator<Item = GroupId> + use<> {
    let mut groups = groups.to_vec();
    repeats::merge(&mut groups, GroupId::clone, |_, _| {});
    groups.into_iter()
}
