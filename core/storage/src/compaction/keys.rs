//! The last offset of each key, in memory that does not grow with the keys' number or length.

use std::ops::ControlFlow;
use std::rc::Rc;

use ottla_machine::probe;
use ottla_wire::{BatchHeader, Keyed, Offset, for_each_record};
use rustc_hash::FxHashMap;
use siphasher::sip128::SipHasher13;

use super::{Halt, Plan, scan};
use crate::scan::{Cursor, Interest, Visitor};
use crate::{Ledger, Log};

/// A digest, an offset and the table's own byte.
const SLOT_BYTES: u64 = 21;

/// A key is known by a 128-bit digest under a secret, so no producer can make two keys collide.
pub(super) struct Keys {
    hasher: SipHasher13,
    /// Each offset counts from `start`.
    last: FxHashMap<[u32; 4], u32>,
    capacity: usize,
    start: Offset,
    end: Offset,
    is_full: bool,
}

impl Keys {
    /// Those of the records that are not clean yet, from the first on, until there is no more room.
    pub(super) async fn gather<L: Ledger>(log: &Rc<Log<L>>, plan: &Plan) -> Result<Keys, Halt> {
        // The table has a power of two of slots, and fills seven in eight.
        let slots = 1u64 << (log.directory().limits.compaction_bytes / SLOT_BYTES).max(8).ilog2();
        let offsets = plan.segments.last().map_or(0, |last| (last.end - plan.cleaned).max(0));
        let capacity = (slots / 8 * 7).min(offsets as u64) as usize;
        let mut keys = Keys {
            hasher: SipHasher13::new_with_key(&log.io().random()),
            last: FxHashMap::default(),
            capacity,
            start: plan.cleaned,
            end: plan.cleaned,
            is_full: false,
        };
        for segment in plan.segments.iter().filter(|segment| segment.end > plan.cleaned) {
            let mut cursor = Cursor::new(0, segment.base);
            while cursor.position < segment.len && !keys.is_full {
                (keys, cursor) = scan(log, segment, cursor, keys).await?;
            }
            if keys.is_full {
                probe!("compaction has no room for all keys");
                break;
            }
        }
        Ok(keys)
    }

    /// It knows every record from the clean part's end to here.
    pub(super) fn end(&self) -> Offset {
        self.end
    }

    pub(super) fn supersede(&self, record: &Keyed<'_>) -> bool {
        let last = record.key.and_then(|key| self.last.get(&self.digest(key)));
        last.is_some_and(|last| self.start + i64::from(*last) > record.offset)
    }

    fn digest(&self, key: &[u8]) -> [u32; 4] {
        let bits = self.hasher.hash(key).as_u128();
        [0, 32, 64, 96].map(|shift| (bits >> shift) as u32)
    }

    fn add(&mut self, record: &Keyed<'_>) {
        let Some(key) = record.key.filter(|_| record.offset >= self.start && !self.is_full) else {
            return;
        };
        let digest = self.digest(key);
        let has_room = self.last.len() < self.capacity || self.last.contains_key(&digest);
        match u32::try_from(record.offset - self.start) {
            Ok(distance) if has_room => _ = self.last.insert(digest, distance),
            _ => (self.is_full, self.end) = (true, record.offset),
        }
    }
}

impl Visitor for Keys {
    fn interest(&self, header: &BatchHeader) -> Interest {
        if header.next_offset() <= self.start { Interest::Skip } else { Interest::Read }
    }

    /// The records of a batch that cannot be read supersede nothing, and are all kept.
    fn read(&mut self, _: u64, header: &BatchHeader, batch: &[u8]) -> ControlFlow<()> {
        // Here, and at once, so that the shard does not pay for it and no table is there twice.
        self.last.reserve(self.capacity - self.last.len());
        _ = for_each_record(header, batch, |record| self.add(&record));
        if self.is_full {
            return ControlFlow::Break(());
        }
        self.end = header.next_offset();
        ControlFlow::Continue(())
    }
}
