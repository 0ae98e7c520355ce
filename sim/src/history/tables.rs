//! Checks that every replica of a compacted partition adds up to what was acknowledged.

use std::collections::BTreeMap;

use ottla_wire::Offset;

use super::{Anomaly, Event, History, Kind, Partition};

/// No two writes have the same serial. A tombstone carries none in the log.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TableEvent {
    Sent {
        serial: u32,
        key: u8,
        is_tombstone: bool,
    },
    Acknowledged {
        serial: u32,
        offset: Offset,
    },
    /// The keys that one replica, or a consumer, has a value for, once every write has ended.
    Held(Table),
}

/// Each key's last record, by its offset and serial.
pub type Table = BTreeMap<u8, (Offset, u32)>;

#[derive(Default)]
struct Model {
    /// By serial: each write's key, whether it deletes, and its offset if that is known.
    writes: BTreeMap<u32, (u8, bool, Option<Offset>)>,
    first_held: Option<Table>,
}

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let mut models = BTreeMap::<Partition, Model>::new();
    let flaws = history.events().filter_map(|(at, event)| {
        let Event::Table { partition, event } = event else { return None };
        let flaw = models.entry(*partition).or_default().take(event)?;
        Some(Kind::WrongTable.at(at, format!("{partition:?}: {flaw}")))
    });
    flaws.collect()
}

impl Model {
    fn take(&mut self, event: &TableEvent) -> Option<String> {
        match *event {
            TableEvent::Sent { serial, key, is_tombstone } => {
                _ = self.writes.insert(serial, (key, is_tombstone, None))
            }
            TableEvent::Acknowledged { serial, offset } => {
                _ = self.writes.entry(serial).and_modify(|it| it.2 = Some(offset))
            }
            TableEvent::Held(ref table) => {
                let first = self.first_held.get_or_insert_with(|| table.clone());
                if first != table {
                    return Some(format!("one replica has {first:?}, and another {table:?}"));
                }
                let key = (0..=u8::MAX).find(|key| !self.allows(*key, table.get(key)))?;
                return Some(format!("key {key} has {:?}", table.get(&key)));
            }
        }
        None
    }

    /// A write whose outcome is unknown may be the last.
    fn allows(&self, key: u8, held: Option<&(Offset, u32)>) -> bool {
        let writes = || self.writes.iter().filter(|(_, write)| write.0 == key);
        let last = writes().filter_map(|(_, write)| write.2).max();
        let mut may_be_last = writes().filter(|(_, write)| write.2.is_none() || write.2 == last);
        match held {
            None => last.is_none() || may_be_last.any(|(_, write)| write.1),
            Some((offset, serial)) => {
                Some(*offset) >= last && may_be_last.any(|(it, _)| it == serial)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Key 7 is written at offset 0, and then deleted.
    fn allows(is_deletion_acknowledged: bool, held: &[(i64, u32)]) -> bool {
        let mut model = Model::default();
        model.writes.insert(0, (7, false, Some(Offset(0))));
        model.writes.insert(1, (7, true, is_deletion_acknowledged.then_some(Offset(1))));
        let table = held.iter().map(|(offset, serial)| (7, (Offset(*offset), *serial))).collect();
        model.take(&TableEvent::Held(table)).is_none()
    }

    #[test]
    fn a_deleted_key_may_be_there_only_if_its_deletion_is_in_doubt() {
        assert!(allows(true, &[]) && allows(false, &[]) && allows(false, &[(0, 0)]));
        assert!(!allows(true, &[(0, 0)]));
    }
}
