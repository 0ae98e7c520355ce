//! Measuring a workload: one run, and runs repeated until they stop improving.

use std::time::{Duration, Instant};

use anyhow::Result;
use ottla_tests::wait;

use crate::broker::Broker;
use crate::load::{Limits, Load, Outcome};
use crate::machine::{self, Meter};
use crate::report::short;
use crate::workload::{Kind, Syncing, Workload};

/// A run that beats all before it by this factor shows that the broker is still warming up.
const IMPROVEMENT: f64 = 1.03;

/// A broker that still improves after this many more runs than were asked for is marked.
const EXTRA_RUNS: u32 = 6;

/// Linux hands freed memory back to a hypervisor two seconds later, which can stall the disk.
const FREED_MEMORY_DELAY: Duration = Duration::from_secs(3);

/// What one run gave, or the best of each figure over several.
#[derive(Clone, Copy)]
pub(crate) struct Figures {
    /// Records per broker CPU-second, which the latency workloads do not have.
    pub(crate) per_cpu_second: Option<f64>,
    pub(crate) per_second: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
    /// The highest over all runs and nodes.
    pub(crate) peak_mib: f64,
    pub(crate) still_improving: bool,
}

impl Figures {
    fn improves_on(&self, best: &Self) -> bool {
        match self.per_cpu_second.zip(best.per_cpu_second) {
            Some((new, best)) => new > best * IMPROVEMENT,
            None => self.p50_ms * IMPROVEMENT < best.p50_ms,
        }
    }

    fn merge(self, later: Self) -> Self {
        Self {
            per_cpu_second: self.per_cpu_second.zip(later.per_cpu_second).map(|(a, b)| a.max(b)),
            per_second: self.per_second.max(later.per_second),
            p50_ms: self.p50_ms.min(later.p50_ms),
            p99_ms: self.p99_ms.min(later.p99_ms),
            peak_mib: self.peak_mib.max(later.peak_mib),
            still_improving: later.improves_on(&self),
        }
    }
}

/// Runs a workload `repeats` times, and then for as long as it improves.
pub(crate) fn best(
    broker: &Broker,
    (workload, syncing): (Workload, Syncing),
    limits: Limits,
    repeats: u32,
) -> Result<Figures> {
    let mut best = once(broker, workload, syncing, limits)?;
    for done in 1..repeats + EXTRA_RUNS {
        if done >= repeats && !best.still_improving {
            break;
        }
        best = best.merge(once(broker, workload, syncing, limits)?);
    }
    Ok(best)
}

/// Puts the broker under the cases' loads, in turn, for `duration` in all. Only time under load
/// counts, since only that makes a JVM compile anything.
pub(crate) fn warm_up(
    broker: &Broker,
    cases: &[(Workload, Syncing)],
    limits: Limits,
    duration: Duration,
) -> Result<()> {
    eprintln!("{}: warming up under {duration:?} of load", broker.system);
    let mut loaded = Duration::ZERO;
    for &(workload, syncing) in cases.iter().cycle() {
        if loaded >= duration {
            break;
        }
        let mut load = Load::prepare(&broker.address, workload, syncing, limits)?;
        let start = Instant::now();
        load.run()?;
        loaded += start.elapsed();
        broker.remove(&load.topic)?;
    }
    Ok(())
}

fn once(broker: &Broker, workload: Workload, syncing: Syncing, limits: Limits) -> Result<Figures> {
    let process_seconds =
        || broker.process_ids().map(machine::process_seconds).sum::<Result<f64>>();
    let mut load = Load::prepare(&broker.address, workload, syncing, limits)?;
    let written =
        |load: &Load| broker.wait_until_written(&load.topic, load.shape.partitions, load.bytes());
    if let Kind::Read = load.shape.kind {
        written(&load)?;
    }
    let copies = broker.process_ids().count() as u64;
    match workload.is_latency() {
        true => wait::sleep(FREED_MEMORY_DELAY)?,
        false => machine::prime_page_cache(broker.scratch(), limits.bytes * copies * 3 / 2)?,
    }
    rustix::fs::sync();
    wait::ensure_not_interrupted()?;

    broker.process_ids().try_for_each(machine::reset_peak_resident)?;
    let (meter, process_before) = (Meter::start()?, process_seconds()?);
    let Outcome { records, per_second, p50_ms, p99_ms } = load.run()?;
    if let Kind::Produce | Kind::Tail | Kind::Commit = load.shape.kind {
        written(&load)?;
    }
    let cpu_seconds = meter.stop()?;
    let process_seconds = process_seconds()? - process_before;
    let peak_mib = broker.greatest_mib("VmHWM")?;

    load.verify()?;
    broker.remove(&load.topic)?;

    let per_cpu_second = records.map(|records| records as f64 / cpu_seconds);
    let cost = per_cpu_second.map_or_else(String::new, |rate| {
        format!("{}/CPU-s ({} MiB, {cpu_seconds:.2} CPU-s), ", short(rate), load.bytes() >> 20)
    });
    let processes = if copies == 1 { "process" } else { "processes" };
    eprintln!(
        "{} {workload:<6} syncing {syncing:<3}: {cost}{}/s, p50 {} ms, p99 {} ms; \
         the {processes}: {process_seconds:.2} CPU-s, {peak_mib:.0} MiB",
        broker.system,
        short(per_second),
        short(p50_ms),
        short(p99_ms),
    );
    Ok(Figures { per_cpu_second, per_second, p50_ms, p99_ms, peak_mib, still_improving: false })
}
