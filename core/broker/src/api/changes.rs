//! What the requests that ask the controller for a change have in common.

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{Image, Operation};
use ottla_wire::{ApiError, ErrorCode, PartitionId};

use super::repeats;
use crate::broker::Broker;
use crate::routing;

/// Keeps the first item of each key, in order. One whose key came again is paired with an error,
/// since there is no telling which of them was meant.
pub(super) fn refuse_repeats<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, Result<(), ApiError>)> {
    let mut kept = items.into_iter().map(|item| (item, Ok(()))).collect();
    let message = "The request names this topic more than once.";
    repeats::merge(
        &mut kept,
        |(item, _)| key(item),
        |(_, once), _| *once = Err(ApiError::new(ErrorCode::InvalidRequest, message)),
    );
    kept
}

/// Submits the items that are not errors already as one operation, and gives every item's result
/// in the same order.
pub(super) async fn submit_each<Item, Done, O>(
    broker: &Broker,
    timeout_ms: i32,
    items: Vec<Result<Item, ApiError>>,
    operation: impl FnOnce(Vec<Item>) -> O,
) -> Vec<Result<Done, ApiError>>
where
    O: Operation<Reply = Vec<Result<Done, ApiError>>>,
{
    let mut accepted = Vec::new();
    let checks: Vec<_> = items.into_iter().map(|item| item.map(|it| accepted.push(it))).collect();
    let reply = within(broker, timeout_ms, broker.submit(operation(accepted))).await;
    let mut results = reply.map(Vec::into_iter);
    let mut next_result = |()| match &mut results {
        Ok(results) => results.next().expect("the operation has a result for each item"),
        Err(error) => Err(error.clone()),
    };
    checks.into_iter().map(|check| check.and_then(&mut next_result)).collect()
}

/// A timeout that is not positive sets no limit. Several clients send one by default, and Kafka
/// then answers that time ran out, whatever becomes of the request.
pub(super) async fn within<T>(
    broker: &Broker,
    timeout_ms: i32,
    answer: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let Ok(timeout_ms @ 1..) = u64::try_from(timeout_ms) else { return answer.await };
    let deadline = broker.io.now() + Duration::from_millis(timeout_ms);
    let message = "The controller did not answer in time, and any change may be made yet.";
    let answer = broker.io.before(deadline, answer).await;
    answer.unwrap_or_else(|| Err(ApiError::new(ErrorCode::RequestTimedOut, message)))
}

/// Whether the topic has this partition is left to the controller.
pub(super) fn partition_id(image: &Image, name: &str, index: i32) -> Result<PartitionId, ApiError> {
    Ok(PartitionId { topic: routing::by_name(image, name)?.id, index })
}

/// As [`error_fields`], with a message for each bare error of a partition that has one in Kafka.
pub(super) fn explained_error_fields(result: &Result<(), ApiError>) -> (i16, Option<StrBytes>) {
    let explanation = result.as_ref().err().and_then(|error| match error.code {
        ErrorCode::UnknownTopicOrPartition => Some("There is no such partition."),
        ErrorCode::ElectionNotNeeded => Some("The partition needs no such election."),
        ErrorCode::PreferredLeaderNotAvailable => {
            Some("The preferred replica is out of sync, or its broker is not fit to lead.")
        }
        ErrorCode::EligibleLeadersNotAvailable => Some("No replica that is up has a whole log."),
        _ => None,
    });
    let (code, message) = error_fields(result);
    (code, message.or(explanation.map(StrBytes::from_static_str)))
}

/// The `error_code` and `error_message` of one result.
pub(super) fn error_fields<T>(result: &Result<T, ApiError>) -> (i16, Option<StrBytes>) {
    match result {
        Ok(_) => (0, None),
        Err(error) => (error.code.code(), error.message.clone().map(StrBytes::from)),
    }
}
