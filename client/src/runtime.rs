//! The one seam through which the client reaches sockets, time, tasks and randomness.
//!
//! Nothing else in this crate may use them, iterate a hash map or `select!` at random, so that
//! the simulator runs the code that ships and can replay it from a seed.

use std::io;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::future::{BoxFuture, Either, select};
use ottla_wire::Timestamp;
use tokio::io::{AsyncRead, AsyncWrite};

/// What the client needs of the world.
pub trait Runtime: Send + Sync + 'static {
    /// Opens a stream to `host:port`. The client bounds how long it waits.
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Socket>>>;
    /// The time since some fixed moment. It never goes back.
    fn now(&self) -> Duration;
    fn wall_clock(&self) -> Timestamp;
    /// Counts from this call, not from the first poll.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;
    fn spawn(&self, task: BoxFuture<'static, ()>);
    fn random(&self) -> u64;
}

/// A byte stream. The client flushes it after each request, and closes it by dropping it.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// What `work` gives, unless `limit` ends first. If both are ready, the work wins.
pub(crate) async fn until<T>(
    limit: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> Option<T> {
    match select(pin!(work), pin!(limit)).await {
        Either::Left((outcome, _)) => Some(outcome),
        Either::Right(_) => None,
    }
}

pub(crate) struct Tokio {
    started: tokio::time::Instant,
}

impl Tokio {
    pub(crate) fn new() -> Self {
        Self { started: tokio::time::Instant::now() }
    }
}

impl Runtime for Tokio {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let address = address.to_owned();
        Box::pin(async move {
            let stream = tokio::net::TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Socket>)
        })
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn random(&self) -> u64 {
        rand::random()
    }
}
