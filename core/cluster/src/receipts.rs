//! The replies to the latest admin changes.
//!
//! A node whose request gets no answer sends it again, perhaps to another controller, and the first
//! copy may arrive later still. Since the replies are committed with the changes, every controller
//! knows a copy when it sees one.

use std::sync::Arc;

use imbl::Vector;
use serde::{Deserialize, Serialize};

/// The oldest receipts are forgotten above this.
const MAX_BYTES: usize = 32 << 10;

/// What all copies of one request carry.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub(crate) id: u128,
    /// No copy was decided on an image that is older than this version.
    pub(crate) since: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub(crate) ticket: u128,
    /// In postcard.
    pub(crate) reply: Arc<[u8]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Receipts {
    /// Each with the version on which it was decided.
    kept: Vector<(u64, Receipt)>,
    bytes: usize,
    /// All that were decided on this version or a later one are kept.
    whole_since: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Precedent {
    None,
    Answered(Arc<[u8]>),
    /// A copy may have been carried out, and forgotten since.
    Unknown,
}

impl Receipts {
    pub(crate) fn look_up(&self, ticket: Ticket) -> Precedent {
        let recent = self.kept.iter().rev().take_while(|(basis, _)| *basis >= ticket.since);
        match recent.map(|(_, receipt)| receipt).find(|receipt| receipt.ticket == ticket.id) {
            Some(receipt) => Precedent::Answered(receipt.reply.clone()),
            None if ticket.since < self.whole_since => Precedent::Unknown,
            None => Precedent::None,
        }
    }

    pub(crate) fn keep(&mut self, basis: u64, receipt: Receipt) {
        self.bytes += receipt.weight();
        self.kept.push_back((basis, receipt));
        while self.bytes > MAX_BYTES
            && let Some((basis, oldest)) = self.kept.pop_front()
        {
            self.bytes -= oldest.weight();
            self.whole_since = basis + 1;
        }
    }
}

impl Receipt {
    fn weight(&self) -> usize {
        size_of::<u128>() + size_of::<u64>() + self.reply.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_request_is_never_taken_for_a_new_one() {
        let mut receipts = Receipts::default();
        let reply = Arc::<[u8]>::from([0; MAX_BYTES / 3]);
        for number in 1..=3 {
            receipts.keep(number, Receipt { ticket: number.into(), reply: reply.clone() });
        }
        let look_up = |id, since| receipts.look_up(Ticket { id, since });
        assert_eq!(look_up(1, 1), Precedent::Unknown);
        assert_eq!(look_up(2, 1), Precedent::Answered(reply));
        assert_eq!(look_up(4, 2), Precedent::None);
    }
}
