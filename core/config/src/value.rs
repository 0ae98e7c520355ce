//! From a setting's text to its value, and back.

use std::collections::BTreeSet;
use std::fmt;

use crate::setting::{Allowed, Kind, Setting, Support};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Boolean(bool),
    Integer(i64),
    Real(f64),
    Text(String),
    List(Vec<String>),
}

/// Why a setting cannot have a value. It reads on from the setting's name.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("cannot be {value}: it takes {allowed}")]
    NotAllowed { value: Quoted, allowed: String },
    #[error("cannot be honoured, because {0}; remove it to run without")]
    Refused(&'static str),
}

impl Setting {
    /// Whether it may have this value.
    pub fn admits(&self, text: &str) -> Result<(), Rejection> {
        self.check(text).map(drop)
    }

    /// Judges what a user wrote.
    pub(crate) fn check(&self, text: &str) -> Result<Value, Rejection> {
        let value = self.parse(text);
        // This comes first, so that no message ever quotes a secret: each is refused.
        if let Support::Refused(reason) = self.support {
            let default = self.parse(self.default.unwrap_or(""));
            if value.is_none() || value != default {
                return Err(Rejection::Refused(reason));
            }
        }
        value.filter(|value| self.allowed.admits(value)).ok_or_else(|| Rejection::NotAllowed {
            value: Quoted::new(text),
            allowed: self.allowed_values(),
        })
    }

    /// Reads text as the setting's type, whatever its range.
    pub(crate) fn parse(&self, text: &str) -> Option<Value> {
        let text = text.trim();
        Some(match self.kind {
            Kind::Boolean => Value::Boolean(text.to_ascii_lowercase().parse().ok()?),
            Kind::Short => Value::Integer(text.parse::<i16>().ok()?.into()),
            Kind::Int => Value::Integer(text.parse::<i32>().ok()?.into()),
            Kind::Long => Value::Integer(text.parse().ok()?),
            Kind::Double => Value::Real(text.parse().ok().filter(|real: &f64| real.is_finite())?),
            Kind::String | Kind::Class | Kind::Password => Value::Text(text.to_owned()),
            Kind::List => Value::List(distinct(items(text)).map(str::to_owned).collect()),
        })
    }

    /// The values that it takes, in words.
    pub(crate) fn allowed_values(&self) -> String {
        let (floor, ceiling) = match self.kind {
            Kind::Short => (i16::MIN.into(), i16::MAX.into()),
            Kind::Int => (i32::MIN.into(), i32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        };
        let between = |least: i64, most: i64| match (least, most.min(ceiling)) {
            (i64::MIN, i64::MAX) => "a whole number".to_owned(),
            (least, i64::MAX) => format!("a whole number from {least} up"),
            (least, most) => format!("a whole number from {least} to {most}"),
        };
        match (self.allowed, self.kind) {
            (Allowed::Range(least, most), _) => between(least, most),
            (Allowed::PositiveOrMinusOne(most), _) => format!("{}, or -1", between(1, most)),
            (Allowed::NotZero, _) => format!("{}, or -1 for no limit", between(1, ceiling)),
            (Allowed::Fraction(most), _) => format!("a number from 0 to {most}"),
            (Allowed::OneOf(words), Kind::List) => format!("any of {}", words.join(", ")),
            (Allowed::OneOf(words) | Allowed::AnyCaseOf(words), _) => {
                format!("one of {}", words.join(", "))
            }
            (Allowed::Replicas, _) => "a list of partition:broker pairs, or *".to_owned(),
            (Allowed::NotEmpty, Kind::List) => "one or more items, with commas between".to_owned(),
            (Allowed::NotEmpty, _) => "text that is not empty".to_owned(),
            (Allowed::Any, Kind::Boolean) => "true or false".to_owned(),
            (Allowed::Any, Kind::Short | Kind::Int | Kind::Long) => between(floor, ceiling),
            (Allowed::Any, Kind::Double) => "a number".to_owned(),
            (Allowed::Any, Kind::List) => "items with commas between".to_owned(),
            (Allowed::Any, Kind::String | Kind::Class | Kind::Password) => "text".to_owned(),
        }
    }
}

impl Allowed {
    fn admits(self, value: &Value) -> bool {
        match (self, value) {
            (Allowed::Range(least, most), Value::Integer(number)) => {
                (least..=most).contains(number)
            }
            (Allowed::PositiveOrMinusOne(most), Value::Integer(number)) => {
                *number == -1 || (1..=most).contains(number)
            }
            (Allowed::NotZero, Value::Integer(number)) => *number != 0,
            (Allowed::Fraction(most), Value::Real(number)) => (0.0..=most).contains(number),
            (Allowed::OneOf(words), Value::Text(text)) => words.contains(&text.as_str()),
            (Allowed::OneOf(words), Value::List(items)) => {
                items.iter().all(|item| words.contains(&item.as_str()))
            }
            (Allowed::AnyCaseOf(words), Value::Text(text)) => {
                words.iter().any(|word| word.eq_ignore_ascii_case(text))
            }
            (Allowed::NotEmpty, Value::Text(text)) => !text.is_empty(),
            (Allowed::NotEmpty, Value::List(items)) => {
                !items.is_empty() && items.iter().all(|item| !item.is_empty())
            }
            (Allowed::Replicas, Value::List(items)) => {
                items == &["*"] || items.iter().all(|item| item.is_empty() || is_replica(item))
            }
            (Allowed::Any, _) => true,
            (allowed, value) => panic!("the table applies {allowed:?} to {value:?}"),
        }
    }
}

fn is_replica(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once(':')
        .is_some_and(|(partition, broker)| is_number(partition) && is_number(broker))
}

/// The items of a list. Blank text has none.
pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim();
    text.split(',').map(str::trim).filter(move |_| !text.is_empty())
}

/// Each item where it first comes.
pub(crate) fn distinct<'a>(items: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let mut seen = BTreeSet::new();
    items.filter(move |&item| seen.insert(item))
}

/// As Kafka describes a value.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Boolean(flag) => flag.fmt(formatter),
            Value::Integer(number) => number.fmt(formatter),
            // Java turns to an exponent outside this range, and always writes a fraction.
            Value::Real(number) if *number == 0.0 || (1e-3..1e7).contains(&number.abs()) => {
                write!(formatter, "{number:?}")
            }
            Value::Real(number) => match format!("{number:E}") {
                text if text.contains('.') => text.fmt(formatter),
                text => text.replace('E', ".0E").fmt(formatter),
            },
            Value::Text(text) => text.fmt(formatter),
            Value::List(items) => items.join(",").fmt(formatter),
        }
    }
}

/// A user's text as a message shows it: quoted, escaped, and cut short if it is long.
#[derive(Debug)]
pub struct Quoted(String);

impl Quoted {
    const MAX_CHARS: usize = 200;

    pub fn new(text: &str) -> Quoted {
        match text.char_indices().nth(Self::MAX_CHARS) {
            Some((end, _)) => Quoted(format!("{:?}...", &text[..end])),
            None => Quoted(format!("{text:?}")),
        }
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
