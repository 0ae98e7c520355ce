//! Reading and changing the settings of topics, groups and brokers.

use anyhow::Result;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest,
};

use crate::requests::{
    APPEND, BROKER, Change, DELETE, GROUP, SET, SUBTRACT, TOPIC, alter_incrementally,
    describe_configs, message, text,
};
use crate::session::Session;

super::cases![
    DescribeConfigs: topic_settings,
    DescribeConfigs: broker_settings,
    DescribeConfigs: odd_resources,
    AlterConfigs: replacing_settings,
    IncrementalAlterConfigs: operations,
    IncrementalAlterConfigs since 1: values,
    IncrementalAlterConfigs: changing_brokers,
    IncrementalAlterConfigs: changing_odd_resources,
    DescribeConfigs: group_settings,
    ListConfigResources: listing_resources,
];

fn in_full(s: &Session, request: DescribeConfigsRequest) -> DescribeConfigsRequest {
    request.with_include_synonyms(true).with_include_documentation(s.version >= 3)
}

/// Records some settings with their synonyms.
fn show(s: &mut Session, step: &str, resource_type: i8, name: &str, keys: &[&str]) -> Result<()> {
    s.ask(
        &format!("after {step}"),
        &describe_configs(resource_type, name, Some(keys)).with_include_synonyms(true),
    )
}

fn topic_settings(s: &mut Session) -> Result<()> {
    let topic =
        s.create("topic", 1, &[("cleanup.policy", "compact"), ("retention.ms", "604800000")])?;
    s.ask("all", &describe_configs(TOPIC, &topic.name, None))?;
    s.ask("all, in full", &in_full(s, describe_configs(TOPIC, &topic.name, None)))?;
    s.ask("an empty list of keys", &describe_configs(TOPIC, &topic.name, Some(&[])))?;
    s.ask(
        "some keys",
        &describe_configs(
            TOPIC,
            &topic.name,
            Some(&["segment.ms", "no.such.setting", "segment.ms"]),
        ),
    )
}

fn group_settings(s: &mut Session) -> Result<()> {
    let group = s.absent("group").name;
    s.ask("all, in full", &in_full(s, describe_configs(GROUP, &group, None)))?;
    s.ask("no name", &describe_configs(GROUP, "", None))?;
    let (session, heartbeat) = ("consumer.session.timeout.ms", "consumer.heartbeat.interval.ms");
    for (step, change) in [
        ("setting", (session, SET, Some("50000"))),
        ("below the limit", (session, SET, Some("44999"))),
        ("above the limit", (heartbeat, SET, Some("15001"))),
        ("a bad value", (heartbeat, SET, Some("soon"))),
        ("an unknown key", ("no.such.setting", SET, Some("1"))),
        ("deleting", (session, DELETE, None)),
    ] {
        s.ask(step, &alter_incrementally(GROUP, &group, &[change]))?;
        show(s, step, GROUP, &group, &[session, heartbeat])?;
    }
    Ok(())
}

fn listing_resources(s: &mut Session) -> Result<()> {
    let name = s.create("one", 1, &[])?.name;
    s.arrange(&alter_incrementally(
        GROUP,
        &name,
        &[("share.isolation.level", SET, Some("read_committed"))],
    ))?;
    let all: &[&[i8]] = &[&[], &[TOPIC], &[BROKER, GROUP], &[16], &[TOPIC, 99]];
    for types in &all[..if s.version == 0 { 1 } else { all.len() }] {
        let request = message!(ListConfigResourcesRequest { resource_types: types.to_vec() });
        s.ask_for(&format!("types {types:?}"), &request, |mut reply| {
            reply
                .config_resources
                .retain(|it| *it.resource_name == name || it.resource_type == BROKER);
            reply
        })?;
    }
    Ok(())
}

/// The settings with which one of the two brokers was started.
const GIVEN_AT_START: [&str; 10] = [
    "broker.id",
    "controller.listener.names",
    "controller.quorum.voters",
    "listeners",
    "log.dirs",
    "node.id",
    "offsets.topic.replication.factor",
    "process.roles",
    "transaction.state.log.min.isr",
    "transaction.state.log.replication.factor",
];

fn broker_settings(s: &mut Session) -> Result<()> {
    s.ask_for("all, in full", &in_full(s, describe_configs(BROKER, "1", None)), |mut reply| {
        for config in reply.results.iter_mut().flat_map(|result| &mut result.configs) {
            if GIVEN_AT_START.contains(&config.name.as_str()) {
                (config.value, config.config_source, config.synonyms) = (None, 0, Vec::new());
            }
        }
        reply
    })?;
    s.ask(
        "some keys",
        &describe_configs(
            BROKER,
            "1",
            Some(&["num.partitions", "ssl.key.password", "retention.ms"]),
        ),
    )?;
    s.ask("the cluster's defaults", &in_full(s, describe_configs(BROKER, "", None)))
}

