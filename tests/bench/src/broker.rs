//! Either system as one or three running nodes, each with a data directory.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use anyhow::Result;
use clap::ValueEnum;
use ottla_tests::{Connection, Launch, Port, Process, segments, wait, wait_until_removed};
use tempfile::TempDir;

/// Ottla starts to move records from its journal to their segments within this time.
const WRITE_BEHIND: Duration = Duration::from_millis(2500);

/// Kafka would otherwise remove a deleted topic's files a minute later, in some other run.
const KAFKA_SETTINGS: [&str; 2] =
    ["log.segment.delete.delay.ms=500", "log.initial.task.delay.ms=0"];

/// What both systems get on three nodes.
const REPLICATED: [(&str, &str); 3] = [
    ("default.replication.factor", "3"),
    ("offsets.topic.replication.factor", "3"),
    ("min.insync.replicas", "2"),
];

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

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum Nodes {
    #[default]
    #[value(name = "1")]
    One = 1,
    #[value(name = "3")]
    Three = 3,
}

#[derive(Clone, Copy)]
pub(crate) struct Start {
    /// From the last node's exec on an empty data directory until every node answers and lists all.
    pub(crate) milliseconds: f64,
    /// That of the greatest node.
    pub(crate) idle_mib: f64,
}

/// A system under test.
pub(crate) struct Broker {
    pub(crate) system: System,
    /// That of the first node.
    pub(crate) address: String,
    nodes: Vec<Node>,
}

struct Node {
    process: Process,
    /// The directories outlive the process, which is dropped first.
    home: TempDir,
    _launch: Launch,
    ports: Ports,
}

struct Ports {
    client: Port,
    controller: Port,
}

impl Broker {
    /// Starts fresh nodes below `parent`. The `overrides` are Ottla's.
    pub(crate) fn start(
        system: System,
        count: Nodes,
        parent: &Path,
        overrides: &[(String, String)],
    ) -> Result<(Self, Start)> {
        let count = count as usize;
        let reserve = |_| Ok(Ports { client: Port::reserve()?, controller: Port::reserve()? });
        let ports = (0..count).map(reserve).collect::<Result<Vec<_>>>()?;
        let voter = |(id, ports): (_, &Ports)| format!("{id}@{}", ports.controller.address());
        let voters = (1..).zip(&ports).map(voter).collect::<Vec<_>>().join(",");

        let (mut nodes, mut executed) = (Vec::new(), Instant::now());
        for (id, ports) in (1..).zip(ports) {
            let mut settings = if count > 1 { membership(id, &ports, &voters) } else { Vec::new() };
            if system == System::Ottla {
                settings.extend_from_slice(overrides);
            }
            let node;
            (node, executed) = Node::exec(system, parent, ports, &settings)?;
            nodes.push(node);
        }
        for Node { process, ports, .. } in &mut nodes {
            wait::until("the first answer", || {
                process.ensure_running()?;
                let brokers =
                    Connection::open(&ports.client.address()).and_then(|mut it| it.brokers());
                Ok(brokers.is_ok_and(|brokers| count == 1 || brokers.len() == count))
            })?;
        }
        let milliseconds = executed.elapsed().as_secs_f64() * 1e3;
        wait::sleep(Duration::from_secs(1))?;
        let broker = Self { system, address: nodes[0].ports.client.address(), nodes };
        let start = Start { milliseconds, idle_mib: broker.greatest_mib("VmRSS")? };
        Ok((broker, start))
    }

    pub(crate) fn process_ids(&self) -> impl Iterator<Item = u32> {
        self.nodes.iter().map(|node| node.process.id())
    }

    pub(crate) fn ensure_running(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(|node| node.process.ensure_running())
    }

    /// The greatest over the nodes of a size that Linux reports, such as `VmRSS`.
    pub(crate) fn greatest_mib(&self, field: &str) -> Result<f64> {
        self.nodes.iter().try_fold(0.0, |most, node| Ok(node.process.memory_mib(field)?.max(most)))
    }

    /// A directory on the disk that the nodes use.
    pub(crate) fn scratch(&self) -> &Path {
        self.nodes[0].home.path()
    }

    /// Waits until no node has put anything off: on each, the topic's segments hold all `bytes`.
    pub(crate) fn wait_until_written(
        &self,
        topic: &str,
        partitions: i32,
        bytes: u64,
    ) -> Result<()> {
        if self.system == System::Ottla {
            wait::sleep(WRITE_BEHIND)?;
        }
        self.nodes.iter().try_for_each(|node| {
            wait::until("the segments to hold every acknowledged byte", || {
                let mut written = 0;
                for partition in 0..partitions {
                    for segment in segments(&data(&node.home), topic, partition)? {
                        written += segment.metadata()?.len();
                    }
                }
                Ok(written >= bytes)
            })
        })
    }

    /// Deletes a topic and waits until its files are gone, so that no later run pays for that.
    pub(crate) fn remove(&self, topic: &str) -> Result<()> {
        Connection::open(&self.address)?.delete_topic(topic)?;
        self.nodes.iter().try_for_each(|node| wait_until_removed(&data(&node.home), topic))?;
        rustix::fs::sync();
        Ok(())
    }
}

impl Node {
    /// Also gives the moment of the exec.
    fn exec(
        system: System,
        parent: &Path,
        ports: Ports,
        settings: &[(String, String)],
    ) -> Result<(Self, Instant)> {
        let home = TempDir::with_prefix_in("node-", parent)?;
        let launch = Launch::bare()?
            .set("listeners", format!("PLAINTEXT://{}", ports.client.address()))
            .set("log.dirs", data(&home).display());
        let launch = settings.iter().fold(launch, |launch, (key, value)| launch.set(key, value));
        let (process, executed) = match system {
            System::Ottla => {
                ottla_tests::binary()?;
                let executed = Instant::now();
                (launch.spawn()?, executed)
            }
            System::Kafka => (exec_kafka(home.path(), &ports, settings)?, Instant::now()),
        };
        Ok((Self { process, home, _launch: launch, ports }, executed))
    }
}

/// The settings that make a node of either system one of several.
fn membership(id: i32, ports: &Ports, voters: &str) -> Vec<(String, String)> {
    let (client, controller) = (ports.client.address(), ports.controller.address());
    let (id, listeners) =
        (id.to_string(), format!("PLAINTEXT://{client},CONTROLLER://{controller}"));
    let own = [
        ("node.id", &*id),
        ("listeners", &*listeners),
        ("controller.listener.names", "CONTROLLER"),
        ("controller.quorum.voters", voters),
    ];
    own.iter().chain(&REPLICATED).map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn data(home: &TempDir) -> PathBuf {
    home.path().join("data")
}

/// Returns once the script has fetched the jars, formatted the directory and become the JVM.
fn exec_kafka(home: &Path, ports: &Ports, settings: &[(String, String)]) -> Result<Process> {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kafka");
    crate::output_of(&mut Command::new(scripts.join("install")))?;
    let mut command = Command::new(scripts.join("start"));
    command.arg(home).args([&ports.client, &ports.controller].map(|port| port.number.to_string()));
    command.args(KAFKA_SETTINGS).args(settings.iter().map(|(key, value)| format!("{key}={value}")));
    let mut process = Process::spawn(&mut command)?;
    wait::until("Kafka's JVM", || {
        process.ensure_running()?;
        Ok(fs::read_to_string(format!("/proc/{}/comm", process.id()))?.trim() == "java")
    })?;
    Ok(process)
}
