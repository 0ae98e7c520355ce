//! Chooses partitions as Java's producer does, so that both send a key to the same one.

/// The partition of a record with this key.
pub(super) fn partition_of_key(key: &[u8], partitions: usize) -> usize {
    (murmur2(key) & 0x7fff_ffff) as usize % partitions
}

/// Keeps records without a key on one partition for a batch's worth, so that batches fill.
#[derive(Default)]
pub(super) struct Sticky {
    partition: usize,
    bytes_left: usize,
}

impl Sticky {
    pub(super) fn choose(
        &mut self,
        record_len: usize,
        batch_bytes: usize,
        pick: impl FnOnce() -> usize,
    ) -> usize {
        if record_len > self.bytes_left {
            *self = Self { partition: pick(), bytes_left: batch_bytes };
        }
        self.bytes_left = self.bytes_left.saturating_sub(record_len);
        self.partition
    }
}

/// Austin Appleby's 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, &word| {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER)
    });
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}