/// Resources that are neither an existing topic nor this broker.
fn strangers(s: &Session) -> Vec<(i8, String)> {
    let absent = s.absent("absent").name;
    let resources = [
        (TOPIC, &*absent),
        (TOPIC, "a b"),
        (TOPIC, ""),
        (BROKER, "2"),
        (BROKER, "-1"),
        (BROKER, "one"),
        (0, "x"),
        (99, "x"),
    ];
    resources.map(|(resource_type, name)| (resource_type, name.to_owned())).into()
}

fn odd_resources(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    let good = describe_configs(TOPIC, &topic.name, Some(&["segment.ms"]));
    for (number, (resource_type, name)) in strangers(s).into_iter().enumerate() {
        let mut request = describe_configs(resource_type, &name, None);
        request.resources.extend(good.resources.clone());
        s.ask(&format!("stranger {number}"), &request)?;
    }
    s.ask(
        "a topic twice",
        &message!(DescribeConfigsRequest { resources: [&good.resources[..]; 2].concat() }),
    )?;
    s.ask("no resources", &DescribeConfigsRequest::default())
}

fn replace(
    resource_type: i8,
    name: &str,
    settings: &[(&str, Option<&str>)],
) -> AlterConfigsRequest {
    let configs = settings.iter().map(|(name, value)| {
        message!(AlterableConfig { name: text(name), value: value.map(text) })
    });
    let resource = message!(AlterConfigsResource {
        resource_type,
        resource_name: text(name),
        configs: configs.collect()
    });
    message!(AlterConfigsRequest { resources: vec![resource] })
}

/// No request here names a resource twice: Kafka 4.4 never answers one that does.
fn replacing_settings(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[("retention.ms", "7000000")])?.name;
    let one = replace(TOPIC, &topic, &[("segment.ms", Some("8000000"))]);
    for (step, request) in [
        ("validating", one.clone().with_validate_only(true)),
        ("replacing", one),
        (
            "a bad value",
            replace(TOPIC, &topic, &[("retention.ms", Some("1")), ("segment.ms", Some("soon"))]),
        ),
        ("an unknown key", replace(TOPIC, &topic, &[("no.such.setting", Some("1"))])),
        (
            "a key twice",
            replace(TOPIC, &topic, &[("segment.ms", Some("1")), ("segment.ms", Some("2"))]),
        ),
        ("a null value", replace(TOPIC, &topic, &[("segment.ms", None)])),
        ("no settings", replace(TOPIC, &topic, &[])),
        ("the broker", replace(BROKER, "1", &[("log.roll.ms", Some("9000000"))])),
        ("a setting that needs a restart", replace(BROKER, "1", &[("node.id", Some("2"))])),
        ("the broker, with no settings", replace(BROKER, "1", &[])),
        ("no resources", AlterConfigsRequest::default()),
    ] {
        s.ask(step, &request)?;
        show(s, step, TOPIC, &topic, &["retention.ms", "segment.ms"])?;
    }
    for (number, (resource_type, name)) in strangers(s).into_iter().enumerate() {
        s.ask(&format!("stranger {number}"), &replace(resource_type, &name, &[]))?;
    }
    Ok(())
}

fn operations(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?.name;
    let (policy, retention) = ("cleanup.policy", "retention.ms");
    s.ask(
        "validating",
        &alter_incrementally(TOPIC, &topic, &[(policy, SET, Some("compact"))])
            .with_validate_only(true),
    )?;
    let steps: [(&str, &[Change]); 17] = [
        ("no changes", &[]),
        ("setting", &[(retention, SET, Some("7000000"))]),
        ("appending to a default", &[(policy, APPEND, Some("compact"))]),
        ("appending what is there", &[(policy, APPEND, Some("delete,compact"))]),
        ("subtracting", &[(policy, SUBTRACT, Some("delete"))]),
        ("subtracting what is not there", &[(policy, SUBTRACT, Some("delete"))]),
        ("appending a bad item", &[(policy, APPEND, Some("shred"))]),
        ("subtracting the last item", &[(policy, SUBTRACT, Some("compact"))]),
        ("appending to a number", &[(retention, APPEND, Some("1"))]),
        ("one good and one bad", &[(policy, DELETE, None), (retention, SET, Some("soon"))]),
        ("a key twice", &[(retention, SET, Some("1")), (retention, DELETE, None)]),
        ("setting to null", &[(retention, SET, None)]),
        ("an unknown operation", &[(retention, 9, Some("1"))]),
        ("setting an unknown key", &[("no.such.setting", SET, Some("1"))]),
        ("deleting an unknown key", &[("no.such.setting", DELETE, None)]),
        ("deleting", &[(retention, DELETE, Some("ignored")), (policy, DELETE, None)]),
        ("deleting again", &[(retention, DELETE, None)]),
    ];
    for (step, changes) in steps {
        s.ask(step, &alter_incrementally(TOPIC, &topic, changes))?;
        show(s, step, TOPIC, &topic, &[policy, retention])?;
    }
    Ok(())
}

