//! A consumer of one broker's partitions, which checks every byte against the script.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use ottla_tests::Connection;
use ottla_tests::batch::{self, BatchHeader};
use ottla_tests::wait::PATIENCE;

use super::script::Script;
use super::shares::Share;

pub(super) struct Consumer<'a> {
    connection: Connection,
    topic: &'a str,
    script: &'a Script,
    /// The offset that is due in each partition.
    offsets: BTreeMap<i32, i64>,
    /// The sequence number that is due from each producer in each partition.
    sequences: BTreeMap<(i64, i32), i32>,
    /// When the last record came.
    pub(super) progressed: Instant,
    /// From sending a request to its reply, in microseconds.
    pub(super) latencies: Histogram<u64>,
}

impl<'a> Consumer<'a> {
    pub(super) fn connect(share: &Share, topic: &'a str, script: &'a Script) -> Result<Self> {
        Ok(Self {
            connection: Connection::open(&share.address)?,
            topic,
            script,
            offsets: share.partitions.iter().map(|&partition| (partition, 0)).collect(),
            sequences: BTreeMap::new(),
            progressed: Instant::now(),
            latencies: Histogram::new(3)?,
        })
    }

    /// Reads from the start of the log until it has `total` records, which may not be known yet.
    pub(super) fn read(&mut self, total: impl Fn() -> Option<u64>) -> Result<()> {
        self.offsets.values_mut().for_each(|offset| *offset = 0);
        self.sequences.clear();
        self.progressed = Instant::now();
        let mut records = 0;
        while total().is_none_or(|total| records < total) {
            ensure!(self.progressed.elapsed() < PATIENCE, "only {records} records can be read");
            let sent = Instant::now();
            let partitions = self.connection.fetch(
                self.topic,
                self.offsets.iter().map(|(&partition, &offset)| (partition, offset)),
            )?;
            self.latencies.record(sent.elapsed().as_micros() as u64)?;
            let before = records;
            for partition in partitions {
                for (header, bytes) in batch::split(partition.records.unwrap_or_default())? {
                    self.check(partition.partition_index, &header, &bytes)?;
                    records += header.record_count as u64;
                }
            }
            if records > before {
                self.progressed = Instant::now();
            }
        }
        Ok(())
    }

    fn check(&mut self, partition: i32, header: &BatchHeader, bytes: &[u8]) -> Result<()> {
        let producer = header.producer.context("a batch has lost its producer")?;
        let offset = self.offsets.get_mut(&partition).context("a partition was not asked for")?;
        let sequence = self.sequences.entry((producer.id.0, partition)).or_default();
        let due = (*offset, *sequence, self.script.records_per_batch);
        let got = (header.base_offset.0, producer.base_sequence, header.record_count);
        ensure!(
            got == due,
            "partition {partition} has offset, sequence, count {got:?} for {due:?}"
        );
        ensure!(
            bytes[batch::HEADER_BYTES..] == *self.script.body(partition as usize, *sequence),
            "the batch at offset {offset} of partition {partition} is not the one that was sent",
        );
        *offset += i64::from(header.record_count);
        *sequence += header.record_count;
        Ok(())
    }
}
