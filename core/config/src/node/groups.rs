//! The settings of the group coordinator.

use std::ops::RangeInclusive;
use std::time::Duration;

use ottla_wire::{ApiError, ErrorCode};

use super::ConfigError;
use super::given::Given;
use crate::Overrides;
use crate::layers::{Layers, Own};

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
    pub max_size: usize,
    node: Overrides,
}

/// The times of one consumer group.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub assignment_interval: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
}

/// How a coordinator's topic is created.
#[derive(Clone, Debug)]
pub struct InternalTopic {
    pub partitions: i32,
    /// None is automatic: the size of the cluster, at most 3.
    pub replication_factor: Option<i16>,
    pub settings: Overrides,
}

const TIMES: [&str; 3] = [
    "consumer.assignment.interval.ms",
    "consumer.heartbeat.interval.ms",
    "consumer.session.timeout.ms",
];

const ASSIGNORS: [(&str, &str); 2] = [("uniform", "UniformAssignor"), ("range", "RangeAssignor")];

impl GroupsConfig {
    pub(super) fn read(given: &Given) -> Result<GroupsConfig, ConfigError> {
        let layers = given.layers();
        let millis = |name| Duration::from_millis(layers.optional_number(name).unwrap_or(0));
        let policy = layers.text("group.consumer.migration.policy").unwrap_or_default();
        let allows = |way| [way, "bidirectional"].iter().any(|it| policy.eq_ignore_ascii_case(it));
        let consumer = ConsumerGroups {
            assignors: assignors(given)?,
            max_size: layers.number("group.consumer.max.size"),
            node: given.values.clone(),
        };
        if millis("group.consumer.heartbeat.interval.ms")
            >= millis("group.consumer.session.timeout.ms")
        {
            let flaw = "must be below group.consumer.session.timeout.ms";
            return Err(given.error("group.consumer.heartbeat.interval.ms", flaw.to_owned()));
        }
        let settings = [
            ("compression.type", "producer".to_owned()),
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

impl ConsumerGroups {
    /// By what was set live for the group, for this broker and for all brokers.
    pub fn pace(&self, group: &Overrides, broker: &Overrides, cluster: &Overrides) -> Pace {
        let layers = Layers { own: Some(Own::Group(group)), broker, cluster, node: &self.node };
        let [assignment_interval, heartbeat_interval, session_timeout] =
            TIMES.map(|name| Duration::from_millis(layers.number(name)));
        Pace { assignment_interval, heartbeat_interval, session_timeout }
    }

    /// Whether a group's overrides keep within this node's limits.
    pub fn check(&self, group: &Overrides) -> Result<(), ApiError> {
        let node = Layers { node: &self.node, ..Layers::DEFAULTS };
        let own = Layers { own: Some(Own::Group(group)), ..node };
        let refuse = |message| Err(ApiError::new(ErrorCode::InvalidConfig, message));
        for name in TIMES.into_iter().filter(|name| group.contains_key(*name)) {
            let [least, most] = ["min", "max"]
                .map(|end| name.replace("consumer.", &format!("group.consumer.{end}.")));
            let (from, to): (i64, i64) = (node.number(&least), node.number(&most));
            if !(from..=to).contains(&own.number(name)) {
                return refuse(format!("{name} must be from {from} ({least}) to {to} ({most})"));
            }
        }
        let [_, heartbeat, session] = TIMES;
        if own.number::<i64>(heartbeat) >= own.number(session) {
            return refuse(format!("{heartbeat} must be below {session}"));
        }
        Ok(())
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
