//! An idempotent producer that outlives the node, and keeps a ledger of what it was told.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;

use super::{PARTITIONS, PRODUCERS};
use crate::{Connection, PRODUCE_VERSION, acknowledgements, batch, produce_request};

/// Also how many batches of a producer a partition remembers.
const REQUESTS_IN_FLIGHT: usize = 5;

/// What the producers of one round share with the harness.
pub(super) struct Traffic<'a> {
    pub(super) topic: &'a str,
    /// For all producers together.
    pub(super) bytes_per_second: Option<u64>,
    pub(super) sent_bytes: AtomicU64,
    pub(super) answered: AtomicBool,
    /// Until this is set, a broken connection is the node's fault.
    pub(super) crashing: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Batch {
    pub(super) partition: i32,
    pub(super) sequence: i32,
    pub(super) count: i32,
}

pub(super) struct Producer {
    pub(super) id: i64,
    record_bytes: usize,
    most_records: i32,
    next_sequences: [i32; PARTITIONS as usize],
    /// The batches of each request that has no answer, oldest first.
    unanswered: VecDeque<Vec<Batch>>,
    last_answered: Option<Vec<Batch>>,
    /// Each batch with its offset. One that was given two offsets is here twice.
    pub(super) acknowledged: BTreeSet<(Batch, i64)>,
    pub(super) retried: u64,
}

impl Producer {
    pub(super) fn new(id: i64, record_bytes: usize, most_records: i32) -> Self {
        Self {
            id,
            record_bytes,
            most_records,
            next_sequences: Default::default(),
            unanswered: VecDeque::new(),
            last_answered: None,
            acknowledged: BTreeSet::new(),
            retried: 0,
        }
    }

    /// The one value that this producer ever sends with this partition and sequence number.
    pub(super) fn value(&self, partition: i32, sequence: i32) -> Vec<u8> {
        let mut value = vec![b'a' + (sequence % 26) as u8; self.record_bytes];
        value[..8].copy_from_slice(&self.id.to_be_bytes());
        value[8..12].copy_from_slice(&partition.to_be_bytes());
        value[12..16].copy_from_slice(&sequence.to_be_bytes());
        value
    }

    pub(super) fn acknowledged_records(&self) -> u64 {
        self.acknowledged.iter().map(|(batch, _)| batch.count as u64).sum()
    }

    /// Retries what the last crash left in doubt, and then produces until the next.
    pub(super) fn run(&mut self, mut connection: Connection, traffic: &Traffic) -> Result<()> {
        let Err(error) = self.produce(&mut connection, traffic);
        let crashed = error.is::<io::Error>() && traffic.crashing.load(Ordering::SeqCst);
        if crashed { Ok(()) } else { Err(error.context(format!("producer {} failed", self.id))) }
    }

    /// Retries what the last crash left in doubt, and waits for the answers.
    pub(super) fn finish(&mut self, connection: &mut Connection, topic: &str) -> Result<()> {
        self.retry(connection, topic)?;
        while !self.unanswered.is_empty() {
            self.receive(connection)?;
        }
        Ok(())
    }

    fn produce(
        &mut self,
        connection: &mut Connection,
        traffic: &Traffic,
    ) -> Result<std::convert::Infallible> {
        self.retry(connection, traffic.topic)?;
        let in_flight = if traffic.bytes_per_second.is_some() { 1 } else { REQUESTS_IN_FLIGHT };
        let mut fresh = 0;
        loop {
            while self.unanswered.len() >= in_flight {
                self.receive(connection)?;
                if fresh > self.unanswered.len() {
                    traffic.answered.store(true, Ordering::SeqCst);
                }
            }
            let batches = self.draw_batches();
            // Noted before it is sent, since a send that fails may still have arrived.
            self.unanswered.push_back(batches.clone());
            self.send(connection, traffic.topic, &batches)?;
            fresh += 1;

            let bytes = batches.iter().map(|batch| batch.count as u64).sum::<u64>()
                * self.record_bytes as u64;
            traffic.sent_bytes.fetch_add(bytes, Ordering::SeqCst);
            if let Some(rate) = traffic.bytes_per_second {
                thread::sleep(Duration::from_millis(
                    1 + bytes * 1000 * PRODUCERS.len() as u64 / rate,
                ));
            }
        }
    }

    /// If the partitions still remember it, the last answered request goes again too, as though
    /// its answer had been lost. That one is certain to be in the log already.
    fn retry(&mut self, connection: &mut Connection, topic: &str) -> Result<()> {
        if let Some(batches) = self.last_answered.take()
            && self.unanswered.len() < REQUESTS_IN_FLIGHT
        {
            self.unanswered.push_front(batches);
        }
        for batches in &self.unanswered {
            self.send(connection, topic, batches)?;
            self.retried += batches.len() as u64;
        }
        Ok(())
    }

    fn draw_batches(&mut self) -> Vec<Batch> {
        let first = rand::random_range(0..PARTITIONS);
        let partitions = (first..first + rand::random_range(1..=3)).map(|index| index % PARTITIONS);
        let draw = |partition| {
            let next = &mut self.next_sequences[partition as usize];
            let (sequence, count) = (*next, rand::random_range(1..=self.most_records));
            *next += count;
            Batch { partition, sequence, count }
        };
        partitions.map(draw).collect()
    }

    fn send(&self, connection: &mut Connection, topic: &str, batches: &[Batch]) -> Result<()> {
        let encode = |&Batch { partition, sequence, count }| {
            let values: Vec<_> =
                (sequence..sequence + count).map(|each| self.value(partition, each)).collect();
            let mut bytes = batch::build(&values);
            batch::stamp(&mut bytes, self.id, sequence);
            (partition, Bytes::from(bytes))
        };
        connection.send(&produce_request(topic, batches.iter().map(encode)), PRODUCE_VERSION)
    }

    fn receive(&mut self, connection: &mut Connection) -> Result<()> {
        let response = connection.receive::<ProduceRequest>(PRODUCE_VERSION)?;
        let batches = self.unanswered.pop_front().expect("a request is in flight");
        let offsets = acknowledgements(response).with_context(|| format!("sent {batches:?}"))?;
        for &batch in &batches {
            let answer = offsets.iter().find(|(partition, _)| *partition == batch.partition);
            self.acknowledged.insert((batch, answer.context("a batch got no answer")?.1));
        }
        self.last_answered = Some(batches);
        Ok(())
    }
}
