//! What CreateTopics, CreatePartitions and DeleteTopics have in common.

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use ottla_cluster::Operation;
use ottla_wire::{ApiError, ErrorCode};

use super::repeats;
use crate::broker::Broker;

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
///
/// A timeout that is not positive sets no limit. Several clients send one by default, and Kafka
/// then answers that time ran out, whatever becomes of the request.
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
    let submitted = broker.submit(operation(accepted));
    let reply = match u64::try_from(timeout_ms) {
        Ok(timeout_ms @ 1..) => {
            let deadline = broker.io.now() + Duration::from_millis(timeout_ms);
            let message = "The change was not made in time, and may be made yet.";
            let reply = broker.io.before(deadline, submitted).await;
            reply.unwrap_or_else(|| Err(ApiError::new(ErrorCode::RequestTimedOut, message)))
        }
        _ => submitted.await,
    };
    let mut results = reply.map(Vec::into_iter);
    let mut next_result = |()| match &mut results {
        Ok(results) => results.next().expect("the operation has a result for each item"),
        Err(error) => Err(error.clone()),
    };
    checks.into_iter().map(|check| check.and_then(&mut next_result)).collect()
}

/// The `error_code` and `error_message` of one topic's result.
pub(super) fn error_fields<T>(result: &Result<T, ApiError>) -> (i16, Option<StrBytes>) {
    match result {
        Ok(_) => (0, None),
        Err(error) => (error.code.code(), error.message.clone().map(StrBytes::from)),
    }
}
