//! Handing out producer ids.

use std::ops::Range;

use ottla_machine::Io;
use ottla_wire::ApiError;
use serde::{Deserialize, Serialize};

use crate::{Decision, Image, Operation, Record};

const BLOCK_LEN: i64 = 1000;

/// Takes a block of producer ids that the cluster will never give out again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AllocateProducerIds;

impl Operation for AllocateProducerIds {
    type Reply = Range<i64>;

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<Range<i64>>, ApiError> {
        let start = image.next_producer_id();
        let end = start + BLOCK_LEN;
        Ok(Decision { records: vec![Record::ProducerIdsAllocated { end }], reply: start..end })
    }
}
