//! Crashes a node under load, round after round, and checks what it kept.

mod audit;
pub mod cluster;
pub mod compaction;
pub mod failover;
pub mod flush_settings;
pub mod full_disk;
mod image;
mod network;
mod producer;
pub mod soak;
mod tool;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::audit::{Findings, audit};
use self::image::Image;
use self::producer::{Producer, Traffic};
use crate::{Launch, Node, Process, wait};

const PARTITIONS: i32 = 8;

/// Each audit reads the whole topic, so the topic is replaced after this many rounds.
const ROUNDS_PER_TOPIC: u32 = 4;

/// The bytes in a record and the most records in a batch, for each producer. The last one's batches
/// are large enough to go past the journal.
const PRODUCERS: [(usize, i32); 4] = [(20, 1), (100, 150), (100, 10), (16 << 10, 60)];

/// Longer than a node keeps records in its journal alone.
const LONGEST_ROUND_MS: u64 = 3500;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Kill,
    /// Loses whatever the file system has not synced. Needs root.
    PowerCut,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub fault: Fault,
    pub rounds: u32,
    /// Whether the node syncs before it acknowledges, as it does by default.
    pub syncing: bool,
    /// The crash comes at the latest when about this much has been sent.
    pub round_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub acknowledged: u64,
    /// Acknowledged records that were gone after a crash.
    pub lost: u64,
    /// Batches that were sent again after a crash.
    pub retried: u64,
}

impl Tally {
    fn add(&mut self, producers: &[Producer]) {
        self.acknowledged += producers.iter().map(Producer::acknowledged_records).sum::<u64>();
        self.retried += producers.iter().map(|producer| producer.retried).sum::<u64>();
    }
}

/// Carries out a plan. Any damage but the loss of a log's end is an error, and so is that, unless
/// power is cut from a node that does not sync.
pub fn run(plan: Plan) -> Result<Tally> {
    let image = (plan.fault == Fault::PowerCut).then(|| Image::mount(4096)).transpose()?;
    let mut launch = Launch::new()?.quiet().set("log.segment.bytes", 4 << 20);
    if let Some(image) = &image {
        launch = launch.set("log.dirs", image.path().join("data").display());
    }
    if !plan.syncing {
        launch = launch.set("log.flush.interval.messages", i64::MAX);
    }
    let node = vary(launch).start()?;
    let mut harness = Harness { plan, node, image, round: 0, tally: Tally::default() };
    while harness.round < plan.rounds {
        if let Err(error) = harness.use_up_topic() {
            eprintln!("The log of the last node to start:\n{}", harness.node.process.log()?);
            return Err(error.context(format!("round {} failed", harness.round)));
        }
    }
    Ok(harness.tally)
}

struct Harness {
    plan: Plan,
    /// Dropped before the image, which cannot be unmounted under it.
    node: Node,
    image: Option<Image>,
    round: u32,
    tally: Tally,
}

impl Harness {
    fn use_up_topic(&mut self) -> Result<()> {
        let topic = format!("crash-{}", self.round);
        let mut admin = self.node.connect()?;
        admin.create_topic(&topic, PARTITIONS, &[])?;
        let mut producers = Vec::new();
        for (record_bytes, most_records) in PRODUCERS {
            producers.push(Producer::new(admin.init_producer()?, record_bytes, most_records));
        }

        let last = self.plan.rounds.min(self.round + ROUNDS_PER_TOPIC);
        let mut lost = 0;
        // After a loss the producers are ahead of the log, and cannot go on.
        while self.round < last && lost == 0 {
            self.round += 1;
            self.crash_under_load(&topic, &mut producers)?;
            self.restart()?;
            let found = self.audit(&topic, &producers)?;
            eprintln!("round {}: {found}", self.round);
            lost = found.lost;
            let may_lose = self.plan.fault == Fault::PowerCut && !self.plan.syncing;
            ensure!(lost == 0 || may_lose, "{lost} acknowledged records are lost");
        }
        if lost == 0 {
            for producer in &mut producers {
                producer.finish(&mut self.node.connect()?, &topic)?;
            }
            let found = self.audit(&topic, &producers)?;
            ensure!(found.lost == 0 && found.unacknowledged == 0, "after the retries: {found}");
        }
        self.tally.lost += lost;
        self.tally.add(&producers);
        self.node.connect()?.delete_topic(&topic)
    }

    fn audit(&self, topic: &str, producers: &[Producer]) -> Result<Findings> {
        let mut broker = self.node.connect()?;
        audit(|partition| broker.read(topic, partition), topic, producers)
    }

    /// Most rounds crash the node early and at full speed. Every fourth goes slowly, so that it
    /// lasts into the work that the node puts off.
    fn crash_under_load(&mut self, topic: &str, producers: &mut [Producer]) -> Result<()> {
        let slow = self.round % 4 == 3;
        let duration = Duration::from_millis(match slow {
            true => rand::random_range(LONGEST_ROUND_MS / 2..LONGEST_ROUND_MS),
            false => rand::random_range(0..500),
        });
        let traffic = Traffic {
            topic,
            bytes_per_second: slow.then_some(self.plan.round_bytes * 1000 / LONGEST_ROUND_MS),
            sent_bytes: AtomicU64::new(0),
            answered: AtomicBool::new(false),
            crashing: AtomicBool::new(false),
        };
        let limit_bytes = self.plan.round_bytes / if slow { 1 } else { rand::random_range(1..5) };
        let connections: Vec<_> =
            producers.iter().map(|_| self.node.connect()).collect::<Result<_>>()?;
        thread::scope(|scope| {
            let mut running = Vec::new();
            for (producer, connection) in producers.iter_mut().zip(connections) {
                running.push(scope.spawn(|| producer.run(connection, &traffic)));
            }
            let start = Instant::now();
            let waited = wait::until("an acknowledgement", || {
                let sent_bytes = traffic.sent_bytes.load(Ordering::SeqCst);
                let due = start.elapsed() >= duration || sent_bytes >= limit_bytes;
                let failed = running.iter().any(|producer| producer.is_finished());
                Ok(failed || (due && traffic.answered.load(Ordering::SeqCst)))
            });
            traffic.crashing.store(true, Ordering::SeqCst);
            crash(&mut self.node.process, self.image.as_ref())?;
            let mut outcomes = running.into_iter().map(|producer| producer.join());
            waited
                .and(outcomes.try_for_each(|outcome| outcome.ok().context("a producer panicked")?))
        })
    }

    /// Every third time, the node is crashed once more while it recovers.
    fn restart(&mut self) -> Result<()> {
        if self.round % 3 == 2 {
            let mut recovering = vary(self.node.launch.clone()).spawn()?;
            wait::sleep(Duration::from_micros(rand::random_range(0..60_000)))?;
            crash(&mut recovering, self.image.as_ref())?;
        }
        self.node = vary(self.node.launch.clone()).start()?;
        Ok(())
    }
}

/// Journals are drained by shards other than those that wrote them, and small ones are recycled.
fn vary(launch: Launch) -> Launch {
    let journal_bytes = 1 << rand::random_range(21..=26);
    launch.set("num.shards", rand::random_range(1..=3)).set("log.journal.bytes", journal_bytes)
}

fn crash(process: &mut Process, image: Option<&Image>) -> Result<()> {
    let Some(image) = image else { return process.kill() };
    // A node that ran on would see its disk fail, which in a power cut it never does.
    let cut = process.freeze().and_then(|()| image.cut_power());
    process.kill()?;
    cut?;
    image.remount()
}
