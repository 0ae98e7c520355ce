//! The crash harness as a command.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Parser, value_parser};
use ottla_tests::crash::{self, Fault, Plan, Tally, cluster, failover};
use ottla_tests::wait;

/// Does to real nodes what machines do, and checks that they keep every acknowledged record.
///
/// It tests the binary at OTTLA_BIN, or else builds one.
#[derive(Parser)]
enum Command {
    /// Kill a node with SIGKILL under load
    Kill(Rounds),
    /// Cut the power to a node's disk, a loop-mounted image, under load (needs root)
    PowerCut {
        #[command(flatten)]
        rounds: Rounds,
        /// Turn syncing off, and fail unless that loses records, which shows that the cuts are real
        #[arg(long)]
        no_sync: bool,
    },
    /// Fill a node's disk, a loop-mounted image (needs root)
    FullDisk,
    /// Show by power cuts what each setting for syncing does (needs root)
    FlushSettings,
    /// Kill, wipe and restart the nodes of a cluster of three under load
    Cluster {
        /// The faults, which the rounds go through in turn
        #[arg(long, value_delimiter = ',', default_value = "leader,controller,all,wipe,roll")]
        faults: Vec<cluster::Fault>,
        /// How many faults in all
        #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
        rounds: u32,
        /// About the most that is sent in a second
        #[arg(long, default_value_t = 64, value_parser = value_parser!(u64).range(1..=512))]
        mib: u64,
    },
    /// Compact many keys beside a producer, and then again through kills
    Compaction {
        /// How many
        #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(i64).range(1..=100_000_000))]
        keys: i64,
    },
    /// Time how long a cluster of three takes no writes after a node fails
    Failover {
        /// The faults to time
        #[arg(long, value_delimiter = ',', default_value = "kill,freeze,cut,stall")]
        faults: Vec<failover::Fault>,
        /// How often each strikes the quorum's leader, and how often another node
        #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
        rounds: u32,
    },
    /// Keep a cluster of three at full load, and fail on any election or ISR change
    Soak {
        /// For how long
        #[arg(long, default_value_t = 600, value_parser = value_parser!(u64).range(1..=86_400))]
        seconds: u64,
    },
}

#[derive(Args)]
struct Rounds {
    /// How many crashes
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// About the most that is sent before each crash
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u64).range(1..=512))]
    mib: u64,
}

fn main() -> Result<()> {
    let command = Command::parse();
    ottla_tests::binary()?;
    wait::fail_on_interrupt()?;
    let (fault, Rounds { rounds, mib }, syncing) = match command {
        Command::Kill(rounds) => (Fault::Kill, rounds, true),
        Command::PowerCut { rounds, no_sync } => (Fault::PowerCut, rounds, !no_sync),
        Command::FullDisk => return crash::full_disk::run(),
        Command::FlushSettings => return crash::flush_settings::run(),
        Command::Cluster { faults, rounds, mib } => {
            let plan = cluster::Plan { faults, rounds, bytes_per_second: mib << 20 };
            return cluster::run(&plan).map(|tally| print(rounds, &tally));
        }
        Command::Compaction { keys } => return crash::compaction::run(keys),
        Command::Failover { faults, rounds } => return failover::run(&faults, rounds),
        Command::Soak { seconds } => return crash::soak::run(Duration::from_secs(seconds)),
    };
    let tally = crash::run(Plan { fault, rounds, syncing, round_bytes: mib << 20 })?;
    print(rounds, &tally);
    ensure!(
        syncing || tally.lost > 0,
        "a node that does not sync lost nothing, so the cuts prove nothing"
    );
    Ok(())
}

fn print(rounds: u32, Tally { acknowledged, lost, retried }: &Tally) {
    println!(
        "{rounds} rounds: {acknowledged} records acknowledged, {lost} lost, none repeated; \
         {retried} batches retried"
    );
}
