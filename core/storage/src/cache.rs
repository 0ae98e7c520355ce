//! Keeps settled batches in memory for readers that follow a log, oldest out first.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use ottla_wire::Offset;

use crate::{Ledger, Log};

/// One for each shard. The batches themselves stay in their logs' tails.
pub(crate) struct Cache<L: Ledger> {
    limit_bytes: u64,
    held_bytes: Cell<u64>,
    stretches: RefCell<VecDeque<Stretch<L>>>,
}

struct Stretch<L: Ledger> {
    log: Weak<Log<L>>,
    end: Offset,
    weight: u64,
}

impl<L: Ledger> Cache<L> {
    pub(crate) fn new(limit_bytes: u64) -> Cache<L> {
        Cache { limit_bytes, held_bytes: Cell::new(0), stretches: RefCell::default() }
    }

    fn keep(&self, stretch: Stretch<L>) {
        let mut stretches = self.stretches.borrow_mut();
        self.held_bytes.update(|held| held + stretch.weight);
        stretches.push_back(stretch);
        while let Some(oldest) =
            stretches.pop_front_if(|_| self.held_bytes.get() > self.limit_bytes)
        {
            self.held_bytes.update(|held| held - oldest.weight);
            if let Some(log) = oldest.log.upgrade() {
                // The log may have been cut since.
                let mut tail = log.tail.borrow_mut();
                let end = oldest.end.min(tail.settled());
                tail.evict_below(end);
            }
        }
    }
}

/// The log's batches from this offset on have just been settled.
///
/// Those that nobody is about to read are freed at once, so that the next ones land in memory
/// that the processor still has in its caches.
pub(crate) fn handle_settled<L: Ledger>(log: &Rc<Log<L>>, from: Offset) {
    let mut tail = log.tail.borrow_mut();
    let end = tail.settled();
    if !log.readers.is_followed(log.io().now()) {
        return tail.evict_below(end);
    }
    let weight = tail.weight_from(from) - tail.weight_from(end);
    drop(tail);
    log.directory().cache.keep(Stretch { log: Rc::downgrade(log), end, weight });
}
