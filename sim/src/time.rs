//! Waiting, in simulated time.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, UNIX_EPOCH};

use madsim::time::{Instant, TimeHandle, sleep, timeout};
use ottla_wire::Timestamp;

/// Far beyond every timeout and delay that a seed draws. What takes longer is stuck.
const PATIENCE: Duration = Duration::from_secs(120);

/// madsim's shortest sleep.
const TICK: Duration = Duration::from_millis(1);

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

/// Like `sleep`, and cheaper for a task that is often woken for other reasons.
pub(crate) fn quiet_sleep(duration: Duration) -> impl Future<Output = ()> {
    let (deadline, mut alarm) = (elapsed() + duration.max(TICK), Alarm::default());
    poll_fn(move |context| alarm.poll_until(deadline, context))
}

/// madsim's `Sleep` sets another timer at every poll and cancels none, and each of them wakes the
/// task to set one more. This sets one only if none will ring in time.
#[derive(Default)]
pub(crate) struct Alarm {
    task: Option<Waker>,
    /// The soonest comes last.
    timers: Vec<Duration>,
}

impl Alarm {
    /// The deadline is in terms of [`elapsed`].
    pub(crate) fn poll_until(&mut self, deadline: Duration, context: &Context<'_>) -> Poll<()> {
        let now = elapsed();
        if now >= deadline {
            return Poll::Ready(());
        }
        if !self.task.as_ref().is_some_and(|task| task.will_wake(context.waker())) {
            *self = Alarm { task: Some(context.waker().clone()), timers: Vec::new() };
        }
        while self.timers.pop_if(|timer| *timer <= now).is_some() {}
        let rings = deadline.max(now + TICK);
        if self.timers.last().is_none_or(|soonest| *soonest > rings) {
            self.timers.push(rings);
            wake_after(rings - now, context.waker());
        }
        Poll::Pending
    }
}

pub(crate) fn wake_after(duration: Duration, task: &Waker) {
    _ = pin!(sleep(duration)).poll(&mut Context::from_waker(task));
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
