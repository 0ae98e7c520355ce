//! Keeps a new producer's second batch from overtaking its first.
//!
//! A producer that is not known may have expired, so as a rule it may start anywhere. But:
//!
//! 1. Batch A, from sequence 0, gets a retriable error.
//! 2. The cause passes, and batch B, already in flight, is taken as the producer's first.
//! 3. The retry of A is out of order for ever, and B is stored without it.
//!
//! If the cause is a partition that is still being made, it has never held a record, and takes only
//! sequence 0. For any other cause, such as a full disk or an election, A is remembered here.

use std::collections::BTreeMap;

use ottla_machine::probe;
use ottla_wire::{ApiError, ProducerId, ProducerStamp};

use crate::Producers;
use crate::producers::expect_sequence;

/// More producers than this are not told to try again in the time that one batch is in flight.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub(crate) struct FirstBatches(BTreeMap<ProducerId, ProducerStamp>);

impl FirstBatches {
    pub(crate) fn handle_turned_away(&mut self, stamp: ProducerStamp) {
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_first();
        }
        let first = self.0.entry(stamp.id).or_insert(stamp);
        if (stamp.epoch, first.base_sequence) > (first.epoch, stamp.base_sequence) {
            *first = stamp;
        }
    }

    pub(crate) fn handle_taken(&mut self, producer: ProducerId) {
        self.0.remove(&producer);
    }

    /// A producer that has got through to another leader is known by its batches.
    pub(crate) fn forget_known(&mut self, producers: &Producers) {
        self.0.retain(|id, _| !producers.knows(*id));
    }

    /// A refusal by an empty log is remembered too, since another producer may end its emptiness
    /// before the next batch comes.
    pub(crate) fn check(&mut self, stamp: ProducerStamp, is_empty: bool) -> Result<(), ApiError> {
        let first = self.0.get(&stamp.id).filter(|first| first.epoch == stamp.epoch);
        let first = first.map(|first| first.base_sequence.min(stamp.base_sequence));
        let Some(expected) = is_empty.then_some(0).or(first) else { return Ok(()) };
        expect_sequence(stamp, expected).map(drop).inspect_err(|_| {
            probe!("first batch overtaken");
            self.handle_turned_away(ProducerStamp { base_sequence: expected, ..stamp });
        })
    }
}
