//! The system's tools that need root.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Each tool comes with the Debian package that has it.
pub(super) fn require(job: &str, tools: &[(&str, &str)]) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "{job} needs root; use sudo");
    for (tool, package) in tools {
        let found = Command::new(tool).arg("-V").output();
        found.with_context(|| format!("cannot run {tool}; install the package {package}"))?;
    }
    Ok(())
}

/// Runs a tool in a process group of its own, so that Ctrl-C does not stop it half way.
pub(super) fn run(command: &mut Command) -> Result<()> {
    let output = command.process_group(0).stdin(Stdio::null()).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {}", complaint.trim());
    Ok(())
}
