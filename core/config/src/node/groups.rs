//! The settings of the group coordinator.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::ConfigError;
use super::given::Given;
use crate::Overrides;

#[derive(Clone, Debug)]
pub struct GroupsConfig {
    pub classic: ClassicGroups,
    pub consumer: ConsumerGroups,
    /// Whether a classic group with members may become a consumer group.
    pub upgrades: bool,
    /// Whether a consumer group becomes classic once all its members are.
    pub downgrades: bool,
    pub max_metadata_bytes: usize,
    pub commit_timeout: Duration,
    pub retention: Duration,
    pub retention_check_interval: Duration,
    pub topic: InternalTopic,
}

#[derive(Clone, Debug)]
pub struct ClassicGroups {
    pub initial_delay: Duration,
    /// Those that a member may ask for.
    pub session_timeouts: RangeInclusive<Duration>,
    pub max_size: usize,
}

#[derive(Clone, Debug)]
pub struct ConsumerGroups {
    /// At least one. The first is the default.
    pub assignors: Vec<String>,
    pub assignment_interval: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub max_size: usize,
}

/// How a coordinator's topic is created.
#[derive(Clone, Debug)]
pub struct InternalTopic {
    pub partitions: i32,
    /// None is automatic: the size of the cluster, at most 3.
    pub replication_factor: Option<i16>,
    pub settings: Overrides,
}

const ASSIGNORS: [(&str, &str); 2] = [("uniform", "UniformAssignor"), ("range", "RangeAssignor")];

impl GroupsConfig {
    pub(super) fn read(given: &Given) -> Result<GroupsConfig, ConfigError> {
        let layers = given.layers();
        let millis = |name| Duration::from_millis(layers.optional_number(name).unwrap_or(0));
        let policy = layers.text("group.consumer.migration.policy").unwrap_or_default();
        let allows = |way| [way, "bidirectional"].iter().any(|it| policy.eq_ignore_ascii_case(it));
        let consumer = ConsumerGroups {
            assignors: assignors(given)?,
            assignment_interval: millis("group.consumer.assignment.interval.ms"),
            heartbeat_interval: millis("group.consumer.heartbeat.interval.ms"),
            session_timeout: millis("group.consumer.session.timeout.ms"),
            max_size: layers.number("group.consumer.max.size"),
        };
        if consumer.heartbeat_interval >= consumer.session_timeout {
            let flaw = "must be below group.consumer.session.timeout.ms";
            return Err(given.error("group.consumer.heartbeat.interval.ms", flaw.to_owned()));
        }
        let settings = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("flush.messages", "1".to_owned()),
            ("segment.bytes", layers.text("offsets.topic.segment.bytes").unwrap_or_default()),
        ];
        Ok(GroupsConfig {
            classic: ClassicGroups {
                initial_delay: millis("group.initial.rebalance.delay.ms"),
                session_timeouts: millis("group.min.session.timeout.ms")
                    ..=millis("group.max.session.timeout.ms"),
                max_size: layers.number("group.max.size"),
            },
            consumer,
            upgrades: allows("upgrade"),
            downgrades: allows("downgrade"),
            max_metadata_bytes: layers
                .optional_number("offset.metadata.max.bytes")
                .map_or(0, |bytes: usize| bytes.min(i16::MAX as usize)),
            commit_timeout: millis("offsets.commit.timeout.ms"),
            retention: Duration::from_mins(layers.number("offsets.retention.minutes")),
            retention_check_interval: millis("offsets.retention.check.interval.ms"),
            topic: InternalTopic {
                partitions: layers.number("offsets.topic.num.partitions"),
                replication_factor: given
                    .has("offsets.topic.replication.factor")
                    .then(|| layers.number("offsets.topic.replication.factor")),
                settings: settings.map(|(name, value)| (name.to_owned(), value)).into(),
            },
        })
    }
}

/// Kafka's files may name them by their classes.
fn assignors(given: &Given) -> Result<Vec<String>, ConfigError> {
    const KEY: &str = "group.consumer.assignors";
    let known = |word: &String| {
        let class = word.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
        let found = ASSIGNORS.iter().find(|it| it.0 == word || Some(it.1) == class);
        found.map(|(name, _)| (*name).to_owned())
    };
    let names: Option<Vec<_>> = given.layers().list(KEY).iter().map(known).collect();
    let flaw = || {
        given.error(
            KEY,
            "must list uniform, range or both; Ottla cannot load Java classes".to_owned(),
        )
    };
    names.filter(|names| !names.is_empty()).ok_or_else(flaw)
}
