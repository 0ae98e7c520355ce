//! The machine's clocks in the core's terms.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use ottla_machine::{Instant, Now};
use ottla_wire::Timestamp;
use tokio::time::{self, Sleep};

/// Counts from the start of the node.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    origin: time::Instant,
}

impl Clock {
    pub(super) fn start() -> Clock {
        Clock { origin: time::Instant::now() }
    }

    pub(super) fn instant(self) -> Instant {
        Instant(self.origin.elapsed())
    }

    pub(super) fn now(self) -> Now {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { instant: self.instant(), wall_clock: Timestamp(since_epoch.as_millis() as i64) }
    }
}

/// Wakes a shard no later than its deadline.
///
/// Nearly every request moves the deadline later. The timer stays as it is then, since ringing once
/// for nothing is cheaper than being set for each request.
pub(super) struct Alarm {
    clock: Clock,
    timer: Pin<Box<Sleep>>,
    set_for: Option<Instant>,
}

impl Alarm {
    /// Keeps a deadline that means "never" from overflowing the system's clock.
    const HORIZON: Instant = Instant(Duration::from_hours(100 * 365 * 24));

    pub(super) fn new(clock: Clock) -> Alarm {
        Alarm { clock, timer: Box::pin(time::sleep_until(clock.origin)), set_for: None }
    }

    /// Ready at the deadline, or at an earlier one that it was given before.
    pub(super) fn poll(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let deadline = deadline.min(Alarm::HORIZON);
        if self.set_for.is_none_or(|set_for| deadline < set_for) {
            self.set_for = Some(deadline);
            self.timer.as_mut().reset(self.clock.origin + deadline.0);
        }
        self.timer.as_mut().poll(context).map(|()| self.set_for = None)
    }
}
