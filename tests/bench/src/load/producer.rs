//! An idempotent producer that plays a script as fast as the broker answers.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use kafka_protocol::messages::ProduceRequest;
use ottla_tests::{Connection, PRODUCE_VERSION, acknowledgements, batch};

use super::script::{Request, Script};
use super::shares::Share;

/// To each broker.
const REQUESTS_IN_FLIGHT: usize = 5;

pub(super) struct Producer {
    /// One for each share of the topic.
    leaders: Vec<Leader>,
    id: i64,
    requests: Vec<Request>,
    records_per_batch: i32,
    /// For each partition, the next sequence number and the least offset that can be acknowledged.
    next: Vec<(i32, i64)>,
    pub(super) bytes: u64,
    pub(super) records: u64,
    /// From sending a request to its reply, in microseconds.
    pub(super) latencies: Histogram<u64>,
}

struct Leader {
    connection: Connection,
    /// When each unanswered request left, and how many batches it held.
    in_flight: VecDeque<(Instant, usize)>,
}

impl Producer {
    pub(super) fn connect(shares: &[Share], script: &Script, partitions: i32) -> Result<Self> {
        let connect = |share: &Share| {
            Ok(Leader { connection: Connection::open(&share.address)?, in_flight: VecDeque::new() })
        };
        let mut leaders = shares.iter().map(connect).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            id: leaders[0].connection.init_producer()?,
            leaders,
            requests: script.requests.clone(),
            records_per_batch: script.records_per_batch,
            next: vec![(0, 0); partitions as usize],
            bytes: 0,
            records: 0,
            latencies: Histogram::new(3)?,
        })
    }

    /// Sends until the deadline, or until another request would take it past `limit_bytes`.
    pub(super) fn run(&mut self, deadline: Instant, limit_bytes: u64) -> Result<()> {
        for index in (0..self.requests.len()).cycle() {
            let leader = self.requests[index].leader;
            if self.leaders[leader].in_flight.len() == REQUESTS_IN_FLIGHT {
                self.receive(leader)?;
            }
            let full = self.bytes + self.requests[index].frame.len() as u64 > limit_bytes;
            if self.bytes > 0 && (full || Instant::now() >= deadline) {
                break;
            }
            self.send(index)?;
        }
        for leader in 0..self.leaders.len() {
            while !self.leaders[leader].in_flight.is_empty() {
                self.receive(leader)?;
            }
        }
        Ok(())
    }

    /// How many records it has sent to these partitions.
    pub(super) fn sent_to(&self, share: &Share) -> u64 {
        share.partitions.iter().map(|&partition| self.next[partition as usize].0 as u64).sum()
    }

    fn send(&mut self, index: usize) -> Result<()> {
        let request = &mut self.requests[index];
        for (partition, place) in &request.batches {
            let (sequence, _) = &mut self.next[*partition];
            batch::stamp(&mut request.frame[place.clone()], self.id, *sequence);
            *sequence += self.records_per_batch;
            self.bytes += place.len() as u64;
        }
        let Leader { connection, in_flight } = &mut self.leaders[request.leader];
        in_flight.push_back((Instant::now(), request.batches.len()));
        connection.send_frame(&mut request.frame)
    }

    fn receive(&mut self, leader: usize) -> Result<()> {
        let Leader { connection, in_flight } = &mut self.leaders[leader];
        let response = connection.receive::<ProduceRequest>(PRODUCE_VERSION)?;
        let (sent, batches) = in_flight.pop_front().expect("a request is in flight");
        self.latencies.record(sent.elapsed().as_micros() as u64)?;
        let offsets = acknowledgements(response)?;
        ensure!(offsets.len() == batches, "{} of {batches} batches were answered", offsets.len());
        for (partition, offset) in offsets {
            let (_, least) = &mut self.next[partition as usize];
            ensure!(offset >= *least, "partition {partition} gave out offset {offset} twice");
            *least = offset + i64::from(self.records_per_batch);
            self.records += self.records_per_batch as u64;
        }
        Ok(())
    }
}
