//! Runs many seeds on all cores, and sums them up.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::shared::Shared;
use crate::{Report, simulate, swarm};

/// The name of every probe in the core, one to a line.
const PROBES: &str = include_str!(concat!(env!("OUT_DIR"), "/probes.txt"));

pub struct Campaign {
    pub seeds: Range<u64>,
    /// By default each seed draws its own number.
    pub nodes: Option<usize>,
    /// No seed begins after this much real time.
    pub time_limit: Option<Duration>,
    /// Runs each seed twice, and counts different traces as a violation.
    pub check_determinism: bool,
    /// Goes on after a violation.
    pub keep_going: bool,
}

#[derive(Default)]
pub struct Summary {
    /// By seed. Seeds begin in order and all that begin are finished, so the first is the lowest
    /// that fails.
    pub violations: BTreeMap<u64, String>,
    records: Vec<u64>,
    faults: Vec<u64>,
    /// How often each was reached, and by how many seeds.
    probes: BTreeMap<String, (u64, u64)>,
    simulated: Duration,
    real: Duration,
}

impl Campaign {
    /// Tells `failed` of each seed that fails, at once.
    pub fn run(&self, failed: impl Fn(u64) + Sync) -> Summary {
        let began = Instant::now();
        let (seeds, summary) = (Shared::new(self.seeds.clone()), Shared::<Summary>::default());
        let next_seed = || {
            let is_late = self.time_limit.is_some_and(|limit| began.elapsed() >= limit);
            let has_failed = !self.keep_going && !summary.lock().violations.is_empty();
            if is_late || has_failed { None } else { seeds.lock().next() }
        };
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, NonZero::get) {
                scope.spawn(|| {
                    while let Some(seed) = next_seed() {
                        let report = self.run_seed(seed);
                        if report.violation.is_some() {
                            failed(seed);
                        }
                        summary.lock().add(seed, report);
                    }
                });
            }
        });
        Summary { real: began.elapsed(), ..std::mem::take(&mut *summary.lock()) }
    }

    fn run_seed(&self, seed: u64) -> Report {
        let nodes = self.nodes;
        let run = || simulate(seed, None, move |world| swarm(world, nodes));
        let mut report = run();
        if self.check_determinism && report.violation.is_none() {
            let (first, second) = (report.trace_hash, run().trace_hash);
            report.violation = (first != second)
                .then(|| format!("two runs gave the traces {first:016x} and {second:016x}"));
        }
        report
    }
}

impl Summary {
    pub fn median_records(&self) -> u64 {
        median(&self.records)
    }

    pub fn median_faults(&self) -> u64 {
        median(&self.faults)
    }

    pub fn unreached_probes(&self) -> impl Iterator<Item = &'static str> {
        PROBES.lines().filter(|probe| !self.probes.contains_key(*probe))
    }

    fn add(&mut self, seed: u64, report: Report) {
        self.violations.extend(report.violation.map(|violation| (seed, violation)));
        self.records.push(report.records_committed);
        self.faults.push(report.faults_met);
        self.simulated += report.simulated;
        for (probe, count) in report.probes {
            let (total, seeds) = self.probes.entry(probe).or_default();
            *total += count;
            *seeds += 1;
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.probes.is_empty() {
            writeln!(formatter, "{:>10} {:>7}  probe", "times", "seeds")?;
        }
        for (probe, (total, seeds)) in &self.probes {
            writeln!(formatter, "{total:>10} {seeds:>7}  {probe}")?;
        }
        for probe in self.unreached_probes() {
            writeln!(formatter, "{:>18}  {probe}", "never reached")?;
        }
        let (seeds, seconds) = (self.records.len(), self.real.as_secs_f64());
        writeln!(
            formatter,
            "{seeds} seeds in {seconds:.1} s: {:.1} a second, {:.0} times real time, {} failed",
            seeds as f64 / seconds,
            self.simulated.as_secs_f64() / seconds,
            self.violations.len(),
        )?;
        let (records, faults) = (self.median_records(), self.median_faults());
        write!(formatter, "the median seed committed {records} records and met {faults} faults")
    }
}

fn median(values: &[u64]) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted.get(sorted.len() / 2).copied().unwrap_or(0)
}
