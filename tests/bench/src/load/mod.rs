//! The load generator, which knows a cluster only by the address of one broker.

mod committer;
mod consumer;
pub(crate) mod latency;
mod producer;
mod script;
mod shares;

use std::sync::OnceLock;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use ottla_tests::{Connection, Resource};

use self::committer::Committer;
use self::consumer::Consumer;
use self::producer::Producer;
use self::script::Script;
use self::shares::Share;
use crate::workload::{Kind, Shape, Syncing, Workload};

/// A run ends at whichever it reaches first.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) duration: Duration,
    pub(crate) bytes: u64,
}

/// A run as its clients saw it.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    /// Unknown where the clients ran in a process of their own.
    pub(crate) records: Option<u64>,
    pub(crate) per_second: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
}

/// One run of a workload, on a topic of its own.
pub(crate) struct Load {
    pub(crate) topic: String,
    pub(crate) shape: Shape,
    address: String,
    limits: Limits,
    shares: Vec<Share>,
    script: Script,
    producers: Vec<Producer>,
    committers: Vec<Committer>,
}

impl Load {
    /// Does all that is not to be measured: creates the topic, encodes the requests, connects the
    /// producers, and for a workload that only reads, fills the topic.
    pub(crate) fn prepare(
        address: &str,
        workload: Workload,
        syncing: Syncing,
        limits: Limits,
    ) -> Result<Self> {
        let shape = workload.shape();
        let topic = format!("bench-{workload}-{:08x}", rand::random::<u32>());
        let mut admin = Connection::open(address)?;
        admin.create_topic(&topic, shape.partitions, &[syncing.topic_setting()])?;
        let shares = Share::of_each_leader(&mut admin, &topic)?;
        let script = Script::new(&topic, shape, &shares)?;
        let producers = (0..shape.producers)
            .map(|_| Producer::connect(&shares, &script, shape.partitions))
            .collect::<Result<_>>()?;
        let committers: Vec<_> = (0..shape.groups)
            .map(|number| Committer::connect(&mut admin, &topic, number, shape.partitions))
            .collect::<Result<_>>()?;
        if !committers.is_empty() {
            let (key, value) = syncing.topic_setting();
            admin.alter(Resource::Topic("__consumer_offsets"), key, Some(value))?;
        }
        let address = address.to_owned();
        let mut load =
            Self { topic, shape, address, limits, shares, script, producers, committers };
        if let Kind::Read = shape.kind {
            produce(&mut load.producers, limits)?;
        }
        Ok(load)
    }

    pub(crate) fn run(&mut self) -> Result<Outcome> {
        let start = Instant::now();
        match self.shape.kind {
            Kind::Produce => {
                let latencies = produce(&mut self.producers, self.limits)?;
                Ok(Outcome::new(records(&self.producers), start.elapsed(), &latencies))
            }
            Kind::Commit => self.commit(start),
            Kind::Tail => self.tail(start),
            Kind::Read => self.read(start),
            Kind::Latency(rate) => {
                latency::run(&self.address, &self.topic, self.shape, rate, self.limits.duration)
            }
        }
    }

    /// The size of the batches that the broker has acknowledged.
    pub(crate) fn bytes(&self) -> u64 {
        self.producers.iter().map(|producer| producer.bytes).sum()
    }

    /// Checks that the topic holds exactly what was acknowledged.
    pub(crate) fn verify(&mut self) -> Result<()> {
        let acknowledged = records(&self.producers);
        match self.shape.kind {
            // These clients keep their own count.
            Kind::Latency(_) => return Ok(()),
            Kind::Commit => return self.committers.iter_mut().try_for_each(Committer::verify),
            Kind::Produce => {
                for share in &self.shares {
                    let sent = sent_to(share, &self.producers);
                    Consumer::connect(share, &self.topic, &self.script)?.read(|| Some(sent))?;
                }
            }
            // The run itself has read and checked every record.
            Kind::Tail | Kind::Read => {}
        }
        let stored =
            self.shares.iter().map(|share| share.stored(&self.topic)).sum::<Result<u64>>()?;
        ensure!(stored == acknowledged, "{stored} records stored, {acknowledged} acknowledged");
        Ok(())
    }

