//! The `ottla-sim` command.

mod teeth;

use std::io::{self, Write};
use std::ops::Range;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Args, Parser};
use ottla_sim::{Campaign, measure_speed, simulate, swarm, verify};
use tracing::Level;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Ottla's core under simulated faults. Exits 1 on a violation.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run many seeds on all cores
    Run(Run),
    /// Run one seed and print its timeline
    Replay {
        seed: u64,
        #[command(flatten)]
        size: Size,
        /// Add what clients saw, probes and debug logs; twice, disk operations too
        #[arg(short, long, action = ArgAction::Count)]
        verbose: u8,
    },
    /// Measure how fast simulated time passes for three healthy nodes, on one core
    Speed,
    /// Plant bugs in a copy of the source tree, and report how soon each is caught
    Teeth(teeth::Options),
    /// Simulate your settings under faults, and show how they lose messages, if they do
    Verify(Box<verify::Options>),
}

#[derive(Args)]
struct Run {
    /// From A up to but not including B, or with `A..` for as long as --for says
    #[arg(long, value_name = "A..B", value_parser = parse_seeds, required_unless_present = "time")]
    seeds: Option<Range<u64>>,
    /// Begin no seed after this long, such as 60s or 10m
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    #[command(flatten)]
    size: Size,
    /// Run each seed twice, and fail if the traces differ
    #[arg(long)]
    check_determinism: bool,
    /// Go on after a violation
    #[arg(long)]
    keep_going: bool,
}

#[derive(Args)]
struct Size {
    /// How many nodes [default: 1, 3 or 5, as the seed draws]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=9))]
    nodes: Option<usize>,
}

fn main() -> ExitCode {
    match carry_out(Command::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
                // A broker's message can quote anything.
                let is_harmless = |char: &char| !char.is_control() || *char == '\n';
                eprintln!(
                    "error: {}",
                    String::from_iter(format!("{error:#}").chars().filter(is_harmless))
                );
            }
            ExitCode::from(2)
        }
    }
}

fn carry_out(command: Command) -> anyhow::Result<bool> {
    Ok(match command {
        Command::Run(options) => run(options)?,
        Command::Replay { seed, size, verbose } => replay(seed, size.nodes, verbose)?,
        Command::Speed => speed()?,
        Command::Teeth(options) => teeth::run(&options)?,
        Command::Verify(options) => {
            let arguments = std::env::args_os().skip(2).map(|it| it.to_string_lossy().into_owned());
            verify::verify(&options, &Vec::from_iter(arguments))?
        }
    })
}

fn run(
    Run { seeds, time, size: Size { nodes }, check_determinism, keep_going }: Run,
) -> io::Result<bool> {
    let seeds = seeds.unwrap_or(0..u64::MAX);
    let campaign = Campaign { seeds, nodes, time_limit: time, check_determinism, keep_going };
    let summary =
        campaign.run(|seed| eprintln!("seed {seed} fails; the report follows at the end"));
    let mut out = io::stdout();
    writeln!(out, "{summary}")?;
    let size = nodes.map_or(String::new(), |nodes| format!(" --nodes {nodes}"));
    for (seed, violation) in &summary.violations {
        writeln!(out, "\nseed {seed} failed:\n{violation}")?;
        writeln!(out, "replay it: cargo run --release -p ottla-sim -- replay {seed}{size}")?;
    }
    Ok(summary.violations.is_empty())
}

fn replay(seed: u64, nodes: Option<usize>, verbose: u8) -> io::Result<bool> {
    let detail = [Level::INFO, Level::DEBUG, Level::TRACE][usize::from(verbose.min(2))];
    let report = simulate(seed, Some(detail), move |world| swarm(world, nodes));
    let mut out = io::BufWriter::new(io::stdout());
    report.timeline.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    writeln!(
        out,
        "\nseed {seed} committed {} records and met {} faults; its trace is {:016x}",
        report.records_committed, report.faults_met, report.trace_hash
    )?;
    if let Some(violation) = &report.violation {
        writeln!(out, "seed {seed} failed:\n{violation}")?;
    }
    out.flush()?;
    Ok(report.violation.is_none())
}

fn speed() -> io::Result<bool> {
    let mut out = io::stdout();
    for (records_per_second, seconds) in [(0, 1800), (1, 1800), (10, 600), (100, 120)] {
        let speed = measure_speed(records_per_second, Duration::from_secs(seconds));
        let speed = speed.map_err(io::Error::other)?;
        writeln!(out, "{records_per_second:>3} records a second: {speed:.0} times real time")?;
    }
    Ok(true)
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.parse().map_err(|error| format!("{text:?} is no seed: {error}"));
    let (first, end) = text.split_once("..").ok_or("write a range, such as 0..1000")?;
    let seeds = number(first)?..if end.is_empty() { u64::MAX } else { number(end)? };
    match seeds.is_empty() {
        true => Err("the range holds no seed; its end is not included".to_owned()),
        false => Ok(seeds),
    }
}
