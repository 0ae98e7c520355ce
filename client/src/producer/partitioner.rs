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

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes are what `Utils.murmur2` of kafka-clients 4.4 returns.
    #[test]
    fn keys_of_every_tail_length_hash_as_they_do_in_java() {
        let keys: [&[u8]; 6] = [b"", b"a", b"ab", b"\xff\x80\x01", b"abcd", b"customer-4711"];
        let hashes = [275646681, -1563381124, 316155434, 1034853807, -1323649548, -371840612];
        assert_eq!(keys.map(|key| murmur2(key) as i32), hashes);
    }

    #[test]
    fn records_without_keys_stay_on_a_partition_for_one_batch() {
        let (mut sticky, mut picks) = (Sticky::default(), 0..);
        let chosen = [(); 7].map(|()| sticky.choose(30, 100, || picks.next().unwrap()));
        assert_eq!(chosen, [0, 0, 0, 1, 1, 1, 2]);
    }
}
