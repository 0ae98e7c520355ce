//! Waiting, in simulated time.

use std::time::{Duration, UNIX_EPOCH};

use madsim::time::{Instant, TimeHandle, sleep, timeout};
use ottla_wire::Timestamp;

/// Far beyond every timeout and delay that a seed draws. What takes longer is stuck.
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for something that must happen.
///
/// # Panics
/// If it does not: that is a stall.
pub async fn demand<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("stalled: waited {PATIENCE:?} for {what}"))
}

/// Like [`demand`], for a wait that can say what is in its way.
pub(crate) async fn demand_none(what: &str, obstacle: impl Fn() -> Option<String>) {
    if timeout(PATIENCE, until(|| obstacle().is_none())).await.is_err()
        && let Some(obstacle) = obstacle()
    {
        panic!("stalled: waited {PATIENCE:?} for {what}, but {obstacle}");
    }
}

/// Looks at a condition each millisecond at first, and less often as the wait grows.
pub async fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        sleep(began.elapsed() / 16).await;
    }
}

/// Like `sleep`, which would round nothing up to a millisecond.
pub(crate) async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}

/// Since the simulation began. Zero outside one.
pub(crate) fn elapsed() -> Duration {
    TimeHandle::try_current().map(|time| time.elapsed()).unwrap_or_default()
}

/// The true time, from which a node's clock may stray.
pub(crate) fn wall_clock() -> Timestamp {
    let since = TimeHandle::current().now_time().duration_since(UNIX_EPOCH);
    Timestamp(since.expect("a simulation starts after 1970").as_millis() as i64)
}
