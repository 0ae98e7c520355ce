//! Finding a broker that answers, or a partition's leader, and trying again as a client would.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;

use crate::{Connection, wait};

const BACKOFF: Duration = Duration::from_millis(10);

/// The addresses of a cluster's brokers, of which any may be down.
#[derive(Clone)]
pub struct Router(pub(crate) Vec<String>);

impl Router {
    /// Asks one broker after another, until `ask` succeeds or fails for good.
    pub fn on_any<T>(&self, mut ask: impl FnMut(&mut Connection) -> Result<T>) -> Result<T> {
        let (mut addresses, mut last) = (self.0.iter().cycle(), None);
        let outcome = wait::for_value("a broker to answer", || {
            let address = addresses.next().context("there is no broker")?;
            last = None;
            match Connection::open(address).and_then(|mut broker| ask(&mut broker)) {
                Ok(value) => Ok(Some(value)),
                Err(error) if is_retriable(&error) => {
                    last = Some(error);
                    wait::sleep(BACKOFF).map(|()| None)
                }
                Err(error) => Err(error),
            }
        });
        match last {
            Some(last) => outcome.with_context(|| format!("the last try gave: {last:#}")),
            None => outcome,
        }
    }

    /// Asks whichever broker leads the partition, until `ask` succeeds or fails for good.
    pub fn on_leader<T>(
        &self,
        topic: &str,
        partition: i32,
        mut ask: impl FnMut(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        self.on_any(|broker| {
            let leader = broker.placements(topic)?.swap_remove(partition as usize).leader;
            let (_, address) = leader.ok_or(ResponseError::LeaderNotAvailable)?;
            ask(&mut Connection::open(&address)?)
        })
    }
}

/// Whether a Kafka client would try again after this.
pub fn is_retriable(error: &anyhow::Error) -> bool {
    error.is::<io::Error>() || error.downcast_ref().is_some_and(ResponseError::is_retriable)
}