fn values(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?.name;
    let trials: [(&str, &[&str]); 14] = [
        ("retention.ms", &["-1", "-2", " 7000000 ", "+7000000", "1.0", "", "9223372036854775808"]),
        ("segment.bytes", &["1048575", "1048576", "2147483648"]),
        ("segment.ms", &["0", "1"]),
        ("max.message.bytes", &["-1", "0"]),
        ("flush.messages", &["0", "1"]),
        ("min.insync.replicas", &["0", "3"]),
        ("min.cleanable.dirty.ratio", &["1", "0.25", "1e-1", "1.5"]),
        ("preallocate", &["TRUE", "yes"]),
        ("cleanup.policy", &["compact , delete", "delete,delete", "Compact", ""]),
        ("compression.type", &["zstd", "none", "GZIP"]),
        ("compression.gzip.level", &["-1", "0", "10"]),
        ("message.timestamp.type", &["LogAppendTime", "createtime"]),
        ("leader.replication.throttled.replicas", &["*", "0:1,1:1", "0"]),
        ("remote.storage.enable", &["false", "true"]),
    ];
    for (key, value) in
        trials.iter().flat_map(|(key, values)| values.iter().map(move |value| (*key, *value)))
    {
        let step = format!("{key}={value}");
        s.ask(&step, &alter_incrementally(TOPIC, &topic, &[(key, SET, Some(value))]))?;
        s.ask(&format!("after {step}"), &describe_configs(TOPIC, &topic, Some(&[key])))?;
    }
    let lags =
        [("min.compaction.lag.ms", SET, Some("9")), ("max.compaction.lag.ms", SET, Some("8"))];
    s.ask("settings that contradict each other", &alter_incrementally(TOPIC, &topic, &lags))
}

fn changing_brokers(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?.name;
    let key = "log.retention.ms";
    for (step, broker, change) in [
        ("setting for the cluster", "", (key, SET, Some("7000000"))),
        ("setting for the broker", "1", (key, SET, Some("8000000"))),
        ("a bad value", "1", (key, SET, Some("soon"))),
        ("a bad value for the cluster", "", (key, SET, Some("soon"))),
        ("a setting that needs a restart", "1", ("log.retention.hours", SET, Some("1"))),
        ("the same for the cluster", "", ("log.retention.hours", SET, Some("1"))),
        ("deleting for the cluster", "", (key, DELETE, None)),
        ("deleting for the broker", "1", (key, DELETE, None)),
    ] {
        s.ask(step, &alter_incrementally(BROKER, broker, &[change]))?;
        show(s, step, BROKER, "1", &[key])?;
        show(s, step, BROKER, "", &[key])?;
        show(s, step, TOPIC, &topic, &["retention.ms"])?;
    }
    let unknown = alter_incrementally(BROKER, "1", &[("no.such.setting", SET, Some("1"))]);
    s.ask("an unknown key", &unknown.with_validate_only(true))
}

fn changing_odd_resources(s: &mut Session) -> Result<()> {
    let topic = s.create("topic", 1, &[])?;
    let good = alter_incrementally(TOPIC, &topic.name, &[("segment.ms", SET, Some("7000000"))]);
    for (number, (resource_type, name)) in strangers(s).into_iter().enumerate() {
        let key = if resource_type == BROKER { "log.roll.ms" } else { "segment.ms" };
        let mut request = alter_incrementally(resource_type, &name, &[(key, SET, Some("7000000"))]);
        request.resources.extend(good.resources.clone());
        s.ask(&format!("stranger {number}"), &request)?;
    }
    s.ask(
        "a topic twice",
        &message!(IncrementalAlterConfigsRequest { resources: [&good.resources[..]; 2].concat() }),
    )?;
    s.ask("no resources", &IncrementalAlterConfigsRequest::default())
}
