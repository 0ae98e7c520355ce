//! What the brokers do with the topic, and with the group's offsets.

use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_config::{ElectionRules, Overrides, TopicConfig, broker_value};

use crate::verify::input::{Input, Scope, Spread, Vendor, Version};

/// More replicas than this are refused, since each is a simulated node.
const MAX_REPLICAS: usize = 9;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Brokers {
    pub(crate) topic: Storage,
    pub(crate) offsets: Storage,
    pub(crate) has_racks: bool,
    pub(crate) election_rules: ElectionRules,
    pub(crate) session: Duration,
    pub(crate) replica_lag: Duration,
    pub(crate) controlled_shutdown: bool,
}

/// How a partition is kept.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Storage {
    pub(crate) replicas: Spread,
    /// No more than it has replicas.
    pub(crate) min_isr: usize,
    pub(crate) elects_uncleanly: bool,
    pub(crate) flush_messages: u64,
    pub(crate) flush_interval: Option<Duration>,
}

/// What is judged by arithmetic.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Limits {
    pub(crate) retention: Option<Duration>,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) is_compacted: bool,
    pub(crate) offsets_retention: Duration,
    pub(crate) message_bytes: u64,
    pub(crate) segment_bytes: u64,
    pub(crate) request_bytes: u64,
    /// The transaction log's replication factor and minimum ISR.
    pub(crate) transaction_log: [u64; 2],
}

pub(super) fn resolve(input: &Input) -> Result<(Brokers, Limits)> {
    let mut server = input.given.all(Scope::Server);
    if input.vendor == Vendor::Kafka {
        for (name, text) in input.kafka_version.unwrap_or(Version::LATEST).broker_defaults() {
            server.entry(name.to_owned()).or_insert_with(|| text.to_owned());
        }
    }
    let value = |name| broker_value(&server, name).unwrap_or_default();
    let number = |name| value(name).parse::<u64>().unwrap_or(0);
    let config = TopicConfig::under(&server, &input.given.all(Scope::Topic));
    let mut brokers = Brokers {
        topic: topic(input, &server, &config)?,
        offsets: offsets(input, &server)?,
        has_racks: input.has_racks,
        election_rules: input.election_rules,
        session: Duration::from_millis(number("broker.session.timeout.ms")),
        replica_lag: Duration::from_millis(number("replica.lag.time.max.ms")),
        controlled_shutdown: value("controlled.shutdown.enable") == "true",
    };
    if input.vendor == Vendor::Kafka {
        // Kafka looks at flush.ms only this often, which by default is never.
        let check = Duration::from_millis(number("log.flush.scheduler.interval.ms"));
        for Storage { flush_interval, .. } in [&mut brokers.topic, &mut brokers.offsets] {
            let interval = flush_interval.map(|interval| interval.max(check));
            *flush_interval = interval.filter(|it| it.as_millis() < i64::MAX as u128);
        }
    }
    let limits = Limits {
        retention: config.retention_ms.map(|ms| Duration::from_millis(ms as u64)),
        retention_bytes: config.retention_bytes,
        is_compacted: config.compaction.is_some(),
        offsets_retention: Duration::from_mins(number("offsets.retention.minutes")),
        message_bytes: config.batch.max_message_bytes as u64,
        segment_bytes: config.segment_bytes,
        request_bytes: number("socket.request.max.bytes"),
        transaction_log: [
            "transaction.state.log.replication.factor",
            "transaction.state.log.min.isr",
        ]
        .map(number),
    };
    Ok((brokers, limits))
}

fn topic(input: &Input, server: &Overrides, config: &TopicConfig) -> Result<Storage> {
    let Input { given, observed, .. } = input;
    let own = (Scope::Topic, "replication.factor");
    let parse = |text: &str| text.parse::<i16>().ok().filter(|it| *it > 0 || *it == -1);
    let asked = given.parse(own, "a whole number from 1 up, or -1 for the default", parse)?;
    let (factor, source) = match asked.and_then(|factor| usize::try_from(factor).ok()) {
        Some(factor) => (Some(factor), own),
        None => (
            factor(server, "default.replication.factor"),
            (Scope::Server, "default.replication.factor"),
        ),
    };
    let replicas =
        place(input, factor, source, observed.as_ref().and_then(|it| it.topic.as_ref()))?;
    let is_given = |scope: &Scope| given.get(*scope, "min.insync.replicas").is_some();
    let scope = [Scope::Topic, Scope::Server].into_iter().find(is_given);
    if let Some(scope) = scope.filter(|_| observed.is_none()) {
        ensure!(
            config.min_insync_replicas as usize <= replicas.total(),
            "{} asks for more replicas than the {} that the topic has; lower it, or raise {}.{}",
            given.cite(scope, "min.insync.replicas"),
            replicas.total(),
            source.0,
            source.1,
        );
    }
    Ok(Storage::new(replicas, config))
}

/// Ottla syncs its internal topics whatever the brokers' default is, and gives them as many replicas
/// as there is room for.
fn offsets(input: &Input, server: &Overrides) -> Result<Storage> {
    const FACTOR: &str = "offsets.topic.replication.factor";
    let observed = input.observed.clone().unwrap_or_default();
    let (mut settings, mut factor) = (observed.offsets_settings, factor(server, FACTOR));
    if input.vendor == Vendor::Ottla {
        settings.entry("flush.messages".to_owned()).or_insert_with(|| "1".to_owned());
    }
    if input.vendor == Vendor::Ottla || input.observed.is_some() {
        factor.take_if(|factor| *factor > input.brokers.total());
    }
    let replicas = place(input, factor, (Scope::Server, FACTOR), observed.offsets.as_ref())?;
    Ok(Storage::new(replicas, &TopicConfig::under(server, &settings)))
}

/// `None` is automatic.
fn factor(server: &Overrides, name: &str) -> Option<usize> {
    server.get(name)?.parse().ok()
}

fn place(
    Input { brokers, given, .. }: &Input,
    factor: Option<usize>,
    (scope, name): (Scope, &'static str),
    observed: Option<&Spread>,
) -> Result<Spread> {
    let (factor, setting) = (factor.unwrap_or(brokers.total().min(3)), given.cite(scope, name));
    ensure!(
        factor <= brokers.total(),
        "{setting} takes {factor} brokers, and the cluster has {}; lower it, or add brokers",
        brokers.total()
    );
    ensure!(factor <= MAX_REPLICAS, "{setting}: at most {MAX_REPLICAS} replicas are simulated");
    Ok(observed.filter(|it| it.total() == factor).cloned().unwrap_or_else(|| brokers.place(factor)))
}

impl Storage {
    fn new(replicas: Spread, config: &TopicConfig) -> Storage {
        Storage {
            min_isr: replicas.total().min(config.min_insync_replicas as usize),
            replicas,
            elects_uncleanly: config.unclean_election,
            flush_messages: config.flush_messages,
            flush_interval: config.flush_interval,
        }
    }
}
