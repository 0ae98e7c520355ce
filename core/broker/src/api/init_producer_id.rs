//! InitProducerId: a new id for an idempotent producer.

use std::cell::RefCell;
use std::ops::Range;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use ottla_cluster::AllocateProducerIds;
use ottla_wire::ErrorCode;

use super::Call;
use crate::broker::Broker;

/// What is left of the last block of ids that the controller gave this shard.
#[derive(Default)]
pub(crate) struct ProducerIds(RefCell<Range<i64>>);

pub(super) async fn handle(call: &Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let is_half_known = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    let id = match request.transactional_id {
        _ if is_half_known => Err(ErrorCode::InvalidRequest),
        Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
        Some(_) => Err(ErrorCode::NotCoordinator),
        None => next_id(&call.broker).await,
    };
    match id {
        Ok(id) => InitProducerIdResponse::default().with_producer_id(id.into()),
        Err(error) => {
            InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1)
        }
    }
}

async fn next_id(broker: &Broker) -> Result<i64, ErrorCode> {
    let ProducerIds(block) = &broker.producer_ids;
    loop {
        if let Some(id) = block.borrow_mut().next() {
            return Ok(id);
        }
        // Of this request's errors, this is the one that every client retries.
        let allocated = broker.submit(AllocateProducerIds).await;
        block.replace(allocated.map_err(|_| ErrorCode::CoordinatorLoadInProgress)?);
    }
}
