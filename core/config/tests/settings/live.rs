//! Altering and describing settings on a running node.

use ottla_config::{Alteration, BrokerConfig, Description, Edit, Kind, Overrides, Scope, Source};
use ottla_wire::{ApiError, ErrorCode};

use crate::{assert_says, broker, node, overrides};

fn edit(
    scope: Scope,
    current: &[(&str, &str)],
    key: &str,
    edit: Edit,
) -> Result<Overrides, ApiError> {
    let alteration = Alteration { replaces_all: false, edits: [(key.to_owned(), edit)].into() };
    alteration.apply(scope, &overrides(current))
}

fn set(scope: Scope, key: &str, text: &str) -> Result<Overrides, ApiError> {
    edit(scope, &[], key, Edit::Set(text.to_owned()))
}

#[track_caller]
fn find(descriptions: Vec<Description>, name: &str) -> Description {
    descriptions.into_iter().find(|description| description.name == name).expect(name)
}

#[test]
fn an_edit_keeps_the_other_overrides_and_a_replacement_drops_them() {
    let current = overrides(&[("retention.ms", "1"), ("segment.ms", "2")]);
    let edits = [("flush.ms", Edit::Set("3".into())), ("segment.ms", Edit::Delete)];
    let edits = edits.map(|(key, edit)| (key.to_owned(), edit)).into();
    let mut alteration = Alteration { replaces_all: false, edits };
    let edited = overrides(&[("retention.ms", "1"), ("flush.ms", "3")]);
    assert_eq!(alteration.apply(Scope::Topic, &current), Ok(edited));
    alteration.replaces_all = true;
    assert_eq!(alteration.apply(Scope::Topic, &current), Ok(overrides(&[("flush.ms", "3")])));
}

#[test]
fn a_list_is_edited_from_its_override_or_else_its_default() {
    let key = "cleanup.policy";
    let policy = |current, change| edit(Scope::Topic, current, key, change).unwrap()[key].clone();
    let both = [(key, "compact, delete")];
    assert_eq!(policy(&[], Edit::Append("compact".into())), "delete,compact");
    assert_eq!(policy(&both, Edit::Append("delete".into())), "compact,delete");
    assert_eq!(policy(&both, Edit::Subtract("delete,other".into())), "compact");
    assert_eq!(policy(&[], Edit::Subtract("delete".into())), "");
    let refusal = edit(Scope::Topic, &[], "retention.ms", Edit::Append("1".into())).unwrap_err();
    assert_says(&refusal.to_string(), &["retention.ms", "not a list"]);
}

#[test]
fn a_topic_refuses_what_it_could_not_run_on() {
    let long = "0:1,".repeat(10_000);
    for (key, text, cause) in [
        ("retention.ms", "-2", "from -1"),
        ("retention.m", "1", "did you mean retention.ms?"),
        ("log.retention.hours", "1", "did you mean retention.ms?"),
        ("colour", "red", "not a topic setting"),
        ("cleanup.policy", "delete,", "any of compact, delete"),
        ("compression.gzip.level", "0", "1 to 9, or -1"),
        ("min.cleanable.dirty.ratio", "NaN", "0 to 1"),
        ("remote.storage.enable", "true", "tiered storage"),
        ("leader.replication.throttled.replicas", "*,1:1", "partition:broker"),
        ("leader.replication.throttled.replicas", &long, "too long"),
    ] {
        let refusal = set(Scope::Topic, key, text).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidConfig);
        assert_says(&refusal.to_string(), &[key, cause]);
    }
    let (current, most) = ([("min.compaction.lag.ms", "5")], Edit::Set("4".into()));
    assert!(edit(Scope::Topic, &current, "max.compaction.lag.ms", most).is_err());
}

#[test]
fn a_broker_refuses_a_change_that_would_not_take_effect() {
    for (scope, key, text, cause) in [
        (Scope::Broker, "num.partitions", "3", "restart"),
        (Scope::Broker, "advertised.listeners", "PLAINTEXT://a:1", "restart"),
        (Scope::Cluster, "listeners", "PLAINTEXT://:1", "name one"),
        (Scope::Broker, "log.retention.m", "1", "did you mean log.retention.ms?"),
        (Scope::Broker, "listener.name.a.log.retention.ms", "1", "one listener"),
        (Scope::Cluster, "log.segment.bytes", "5", "from 1048576"),
        (Scope::Cluster, "ssl.protocol", "TLSv1.3", "name one"),
    ] {
        let refusal = set(scope, key, text).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidRequest);
        assert_says(&refusal.to_string(), &[key, cause]);
    }
    assert!(set(Scope::Cluster, "min.insync.replicas", "3").is_ok());
    assert!(set(Scope::Broker, "min.insync.replicas", "3").is_err());
}

