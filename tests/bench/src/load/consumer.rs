//! A consumer that checks every byte against the script.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use ottla_tests::Connection;
use ottla_tests::batch::{self, BatchHeader};
use ottla_tests::wait::PATIENCE;

use super::script::Script;

pub(super) struct Consumer<'a> {
    connection: Connection,
    topic: &'a str,
    script: &'a Script,
    offsets: Vec<i64>,
    /// The sequence number that is due from each producer in each partition.
    sequences: BTreeMap<(i64, usize), i32>,
    /// When the last record came.
    pub(super) progressed: Instant,
    /// From sending a request to its reply, in microseconds.
    pub(super) latencies: Histogram<u64>,
}

impl<'a> Consumer<'a> {
    pub(super) fn connect(
        address: &str,
        topic: &'a str,
        script: &'a Script,
        partitions: i32,
    ) -> Result<Self> {
        Ok(Self {
            connection: Connection::open(address)?,
            topic,
            script,
            offsets: vec![0; partitions as usize],
            sequences: BTreeMap::new(),
            progressed: Instant::now(),
            latencies: Histogram::new(3)?,
        })
    }

    /// Reads from the start of the log until it has `total` records, which may not be known yet.
    pub(super) fn read(&mut self, total: impl Fn() -> Option<u64>) -> Result<()> {
        self.offsets.fill(0);
        self.sequences.clear();
        self.progressed = Instant::now();
        let mut records = 0;
        while total().is_none_or(|total| records < total) {
            ensure!(self.progressed.elapsed() < PATIENCE, "only {records} records can be read");
            let sent = Instant::now();
            let partitions = self.connection.fetch(self.topic, (0..).zip(self.offsets.clone()))?;
            self.latencies.record(sent.elapsed().as_micros() as u64)?;
            let before = records;
            for partition in partitions {
                for (header, bytes) in batch::split(partition.records.unwrap_or_default())? {
                    self.check(partition.partition_index as usize, &header, &bytes)?;
                    records += header.record_count as u64;
                }
            }
            if records > before {
                self.progressed = Instant::now();
            }
        }
        Ok(())
    }

    fn check(&mut self, partition: usize, header: &BatchHeader, bytes: &[u8]) -> Result<()> {
        let producer = header.producer.context("a batch has lost its producer")?;
        let offset = &mut self.offsets[partition];
        let sequence = self.sequences.entry((producer.id.0, partition)).or_default();
        let due = (*offset, *sequence, self.script.records_per_batch);
        let got = (header.base_offset.0, producer.base_sequence, header.record_count);
        ensure!(
            got == due,
            "partition {partition} has offset, sequence, count {got:?} for {due:?}"
        );
        ensure!(
            bytes[batch::HEADER_BYTES..] == *self.script.body(partition, *sequence),
            "the batch at offset {offset} of partition {partition} is not the one that was sent",
        );
        *offset += i64::from(header.record_count);
        *sequence += header.record_count;
        Ok(())
    }
}
