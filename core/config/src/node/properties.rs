//! Java's properties files, and `key=value` on a command line.

use std::collections::BTreeMap;
use std::io::Read;

use java_properties::{LineContent, PropertiesIter};

use super::ConfigError;
use crate::value::Quoted;

/// One setting as a user wrote it.
#[derive(Clone, Debug)]
pub struct Property {
    pub key: String,
    pub text: String,
    /// Where it was given, for messages.
    pub place: String,
}

impl Property {
    /// A file's, by key. Of two lines with one key the later counts, with a warning.
    pub fn read_file(
        name: &str,
        bytes: &[u8],
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<String, Property>, ConfigError> {
        let mut properties = BTreeMap::<String, Property>::new();
        for property in read_lines(name, bytes)? {
            if let Some(earlier) = properties.get(&property.key)
                && earlier.text != property.text
            {
                let (place, key) = (&property.place, Quoted::new(&property.key));
                warnings.push(format!("{place}: {key} replaces its value at {}", earlier.place));
            }
            properties.insert(property.key.clone(), property);
        }
        Ok(properties)
    }

    pub fn read_argument(option: &str, argument: &str) -> Result<Property, ConfigError> {
        let (key, text) = argument.split_once('=').ok_or_else(|| {
            ConfigError(format!("{option} takes key=value, and not {}", Quoted::new(argument)))
        })?;
        Ok(Property::new(key, text, option))
    }

    pub fn new(key: &str, text: &str, place: &str) -> Property {
        Property { key: key.trim().to_owned(), text: text.trim().to_owned(), place: place.into() }
    }
}

fn read_lines(name: &str, bytes: &[u8]) -> Result<Vec<Property>, ConfigError> {
    let name = name.escape_debug();
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let lines: Vec<&str> = text.lines().collect();
    // The parser drops a last line that ends in a backslash, unless another follows.
    let input = text.as_bytes().chain(&b"\n"[..]);
    let mut properties = Vec::new();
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
            properties.push(Property::new(&key, &text, &place));
        }
    }
    Ok(properties)
}
