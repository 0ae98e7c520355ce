//! Checks that the topics are as the acknowledged changes left them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Anomaly, Event, History, Kind};

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let mut anomalies = Vec::new();
    let mut topics = BTreeMap::new();
    for (at, event) in history.events() {
        match event {
            Event::Changed { topic, description: Some(description) } => {
                topics.insert(topic.name(), description);
            }
            Event::Changed { topic, description: None } => _ = topics.remove(&topic.name()),
            Event::Listed(listed) => {
                for name in topics.keys().chain(listed.keys()).collect::<BTreeSet<_>>() {
                    let (expected, found) = (topics.get(name).copied(), listed.get(name));
                    if expected != found {
                        let detail = format!("{name} should be {expected:?} and is {found:?}");
                        anomalies.push(Kind::AdminChangeLost.at(at, detail));
                    }
                }
            }
            _ => {}
        }
    }
    anomalies
}
