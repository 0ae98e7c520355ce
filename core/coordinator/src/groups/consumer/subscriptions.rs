//! Which topics a member's names and pattern stand for.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_cluster::{Image, Topic};
use ottla_wire::{ApiError, ErrorCode, TopicId};
use regex_lite::{Regex, RegexBuilder};

use super::assignors::Demand;
use crate::codec::Text;
use crate::groups::record::Profile;

const MAX_COMPILED_BYTES: usize = 256 << 10;

/// Each pattern that a member has, compiled once.
#[derive(Default)]
pub(super) struct Patterns(BTreeMap<Text, Option<Regex>>);

/// A pattern must match a whole name. Like Kafka's, it has RE2's syntax, and takes linear time.
/// Names are ASCII, and so are its classes: Unicode's can take a minute to compile.
pub(super) fn compile(pattern: &str) -> Result<Regex, ApiError> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    let pattern = &unquote(pattern);
    // Alone first, or an unbalanced bracket could reach outside the anchors.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|error| {
        let message = format!("The pattern is not a valid regular expression: {error}");
        ApiError::new(ErrorCode::InvalidRegularExpression, message)
    })
}

/// Spells out RE2's `\Q...\E`, which is what Java's `Pattern.quote` gives.
fn unquote(pattern: &str) -> String {
    let (mut plain, mut chars) = (String::new(), pattern.chars());
    while let Some(char) = chars.next() {
        match (char, chars.as_str().strip_prefix('Q')) {
            ('\\', Some(rest)) => {
                let (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                plain += &regex_lite::escape(quoted);
                chars = rest.chars();
            }
            ('\\', None) => plain.extend([char].into_iter().chain(chars.next())),
            _ => plain.push(char),
        }
    }
    plain
}

impl Patterns {
    pub(super) fn keep_to<'a>(&mut self, profiles: impl Iterator<Item = &'a Profile>) {
        let mut old = std::mem::take(&mut self.0);
        for pattern in profiles.filter_map(|profile| profile.pattern.as_ref()) {
            let compiled = || old.remove(pattern).unwrap_or_else(|| compile(pattern).ok());
            self.0.entry(pattern.clone()).or_insert_with(compiled);
        }
    }

    pub(super) fn covers(&self, profile: &Profile, topic: &str) -> bool {
        let regex = profile.pattern.as_ref().and_then(|pattern| self.0.get(pattern)?.as_ref());
        profile.topics.iter().any(|name| **name == *topic)
            || regex.is_some_and(|it| it.is_match(topic))
    }

    /// The members are numbered in the order given.
    pub(super) fn demands<'a>(
        &self,
        image: &Image,
        profiles: impl Iterator<Item = &'a Profile>,
    ) -> BTreeMap<TopicId, Demand> {
        let matching =
            |regex: &Regex| image.topics().filter(|it| regex.is_match(&it.name)).collect();
        let matches: BTreeMap<_, Vec<&Arc<Topic>>> = self
            .0
            .iter()
            .filter_map(|(text, regex)| Some((text, matching(regex.as_ref()?))))
            .collect();
        let mut demands = BTreeMap::new();
        for (member, profile) in profiles.enumerate() {
            let matched =
                profile.pattern.iter().filter_map(|it| matches.get(it)).flatten().copied();
            for topic in profile.topics.iter().filter_map(|name| image.topic(name)).chain(matched) {
                let blank =
                    Demand { partitions: topic.partitions.len() as i32, subscribers: Vec::new() };
                let Demand { subscribers, .. } = demands.entry(topic.id).or_insert(blank);
                subscribers.extend((subscribers.last() != Some(&member)).then_some(member));
            }
        }
        demands
    }
}

/// It is stored, so that a new coordinator knows whether the topics have changed.
pub(super) fn hash(demands: &BTreeMap<TopicId, Demand>) -> i64 {
    let add = |crc, (id, demand): (&TopicId, &Demand)| {
        let crc = crc32c::crc32c_append(crc, id.0.as_bytes());
        crc32c::crc32c_append(crc, &demand.partitions.to_be_bytes())
    };
    let partitions: i64 = demands.values().map(|demand| i64::from(demand.partitions)).sum();
    partitions << 32 | i64::from(demands.iter().fold(0, add))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, name: &str) -> bool {
        compile(pattern).unwrap().is_match(name)
    }

    #[test]
    fn a_pattern_matches_whole_names() {
        assert!(matches(r"orders-\w{8}|[\w.-]{200,249}", "orders-20270104"));
        assert!(!matches("a|b", "ab") && compile("a)|(b").is_err());
    }

    #[test]
    fn quoted_text_stands_for_itself() {
        assert!(matches(r"\Qa.b\E.*", "a.b-1") && !matches(r"\Qa.b\E.*", "a-b-1"));
        assert_eq!(unquote(r"\\Q.\Q."), r"\\Q.\.");
    }
}
