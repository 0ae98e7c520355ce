//! Runs openraft on the flow executor, with the shard's clock and randomness.
//!
//! openraft's hooks take no argument, so each finds its shard through [`Io::current`].

mod channels;
mod watch;

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use openraft::AsyncRuntime;
use ottla_machine::{Instant, Io, Sleep};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::oneshot;

#[derive(Debug)]
pub(crate) struct FlowRuntime;

impl AsyncRuntime for FlowRuntime {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: 'static> = oneshot::Receiver<T>;
    type Sleep = Sleep;
    type Instant = Moment;
    type TimeoutError = TimedOut;
    type Timeout<R, F: Future<Output = R>> = Timeout<F>;
    type ThreadLocalRng = StdRng;
    type Mpsc = channels::Mpsc;
    type Watch = watch::Watch;
    type Oneshot = channels::Oneshot;
    type Mutex<T: 'static> = channels::Mutex<T>;

    fn spawn<F: Future<Output: 'static> + 'static>(future: F) -> oneshot::Receiver<F::Output> {
        let (sender, receiver) = oneshot::channel();
        Io::current().spawn(async move { drop(sender.send(future.await)) });
        receiver
    }

    fn sleep(duration: Duration) -> Sleep {
        Io::current().sleep(duration)
    }

    /// openraft pauses for a microsecond to gather finished writes. A drain has gathered them
    /// already, and a driver's timer would make a millisecond of it, so such a pause is skipped.
    fn sleep_until(deadline: Moment) -> Sleep {
        let io = Io::current();
        let pause = deadline.on_shard() - io.now();
        io.sleep(if pause <= Duration::from_micros(1) { Duration::ZERO } else { pause })
    }

    fn timeout<R, F: Future<Output = R>>(duration: Duration, future: F) -> Timeout<F> {
        Timeout { future: Box::pin(future), expiry: Self::sleep(duration) }
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: Moment, future: F) -> Timeout<F> {
        Timeout { future: Box::pin(future), expiry: Io::current().sleep_until(deadline.on_shard()) }
    }

    /// A panic in a flow ends the process, so nobody is left to join it.
    fn is_panic(_: &Self::JoinError) -> bool {
        false
    }

    fn thread_rng() -> StdRng {
        StdRng::from_seed(Io::current().random())
    }

    fn new(_threads: usize) -> FlowRuntime {
        FlowRuntime
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, _: F) -> T {
        unreachable!("only openraft's own test suite blocks; a shard is run by its driver")
    }
}

/// The shard's clock, moved forward so that openraft can reckon back from the moment of starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(Duration);

impl Moment {
    const SHARD_ORIGIN: Duration = Duration::from_hours(24);

    fn on_shard(self) -> Instant {
        Instant(self.0.saturating_sub(Moment::SHARD_ORIGIN))
    }
}

impl openraft::Instant for Moment {
    fn now() -> Moment {
        Moment(Moment::SHARD_ORIGIN + Io::current().now().0)
    }

    fn checked_add(&self, duration: Duration) -> Option<Moment> {
        self.0.checked_add(duration).map(Moment)
    }

    fn checked_sub(&self, duration: Duration) -> Option<Moment> {
        self.0.checked_sub(duration).map(Moment)
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment(self.0 + duration)
    }
}

impl Sub<Duration> for Moment {
    type Output = Moment;

    fn sub(self, duration: Duration) -> Moment {
        Moment(self.0 - duration)
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Moment) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl AddAssign<Duration> for Moment {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl SubAssign<Duration> for Moment {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}

pub(crate) struct Timeout<F> {
    future: Pin<Box<F>>,
    expiry: Sleep,
}

#[derive(Debug, thiserror::Error)]
#[error("timed out")]
pub(crate) struct TimedOut;

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimedOut>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.future.as_mut().poll(context) {
            Poll::Ready(value) => Poll::Ready(Ok(value)),
            Poll::Pending => Pin::new(&mut self.expiry).poll(context).map(|()| Err(TimedOut)),
        }
    }
}
