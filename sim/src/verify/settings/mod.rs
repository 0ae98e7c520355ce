//! The values in force, once defaults have filled the gaps.

mod brokers;
mod consumer;
mod producer;

use std::time::Duration;

use anyhow::Result;

pub(crate) use self::brokers::{Brokers, Limits, Storage};
pub(crate) use self::consumer::{Consumer, Reset};
pub(crate) use self::producer::Producer;
use super::input::{Client, Input};

/// The session timeouts under which the simulated network's own delays play their usual part, and a
/// run ends in good time.
const SESSIONS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) subject: Subject,
    pub(crate) limits: Limits,
}

/// All that a run depends on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subject {
    pub(crate) brokers: Brokers,
    pub(crate) producer: Producer,
    pub(crate) consumer: Consumer,
}

impl Settings {
    pub(crate) fn resolve(input: &Input, client: Client) -> Result<Settings> {
        let (producer, consumer) =
            (Producer::resolve(input, client)?, Consumer::resolve(input, client)?);
        let (brokers, limits) = brokers::resolve(input)?;
        Ok(Settings { subject: Subject { brokers, producer, consumer }, limits })
    }
}

impl Subject {
    /// What every timeout is multiplied by in a run.
    pub(crate) fn time_scale(&self) -> f64 {
        self.brokers.session.clamp(SESSIONS[0], SESSIONS[1]).div_duration_f64(self.brokers.session)
    }

    /// A time, as a run has it. One that is longer than any run is cut short.
    pub(crate) fn scaled(&self, time: Duration) -> Duration {
        let longest = Duration::from_hours(24);
        time.min(longest).mul_f64(self.time_scale()).clamp(Duration::from_millis(1), longest)
    }

    pub(crate) fn times_out_within_a_run(&self) -> bool {
        self.scaled(self.producer.delivery_timeout) <= Duration::from_mins(30)
    }

    /// Whether they lose the same, though they may differ in what they repeat or how long they try.
    pub(crate) fn risks_the_same_as(&self, other: &Subject) -> bool {
        let (one, two) = (&self.producer, &other.producer);
        let tries_alike = one.retries == two.retries && one.is_outlasted == two.is_outlasted;
        (one.acks, one.checks_results) == (two.acks, two.checks_results)
            && (one.checks_results || tries_alike)
            && (self.consumer.waits_to_commit, self.consumer.reset)
                == (other.consumer.waits_to_commit, other.consumer.reset)
            && self.brokers == other.brokers
    }
}
