//! A group that commits its offsets as fast as its coordinator answers.

use std::time::Instant;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use ottla_tests::Connection;

pub(super) struct Committer {
    connection: Connection,
    group: String,
    topic: String,
    /// One for each partition.
    offsets: Vec<i64>,
    /// From sending a commit to its reply, in microseconds.
    pub(super) latencies: Histogram<u64>,
}

impl Committer {
    pub(super) fn connect(
        admin: &mut Connection,
        topic: &str,
        number: usize,
        partitions: i32,
    ) -> Result<Self> {
        let group = format!("{topic}-{number}");
        Ok(Self {
            connection: Connection::open(&admin.coordinator(&group)?)?,
            group,
            topic: topic.to_owned(),
            offsets: vec![0; partitions as usize],
            latencies: Histogram::new(3)?,
        })
    }

    pub(super) fn run(&mut self, deadline: Instant) -> Result<()> {
        while Instant::now() < deadline || self.latencies.is_empty() {
            let sent = Instant::now();
            self.offsets.iter_mut().for_each(|offset| *offset += 1);
            self.connection.commit(&self.group, &self.topic, &self.offsets)?;
            self.latencies.record(sent.elapsed().as_micros() as u64)?;
        }
        Ok(())
    }

    pub(super) fn verify(&mut self) -> Result<()> {
        let stored = self.connection.committed(&self.group)?;
        ensure!(
            stored == self.offsets,
            "{stored:?} is stored, and {:?} was committed",
            self.offsets
        );
        Ok(())
    }
}
