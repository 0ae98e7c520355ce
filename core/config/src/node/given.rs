//! What the operator gave: a file and a command line, checked key by key.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::{ConfigError, Property};
use crate::layers::Layers;
use crate::setting::Support;
use crate::{Overrides, spelling, table};

/// The known settings that were given, each with a value that its row allows.
#[derive(Default)]
pub(super) struct Given {
    pub(super) values: Overrides,
    /// Where each was given, for messages.
    places: BTreeMap<String, String>,
    /// Whether `zookeeper.connect` has a value, which is not kept.
    pub(super) names_zookeeper: bool,
}

impl Given {
    pub(super) fn read(
        file: Option<(&str, &[u8])>,
        overrides: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<Given, ConfigError> {
        let read = file.map(|(name, bytes)| Property::read_file(name, bytes, warnings));
        let mut properties = read.transpose()?.unwrap_or_default();
        for argument in overrides {
            let property = Property::read_argument("--override", argument)?;
            properties.insert(property.key.clone(), property);
        }

        let mut given = Given::default();
        let mut unused = BTreeMap::<&str, Vec<String>>::new();
        for Property { key, text, place } in properties.into_values() {
            let Some(setting) = table::broker_key(&key) else {
                warnings.push(judge_unknown(&key, &place)?);
                continue;
            };
            let shown = key.escape_debug();
            setting.check(&text).map_err(|why| ConfigError(format!("{place}: {shown} {why}")))?;
            match setting.support {
                Support::Honoured(_) if key == setting.name => {}
                Support::Honoured(_) => {
                    let reason = "they cannot be set for one listener";
                    unused.entry(reason).or_default().push(shown.to_string());
                }
                Support::Unused(reason) | Support::Refused(reason) => {
                    unused.entry(reason).or_default().push(shown.to_string());
                }
            }
            given.names_zookeeper |= key == "zookeeper.connect" && !text.is_empty();
            // What is not kept cannot be echoed, and `zookeeper.*` has passwords among it.
            if key == setting.name {
                given.places.insert(key.clone(), place);
                given.values.insert(key, text);
            }
        }
        warnings.extend(unused.iter().map(|(reason, keys)| {
            format!("these settings are unused, because {reason}: {}", keys.join(", "))
        }));
        Ok(given)
    }

    /// What a node started with, under values that were set while it ran.
    pub(super) fn with_live(started: &Overrides, live: &Overrides) -> Given {
        let mut given = Given::default();
        for (values, place) in [(started, "as set at start"), (live, "as set live")] {
            given.values.extend(values.clone());
            given.places.extend(values.keys().map(|key| (key.clone(), place.to_owned())));
        }
        given
    }

    pub(super) fn layers(&self) -> Layers<'_> {
        Layers { node: &self.values, ..Layers::DEFAULTS }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// Which of the two settings names the data directories.
    pub(super) fn log_dirs_key(&self) -> &'static str {
        if self.has("log.dirs") { "log.dirs" } else { "log.dir" }
    }

    /// A line about a setting, which says where it was given. `what` reads on from its name.
    pub(super) fn remark(&self, name: &str, what: impl Display) -> String {
        match self.places.get(name) {
            Some(place) => format!("{place}: {name} {what}"),
            None => format!("the default {name} {what}"),
        }
    }

    pub(super) fn error(&self, name: &str, what: impl Display) -> ConfigError {
        ConfigError(self.remark(name, what))
    }
}

/// A warning, unless the key is a near miss: then its writer counts on an effect that it would not
/// have. The value is never shown, as it may be a plug-in's secret.
fn judge_unknown(key: &str, place: &str) -> Result<String, ConfigError> {
    let meant = spelling::meant_for_broker(key);
    let unknown = spelling::unknown(key, "broker", meant);
    match meant {
        Some(_) => Err(ConfigError(format!("{place}: {unknown}"))),
        None => Ok(format!("{place}: {unknown}, and is ignored")),
    }
}
