//! Times how long a cluster takes no writes after one of its three nodes fails.

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::ValueEnum;

use super::image::Image;
use super::network::Network;
use crate::{Cluster, Connection, PRODUCE_VERSION, batch, is_retriable, produce_request, wait};

const NODES: [i32; 3] = [1, 2, 3];
const PARTITIONS: i32 = 6;
const BACKOFF: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Fault {
    /// SIGKILL
    Kill,
    /// SIGSTOP
    Freeze,
    /// The node's file system, a loop-mounted image, is frozen (needs root)
    Stall,
    /// Every packet to and from the node is dropped (needs root)
    Cut,
}

impl Fault {
    fn target(self) -> Duration {
        Duration::from_secs(if self == Self::Kill { 1 } else { 3 })
    }
}

/// Prints a table of the times, and fails if any is over its target.
pub fn run(faults: &[Fault], rounds: u32) -> Result<()> {
    println!("| Fault | Node | Median, s | Slowest, s | Target, s |\n|---|---|---|---|---|");
    let mut missed = 0;
    for &fault in faults {
        let mut rig = Rig::new(fault)?;
        for (leads_quorum, node) in [(true, "The quorum's leader"), (false, "Another")] {
            let times = (0..rounds).map(|_| rig.time_failover(leads_quorum));
            let times = times.collect::<Result<Vec<_>>>();
            let mut times = times.inspect_err(|_| eprintln!("{}", rig.cluster.logs()))?;
            times.sort();
            let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
            let is_met = slowest <= fault.target();
            missed += u32::from(!is_met);
            println!(
                "| {fault:?} | {node} | {:.2} | {:.2} | {}: {} |",
                median.as_secs_f64(),
                slowest.as_secs_f64(),
                fault.target().as_secs(),
                if is_met { "met" } else { "**missed**" },
            );
        }
    }
    ensure!(missed == 0, "{missed} targets were missed");
    Ok(())
}

struct Rig {
    fault: Fault,
    /// Dropped before the images, which cannot be unmounted under it.
    cluster: Cluster,
    /// One for each node, if disks are to stall.
    images: Vec<Image>,
    network: Option<Network>,
    round: u32,
}

impl Rig {
    fn new(fault: Fault) -> Result<Self> {
        let stalling = NODES.iter().filter(|_| fault == Fault::Stall);
        let images = stalling.map(|_| Image::mount(1024)).collect::<Result<Vec<_>>>()?;
        let network = (fault == Fault::Cut).then(|| Network::new(&NODES)).transpose()?;
        let cluster = match fault {
            Fault::Kill | Fault::Freeze => Cluster::of_three(|_, launch| launch.quiet()),
            Fault::Stall => Cluster::of_three(|id, launch| {
                launch
                    .quiet()
                    .set("log.dirs", images[id as usize - 1].path().join("data").display())
            }),
            Fault::Cut => Cluster::of_three_on(Network::address, |id, launch| {
                launch.quiet().within(Network::name(id))
            }),
        }?;
        Ok(Self { fault, cluster, images, network, round: 0 })
    }

    /// Each round has a new topic, so that every node leads some of its partitions.
    fn time_failover(&mut self, leads_quorum: bool) -> Result<Duration> {
        self.round += 1;
        let (cluster, topic) = (&mut self.cluster, &format!("failover-{}", self.round));
        cluster.connect(1)?.create_topic(topic, PARTITIONS, &[])?;
        cluster.wait_until_in_sync(topic)?;
        write_everywhere(cluster, &NODES, topic)?;
        // The fault must not always come at the same point between two heartbeats.
        wait::sleep(Duration::from_millis(rand::random_range(500..1000)))?;

        let controller = cluster.quorum()?.leader;
        let victim = if leads_quorum { controller } else { controller % 3 + 1 };
        let others: Vec<_> = NODES.into_iter().filter(|&id| id != victim).collect();
        let mut client = cluster.connect(victim)?;
        let leads = |it: &crate::Placement| it.leader.as_ref().is_some_and(|it| it.0 == victim);
        ensure!(client.placements(topic)?.iter().any(leads), "node {victim} leads no partition");

        let mut start = Instant::now();
        let resumed = match self.fault {
            Fault::Kill => {
                cluster.kill(&[victim])?;
                let resumed = write_everywhere(cluster, &others, topic)?;
                cluster.start(victim)?;
                resumed
            }
            Fault::Freeze => {
                cluster.process(victim)?.freeze()?;
                let resumed = write_everywhere(cluster, &others, topic)?;
                cluster.process(victim)?.thaw()?;
                resumed
            }
            Fault::Stall => self.images[victim as usize - 1].while_stalled(|| {
                // Freezing first syncs the file system, which is no part of the stall.
                start = Instant::now();
                // Clients do not know of the stall, and go on writing to the node.
                let batches = (0..PARTITIONS).map(|index| (index, Bytes::from(probe())));
                client.send(&produce_request(topic, batches), PRODUCE_VERSION)?;
                write_everywhere(cluster, &others, topic)
            })?,
            Fault::Cut => {
                let network = self.network.as_ref().expect("the rig was made for this fault");
                network.while_cut(victim, || write_everywhere(cluster, &others, topic))?
            }
        };
        eprintln!(
            "{:?} of node {victim}, with {controller} leading: {:.2?}",
            self.fault,
            resumed - start
        );
        cluster.wait_until_in_sync(topic)?;
        cluster.wait_for_brokers()?;
        cluster.connect(1)?.delete_topic(topic)?;
        Ok(resumed - start)
    }
}

/// Gives the moment by which every partition had acknowledged a write.
///
/// Each of `nodes` is offered each partition's write until one takes it, so the time holds none of
/// a client's own timeouts.
fn write_everywhere(cluster: &Cluster, nodes: &[i32], topic: &str) -> Result<Instant> {
    let written: Vec<_> = (0..PARTITIONS).map(|_| OnceLock::new()).collect();
    thread::scope(|scope| {
        let mut running = Vec::new();
        for (partition, written) in (0..).zip(&written) {
            for &id in nodes {
                let broker = cluster.connect(id)?;
                running.push(scope.spawn(move || offer(broker, topic, partition, written)));
            }
        }
        running.into_iter().try_for_each(|it| it.join().ok().context("a writer panicked")?)
    })?;
    written.into_iter().filter_map(OnceLock::into_inner).max().context("nothing was written")
}

fn offer(
    mut broker: Connection,
    topic: &str,
    partition: i32,
    written: &OnceLock<Instant>,
) -> Result<()> {
    let start = Instant::now();
    while written.get().is_none() {
        match broker.produce(topic, partition, &probe()) {
            Ok(_) => _ = written.set(Instant::now()),
            Err(error) if is_retriable(&error) && start.elapsed() < wait::PATIENCE => {
                wait::sleep(BACKOFF)?;
            }
            Err(error) => return Err(error.context(format!("{topic}-{partition} takes no write"))),
        }
    }
    Ok(())
}

fn probe() -> Vec<u8> {
    batch::build(&["probe"])
}
