//! Kills, wipes and restarts the nodes of a cluster under load, and checks what it kept.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::audit::audit;
use super::producer::{Producer, Stream};
use super::{PARTITIONS, PRODUCERS, Tally, vary};
use crate::{Cluster, Connection, Router, wait};

const NODES: [i32; 3] = [1, 2, 3];

/// With two, a batch that was lost and sent again is unlikely to get its first offset by chance.
const PRODUCERS_PER_PARTITION: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Fault {
    /// SIGKILL for the leader of a partition
    Leader,
    /// SIGKILL for the leader of the metadata quorum
    Controller,
    /// SIGKILL for all nodes at once
    All,
    /// SIGKILL for one node, which comes back with no data
    Wipe,
    /// SIGTERM for each node in turn
    Roll,
}

pub struct Plan {
    /// The rounds go through these in turn.
    pub faults: Vec<Fault>,
    pub rounds: u32,
    /// About the most that all producers send together.
    pub bytes_per_second: u64,
}

/// Carries out a plan. A lost record is an error, and so is a send that fails for good.
pub fn run(plan: &Plan) -> Result<Tally> {
    let mut cluster =
        Cluster::of_three(|_, launch| vary(launch).quiet().set("log.segment.bytes", 4 << 20))?;
    let mut tally = Tally::default();
    for (round, &fault) in (1..=plan.rounds).zip(plan.faults.iter().cycle()) {
        if let Err(error) = play_round(&mut cluster, plan, (round, fault), &mut tally) {
            eprintln!("{}", cluster.logs());
            return Err(error.context(format!("round {round} ({fault:?}) failed")));
        }
    }
    Ok(tally)
}

fn play_round(
    cluster: &mut Cluster,
    plan: &Plan,
    (round, fault): (u32, Fault),
    tally: &mut Tally,
) -> Result<()> {
    let (topic, router) = (format!("crash-{round}"), cluster.router());
    cluster.connect(1)?.create_topic(&topic, PARTITIONS, &[])?;
    cluster.wait_until_in_sync(&topic)?;
    let share = plan.bytes_per_second / (PARTITIONS as u64 * PRODUCERS_PER_PARTITION as u64);
    let mut producers = add_producers(&router, share)?;
    let longest_wait = under_load(&router, &topic, share, &mut producers, |flow| {
        flow()?;
        wait::sleep(Duration::from_millis(rand::random_range(0..1000)))?;
        inflict(cluster, &topic, fault, flow)?;
        flow()
    })?;

    let read = |partition| router.on_leader(&topic, partition, |it| it.read(&topic, partition));
    let found = audit(read, &topic, &producers)?;
    eprintln!("round {round} ({fault:?}): {found}; the slowest send took {longest_wait:.2?}");
    ensure!(found.lost == 0 && found.unacknowledged == 0, "{found}");
    tally.add(&producers);
    cluster.connect(1)?.delete_topic(&topic)
}

/// Producers for every partition, each of which is to send at this rate.
pub(super) fn add_producers(router: &Router, bytes_per_second: u64) -> Result<Vec<Producer>> {
    let mut producers = Vec::new();
    for partition in 0..PARTITIONS {
        for index in 0..PRODUCERS_PER_PARTITION {
            let (bytes, records) = PRODUCERS[(partition as usize + index) % PRODUCERS.len()];
            // A burst is at most a second's worth, since a wait for progress cuts pauses short.
            let records = (bytes_per_second / 5 / bytes as u64).clamp(1, records as u64) as i32;
            let id = router.on_any(Connection::init_producer)?;
            producers.push(Producer::new(id, bytes, records).only_to(partition));
        }
    }
    Ok(producers)
}

/// Waits until every producer has had new records acknowledged.
type Flow<'a> = &'a dyn Fn() -> Result<()>;

/// Keeps each producer going at this rate while `act` runs, and gives the longest that a send took.
pub(super) fn under_load(
    router: &Router,
    topic: &str,
    bytes_per_second: u64,
    producers: &mut [Producer],
    act: impl FnOnce(Flow) -> Result<()>,
) -> Result<Duration> {
    let ending = &AtomicBool::new(false);
    let stream = |_| Stream {
        router,
        topic,
        bytes_per_second,
        bursts: AtomicU64::new(0),
        awaited: AtomicU64::new(0),
        ending,
    };
    let streams: Vec<_> = (0..producers.len()).map(stream).collect();
    let bursts = |stream: &Stream| stream.bursts.load(Ordering::SeqCst);
    thread::scope(|scope| {
        let running: Vec<_> = (producers.iter_mut().zip(&streams))
            .map(|(producer, stream)| scope.spawn(|| producer.follow(stream)))
            .collect();
        let acted = act(&|| {
            // The burst that is under way may have been acknowledged already.
            streams.iter().for_each(|it| it.awaited.store(bursts(it) + 2, Ordering::SeqCst));
            wait::until("every producer to make progress", || {
                ensure!(!running.iter().any(|it| it.is_finished()), "a producer gave up");
                Ok(streams.iter().all(|it| bursts(it) >= it.awaited.load(Ordering::SeqCst)))
            })
        });
        ending.store(true, Ordering::SeqCst);
        let waits = running.into_iter().map(|it| it.join().ok().context("a producer panicked")?);
        match (waits.collect::<Result<Vec<_>>>(), acted) {
            (Err(error), Err(other)) => Err(error.context(other)),
            (waits, acted) => acted.and(waits).map(|it| it.into_iter().max().unwrap_or_default()),
        }
    })
}

/// Ends with every node running and in sync.
fn inflict(cluster: &mut Cluster, topic: &str, fault: Fault, flow: Flow) -> Result<()> {
    let leader = cluster.leader(topic, rand::random_range(0..PARTITIONS))?;
    let quorum = cluster.quorum()?;
    // A node that is back at once races the controller's notice of its end.
    let stays_down = rand::random_bool(0.7);
    let revive = |cluster: &mut Cluster, id| {
        if stays_down {
            flow()?;
        }
        cluster.start(id)?;
        flow()?;
        cluster.wait_until_in_sync(topic)
    };
    match fault {
        Fault::Leader | Fault::Controller => {
            let id = if fault == Fault::Leader { leader } else { quorum.leader };
            cluster.kill(&[id])?;
            revive(cluster, id)
        }
        Fault::All => {
            cluster.kill(&NODES)?;
            NODES.into_iter().try_for_each(|id| cluster.start(id))?;
            cluster.wait_until_in_sync(topic)
        }
        Fault::Wipe => {
            cluster.wipe(leader)?;
            revive(cluster, leader)?;
            cluster.wait_for_new_vote(leader, &quorum)
        }
        Fault::Roll => NODES.into_iter().try_for_each(|id| {
            cluster.stop(id)?;
            revive(cluster, id)
        }),
    }
}
