//! Which of the places that can set a value wins.

use crate::Overrides;
use crate::setting::Setting;
use crate::table::{BROKER, GROUP, TOPIC};
use crate::value::Value;

/// Where a value comes from, numbered as DescribeConfigs numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    /// Set live for one broker.
    Broker = 2,
    /// Set live for every broker.
    Cluster = 3,
    /// The node's file or command line.
    Static = 4,
    Default = 5,
    Group = 8,
}

/// The settings of a broker, or of a topic or a group on a broker, in every place that they can be set.
#[derive(Clone, Copy)]
pub(crate) struct Layers<'a> {
    /// None for the broker's own settings.
    pub(crate) own: Option<Own<'a>>,
    pub(crate) broker: &'a Overrides,
    pub(crate) cluster: &'a Overrides,
    pub(crate) node: &'a Overrides,
}

/// What was set for one topic or one group.
#[derive(Clone, Copy)]
pub(crate) enum Own<'a> {
    Topic(&'a Overrides),
    Group(&'a Overrides),
}

/// One place's say on a setting.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    /// The setting that was asked for, or one that stands in for it.
    pub(crate) setting: &'static Setting,
    pub(crate) text: &'a str,
    pub(crate) source: Source,
}

impl<'a> Layers<'a> {
    /// Nothing set anywhere.
    pub(crate) const DEFAULTS: Self = {
        const NONE: &Overrides = &Overrides::new();
        Layers { own: None, broker: NONE, cluster: NONE, node: NONE }
    };

    /// Every say on a setting, the strongest first. The name counts for more than the place:
    /// `log.retention.ms` in a file beats `log.retention.hours` from anywhere.
    pub(crate) fn candidates(
        self,
        setting: &'static Setting,
    ) -> impl Iterator<Item = Candidate<'a>> {
        let names = match self.own {
            Some(_) => setting.inherits,
            None => std::slice::from_ref(&setting.name),
        };
        let inherited = names.iter().flat_map(move |name| self.on_broker(BROKER.row(name)));
        self.own_say(setting).into_iter().chain(inherited)
    }

    fn own_say(self, setting: &'static Setting) -> Option<Candidate<'a>> {
        let (overrides, source) = match self.own? {
            Own::Topic(overrides) => (overrides, Source::Topic),
            Own::Group(overrides) => (overrides, Source::Group),
        };
        Some(Candidate { setting, text: overrides.get(setting.name)?, source })
    }

    /// The says that Kafka describes: place by place, from the first that is under the strongest
    /// name. So it calls `retention.ms` a default even when `log.retention.hours` gives the value.
    pub(crate) fn synonyms(self, setting: &'static Setting) -> impl Iterator<Item = Candidate<'a>> {
        let from_own_name = |topic: &'static Setting| {
            Some(&topic.inherits[topic.inherits.iter().position(|name| *name == setting.name)?..])
        };
        let names = match self.own {
            Some(_) => setting.inherits,
            None => {
                TOPIC.iter().find_map(from_own_name).unwrap_or(std::slice::from_ref(&setting.name))
            }
        };
        let mut says: Vec<_> =
            names.iter().flat_map(|name| self.on_broker(BROKER.row(name))).collect();
        says.sort_by_key(|say| say.source as u8);
        let is_its_own = names.is_empty() && matches!(self.own, Some(Own::Group(_)));
        let default = setting.default.filter(|_| is_its_own);
        let default = default.map(|text| Candidate { setting, text, source: Source::Default });
        let own = self.own_say(setting).into_iter().chain(default);
        own.chain(says.into_iter().skip_while(|say| say.setting.name != names[0]))
    }

    fn on_broker(self, setting: &'static Setting) -> impl Iterator<Item = Candidate<'a>> {
        let places = [
            (self.broker, Source::Broker),
            (self.cluster, Source::Cluster),
            (self.node, Source::Static),
        ];
        places
            .into_iter()
            .filter_map(|(place, source)| Some((place.get(setting.name)?.as_str(), source)))
            .chain(setting.default.map(|text| (text, Source::Default)))
            .map(move |(text, source)| Candidate { setting, text, source })
    }

    /// The value in force. Text that does not parse is passed over: it was checked when it was
    /// set, but perhaps by another version, and metadata must never keep a node from starting.
    pub(crate) fn value(self, setting: &'static Setting) -> Option<Value> {
        self.candidates(setting)
            .find_map(|candidate| candidate.value_for(setting))
            .or_else(|| setting.parse(setting.default?))
    }

    fn named(self, name: &str) -> Option<Value> {
        self.value(match self.own {
            Some(Own::Topic(_)) => TOPIC.row(name),
            Some(Own::Group(_)) => GROUP.row(name),
            None => BROKER.row(name),
        })
    }

    /// A number that has a default, as a type that its row's range fits.
    pub(crate) fn number<T: TryFrom<i64>>(self, name: &str) -> T {
        self.optional_number(name).unwrap_or_else(|| panic!("{name} has no value of its type"))
    }

    /// None if it is unset or does not fit, so an unsigned type reads Kafka's -1 as None.
    pub(crate) fn optional_number<T: TryFrom<i64>>(self, name: &str) -> Option<T> {
        match self.named(name)? {
            Value::Integer(number) => number.try_into().ok(),
            other => panic!("{name} is {other:?}, and no number"),
        }
    }

    pub(crate) fn fraction(self, name: &str) -> f64 {
        match self.named(name) {
            Some(Value::Real(fraction)) => fraction,
            other => panic!("{name} is {other:?}, and no fraction"),
        }
    }

    pub(crate) fn flag(self, name: &str) -> bool {
        match self.named(name) {
            Some(Value::Boolean(flag)) => flag,
            other => panic!("{name} is {other:?}, and no flag"),
        }
    }

    pub(crate) fn text(self, name: &str) -> Option<String> {
        self.named(name).map(|value| value.to_string())
    }

    pub(crate) fn list(self, name: &str) -> Vec<String> {
        match self.named(name) {
            Some(Value::List(items)) => items,
            None => Vec::new(),
            other => panic!("{name} is {other:?}, and no list"),
        }
    }
}

impl Candidate<'_> {
    /// Its value in the unit of the setting that it stands in for.
    fn value_for(self, wanted: &Setting) -> Option<Value> {
        let value = self.setting.check(self.text).ok()?;
        let Value::Integer(number) = value else { return Some(value) };
        if self.setting.name == wanted.name {
            return Some(value);
        }
        let scale = match self.setting.name.rsplit('.').next() {
            Some("hours") => 3_600_000,
            Some("minutes") => 60_000,
            _ => 1,
        };
        // A broker takes any negative retention time for no limit, which a topic spells -1.
        let least = if wanted.name == "retention.ms" { -1 } else { i64::MIN };
        Some(Value::Integer((number * scale).max(least)))
    }
}
