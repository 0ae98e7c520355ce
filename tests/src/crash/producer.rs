//! An idempotent producer that outlives the node, and keeps a ledger of what it was told.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;

use super::{PARTITIONS, PRODUCERS};
use crate::{
    Connection, PRODUCE_VERSION, Router, acknowledgements, batch, is_retriable, produce_request,
    wait,
};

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

/// What one producer to a cluster shares with the harness.
pub(super) struct Stream<'a> {
    pub(super) router: &'a Router,
    pub(super) topic: &'a str,
    pub(super) bytes_per_second: u64,
    /// How many bursts of requests have been acknowledged in full.
    pub(super) bursts: AtomicU64,
    /// Until there are this many, the producer makes no pause.
    pub(super) awaited: AtomicU64,
    pub(super) ending: &'a AtomicBool,
}

impl Stream<'_> {
    fn rest_after_burst(&self, bytes: u64) -> Result<()> {
        let bursts = self.bursts.fetch_add(1, Ordering::SeqCst) + 1;
        let end = Instant::now() + Duration::from_millis(2 + bytes * 1000 / self.bytes_per_second);
        while let Some(left) = end.checked_duration_since(Instant::now())
            && bursts >= self.awaited.load(Ordering::SeqCst)
            && !self.ending.load(Ordering::SeqCst)
        {
            wait::sleep(left.min(Duration::from_millis(20)))?;
        }
        Ok(())
    }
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
    /// Without one, each request goes to a few partitions at random.
    partition: Option<i32>,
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
            partition: None,
            next_sequences: Default::default(),
            unanswered: VecDeque::new(),
            last_answered: None,
            acknowledged: BTreeSet::new(),
            retried: 0,
        }
    }

    pub(super) fn only_to(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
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

    /// Sends bursts of requests to its partition's leader, whoever that is, until the stream ends.
    /// Gives the longest that a burst took, and fails if one is refused for good or takes too long.
    pub(super) fn follow(&mut self, stream: &Stream) -> Result<Duration> {
        let Stream { router, topic, .. } = *stream;
        let partition = self.partition.context("a producer can follow only one leader")?;
        let (mut sent_at, mut longest) = (Instant::now(), Duration::ZERO);
        // The router's patience is for one send, so each new leader gets a call of its own.
        while !self.unanswered.is_empty() || !stream.ending.load(Ordering::SeqCst) {
            router.on_leader(topic, partition, |leader| {
                // To send the last answered request again could hide its loss, so not always.
                self.last_answered.take_if(|_| rand::random());
                self.finish(leader, topic)?;
                longest = longest.max(sent_at.elapsed());
                while !stream.ending.load(Ordering::SeqCst) {
                    sent_at = Instant::now();
                    let bytes = match self.burst(leader, topic) {
                        Err(error) if is_retriable(&error) => break,
                        outcome => outcome?,
                    };
                    longest = longest.max(sent_at.elapsed());
                    stream.rest_after_burst(bytes)?;
                }
                Ok(())
            })?;
        }
        Ok(longest)
    }

    /// Sends a few requests without waiting, and then takes their answers. Gives their bytes.
    fn burst(&mut self, connection: &mut Connection, topic: &str) -> Result<u64> {
        let mut bytes = 0;
        for _ in 0..rand::random_range(1..=REQUESTS_IN_FLIGHT) {
            let batches = self.draw_batches();
            bytes += self.bytes_in(&batches);
            self.unanswered.push_back(batches.clone());
            self.send(connection, topic, &batches)?;
        }
        while !self.unanswered.is_empty() {
            self.receive(connection)?;
        }
        Ok(bytes)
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

            let bytes = self.bytes_in(&batches);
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
        let (first, count) = match self.partition {
            Some(partition) => (partition, 1),
            None => (rand::random_range(0..PARTITIONS), rand::random_range(1..=3)),
        };
        let partitions = (first..first + count).map(|index| index % PARTITIONS);
        let draw = |partition| {
            let next = &mut self.next_sequences[partition as usize];
            let (sequence, count) = (*next, rand::random_range(1..=self.most_records));
            *next += count;
            Batch { partition, sequence, count }
        };
        partitions.map(draw).collect()
    }

    fn bytes_in(&self, batches: &[Batch]) -> u64 {
        batches.iter().map(|batch| batch.count as u64).sum::<u64>() * self.record_bytes as u64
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
        let offsets = acknowledgements(response)
            .with_context(|| format!("producer {} sent {:?}", self.id, self.unanswered[0]))?;
        let batches = self.unanswered.pop_front().expect("a request is in flight");
        for &batch in &batches {
            let answer = offsets.iter().find(|(partition, _)| *partition == batch.partition);
            self.acknowledged.insert((batch, answer.context("a batch got no answer")?.1));
        }
        self.last_answered = Some(batches);
        Ok(())
    }
}
