//! The requests of a workload, encoded beforehand.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bytes::Bytes;
use ottla_tests::batch::{self, Compression};
use ottla_tests::{PRODUCE_VERSION, frame, produce_request};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::shares::Share;
use crate::workload::Shape;

const REQUEST_BYTES: usize = 1 << 20;

/// The most that a record's framing adds to its value here.
const RECORD_OVERHEAD_BYTES: usize = 10;

/// A processor's branch predictor would learn to inflate a few batches by heart.
const COMPRESSED_VARIANTS: usize = 16;

/// A cycle of requests, which every producer sends over and over.
pub(super) struct Script {
    pub(super) requests: Vec<Request>,
    pub(super) records_per_batch: i32,
    /// The batches that each partition gets in turn.
    batches: Vec<Vec<Bytes>>,
}

#[derive(Clone)]
pub(super) struct Request {
    /// The index of the share whose broker it goes to.
    pub(super) leader: usize,
    pub(super) frame: Vec<u8>,
    /// The partition of each batch, and where it lies in the frame.
    pub(super) batches: Vec<(usize, std::ops::Range<usize>)>,
}

impl Script {
    pub(super) fn new(topic: &str, shape: Shape, shares: &[Share]) -> Result<Self> {
        let room = shape.batch_bytes.saturating_sub(batch::HEADER_BYTES);
        let count = (room / (shape.record_bytes + RECORD_OVERHEAD_BYTES)).max(1);
        let (variants, compression) = match shape.compressed {
            true => (COMPRESSED_VARIANTS, Compression::Lz4),
            false => (1, Compression::None),
        };
        let mut random = SmallRng::seed_from_u64(0);
        let mut next_batch = |_| {
            let values: Vec<_> = (0..count).map(|_| value(shape, &mut random)).collect();
            Bytes::from(batch::build_with(&values, compression, batch::now()))
        };
        let batches: Vec<Vec<_>> =
            (0..shape.partitions).map(|_| (0..variants).map(&mut next_batch).collect()).collect();

        let per_request = shape.batches_per_request.min(REQUEST_BYTES / shape.batch_bytes.max(1));
        let mut requests = Vec::new();
        for variant in 0..variants {
            let batch =
                |&partition: &i32| (partition, batches[partition as usize][variant].clone());
            // The leaders take turns, so that all are busy at once.
            let mut round = BTreeMap::new();
            for (leader, share) in shares.iter().enumerate() {
                for (turn, partitions) in share.partitions.chunks(per_request).enumerate() {
                    let batches: Vec<_> = partitions.iter().map(batch).collect();
                    round.insert((turn, leader), Request::new(topic, leader, &batches)?);
                }
            }
            requests.extend(round.into_values());
        }
        Ok(Self { requests, records_per_batch: count.try_into()?, batches })
    }

    /// What follows the header in the batch that any producer sent with this sequence number.
    pub(super) fn body(&self, partition: usize, sequence: i32) -> &[u8] {
        let batches = &self.batches[partition];
        &batches[(sequence / self.records_per_batch) as usize % batches.len()]
            [batch::HEADER_BYTES..]
    }
}

impl Request {
    fn new(topic: &str, leader: usize, batches: &[(i32, Bytes)]) -> Result<Self> {
        let frame = frame(&produce_request(topic, batches.iter().cloned()), PRODUCE_VERSION)?;
        let mut places = Vec::new();
        let mut end = 0;
        for (partition, batch) in batches {
            let gap = frame[end..].windows(batch.len()).position(|window| window == batch);
            let start = end + gap.context("a batch is missing from its request")?;
            end = start + batch.len();
            places.push((*partition as usize, start..end));
        }
        Ok(Self { leader, frame, batches: places })
    }
}

/// Noise, or for a compressed workload an event in JSON, which lz4 shrinks about as much as it does
/// real ones.
fn value(shape: Shape, random: &mut SmallRng) -> Vec<u8> {
    if !shape.compressed {
        let mut noise = vec![0; shape.record_bytes];
        random.fill(&mut noise[..]);
        return noise;
    }
    let actions = ["view", "click", "search", "add_to_cart", "purchase", "sign_in"];
    let event = format!(
        r#"{{"user":{},"action":"{}","item":"{:08x}","price":{:.2},"time":1790000{:06}}}"#,
        random.random_range(0..1_000_000),
        actions.choose(random).expect("there are actions"),
        random.random::<u32>(),
        random.random_range(1.0..500.0),
        random.random_range(0..1_000_000),
    );
    format!("{event:<0$.0$}", shape.record_bytes).into_bytes()
}
