//! Changing settings while the cluster runs.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{ApiError, ErrorCode};
use serde::{Deserialize, Serialize};

use crate::layers::{Layers, Own};
use crate::setting::{Change, Kind, Setting, Support};
use crate::table::{self, GROUP, TOPIC, Table};
use crate::value::{Quoted, distinct, items};
use crate::{Overrides, spelling};

/// The longest string that every version of DescribeConfigs can carry.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

const MAX_KEY_BYTES: usize = 512;

/// For all of one resource's overrides, which every change to them writes to the metadata log.
const MAX_TOTAL_BYTES: usize = 128 * 1024;

/// What an override counts for beside its name and value, so that their number is bounded too.
const ENTRY_BYTES: usize = 64;

/// A change to the overrides of one topic, group or broker, or of all brokers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alteration {
    /// Whether the overrides that are not named are dropped, as AlterConfigs has it.
    pub replaces_all: bool,
    pub edits: BTreeMap<String, Edit>,
}

/// The operations of IncrementalAlterConfigs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds to a list those of these items that it lacks.
    Append(String),
    Subtract(String),
}

/// Whose overrides are altered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Group,
    Broker,
    /// The defaults of every broker.
    Cluster,
}

impl Alteration {
    /// The overrides that are to take the place of `current`.
    pub fn apply(&self, scope: Scope, current: &Overrides) -> Result<Overrides, ApiError> {
        let mut next = if self.replaces_all { Overrides::new() } else { current.clone() };
        for (key, edit) in &self.edits {
            let text = match edit {
                Edit::Set(text) => text.clone(),
                Edit::Delete => {
                    next.remove(key);
                    continue;
                }
                Edit::Append(more) => {
                    let all = list(scope, key, &next)?.chain(items(more));
                    distinct(all).collect::<Vec<_>>().join(",")
                }
                Edit::Subtract(fewer) => {
                    let fewer: BTreeSet<_> = items(fewer).collect();
                    let rest = list(scope, key, &next)?.filter(|item| !fewer.contains(item));
                    rest.collect::<Vec<_>>().join(",")
                }
            };
            let kept = match scope {
                Scope::Topic | Scope::Group => text,
                Scope::Broker | Scope::Cluster => admit_for_broker(scope, key, text)?,
            };
            next.insert(key.clone(), kept);
        }
        match scope {
            Scope::Topic => check_topic_overrides(&next)?,
            Scope::Group => check_overrides(&next, &GROUP, |key| {
                spelling::unknown(key, "group", spelling::meant_for(&GROUP, key))
            })?,
            Scope::Broker | Scope::Cluster => check_total(&next)?,
        }
        Ok(next)
    }
}

/// Whether a topic may have these overrides.
pub fn check_topic_overrides(overrides: &Overrides) -> Result<(), ApiError> {
    check_overrides(overrides, &TOPIC, |key| {
        spelling::unknown(key, "topic", spelling::meant_for(&TOPIC, key))
    })?;
    let layers = Layers { own: Some(Own::Topic(overrides)), ..Layers::DEFAULTS };
    let [least, most] = ["min.compaction.lag.ms", "max.compaction.lag.ms"];
    if layers.number::<i64>(least) > layers.number(most) {
        return Err(invalid_config(format!("{least} cannot be above {most}")));
    }
    Ok(())
}

fn check_overrides(
    overrides: &Overrides,
    table: &Table,
    unknown: impl Fn(&str) -> String,
) -> Result<(), ApiError> {
    for (key, text) in overrides {
        check_length(key, text)?;
        let setting = table.get(key).ok_or_else(|| invalid_config(unknown(key)))?;
        setting.check(text).map_err(|why| invalid_config(format!("{key} {why}")))?;
    }
    check_total(overrides)
}

/// The items that an edit of a list starts from. As in Kafka, that is the override or else the
/// table's default, and never what some broker's file says.
fn list<'a>(
    scope: Scope,
    key: &str,
    overrides: &'a Overrides,
) -> Result<impl Iterator<Item = &'a str>, ApiError> {
    let setting = match scope {
        Scope::Topic => TOPIC.get(key),
        Scope::Group => GROUP.get(key),
        Scope::Broker | Scope::Cluster => table::broker_key(key),
    };
    let setting = setting.filter(|setting| setting.kind == Kind::List).ok_or_else(|| {
        let key = Quoted::new(key);
        invalid_config(format!("{key} is not a list, so it can only be set or deleted"))
    })?;
    Ok(items(overrides.get(key).map(String::as_str).or(setting.default).unwrap_or("")))
}

/// The text to keep for a broker's key, if it may be set live.
fn admit_for_broker(scope: Scope, key: &str, text: String) -> Result<String, ApiError> {
    // Kafka has this code for a broker's bad setting, and InvalidConfig for a topic's.
    let invalid = |message| ApiError::new(ErrorCode::InvalidRequest, message);
    check_length(key, &text)?;
    let Some(setting) = table::broker_key(key) else {
        return match spelling::meant_for_broker(key) {
            meant @ Some(_) => Err(invalid(spelling::unknown(key, "broker", meant))),
            // Kafka keeps a plug-in's key, and describes it without its value, which may be a
            // secret. Nothing here would ever read that value, so it is not kept.
            None => Ok(String::new()),
        };
    };
    let shown = Quoted::new(key);
    if let Some(why) = why_not_live(scope, key, setting) {
        return Err(invalid(format!("{shown} {why}")));
    }
    setting.check(&text).map_err(|why| invalid(format!("{shown} {why}")))?;
    if scope == Scope::Broker && key == "min.insync.replicas" {
        let why = "must be the same on every broker; set it for the cluster or for a topic";
        return Err(invalid_config(format!("{shown} {why}")));
    }
    Ok(text)
}

fn why_not_live(scope: Scope, key: &str, setting: &Setting) -> Option<&'static str> {
    match setting.change {
        Change::Restart => {
            Some("cannot be changed while the node runs; set it in the node's file and restart")
        }
        Change::PerBroker if scope == Scope::Cluster => {
            Some("cannot be set for all brokers at once; name one")
        }
        _ if key != setting.name && matches!(setting.support, Support::Honoured(_)) => {
            Some("cannot be set for one listener; remove the prefix")
        }
        Change::Live | Change::OnlyLive | Change::PerBroker => None,
    }
}

fn check_length(key: &str, text: &str) -> Result<(), ApiError> {
    if key.len() <= MAX_KEY_BYTES && text.len() <= MAX_TEXT_BYTES {
        return Ok(());
    }
    let key = Quoted::new(key);
    Err(invalid_config(format!(
        "{key} is too long: a name has up to {MAX_KEY_BYTES} bytes, and a value {MAX_TEXT_BYTES}"
    )))
}

fn check_total(overrides: &Overrides) -> Result<(), ApiError> {
    let total: usize =
        overrides.iter().map(|(key, text)| ENTRY_BYTES + key.len() + text.len()).sum();
    if total <= MAX_TOTAL_BYTES {
        return Ok(());
    }
    Err(invalid_config(format!(
        "these settings would take {total} bytes, and the limit is {MAX_TOTAL_BYTES}; delete some"
    )))
}

fn invalid_config(message: String) -> ApiError {
    ApiError::new(ErrorCode::InvalidConfig, message)
}
