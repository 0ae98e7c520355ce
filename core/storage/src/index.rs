//! A segment's offset and time indexes, in Kafka's format.
//!
//! An entry is a big-endian key and a 4-byte value, and keys rise. The offset index maps the last
//! offset of a batch, less the segment's base, to the batch's position. The time index maps the
//! greatest timestamp so far to the last offset, less the base, of the batch that holds it.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

pub(crate) type OffsetIndex = Index<4>;
pub(crate) type TimeIndex = Index<8>;

const VALUE_BYTES: usize = 4;

/// An index whose older entries are in its file and whose newest are in memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index<const KEY_BYTES: usize> {
    stored: Stored<KEY_BYTES>,
    recent: Vec<u8>,
}

/// What an index's file should hold. Kafka's format has no room for a checksum, so it is here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored<const KEY_BYTES: usize> {
    pub(crate) len: u64,
    checksum: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) key: u64,
    pub(crate) value: u32,
}

/// Where the last entry at or below a key is.
pub(crate) enum Floor<const KEY_BYTES: usize> {
    Known(Option<Entry>),
    InFile(Stored<KEY_BYTES>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct DamagedIndex;

impl<const KEY_BYTES: usize> Index<KEY_BYTES> {
    const ENTRY_BYTES: usize = KEY_BYTES + VALUE_BYTES;

    pub(crate) fn push(&mut self, entry: Entry) {
        self.recent.put_uint(entry.key, KEY_BYTES);
        self.recent.put_u32(entry.value);
    }

    /// Whether so many more entries would still leave the index within the limit.
    pub(crate) fn has_room(&self, entries: usize, limit_bytes: u64) -> bool {
        self.stored.len + (self.recent.len() + entries * Self::ENTRY_BYTES) as u64 <= limit_bytes
    }

    pub(crate) fn floor(&self, key: u64) -> Floor<KEY_BYTES> {
        match floor::<KEY_BYTES>(&self.recent, key) {
            None if self.stored.len > 0 => Floor::InFile(self.stored),
            entry => Floor::Known(entry),
        }
    }

    pub(crate) fn stored_len(&self) -> u64 {
        self.stored.len
    }

    pub(crate) fn unstored_entries(&self) -> usize {
        self.recent.len() / Self::ENTRY_BYTES
    }

    /// What the file lacks. It belongs at [`Index::stored_len`].
    pub(crate) fn unstored(&self) -> Bytes {
        Bytes::copy_from_slice(&self.recent)
    }

    pub(crate) fn handle_stored(&mut self, entries: &[u8]) {
        assert!(self.recent.starts_with(entries), "index entries are stored once and in order");
        self.stored.len += entries.len() as u64;
        self.stored.checksum = crc32c::crc32c_append(self.stored.checksum, entries);
        self.recent = self.recent.split_off(entries.len());
    }

    /// Keeps the entries before the first that is not wanted, given the file, and gives the last.
    pub(crate) fn keep_while(
        &mut self,
        file: &[u8],
        is_wanted: impl Fn(Entry) -> bool,
    ) -> Result<Option<Entry>, DamagedIndex> {
        self.stored.check(file)?;
        let entries = file.chunks(Self::ENTRY_BYTES).chain(self.recent.chunks(Self::ENTRY_BYTES));
        let kept = entries.map(decode::<KEY_BYTES>).take_while(|entry| is_wanted(*entry));
        let (count, last) = kept.fold((0, None), |(count, _), entry| (count + 1, Some(entry)));
        let len = count * Self::ENTRY_BYTES;
        let stored = &file[..len.min(file.len())];
        self.stored = Stored { len: stored.len() as u64, checksum: crc32c::crc32c(stored) };
        self.recent.truncate(len - stored.len());
        Ok(last)
    }
}

impl<const KEY_BYTES: usize> Stored<KEY_BYTES> {
    /// The last entry at or below the key, given the file's first [`Stored::len`] bytes.
    pub(crate) fn floor(self, file: &[u8], key: u64) -> Result<Option<Entry>, DamagedIndex> {
        self.check(file).map(|()| floor::<KEY_BYTES>(file, key))
    }

    fn check(self, file: &[u8]) -> Result<(), DamagedIndex> {
        let is_whole = file.len() as u64 == self.len && crc32c::crc32c(file) == self.checksum;
        is_whole.then_some(()).ok_or(DamagedIndex)
    }
}

fn decode<const KEY_BYTES: usize>(mut bytes: &[u8]) -> Entry {
    Entry { key: bytes.get_uint(KEY_BYTES), value: bytes.get_u32() }
}

fn floor<const KEY_BYTES: usize>(entries: &[u8], key: u64) -> Option<Entry> {
    let entry = |number| decode::<KEY_BYTES>(&entries[number * (KEY_BYTES + VALUE_BYTES)..]);
    let (mut low, mut high) = (0, entries.len() / (KEY_BYTES + VALUE_BYTES));
    while low < high {
        let middle = low.midpoint(high);
        if entry(middle).key <= key { low = middle + 1 } else { high = middle }
    }
    low.checked_sub(1).map(entry)
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    /// An index of these entries, of which the first `stored` are in the file.
    fn index_and_file(entries: &[Entry], stored: usize) -> (TimeIndex, Bytes) {
        let mut index = TimeIndex::default();
        entries[..stored].iter().for_each(|entry| index.push(*entry));
        let file = index.unstored();
        entries[stored..].iter().for_each(|entry| index.push(*entry));
        index.handle_stored(&file);
        (index, file)
    }

    fn entries() -> impl Strategy<Value = Vec<Entry>> {
        btree_map(0..500u64, any::<u32>(), 1..60)
            .prop_map(|map| map.into_iter().map(|(key, value)| Entry { key, value }).collect())
    }

    proptest! {
        #[test]
        fn a_lookup_agrees_with_a_linear_search_wherever_the_entry_is(
            entries in entries(), split in any::<prop::sample::Index>(), key in 0..520u64,
        ) {
            let (index, file) = index_and_file(&entries, split.index(entries.len() + 1));
            let found = match index.floor(key) {
                Floor::Known(entry) => entry,
                Floor::InFile(stored) => stored.floor(&file, key).unwrap(),
            };
            prop_assert_eq!(found, entries.iter().rev().find(|entry| entry.key <= key).copied());
        }

        #[test]
        fn a_flipped_bit_in_the_file_is_noticed(
            entries in entries(), byte in any::<prop::sample::Index>(), bit in 0..8u8,
        ) {
            let (index, file) = index_and_file(&entries, entries.len());
            let mut file = file.to_vec();
            *byte.get_mut(&mut file) ^= 1 << bit;
            prop_assert_eq!(index.stored.floor(&file, 0), Err(DamagedIndex));
        }
    }
}
