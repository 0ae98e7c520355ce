//! When a consumer commits, and where it begins without a commit.

use std::time::Duration;

use anyhow::Result;

use crate::verify::input::Scope::Consumer as CONSUMER;
use crate::verify::input::{Client, Input};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Consumer {
    /// `None` if the application commits each poll's records itself.
    pub(crate) auto_commit: Option<Duration>,
    /// Whether all that it has been given is processed before each commit.
    pub(crate) waits_to_commit: bool,
    /// The same before each poll.
    pub(crate) waits_to_poll: bool,
    pub(crate) reset: Reset,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reset {
    Earliest,
    Latest,
    /// The application gets an error.
    Never,
}

impl Consumer {
    /// Java commits within a poll, and only what earlier polls gave. librdkafka commits from a thread
    /// of its own, and counts a record from when it is given, unless the application stores offsets.
    pub(super) fn resolve(input: &Input, client: Client) -> Result<Consumer> {
        let Input { given, application, longest_outage, .. } = input;
        let is_librdkafka = client == Client::Librdkafka;
        let interval_ms = given.number(CONSUMER, "auto.commit.interval.ms", 0)?.unwrap_or(5000);
        let is_automatic = given.flag(CONSUMER, "enable.auto.commit")?.unwrap_or(true)
            && !(is_librdkafka && interval_ms == 0);
        let stores_unasked = given.flag(CONSUMER, "enable.auto.offset.store")?.unwrap_or(true);
        let waits_to_poll = !application.processes_on_another_thread;
        let commits_early = application.commits_before_processing
            || (is_automatic && is_librdkafka && stores_unasked);
        let takes = "earliest, latest, none or by_duration:PT1H";
        let reset = given.parse((CONSUMER, "auto.offset.reset"), takes, |text| match text {
            "earliest" | "smallest" | "beginning" => Some(Reset::Earliest),
            "latest" | "largest" | "end" => Some(Reset::Latest),
            "none" | "error" => Some(Reset::Never),
            _ => {
                let back = text.strip_prefix("by_duration:p")?.replace('t', "");
                let reaches = humantime::parse_duration(&back).ok()? >= *longest_outage;
                Some(if reaches { Reset::Earliest } else { Reset::Latest })
            }
        })?;
        Ok(Consumer {
            auto_commit: (is_automatic && !application.commits_before_processing)
                .then(|| Duration::from_millis(interval_ms.into())),
            waits_to_commit: waits_to_poll && !commits_early,
            waits_to_poll,
            reset: reset.unwrap_or(Reset::Latest),
        })
    }
}
