//! Either system as a running process with a data directory.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use anyhow::Result;
use clap::ValueEnum;
use ottla_tests::{Connection, Launch, Process, free_port, segments, wait, wait_until_removed};
use tempfile::TempDir;

/// Ottla starts to move records from its journal to their segments within this time.
const WRITE_BEHIND: Duration = Duration::from_millis(2500);

/// Kafka would otherwise remove a deleted topic's files a minute later, in some other run.
const KAFKA_SETTINGS: [&str; 2] =
    ["log.segment.delete.delay.ms=500", "log.initial.task.delay.ms=0"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum System {
    Ottla,
    Kafka,
}

impl fmt::Display for System {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Start {
    /// From exec on an empty data directory to the first answered request.
    pub(crate) milliseconds: f64,
    pub(crate) idle_mib: f64,
}

pub(crate) struct Broker {
    pub(crate) system: System,
    pub(crate) address: String,
    pub(crate) process: Process,
    /// The directories outlive the process, which is dropped first.
    pub(crate) home: TempDir,
    _launch: Launch,
}

impl Broker {
    /// Starts a fresh node below `parent`. The `overrides` are Ottla's.
    pub(crate) fn start(
        system: System,
        parent: &Path,
        overrides: &[(String, String)],
    ) -> Result<(Self, Start)> {
        let home = TempDir::with_prefix_in("node-", parent)?;
        let port = free_port()?;
        let address = format!("127.0.0.1:{port}");
        let launch = Launch::bare()?
            .set("listeners", format!("PLAINTEXT://{address}"))
            .set("log.dirs", home.path().join("data").display());
        let launch = overrides.iter().fold(launch, |launch, (key, value)| launch.set(key, value));
        let (mut process, executed) = match system {
            System::Ottla => {
                ottla_tests::binary()?;
                let executed = Instant::now();
                (launch.spawn()?, executed)
            }
            System::Kafka => (exec_kafka(home.path(), port)?, Instant::now()),
        };
        wait::until("the first answer", || {
            process.ensure_running()?;
            Ok(Connection::open(&address).and_then(|mut broker| broker.topics()).is_ok())
        })?;
        let milliseconds = executed.elapsed().as_secs_f64() * 1e3;
        wait::sleep(Duration::from_secs(1))?;
        let start = Start { milliseconds, idle_mib: process.memory_mib("VmRSS")? };
        Ok((Self { system, address, process, home, _launch: launch }, start))
    }

    /// Waits until the broker has put nothing off: the topic's segments hold all `bytes`.
    pub(crate) fn wait_until_written(
        &self,
        topic: &str,
        partitions: i32,
        bytes: u64,
    ) -> Result<()> {
        if self.system == System::Ottla {
            wait::sleep(WRITE_BEHIND)?;
        }
        wait::until("the segments to hold every acknowledged byte", || {
            let mut written = 0;
            for partition in 0..partitions {
                for segment in segments(&self.data(), topic, partition)? {
                    written += segment.metadata()?.len();
                }
            }
            Ok(written >= bytes)
        })
    }

    /// Deletes a topic and waits until its files are gone, so that no later run pays for that.
    pub(crate) fn remove(&self, topic: &str) -> Result<()> {
        Connection::open(&self.address)?.delete_topic(topic)?;
        wait_until_removed(&self.data(), topic)?;
        rustix::fs::sync();
        Ok(())
    }

    fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }
}

/// Returns once the script has fetched the jars, formatted the directory and become the JVM.
fn exec_kafka(home: &Path, port: u16) -> Result<Process> {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kafka");
    crate::output_of(&mut Command::new(scripts.join("install")))?;
    let mut command = Command::new(scripts.join("start"));
    command.arg(home).arg(port.to_string()).arg(free_port()?.to_string()).args(KAFKA_SETTINGS);
    let mut process = Process::spawn(&mut command)?;
    wait::until("Kafka's JVM", || {
        process.ensure_running()?;
        Ok(fs::read_to_string(format!("/proc/{}/comm", process.id()))?.trim() == "java")
    })?;
    Ok(process)
}
