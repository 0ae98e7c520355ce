//! A server's process and its log.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;

use crate::wait;

/// A running program, killed when this is dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Starts `command`, keeping its standard error as its log.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::with_prefix("ottla-log-")?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen()?);
        let child =
            command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(Self { child, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Every whole line logged so far.
    pub fn log(&self) -> Result<String> {
        let mut log = String::from_utf8_lossy(&fs::read(self.log.path())?).into_owned();
        log.truncate(log.rfind('\n').map_or(0, |end| end + 1));
        Ok(log)
    }

    /// A size that Linux reports for the process, such as `VmRSS`.
    pub fn memory_mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kib = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().nth(1));
        Ok(kib.with_context(|| format!("the process has no {field}"))?.parse::<f64>()? / 1024.0)
    }

    /// Waits for the first line that holds `text`.
    pub fn wait_for_line(&mut self, text: &str) -> Result<String> {
        wait::for_value(&format!("{text:?} in the log"), || {
            // Asked first, since a process may log the line and end between the two questions.
            let running = self.ensure_running();
            match self.log()?.lines().find(|line| line.contains(text)) {
                Some(line) => Ok(Some(line.to_owned())),
                None => running.map(|()| None),
            }
        })
    }

    /// Fails, with the log, if the process has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the process ended with {status}. Its log:\n{}", self.log()?),
            None => Ok(()),
        }
    }

    pub fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        wait::for_value("the process to end", || Ok(self.child.try_wait()?))
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait_for_exit()
    }

    /// Sends SIGKILL and waits for the end. It is an error if the process had ended by itself.
    pub fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL)?;
        self.child.wait()?;
        Ok(())
    }

    /// Sends SIGSTOP and waits until every thread stands still.
    pub fn freeze(&mut self) -> Result<()> {
        self.signal(Signal::STOP)?;
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?;
        Ok(())
    }

    /// Lets a frozen process go on.
    pub fn thaw(&mut self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Fails if the process has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // The id of a process that has been reaped may be another's by now.
        self.ensure_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
