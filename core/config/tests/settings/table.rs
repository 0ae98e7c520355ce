//! What must hold of every row.

use ottla_config::{
    BrokerConfig, Kind, Overrides, Support, TopicConfig, broker_settings, check_topic_overrides,
    reference_page, topic_settings,
};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{broker, load, node, overrides};

#[test]
fn the_reference_page_is_current() {
    assert!(
        reference_page() == include_str!("../../../../docs/settings.md"),
        "docs/settings.md is stale; run \
         `cargo run -p ottla-config --example reference > docs/settings.md`"
    );
}

#[test]
fn every_setting_may_be_given_its_default() {
    for setting in broker_settings() {
        node(setting.default.map(|text| format!("{}={text}", setting.name)).unwrap_or_default());
    }
    let defaults: Vec<_> = topic_settings().filter_map(|s| Some((s.name, s.default?))).collect();
    assert_eq!(check_topic_overrides(&overrides(&defaults)), Ok(()));
}

#[test]
fn a_topics_defaults_are_those_of_a_default_broker() {
    for described in broker("").describe_topic(&Overrides::new(), 3) {
        let setting = topic_settings().find(|setting| setting.name == described.name).unwrap();
        assert_eq!(described.value.as_deref(), setting.default, "{}", setting.name);
    }
}

/// Overrides are stored, and printed in messages, as they were written.
#[test]
fn every_password_is_refused() {
    for setting in broker_settings().filter(|setting| setting.kind == Kind::Password) {
        assert!(matches!(setting.support, Support::Refused(_)), "{}", setting.name);
    }
}

const EDGES: &[&str] = &[
    "",
    "0",
    "1",
    "-1",
    "-2",
    "32767",
    "65536",
    "2147483647",
    "-2147483648",
    "9223372036854775807",
    "-9223372036854775808",
    "0.5",
    "true",
    "a,b",
    ",",
    "compact",
    "é",
];

#[test]
fn whatever_value_is_accepted_can_be_resolved_and_described() {
    let exercise = |broker: &BrokerConfig, own: &Overrides| {
        assert!(TopicConfig::resolve(broker, own).segment_ms > 0);
        assert!(broker.describe_topic(own, 1).iter().all(|setting| setting.value.is_some()));
    };
    let none = Overrides::new();
    let plain = broker("");
    for text in EDGES {
        for setting in broker_settings().filter(|s| matches!(s.support, Support::Honoured(_))) {
            if let Ok((node, _)) = load("", &[&format!("{}={text}", setting.name)]) {
                exercise(&BrokerConfig::resolve(&node, &none, &none), &none);
            }
        }
        for own in topic_settings().map(|setting| overrides(&[(setting.name, text)])) {
            if check_topic_overrides(&own).is_ok() {
                exercise(&plain, &own);
            }
        }
    }
}

proptest! {
    #[test]
    fn any_file_gives_a_node_or_one_line_of_error(
        key in select(broker_settings().map(|setting| setting.name).collect::<Vec<_>>()),
        text in r"[\PC\r\n\\:/@,=#u]{0,20}",
        rest in prop::collection::vec(any::<u8>(), 0..40),
    ) {
        match load([key.as_bytes(), b"=", text.as_bytes(), b"\n", &rest].concat(), &[]) {
            Ok((node, _)) => prop_assert!(!node.listeners.is_empty() && !node.log_dirs.is_empty()),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error}"),
        }
    }
}
