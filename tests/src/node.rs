//! Starting and stopping the real `ottla` binary.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{env, fs, path};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

use crate::{Connection, Process, Settings, wait};

const READY: &str = "listening on ";

/// How to start a node. Clones share one working directory, and so one node's data.
#[derive(Clone)]
pub struct Launch {
    home: Arc<TempDir>,
    arguments: Vec<String>,
    overrides: BTreeMap<String, String>,
    namespace: Option<String>,
    pub(crate) quiet: bool,
}

impl Launch {
    /// A node with no settings at all, in a fresh working directory.
    pub fn bare() -> Result<Self> {
        let home = Arc::new(TempDir::with_prefix("ottla-node-")?);
        let (arguments, overrides, namespace, quiet) = Default::default();
        Ok(Self { home, arguments, overrides, namespace, quiet })
    }

    /// A node on a loopback port of the system's choice.
    pub fn new() -> Result<Self> {
        Ok(Self::bare()?.set("listeners", "PLAINTEXT://127.0.0.1:0"))
    }

    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.overrides.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn set_all(self, settings: Settings) -> Self {
        settings.iter().fold(self, |launch, (key, value)| launch.set(key, value))
    }

    pub fn argument(mut self, argument: &str) -> Self {
        self.arguments.push(argument.to_owned());
        self
    }

    /// Gives the node a `server.properties` that holds `text`.
    pub fn properties(self, text: &str) -> Result<Self> {
        fs::write(self.home().join("server.properties"), text)?;
        Ok(self.argument("server.properties"))
    }

    /// Keeps the log to itself. Otherwise a node prints its log when it is dropped, which the test
    /// runner shows for the tests that fail.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Runs it in a network namespace that `ip netns` knows by this name.
    pub(crate) fn within(self, namespace: String) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// The working directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Where the data is kept unless `log.dirs` says otherwise.
    pub fn data(&self) -> PathBuf {
        self.home().join("ottla-data")
    }

    /// Starts the process and waits for nothing.
    pub fn spawn(&self) -> Result<Process> {
        self.spawn_command(&["start"])
    }

    /// Runs another of the binary's commands with the node's settings.
    pub fn spawn_command(&self, words: &[&str]) -> Result<Process> {
        let mut command = Command::new(binary()?);
        if let Some(namespace) = &self.namespace {
            command = Command::new("ip");
            command.args(["netns", "exec", namespace]).arg(binary()?);
        }
        command.current_dir(self.home()).args(words).args(&self.arguments);
        for (key, value) in &self.overrides {
            command.arg("--override").arg(format!("{key}={value}"));
        }
        Process::spawn(&mut command)
    }

    /// Starts the node and waits until it listens.
    pub fn start(&self) -> Result<Node> {
        let mut process = self.spawn()?;
        let address = address_in(&process.wait_for_line(READY)?)?;
        Ok(Node { process, address, launch: self.clone() })
    }

    /// Expects the node to refuse to start, with neither a panic nor a signal. Returns its log.
    pub fn refused(&self) -> Result<String> {
        let mut process = self.spawn()?;
        let started = process.wait_for_line(READY).is_ok();
        ensure!(!started, "the node started. Its log:\n{}", process.log()?);
        log_of_failure(process)
    }

    /// As [`Self::refused`], for a node that may have to listen before it learns that it must end.
    pub fn turned_away(&self) -> Result<String> {
        log_of_failure(self.spawn()?)
    }
}

fn log_of_failure(mut process: Process) -> Result<String> {
    let (status, log) = (process.wait_for_exit(), process.log()?);
    let status = status.with_context(|| format!("the node's log:\n{log}"))?;
    let orderly = matches!(status.code(), Some(1 | 2)) && !log.contains("panicked");
    ensure!(orderly, "the node ended with {status}. Its log:\n{log}");
    Ok(log)
}

/// A node that is ready for requests, killed when this is dropped.
pub struct Node {
    pub process: Process,
    /// The first listener's `host:port`.
    pub address: String,
    pub launch: Launch,
}

impl Node {
    /// Starts a fresh node with these settings.
    pub fn start(settings: Settings) -> Result<Self> {
        Launch::new()?.set_all(settings).start()
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::open(&self.address)
    }

    /// The `host:port` of the listener called `name`.
    pub fn listener(&mut self, name: &str) -> Result<String> {
        let suffix = format!("({name})");
        wait::for_value(&format!("the listener {name}"), || {
            let log = self.process.log()?;
            let line = log.lines().find(|line| line.contains(READY) && line.contains(&suffix));
            line.map(address_in).transpose()
        })
    }

    /// Stops the node with SIGTERM, expects success, and returns the way to start it again.
    pub fn stop(mut self) -> Result<Launch> {
        let status = self.process.terminate()?;
        ensure!(status.success(), "SIGTERM ended the node with {status}");
        Ok(self.launch.clone())
    }

    /// Kills the node with SIGKILL, and returns the way to start it again.
    pub fn kill(mut self) -> Result<Launch> {
        self.process.kill()?;
        Ok(self.launch.clone())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if !self.launch.quiet
            && let Ok(log) = self.process.log()
        {
            eprintln!("--- the log of the node at {} ---\n{log}", self.address);
        }
    }
}

fn address_in(line: &str) -> Result<String> {
    let address = line.split_once(READY).and_then(|(_, rest)| rest.split(' ').next());
    Ok(address.with_context(|| format!("no address in {line:?}"))?.to_owned())
}

/// The binary under test: `OTTLA_BIN`, or else one that Cargo builds now, in this program's profile.
pub fn binary() -> Result<&'static Path> {
    static BINARY: LazyLock<Result<PathBuf>> = LazyLock::new(|| match env::var_os("OTTLA_BIN") {
        Some(given) => Ok(path::absolute(given)?),
        None => build(),
    });
    BINARY.as_deref().map_err(|error| anyhow!("{error:#}"))
}

/// Cargo builds a package's binary only for that package's own tests, and a binary that merely
/// exists may be stale.
fn build() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let output = program.ancestors().find(|path| path.join(".cargo-lock").exists());
    let Some((output, target)) = output.and_then(|output| Some((output, output.parent()?))) else {
        return Err(anyhow!("{program:?} is not in Cargo's target directory; set OTTLA_BIN"));
    };
    let profile = output.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());
    // With the whole workspace selected, features resolve as they did for `cargo test --workspace`,
    // whose work can then be used again.
    let status = Command::new(env!("CARGO"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--quiet", "--workspace", "--bin", "ottla", "--profile"])
        .arg(profile)
        .arg("--target-dir")
        .arg(target)
        .status()
        .context("cannot run Cargo to build ottla; set OTTLA_BIN to a binary")?;
    ensure!(status.success(), "building ottla failed with {status}");
    Ok(output.join("ottla"))
}

/// A loopback port that was free a moment ago. Prefer port 0, which cannot be lost to another.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}
