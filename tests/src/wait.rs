//! Waiting for things to happen, with a bound, and giving up on Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Far longer than anything should take, so that a busy machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(90);

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Asks `attempt` until it gives a value. `what` completes the words "waiting for".
pub fn for_value<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        let waited = start.elapsed();
        ensure!(waited < PATIENCE, "gave up after {PATIENCE:?} of waiting for {what}");
        // The pause grows with the wait, so a caller that times it is at most 2% late.
        sleep((waited / 50).clamp(Duration::from_micros(200), LONGEST_PAUSE))?;
    }
}

/// Asks `condition` until it holds. `what` completes the words "waiting for".
pub fn until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    for_value(what, || Ok(condition()?.then_some(())))
}

/// Sleeps, unless the program is interrupted.
pub fn sleep(duration: Duration) -> Result<()> {
    let end = Instant::now() + duration;
    loop {
        ensure_not_interrupted()?;
        match end.checked_duration_since(Instant::now()) {
            Some(left) => thread::sleep(left.min(LONGEST_PAUSE)),
            None => return Ok(()),
        }
    }
}

/// Makes Ctrl-C fail the next wait instead of ending the program, so that destructors stop its
/// processes and remove its mounts and files.
pub fn fail_on_interrupt() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn ensure_not_interrupted() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}
