//! The machine's processor time and page cache, and a process's memory, as Linux reports them.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla_tests::wait;
use rustix::time::{ClockId, clock_gettime};

/// Counts the processor time of everything on the machine but this program.
///
/// The busy times in `/proc/stat` are sampled at timer ticks, and can be far off for work that
/// comes in short bursts. A tickless kernel times idleness exactly, so busy time is taken as what
/// is left of the wall time.
pub(crate) struct Meter {
    start: Instant,
    resting_seconds: f64,
    own_seconds: f64,
}

impl Meter {
    pub(crate) fn start() -> Result<Self> {
        Ok(Self { resting_seconds: resting_seconds()?, start: Instant::now(), own_seconds: own() })
    }

    /// Syncs, and gives the seconds used so far. The sync runs in this program, but it finishes the
    /// broker's writes, so it is not taken off.
    pub(crate) fn stop(self) -> Result<f64> {
        let own_seconds = own() - self.own_seconds;
        rustix::fs::sync();
        let available = self.start.elapsed().as_secs_f64() * processors()? as f64;
        let busy = available - (resting_seconds()? - self.resting_seconds);
        // A run shorter than the counters' resolution must not divide by zero.
        Ok((busy - own_seconds).max(1.0 / ticks_per_second()))
    }
}

/// How many cores' worth of work the machine does when left alone.
pub(crate) fn background_load() -> Result<f64> {
    rustix::fs::sync();
    let meter = Meter::start()?;
    wait::sleep(Duration::from_secs(1))?;
    meter.stop()
}

pub(crate) fn processors() -> Result<usize> {
    Ok(fs::read_to_string("/proc/stat")?.lines().filter(|line| line.starts_with("cpu")).count() - 1)
}

fn own() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Time spent idle, waiting for a disk, or taken away by a hypervisor, over all processors.
fn resting_seconds() -> Result<f64> {
    const IDLE_IOWAIT_STEAL: [usize; 3] = [4, 5, 8];
    sum_ticks(&fs::read_to_string("/proc/stat")?, &IDLE_IOWAIT_STEAL)
}

/// The processor time of one process, which leaves out what the kernel does for it later.
pub(crate) fn process_seconds(process: u32) -> Result<f64> {
    const USER_SYSTEM: [usize; 2] = [11, 12];
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    sum_ticks(stat.rsplit(')').next().unwrap_or_default(), &USER_SYSTEM)
}

fn sum_ticks(text: &str, columns: &[usize]) -> Result<f64> {
    let mut ticks = 0.0;
    for &column in columns {
        ticks +=
            text.split_whitespace().nth(column).context("/proc lacks a time")?.parse::<f64>()?;
    }
    Ok(ticks / ticks_per_second())
}

fn ticks_per_second() -> f64 {
    rustix::param::clock_ticks_per_second() as f64
}

/// Writes and deletes a file. A virtual machine can make the first touch of free memory far dearer
/// than a write, and this leaves touched pages for the page cache to take next.
pub(crate) fn prime_page_cache(directory: &Path, bytes: u64) -> Result<()> {
    let mut file = tempfile::tempfile_in(directory)?;
    let block = vec![1; 1 << 20];
    for _ in 0..bytes >> 20 {
        file.write_all(&block)?;
    }
    Ok(())
}

/// Makes `VmHWM` start again from the memory that is resident now.
pub(crate) fn reset_peak_resident(process: u32) -> Result<()> {
    Ok(fs::write(format!("/proc/{process}/clear_refs"), "5")?)
}
