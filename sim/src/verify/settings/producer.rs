//! What a producer does, by its settings and its client's defaults.

use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_client::Acks;

use crate::verify::input::Scope::Producer as PRODUCER;
use crate::verify::input::{Client, Given, Input, Version};

const IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
const UNLIMITED: u32 = i32::MAX as u32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Producer {
    pub(crate) acks: Acks,
    pub(crate) is_idempotent: bool,
    pub(crate) retries: u32,
    pub(crate) max_in_flight: u32,
    pub(crate) linger: Duration,
    pub(crate) retry_backoff: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) delivery_timeout: Duration,
    pub(crate) request_bytes: u32,
    /// `producer.type=async`, whose sends have no result.
    pub(crate) is_async: bool,
    /// Such a producer drops records while its queue is full.
    pub(crate) drops_when_full: bool,
    pub(crate) checks_results: bool,
    /// Whether the longest outage is longer than it tries.
    pub(crate) is_outlasted: bool,
}

struct Defaults {
    acks: Acks,
    is_idempotent: bool,
    retries: u32,
    max_in_flight: u32,
    linger_ms: u32,
    delivery_ms: u32,
    request_bytes: u32,
}

impl Defaults {
    fn of(client: Client) -> Defaults {
        match client {
            Client::Java(version) => Defaults {
                acks: if version >= Version(3, 0) { Acks::All } else { Acks::Leader },
                is_idempotent: version >= Version(3, 0),
                retries: if version >= Version(2, 1) { UNLIMITED } else { 0 },
                max_in_flight: 5,
                linger_ms: if version >= Version(4, 0) { 5 } else { 0 },
                delivery_ms: 120_000,
                request_bytes: 1 << 20,
            },
            Client::Librdkafka => Defaults {
                acks: Acks::All,
                is_idempotent: false,
                retries: UNLIMITED,
                max_in_flight: 1_000_000,
                linger_ms: 5,
                delivery_ms: 300_000,
                request_bytes: 1_000_000,
            },
        }
    }

    /// Kafka 0.8's Scala producer, which is the only one that has `producer.type`.
    fn of_scala() -> Defaults {
        let java = Defaults::of(Client::Java(Version(0, 8)));
        Defaults { acks: Acks::None, retries: 3, max_in_flight: 1, ..java }
    }
}

impl Producer {
    pub(super) fn resolve(input: &Input, client: Client) -> Result<Producer> {
        let given = &input.given;
        let is_async = given.parse((PRODUCER, "producer.type"), "sync or async", |text| {
            ["sync", "async"].contains(&text).then_some(text == "async")
        })?;
        let is_scala = is_async.is_some() && client.has_scala();
        let defaults = if is_scala { Defaults::of_scala() } else { Defaults::of(client) };
        let acks = given.parse((PRODUCER, "acks"), "all, -1, 0 or 1", |text| match text {
            "all" | "-1" => Some(Acks::All),
            "1" => Some(Acks::Leader),
            "0" => Some(Acks::None),
            _ => None,
        })?;
        let retries = given.number(PRODUCER, "retries", 0)?;
        let in_flight = given.number(PRODUCER, IN_FLIGHT, 1)?;
        let obstacles = [
            ("acks", acks.is_some_and(|acks| acks != Acks::All)),
            ("retries", retries == Some(0)),
            (IN_FLIGHT, in_flight > Some(5)),
        ];
        let obstacle = obstacles.into_iter().find(|(_, is_one)| *is_one).map(|(name, _)| name);
        let is_idempotent = idempotence(given, obstacle, &defaults)?;
        let defaults = match is_idempotent {
            true => Defaults { acks: Acks::All, retries: UNLIMITED, max_in_flight: 5, ..defaults },
            false => defaults,
        };

        let millis = |name, default: u32| {
            let ms = given.number(PRODUCER, name, 0)?.unwrap_or(default);
            anyhow::Ok(Duration::from_millis(ms.into()))
        };
        let (linger, request_timeout) =
            (linger(given, &defaults)?, millis("request.timeout.ms", 30_000)?);
        let delivery = millis("delivery.timeout.ms", defaults.delivery_ms)?;
        let delivery_timeout = delivery_timeout(given, client, delivery, linger + request_timeout)?;
        let enqueue_ms =
            given.parse((PRODUCER, "queue.enqueue.timeout.ms"), "a whole number", |it| {
                it.parse::<i32>().ok()
            })?;
        let is_async = is_async == Some(true);
        Ok(Producer {
            acks: acks.unwrap_or(defaults.acks),
            is_idempotent,
            retries: retries.unwrap_or(defaults.retries),
            max_in_flight: in_flight.unwrap_or(defaults.max_in_flight),
            linger,
            retry_backoff: millis("retry.backoff.ms", 100)?,
            request_timeout,
            delivery_timeout,
            request_bytes: given
                .number(PRODUCER, "max.request.size", 0)?
                .unwrap_or(defaults.request_bytes),
            is_async,
            drops_when_full: is_async && enqueue_ms >= Some(0),
            checks_results: !is_async && !input.application.ignores_send_results,
            is_outlasted: delivery_timeout < input.longest_outage,
        })
    }

    /// Whether the longest outage makes sends fail that the application takes for stored.
    pub(crate) fn drops_in_an_outage(&self) -> bool {
        self.is_outlasted && !self.checks_results
    }

    pub(crate) fn has_unlimited_retries(&self) -> bool {
        self.retries == UNLIMITED
    }
}

/// Clients refuse idempotence that was asked for and cannot be had, and quietly give up their default.
fn idempotence(given: &Given, obstacle: Option<&'static str>, defaults: &Defaults) -> Result<bool> {
    let asked = given.flag(PRODUCER, "enable.idempotence")?;
    if let Some(obstacle) = obstacle {
        ensure!(
            asked != Some(true),
            "{} cannot go with enable.idempotence=true, which takes acks=all, retries above 0 and \
             at most 5 requests in flight",
            given.cite(PRODUCER, obstacle)
        );
    }
    Ok(asked.unwrap_or(defaults.is_idempotent && obstacle.is_none()))
}

/// librdkafka takes a fraction.
fn linger(given: &Given, defaults: &Defaults) -> Result<Duration> {
    let is_allowed = |ms: &f64| (0.0..=UNLIMITED.into()).contains(ms);
    let parse = |text: &str| text.parse().ok().filter(is_allowed);
    let ms = given.parse((PRODUCER, "linger.ms"), "a number from 0 up", parse)?;
    Ok(Duration::from_secs_f64(ms.unwrap_or(defaults.linger_ms.into()) / 1000.0))
}

fn delivery_timeout(
    given: &Given,
    client: Client,
    timeout: Duration,
    one_try: Duration,
) -> Result<Duration> {
    if client == Client::Librdkafka {
        return Ok(if timeout.is_zero() { Duration::MAX } else { timeout });
    }
    ensure!(
        timeout >= one_try || given.get(PRODUCER, "delivery.timeout.ms").is_none(),
        "{} is less than linger.ms and request.timeout.ms together, which Java's client refuses",
        given.cite(PRODUCER, "delivery.timeout.ms")
    );
    Ok(timeout.max(one_try))
}
