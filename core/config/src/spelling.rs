//! Tells a slip of the pen from a name that Ottla has never heard of.

use crate::setting::{Setting, Support};
use crate::table::{BROKER, TOPIC, Table, broker_key};
use crate::value::Quoted;

const TIME_UNITS: &[&str] = &[
    "ms", "millis", "s", "sec", "secs", "second", "seconds", "min", "mins", "minute", "minutes",
    "h", "hr", "hrs", "hour", "hours", "day", "days",
];

/// The row of a broker's key, if it has one. A near miss is an error, with what was meant.
pub fn find_broker_setting(key: &str) -> Result<Option<&'static Setting>, &'static str> {
    let missing = || meant_for_broker(key).map_or(Ok(None), Err);
    broker_key(key).map_or_else(missing, |setting| Ok(Some(setting)))
}

/// The same for a topic's.
pub fn find_topic_setting(key: &str) -> Result<Option<&'static Setting>, &'static str> {
    let missing = || meant_for(&TOPIC, key).map_or(Ok(None), Err);
    TOPIC.get(key).map_or_else(missing, |setting| Ok(Some(setting)))
}

/// The name that a key is but for its case, its separators, and a slip or two.
pub fn misspelt<'a>(key: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let key = normalise(key);
    names.filter_map(|name| Some((slips(&key, name)?, name))).min().map(|(_, name)| name)
}

/// The broker setting that an unknown key was surely meant to be.
pub(crate) fn meant_for_broker(key: &str) -> Option<&'static str> {
    let topics_name = || TOPIC.get(key)?.inherits.first().copied();
    topics_name().or_else(|| nearest(&BROKER, key))
}

/// The setting of a topic or a group that an unknown key was surely meant to be.
pub(crate) fn meant_for(table: &Table, key: &str) -> Option<&'static str> {
    let heir = table.iter().find(|setting| setting.inherits.contains(&key));
    heir.map(|setting| setting.name).or_else(|| nearest(table, key))
}

/// Says that a key is not a setting of its kind of resource.
pub(crate) fn unknown(key: &str, resource: &str, meant: Option<&str>) -> String {
    let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
    format!("{} is not a {resource} setting{hint}", Quoted::new(key))
}

fn nearest(table: &Table, key: &str) -> Option<&'static str> {
    let key = normalise(key);
    // `KAFKA_LOG_DIRS` and `KAFKA_CFG_LOG_DIRS` are how container images spell `log.dirs`.
    let bare =
        key.trim_start_matches('.').trim_start_matches("kafka.cfg.").trim_start_matches("kafka.");
    misspelt(&key, table.iter().map(|setting| setting.name))
        .or_else(|| table.get(bare).map(|setting| setting.name))
        .or_else(|| table.iter().find(|setting| in_another_unit(bare, setting)).map(|s| s.name))
}

fn normalise(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], ".")
}

/// How many slips make `key` of `name`, if they are few enough to be slips. Two of them turn a
/// short name into another word.
fn slips(key: &str, name: &str) -> Option<usize> {
    let most = if name.len() < 12 { 1 } else { 2 };
    // The distance costs the product of the lengths, and a client chooses one of them.
    if key.len().abs_diff(name.len()) > most {
        return None;
    }
    Some(strsim::osa_distance(key, name)).filter(|&distance| distance <= most)
}

/// To pass over `log.retention.days=30` or `log.retention=720` with a warning would delete records
/// after a week.
fn in_another_unit(key: &str, setting: &Setting) -> bool {
    matches!(setting.support, Support::Honoured(_))
        && without_time_unit(setting.name) == Some(without_time_unit(key).unwrap_or(key))
}

fn without_time_unit(name: &str) -> Option<&str> {
    name.rsplit_once('.').filter(|(_, unit)| TIME_UNITS.contains(unit)).map(|(stem, _)| stem)
}
