//! Runs Ottla and Apache Kafka in turn on the same workloads. `docs/performance.md` has the method.

mod broker;
mod load;
mod machine;
mod measure;
mod report;
mod workload;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, path};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use ottla_tests::{Connection, wait};

use crate::broker::{Broker, Nodes, System};
use crate::load::{Limits, Load};
use crate::report::{Report, short};
use crate::workload::{Syncing, Workload};

/// With more of a core than this in use by others, the figures are not to be trusted.
const QUIET_CORES: f64 = 0.05;

/// Measures Ottla beside Apache Kafka on one node or three, and prints Markdown tables.
///
/// Whatever else runs on the machine is charged to the broker.
#[derive(Parser)]
struct Options {
    /// The systems to run
    #[arg(long, value_delimiter = ',', default_value = "ottla,kafka")]
    systems: Vec<System>,
    /// How many nodes; three hold three replicas, with min.insync.replicas=2
    #[arg(long, default_value = "1")]
    nodes: Nodes,
    /// The workloads to run [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Whether the broker syncs before it acknowledges
    #[arg(long, value_delimiter = ',', default_value = "off,on")]
    syncing: Vec<Syncing>,
    /// A setting for Ottla; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = setting)]
    overrides: Vec<(String, String)>,
    /// The fewest runs of each workload; from 2 up, more follow while the figures improve
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..1000))]
    repeats: u32,
    /// The longest that a run sends for
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// The most that a run writes, counting every replica
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u64).range(1..=1024))]
    mib: u64,
    /// Seconds of load that Kafka gets before it is measured [default: 45, or 240 on three nodes]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    warm_up: Option<Duration>,
    /// Where the brokers keep their data, which picks the disk [default: target/bench]
    #[arg(long)]
    directory: Option<PathBuf>,
    /// Start no broker, but keep the load on this one for --seconds, for a profiler to watch
    #[arg(long, value_name = "HOST:PORT", requires = "workloads")]
    against: Option<String>,
}

impl Options {
    fn cases(&self) -> Vec<(Workload, Syncing)> {
        let workloads = match &self.workloads[..] {
            [] => Workload::value_variants(),
            chosen => chosen,
        };
        let modes = |&workload| self.syncing.iter().map(move |&syncing| (workload, syncing));
        workloads.iter().flat_map(modes).collect()
    }

    fn warm_up(&self) -> Duration {
        self.warm_up.unwrap_or(Duration::from_secs(if self.nodes == Nodes::One { 45 } else { 240 }))
    }

    fn limits(&self) -> Limits {
        Limits { duration: self.seconds, bytes: (self.mib << 20) / self.nodes as u64 }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    wait::fail_on_interrupt()?;
    if options.cases().iter().any(|(workload, _)| workload.is_latency()) {
        load::latency::build()?;
    }
    match &options.against {
        Some(address) => hold(address, &options),
        None => compare(&options),
    }
}

fn compare(options: &Options) -> Result<()> {
    let default = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/bench");
    let directory = path::absolute(options.directory.clone().unwrap_or(default.into()))?;
    fs::create_dir_all(&directory).with_context(|| format!("cannot create {directory:?}"))?;
    print_conditions(options)?;
    let mut report = Report { nodes: options.nodes, ..Report::default() };
    let outcome = options.systems.iter().try_for_each(|&system| {
        let (mut broker, start) =
            Broker::start(system, options.nodes, &directory, &options.overrides)?;
        report.starts.insert(system, start);
        let outcome = run_cases(&broker, options, &mut report);
        broker.ensure_running().and(outcome)
    });
    // What was measured before a failure took minutes, and still stands.
    println!("{report}");
    outcome
}

fn run_cases(broker: &Broker, options: &Options, report: &mut Report) -> Result<()> {
    let cases = options.cases();
    if broker.system == System::Kafka {
        measure::warm_up(broker, &cases, options.limits(), options.warm_up())?;
    }
    for case @ (workload, syncing) in cases {
        let figures = measure::best(broker, case, options.limits(), options.repeats)
            .with_context(|| format!("{} failed {workload}, syncing {syncing}", broker.system))?;
        report.figures.insert((workload, syncing, broker.system), figures);
    }
    Ok(())
}

fn print_conditions(options: &Options) -> Result<()> {
    let background = machine::background_load()?;
    println!("- {} processors, {background:.2} of one busy beforehand.", machine::processors()?);
    println!("- Runs of at most {:?} and {} MiB.", options.seconds, options.mib);
    if options.nodes == Nodes::Three {
        println!(
            "- Three nodes, three replicas, `min.insync.replicas=2`; the MiB count each replica."
        );
    }
    if options.systems.contains(&System::Kafka) {
        let java = env::var_os("KAFKA_JAVA").unwrap_or("java".into());
        let version = output_of(Command::new(java).arg("--version"))?;
        println!("- Kafka runs on {}.", version.lines().next().unwrap_or_default());
    }
    for (key, value) in &options.overrides {
        println!("- Ottla has `{key}={value}`.");
    }
    if background > QUIET_CORES {
        println!("- **The machine is not quiet, so the brokers are charged for others' work.**");
    }
    if cfg!(debug_assertions) {
        println!("- **This is a debug build.**");
    }
    Ok(())
}

/// Runs back to back, each on a fresh topic, so that the disk does not fill.
fn hold(address: &str, options: &Options) -> Result<()> {
    let [(workload, syncing)] = options.cases()[..] else {
        anyhow::bail!("--against takes one of --workloads and one of --syncing");
    };
    let end = Instant::now() + options.seconds;
    while let Some(duration) = end.checked_duration_since(Instant::now()) {
        let limits = Limits { duration, ..options.limits() };
        let mut load = Load::prepare(address, workload, syncing, limits)?;
        let outcome = load.run()?;
        eprintln!("{}/s, p99 {} ms", short(outcome.per_second), short(outcome.p99_ms));
        Connection::open(address)?.delete_topic(&load.topic)?;
        wait::ensure_not_interrupted()?;
    }
    Ok(())
}

/// Runs a program to its end, and returns what it printed.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program:?}; is it installed?"))?;
    ensure!(output.status.success(), "{program:?} failed with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