    fn commit(&mut self, start: Instant) -> Result<Outcome> {
        let deadline = start + self.limits.duration;
        thread::scope(|scope| {
            let running =
                self.committers.iter_mut().map(|it| scope.spawn(move || it.run(deadline)));
            Vec::from_iter(running).into_iter().try_for_each(join)
        })?;
        let latencies =
            self.committers.iter().fold(Histogram::new(3)?, |all, it| all + &it.latencies);
        Ok(Outcome::new(latencies.len(), start.elapsed(), &latencies))
    }

    fn tail(&mut self, start: Instant) -> Result<Outcome> {
        let mut consumers = consumers(&self.shares, &self.topic, &self.script)?;
        let totals = &OnceLock::<Vec<u64>>::new();
        let latencies = thread::scope(|scope| {
            let following: Vec<_> = (consumers.iter_mut().enumerate())
                .map(|(index, it)| scope.spawn(move || it.read(|| Some(totals.get()?[index]))))
                .collect();
            let latencies = produce(&mut self.producers, self.limits);
            let sent = self.shares.iter().map(|share| sent_to(share, &self.producers));
            totals.get_or_init(|| sent.collect());
            following.into_iter().try_for_each(join).and(latencies)
        })?;
        let end = consumers.iter().map(|consumer| consumer.progressed).fold(start, Instant::max);
        Ok(Outcome::new(records(&self.producers), end - start, &latencies))
    }

    /// One pass costs a broker too little to measure, so this makes as many as time allows.
    fn read(&self, start: Instant) -> Result<Outcome> {
        let mut consumers = consumers(&self.shares, &self.topic, &self.script)?;
        let duration = self.limits.duration;
        let passes = |consumer: &mut Consumer, stored| {
            let mut read = 0;
            while stored > 0 && (read == 0 || start.elapsed() < duration) {
                consumer.read(|| Some(stored))?;
                read += stored;
            }
            Ok(read)
        };
        let stored = self.shares.iter().map(|share| sent_to(share, &self.producers));
        let read = thread::scope(|scope| {
            let reading: Vec<_> = (consumers.iter_mut().zip(stored))
                .map(|(consumer, stored)| scope.spawn(move || passes(consumer, stored)))
                .collect();
            reading.into_iter().map(join).sum::<Result<u64>>()
        })?;
        let latencies = consumers.iter().fold(Histogram::new(3)?, |all, it| all + &it.latencies);
        Ok(Outcome::new(read, start.elapsed(), &latencies))
    }
}

impl Outcome {
    fn new(records: u64, elapsed: Duration, latencies_us: &Histogram<u64>) -> Self {
        Self {
            records: Some(records),
            per_second: records as f64 / elapsed.as_secs_f64(),
            p50_ms: latencies_us.value_at_quantile(0.5) as f64 / 1e3,
            p99_ms: latencies_us.value_at_quantile(0.99) as f64 / 1e3,
        }
    }
}

/// Runs each producer on a thread of its own, and gathers their latencies.
fn produce(producers: &mut [Producer], limits: Limits) -> Result<Histogram<u64>> {
    let deadline = Instant::now() + limits.duration;
    let share = limits.bytes / producers.len() as u64;
    thread::scope(|scope| {
        let running: Vec<_> = producers
            .iter_mut()
            .map(|producer| scope.spawn(move || producer.run(deadline, share)))
            .collect();
        running.into_iter().try_for_each(join)
    })?;
    Ok(producers.iter().fold(Histogram::new(3)?, |all, producer| all + &producer.latencies))
}

fn records(producers: &[Producer]) -> u64 {
    producers.iter().map(|producer| producer.records).sum()
}

fn sent_to(share: &Share, producers: &[Producer]) -> u64 {
    producers.iter().map(|producer| producer.sent_to(share)).sum()
}

/// One for each leader, so that none waits at a broker that has nothing while another has records.
fn consumers<'a>(
    shares: &[Share],
    topic: &'a str,
    script: &'a Script,
) -> Result<Vec<Consumer<'a>>> {
    shares.iter().map(|share| Consumer::connect(share, topic, script)).collect()
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
