//! Reading a node's file and command line.

use std::path::PathBuf;
use std::time::Duration;

use ottla_config::{Founding, Host, NodeConfig};
use ottla_wire::BrokerId;

use crate::{assert_says, broker, error, host, load, node, warnings};

const KAFKAS_FILE: &str = include_str!("server.properties");

#[test]
fn with_no_settings_a_node_serves_loopback_and_warns_of_nothing() {
    let (config, warnings) = NodeConfig::load(None, &[], &host()).unwrap();
    assert_eq!(config.node_id, BrokerId(1));
    assert_eq!((config.listeners[0].host.as_str(), config.listeners[0].port), ("127.0.0.1", 9092));
    assert_eq!(config.log_dirs, [PathBuf::from("./ottla-data")]);
    assert_eq!(config.connection_idle, Some(Duration::from_secs(600)));
    assert_eq!(config.cluster.founding, Founding::Alone);
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn shards_and_memory_follow_the_machine_unless_they_are_set() {
    let on = |cores, memory_bytes, overrides: &[String]| {
        let host = Host { cores, memory_bytes, ..host() };
        let (config, _) = NodeConfig::load(None, overrides, &host).unwrap();
        (config.shards, config.memory_bytes >> 20)
    };
    assert_eq!(on(1, 16 << 30, &[]), (1, 128));
    assert_eq!(on(8, 16 << 30, &[]), (4, 512));
    assert_eq!(on(8, 256 << 20, &[]), (4, 64));
    assert_eq!(on(192, u64::MAX, &[]), (32, 4096));
    assert_eq!(on(2, 16 << 30, &["num.shards=3".into()]), (3, 384));
    assert_eq!(on(2, 16 << 30, &["memory.budget.bytes=1048576".into()]), (1, 1));
}

#[test]
fn kafkas_own_file_loads_as_it_is() {
    let (config, warnings) = load(KAFKAS_FILE, &[]).unwrap();
    let [listener, controller] = &config.listeners[..] else { panic!("{:?}", config.listeners) };
    assert!(controller.is_controller && !listener.is_controller);
    assert_eq!((listener.host.as_str(), listener.advertised_host.as_str()), ("", "localhost"));
    assert_eq!(config.cluster.founding, Founding::Alone);
    let log = warnings.join("\n");
    assert_eq!(log.matches("num.io.threads").count(), 1, "{log}");
    assert_says(&log, &["server.properties:17: log.dirs weakens the promise of no loss"]);
    assert!(!log.contains("not a broker setting"), "{log}");
}

#[test]
fn how_a_file_was_saved_makes_no_difference() {
    let expected = format!("{:?}", node(KAFKAS_FILE));
    for variant in [
        KAFKAS_FILE.replace('\n', "\r\n"),
        KAFKAS_FILE.replace('\n', " \t\n"),
        KAFKAS_FILE.replace('=', " = "),
        format!("\u{feff}{}", KAFKAS_FILE.split_once('\n').unwrap().1),
        format!("# Copied from C:\\users\\zoë\n{KAFKAS_FILE}"),
        format!("{}\\", KAFKAS_FILE.trim_end()),
    ] {
        assert_eq!(format!("{:?}", node(&variant)), expected, "{variant}");
    }
}

#[test]
fn a_file_is_utf8_and_other_bytes_matter_only_outside_comments() {
    assert_eq!(node("log.dirs=/données").log_dirs, [PathBuf::from("/données")]);
    assert_eq!(node(b"# caf\xe9\nnode.id=4").node_id, BrokerId(4));
    assert_says(&error(b"\nlog.dirs=/donn\xe9es"), &["server.properties:2", "UTF-8"]);
    assert_says(&error("log.dirs=C:\\users"), &["server.properties:1", "backslash"]);
}

#[test]
fn an_override_beats_the_file_and_a_later_line_beats_an_earlier() {
    let (config, warnings) =
        load("node.id=2\nnode.id=3\nnum.shards=no", &["num.shards=2"]).unwrap();
    assert_eq!((config.node_id, config.shards), (BrokerId(3), 2));
    assert_says(&warnings[0], &["server.properties:2", "node.id", "server.properties:1"]);
}

#[test]
fn a_bad_value_names_the_file_the_key_and_what_is_allowed() {
    assert_eq!(
        error("node.id=1\nnum.partitions=many"),
        "server.properties:2: num.partitions cannot be \"many\": \
         it takes a whole number from 1 to 2147483647"
    );
    assert_says(&error("compression.type=GZIP"), &["\"GZIP\"", "gzip, producer"]);
    assert_says(&error("delete.topic.enable=yes"), &["true or false"]);
    assert_says(&error("log.segment.bytes=1GB"), &["from 1048576"]);
    assert_says(&error("log.retention.hours=0"), &["-1 for no limit"]);
    assert_says(&error("log.dirs="), &["log.dirs", "one or more"]);
    assert_says(&error("log.dirs=/a,/a/"), &["twice"]);
    assert_says(&error("log.dirs=d,./d"), &["twice"]);
    assert_says(&error("num.io.threads=0"), &["num.io.threads"]);
    assert_says(
        &load("", &["port=99999"]).unwrap_err().to_string(),
        &["--override: port", "65535"],
    );
    assert_says(&load("", &["port"]).unwrap_err().to_string(), &["key=value"]);
}

#[test]
fn a_near_miss_stops_the_start_and_names_the_setting() {
    for (key, meant) in [
        ("log.retention.hour", "log.retention.hours"),
        ("auto.create.topic.enable", "auto.create.topics.enable"),
        ("listener", "listeners"),
        ("Log.Dirs", "log.dirs"),
        ("num_partitions", "num.partitions"),
        ("KAFKA_NODE_ID", "node.id"),
        ("log.retention.days", "log.retention.hours"),
        ("log.retention", "log.retention.hours"),
        ("KAFKA_CFG_LOG_RETENTION_HOURS", "log.retention.hours"),
        ("retention.ms", "log.retention.ms"),
        ("authoriser.class.name", "authorizer.class.name"),
    ] {
        assert_says(&error(format!("{key}=1")), &[key, &format!("did you mean {meant}?")]);
    }
}

#[test]
fn an_unknown_key_gets_a_warning_that_does_not_show_its_value() {
    for key in [
        "confluent.support.metrics.enable",
        "rsm.config.storage.password",
        "kafka.csv.metrics.dir",
        "listener.name.internal.my.plugin",
        "group.id",
        "host",
    ] {
        let expected =
            format!("server.properties:1: {key:?} is not a broker setting, and is ignored");
        assert_eq!(warnings(&format!("{key}=hunter2")), [expected]);
    }
}

#[test]
fn unused_settings_are_each_named_once() {
    let keys = [
        "num.network.threads",
        "zookeeper.connect",
        "zookeeper.session.timeout.ms",
        "replica.lag.max.messages",
        "listener.name.internal.max.connections",
    ];
    let log = warnings(&keys.map(|key| format!("{key}=3\n")).concat()).join("\n");
    for key in keys {
        assert_eq!(log.matches(key).count(), 1, "{log}");
    }
    assert!(log.lines().all(|line| line.contains("unused")), "{log}");
}

#[test]
fn security_that_cannot_be_honoured_stops_the_start_and_no_secret_is_shown() {
    for key in [
        "authorizer.class.name",
        "ssl.keystore.password",
        "ssl.client.auth",
        "security.protocol",
        "sasl.enabled.mechanisms",
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config",
    ] {
        let message = error(format!("{key}=hunter2"));
        assert_says(&message, &[key, "cannot be honoured"]);
        assert!(!message.contains("hunter2"), "{message}");
    }
    let loaded = load("zookeeper.ssl.keystore.password=hunter2", &[]).unwrap();
    assert!(!format!("{loaded:?}").contains("hunter2"));
}

#[test]
fn a_refused_setting_may_be_given_its_default() {
    let file =
        "authorizer.class.name=\nssl.client.auth=none\nremote.log.storage.system.enable=FALSE";
    assert!(warnings(file).iter().all(|line| line.contains("unused")));
}

#[test]
fn older_names_work_and_yield_to_newer_ones() {
    let config = node("broker.id=0\nlog.dir=/a");
    assert_eq!((config.node_id, config.log_dirs), (BrokerId(0), vec![PathBuf::from("/a")]));
    assert_eq!(node("broker.id=-1\nnode.id=5").node_id, BrokerId(5));
    assert_says(&error("broker.id=2\nnode.id=3"), &["broker.id is 2", "node.id is 3"]);

    let (config, warnings) = load("log.dir=/a\nlog.dirs=/b, /c", &[]).unwrap();
    assert_eq!(config.log_dirs, ["/b", "/c"].map(PathBuf::from));
    assert_eq!(warnings, ["server.properties:1: log.dir is unused, because log.dirs is set"]);
}

#[test]
fn values_that_weaken_the_promise_of_no_loss_are_warned_of() {
    for line in [
        "log.flush.interval.messages=10000",
        "min.insync.replicas=1",
        "unclean.leader.election.enable=true",
        "default.replication.factor=1",
        "log.dir=/tmp/kafka-logs",
        "metadata.log.dir=/dev/shm/metadata",
    ] {
        assert_says(&warnings(line).concat(), &[line.split_once('=').unwrap().0, "weakens"]);
    }
    assert_eq!(warnings("log.dirs=/tmpest\nlog.flush.interval.messages=1"), [""; 0]);
}

#[test]
fn a_directory_that_was_written_for_a_shell_is_warned_of() {
    for path in ["\"/data\"", "~/data", "${HOME}/data", "/data # the fast disk"] {
        assert_says(&warnings(&format!("log.dirs={path}")).concat(), &["part of the name"]);
    }
}

#[test]
fn a_directory_that_was_written_for_windows_is_warned_of() {
    assert_says(&warnings(r"log.dirs=C:\kafka\data").concat(), &["C:kafkadata", "Windows"]);
}

#[test]
fn a_broker_takes_its_settings_from_the_file() {
    let config =
        broker("num.partitions=6\nauto.create.topics.enable=False\ndefault.replication.factor=3");
    assert_eq!((config.num_partitions, config.default_replication_factor), (6, Some(3)));
    assert!(!config.auto_create_topics && config.delete_topics);
    assert_eq!(broker("").default_replication_factor, None);
}

#[test]
fn a_users_text_cannot_start_a_new_line_in_the_log() {
    let log = warnings("bad\\nkey=1\nzookeeper.a\\u001b[2J=1\nlog.dirs=/tmp/a\\nb").concat();
    assert!(!(log + &error("num.partitions=1\\n2")).contains(char::is_control));
}
