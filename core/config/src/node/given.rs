//! What the operator gave: a file and a command line, checked key by key.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;

use java_properties::{LineContent, PropertiesIter};

use super::ConfigError;
use crate::layers::Layers;
use crate::setting::Support;
use crate::value::Quoted;
use crate::{Overrides, spelling, table};

const COMMAND_LINE: &str = "--override";

/// The known settings that were given, each with a value that its row allows.
#[derive(Default)]
pub(super) struct Given {
    pub(super) values: Overrides,
    /// Where each was given, for messages.
    places: BTreeMap<String, String>,
    /// Whether `zookeeper.connect` has a value, which is not kept.
    pub(super) names_zookeeper: bool,
}

struct Entry {
    key: String,
    text: String,
    place: String,
}

impl Given {
    pub(super) fn read(
        file: Option<(&str, &[u8])>,
        overrides: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<Given, ConfigError> {
        let mut entries = BTreeMap::<String, Entry>::new();
        for entry in
            file.map(|(name, bytes)| read_file(name, bytes)).transpose()?.unwrap_or_default()
        {
            if let Some(earlier) = entries.get(&entry.key)
                && earlier.text != entry.text
            {
                let (place, key) = (&entry.place, Quoted::new(&entry.key));
                warnings.push(format!("{place}: {key} replaces its value at {}", earlier.place));
            }
            entries.insert(entry.key.clone(), entry);
        }
        for argument in overrides {
            let entry = read_override(argument)?;
            entries.insert(entry.key.clone(), entry);
        }

        let mut given = Given::default();
        let mut unused = BTreeMap::<&str, Vec<String>>::new();
        for Entry { key, text, place } in entries.into_values() {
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

fn read_file(name: &str, bytes: &[u8]) -> Result<Vec<Entry>, ConfigError> {
    let name = name.escape_debug();
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let lines: Vec<&str> = text.lines().collect();
    // The parser drops a last line that ends in a backslash, unless another follows.
    let input = text.as_bytes().chain(&b"\n"[..]);
    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(input, encoding_rs::UTF_8) {
        let line = match line {
            Ok(line) => line,
            Err(error) => {
                let number = error.line_number().unwrap_or(1);
                // Unlike Java, the parser reads escapes in comments, and trips on `# C:\users`.
                if lines.get(number - 1).is_some_and(|line| line.trim().starts_with(['#', '!'])) {
                    continue;
                }
                return Err(ConfigError(format!(
                    "{name}:{number}: \\u must be followed by the four hex digits of a character; \
                     write \\\\ for a backslash"
                )));
            }
        };
        let place = format!("{name}:{}", line.line_number());
        if let LineContent::KVPair(key, text) = line.consume_content() {
            if [&key, &text].iter().any(|part| part.contains([char::REPLACEMENT_CHARACTER, '\0'])) {
                return Err(ConfigError(format!(
                    "{place}: this is not UTF-8; save the file as that"
                )));
            }
            entries.push(Entry { key: key.trim().to_owned(), text: text.trim().to_owned(), place });
        }
    }
    Ok(entries)
}

fn read_override(argument: &str) -> Result<Entry, ConfigError> {
    let (key, text) = argument.split_once('=').ok_or_else(|| {
        ConfigError(format!("{COMMAND_LINE} takes key=value, and not {}", Quoted::new(argument)))
    })?;
    let place = COMMAND_LINE.to_owned();
    Ok(Entry { key: key.trim().to_owned(), text: text.trim().to_owned(), place })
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
