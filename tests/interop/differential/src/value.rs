//! Replies as plain trees, so that one piece of code can mask, compare and print them all.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug, Display};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value {
    Text(String),
    /// A structure's fields by name, or a list's items by `[identity]`.
    Fields(BTreeMap<String, Value>),
}

/// A place where two trees disagree. `None` means that one has nothing there.
pub(crate) struct Disagreement<'a> {
    pub(crate) path: String,
    pub(crate) left: Option<&'a Value>,
    pub(crate) right: Option<&'a Value>,
}

/// The fields that tell the items of a list apart. Kafka builds most lists from hash maps, so
/// items are matched by these and not by position.
const IDENTITIES: [&str; 11] = [
    "name",
    "topic",
    "topic_id",
    "resource_name",
    "index",
    "partition",
    "partition_index",
    "api_key",
    "group_id",
    "key",
    "member_id",
];

/// Lists whose order has a meaning.
const ORDERED: [&str; 1] = ["synonyms"];

type Mask<'a> = &'a dyn Fn(&str, &str) -> String;

impl Value {
    /// Reads the tree off the `{:#?}` form, the only view of its fields that a generated message
    /// offers. `mask` gets each leaf's field name and text, and returns the text to compare.
    pub(crate) fn of(message: &impl Debug, mask: Mask) -> Self {
        let text = format!("{message:#?},");
        let mut lines = text.lines().map(str::trim);
        let first = lines.next().expect("the text is not empty");
        Self::parse("", first, &mut lines, mask)
    }

    fn parse<'a>(
        field: &str,
        line: &str,
        lines: &mut impl Iterator<Item = &'a str>,
        mask: Mask,
    ) -> Self {
        match line.strip_suffix(',') {
            Some("[]") => return Self::Fields(BTreeMap::new()),
            Some(leaf) => return Self::Text(mask(field, leaf)),
            None => {}
        }
        let mut children = Vec::new();
        while let Some(child) = lines.next().filter(|child| !child.starts_with(['}', ']', ')'])) {
            let named = child.split_once(": ").filter(|_| line.ends_with('{'));
            let (name, rest) = named.unwrap_or((field, child));
            children.push((name.to_owned(), Self::parse(name, rest, lines, mask)));
        }
        match line.chars().last() {
            Some('{') => Self::Fields(children.into_iter().collect()),
            Some('[') => Self::list(field, children.into_iter().map(|(_, item)| item).collect()),
            _ => children.pop().expect("`Some(` holds a value").1,
        }
    }

    fn list(field: &str, mut items: Vec<Self>) -> Self {
        let ordered = ORDERED.contains(&field);
        if !ordered {
            items.sort();
        }
        let mut fields = BTreeMap::new();
        for (position, item) in items.into_iter().enumerate() {
            let identity =
                item.identity().filter(|_| !ordered).unwrap_or_else(|| position.to_string());
            let mut key = format!("[{identity}]");
            while fields.contains_key(&key) {
                key.push('\'');
            }
            fields.insert(key, item);
        }
        Self::Fields(fields)
    }

    fn identity(&self) -> Option<String> {
        let Self::Fields(fields) = self else { return None };
        IDENTITIES
            .iter()
            .filter_map(|name| fields.get(*name))
            .map(|value| value.to_string().replace('"', ""))
            .find(|text| !text.is_empty() && text != "None")
    }

    /// Whether a field of this name, at any depth, has this text.
    pub(crate) fn has(&self, field: &str, text: &str) -> bool {
        let Self::Fields(fields) = self else { return false };
        matches!(fields.get(field), Some(Self::Text(found)) if found == text)
            || fields.values().any(|value| value.has(field, text))
    }

    pub(crate) fn disagreements<'a>(&'a self, other: &'a Self) -> Vec<Disagreement<'a>> {
        let mut found = Vec::new();
        compare(String::new(), Some(self), Some(other), &mut found);
        found
    }
}

fn compare<'a>(
    path: String,
    left: Option<&'a Value>,
    right: Option<&'a Value>,
    found: &mut Vec<Disagreement<'a>>,
) {
    if let (Some(Value::Fields(left)), Some(Value::Fields(right))) = (left, right) {
        for key in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
            let dot = if path.is_empty() || key.starts_with('[') { "" } else { "." };
            compare(format!("{path}{dot}{key}"), left.get(key), right.get(key), found);
        }
    } else if left != right {
        found.push(Disagreement { path, left, right });
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Fields(fields) => {
                let shown: Vec<_> = fields
                    .iter()
                    .filter(|(name, _)| *name != "unknown_tagged_fields")
                    .map(|(name, value)| format!("{name}: {value}"))
                    .collect();
                write!(f, "{{{}}}", shown.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::DeleteTopicsResponse;
    use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;

    use super::*;
    use crate::requests::topic_name;

    fn paths(left: &[(&str, i16)], right: &[(&str, i16)]) -> Vec<String> {
        let tree = |results: &[(&str, i16)]| {
            let results = results.iter().map(|&(name, code)| {
                DeletableTopicResult::default()
                    .with_name(Some(topic_name(name)))
                    .with_error_code(code)
            });
            let reply = DeleteTopicsResponse::default().with_responses(results.collect());
            Value::of(&reply, &|_, text| text.to_owned())
        };
        tree(left).disagreements(&tree(right)).into_iter().map(|found| found.path).collect()
    }

    #[test]
    fn items_are_matched_by_identity_and_not_by_position() {
        assert!(paths(&[("a", 0), ("b: {", 3)], &[("b: {", 3), ("a", 0)]).is_empty());
        assert_eq!(
            paths(&[("a", 0), ("b", 3)], &[("b", 0), ("a", 0)]),
            ["responses[b].error_code"]
        );
    }

    #[test]
    fn a_missing_or_repeated_item_is_a_disagreement() {
        assert_eq!(paths(&[("a", 0)], &[]), ["responses[a]"]);
        assert_eq!(paths(&[("a", 0)], &[("a", 0), ("a", 0)]), ["responses[a]'"]);
    }
}
