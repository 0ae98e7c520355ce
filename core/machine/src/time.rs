//! Time as the driver tells it, and timers on that time.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ottla_wire::Timestamp;

use crate::Io;

/// Both of a node's clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub instant: Instant,
    /// For record timestamps and retention, and never for a timeout.
    pub wall_clock: Timestamp,
}

/// A moment on a clock that never goes back. All of a node's shards share its origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(pub Duration);

impl Add<Duration> for Instant {
    type Output = Instant;

    fn add(self, duration: Duration) -> Instant {
        Instant(self.0.saturating_add(duration))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Instant) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

#[derive(Default)]
pub(crate) struct Timers {
    /// Timers with one deadline fire in the order of their tickets.
    waiting: BTreeMap<(Instant, u64), Waker>,
}

impl Timers {
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.waiting.first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub(crate) fn fire(&mut self, now: Instant) {
        while let Some(timer) = self.waiting.first_entry()
            && timer.key().0 <= now
        {
            timer.remove().wake();
        }
    }
}

/// Ends at a deadline. Dropping it removes its timer.
pub struct Sleep {
    io: Io,
    key: (Instant, u64),
    armed: bool,
}

impl Sleep {
    pub(crate) fn new(io: &Io, deadline: Instant) -> Sleep {
        Sleep { io: io.clone(), key: (deadline, io.next_ticket()), armed: false }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.io.now() >= self.key.0 {
            return Poll::Ready(());
        }
        self.armed = true;
        self.io.state().timers.borrow_mut().waiting.insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.armed {
            self.io.state().timers.borrow_mut().waiting.remove(&self.key);
        }
    }
}
