//! The table: one row for each setting, in a file for each subject.
//!
//! To start honouring a setting, end its row with `.honoured("what it does")`, read it where its
//! struct is resolved, and regenerate the reference page.

mod cluster;
mod coordinator;
mod group;
mod log;
mod node;
mod older;
mod reasons;
mod security;
mod share;
mod topic;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub(crate) use self::cluster::RACK_AWARE_SELECTOR;
pub(crate) use self::node::MIN_MEMORY_BYTES;
use crate::setting::Setting;

pub(crate) static BROKER: LazyLock<Table> = LazyLock::new(|| {
    Table::of(&[
        cluster::SETTINGS,
        coordinator::SETTINGS,
        log::SETTINGS,
        node::SETTINGS,
        older::SETTINGS,
        security::SETTINGS,
        share::SETTINGS,
    ])
});

pub(crate) static TOPIC: LazyLock<Table> = LazyLock::new(|| Table::of(&[topic::SETTINGS]));

pub(crate) static GROUP: LazyLock<Table> = LazyLock::new(|| Table::of(&[group::SETTINGS]));

/// Every row of a broker's table, in order of name.
pub fn broker_settings() -> impl Iterator<Item = &'static Setting> {
    BROKER.iter()
}

/// Every row of a topic's table, in order of name.
pub fn topic_settings() -> impl Iterator<Item = &'static Setting> {
    TOPIC.iter()
}

/// The settings of one kind of resource, by name.
pub(crate) struct Table(BTreeMap<&'static str, &'static Setting>);

impl Table {
    fn of(subjects: &[&'static [Setting]]) -> Table {
        let mut rows = BTreeMap::new();
        for setting in subjects.iter().copied().flatten() {
            let earlier = rows.insert(setting.name, setting);
            assert!(earlier.is_none(), "{} has two rows", setting.name);
        }
        Table(rows)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'static Setting> {
        self.0.get(name).copied()
    }

    /// The row of a name that the code itself spells.
    pub(crate) fn row(&self, name: &str) -> &'static Setting {
        self.get(name).unwrap_or_else(|| panic!("{name} is not in the table"))
    }

    /// In order of name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static Setting> {
        self.0.values().copied()
    }
}

/// The row that governs a broker key as a user writes it. Besides a plain name, that may be
/// `listener.name.<listener>.<name>`, `listener.name.<listener>.<mechanism>.<name>`, or any of
/// ZooKeeper's.
pub(crate) fn broker_key(key: &str) -> Option<&'static Setting> {
    if key.starts_with(older::ZOOKEEPER_PREFIX) {
        return Some(&older::ZOOKEEPER);
    }
    match without_listener(key) {
        Some(name) => BROKER.get(name).or_else(|| BROKER.get(name.split_once('.')?.1)),
        None => BROKER.get(key),
    }
}

/// What follows `listener.name.<listener>.`, in a key that is for one listener.
fn without_listener(key: &str) -> Option<&str> {
    Some(key.strip_prefix("listener.name.")?.split_once('.')?.1)
}
