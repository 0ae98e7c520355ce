//! How far a log has been compacted, and since when.

use ottla_wire::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

const MAX_MARKS: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cleaned {
    /// Where passes ended, and when. The offsets rise.
    marks: Vec<(Offset, Timestamp)>,
    /// How many swaps the log's segments have been through. It never falls.
    pub(crate) swaps: u64,
    /// Below this, tombstones may have gone, and no record is left that one of those deleted.
    pub(super) purged: Offset,
}

impl Cleaned {
    pub(super) fn end(&self) -> Offset {
        self.as_of(Timestamp(i64::MAX))
    }

    /// Never further than it was at that time.
    pub(super) fn as_of(&self, time: Timestamp) -> Offset {
        self.marks.iter().take_while(|mark| mark.1 <= time).last().map_or(Offset(0), |mark| mark.0)
    }

    /// With too many marks, the one goes that delays the least.
    pub(super) fn note(&mut self, end: Offset, now: Timestamp) {
        if end > self.end() {
            self.marks.push((end, now));
        }
        if self.marks.len() > MAX_MARKS {
            let span = |place: &usize| {
                let age = (now.0 - self.marks[*place].1.0).max(1);
                (self.marks[place + 1].1.0 - self.marks[place - 1].1.0).saturating_mul(1024) / age
            };
            let closest = (1..MAX_MARKS).min_by_key(span).expect("there are several marks");
            self.marks.remove(closest);
        }
    }

    pub(crate) fn truncate(&mut self, end: Offset) {
        self.marks.retain(|mark| mark.0 <= end);
    }
}