#[test]
fn a_broker_keeps_only_so_much_of_keys_that_it_does_not_know() {
    for scope in [Scope::Broker, Scope::Cluster] {
        assert_says(&set(scope, &"k".repeat(513), "").unwrap_err().to_string(), &["too long"]);
        let add = |kept: Overrides, number: usize| {
            let edits = [(format!("{number:0512}"), Edit::Set(String::new()))].into();
            Alteration { replaces_all: false, edits }.apply(scope, &kept)
        };
        let kept = (0..200).try_fold(Overrides::new(), add).unwrap();
        assert_says(&(200..300).try_fold(kept, add).unwrap_err().to_string(), &["delete some"]);
    }
}

#[test]
fn no_secret_is_kept_or_echoed() {
    let key = "listener.name.a.ssl.key.password";
    assert!(!set(Scope::Broker, key, "hunter2").unwrap_err().to_string().contains("hunter2"));

    let kept = set(Scope::Broker, "my.plugin.token", "hunter2").unwrap();
    assert_eq!(kept, overrides(&[("my.plugin.token", "")]));
    let config = BrokerConfig::resolve(&node(""), &Overrides::new(), &kept);
    let token = find(config.describe_broker(), "my.plugin.token");
    assert_eq!((token.sensitive, token.value, token.kind), (true, None, None));
}

#[test]
fn a_description_lists_each_place_that_has_a_say() {
    let cluster = overrides(&[("message.max.bytes", "2")]);
    let config = BrokerConfig::resolve(&node("message.max.bytes=3"), &cluster, &Overrides::new());
    let own = overrides(&[("max.message.bytes", " +01")]);
    let limit = find(config.describe_topic(&own, 1), "max.message.bytes");
    assert_eq!((limit.value.as_deref(), limit.source), (Some("1"), Source::Topic));
    assert_eq!((limit.kind, limit.read_only), (Some(Kind::Int), false));
    let says = limit.synonyms.iter().map(|say| (&*say.name, say.value.as_deref(), say.source));
    let expected = [
        ("max.message.bytes", Some("1"), Source::Topic),
        ("message.max.bytes", Some("2"), Source::Cluster),
        ("message.max.bytes", Some("3"), Source::Static),
        ("message.max.bytes", Some("1048588"), Source::Default),
    ];
    assert_eq!(says.collect::<Vec<_>>(), expected);
    assert_eq!(config.describe_cluster().len(), 1);
}

#[test]
fn a_topic_is_described_with_the_values_that_it_runs_on() {
    let value = |file, own: &[_], replicas, name| {
        find(broker(file).describe_topic(&overrides(own), replicas), name).value.unwrap()
    };
    assert_eq!(value("log.retention.hours=1", &[], 1, "retention.ms"), "3600000");
    assert_eq!(value("log.retention.hours=-1", &[], 1, "retention.ms"), "-1");
    assert_eq!(value("", &[], 1, "min.insync.replicas"), "1");
    assert_eq!(value("", &[], 3, "min.insync.replicas"), "2");
    let ratio = "min.cleanable.dirty.ratio";
    assert_eq!(value("", &[(ratio, "1")], 1, ratio), "1.0");
    assert_eq!(value("", &[(ratio, "0.0001")], 1, ratio), "1.0E-4");
}

#[test]
fn a_broker_is_described_with_what_its_older_names_and_its_machine_gave() {
    let all = broker("broker.id=7\nport=8").describe_broker();
    let value = |name| find(all.clone(), name).value.unwrap();
    assert_eq!([value("node.id"), value("num.shards")], ["7", "4"]);
    assert_eq!(value("listeners"), "PLAINTEXT://127.0.0.1:8");
    assert!(find(all.clone(), "num.partitions").read_only);
    assert!(all.iter().all(|one| one.name != "port" && one.name != "unstable.api.versions.enable"));
}
