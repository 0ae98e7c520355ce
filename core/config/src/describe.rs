//! Settings as DescribeConfigs tells them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::layers::{Layers, Own, Source};
use crate::setting::{Change, Kind, Origin, Setting, Support};
use crate::table::{self, BROKER, GROUP, TOPIC, Table};
use crate::{BrokerConfig, Overrides};

/// One setting of a topic, a group or a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub name: Cow<'static, str>,
    /// None if it is unset or sensitive.
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    pub sensitive: bool,
    /// None for a key that is not in the table.
    pub kind: Option<Kind>,
    pub support: Option<Support>,
    /// Each place that has a say, the strongest first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    pub source: Source,
}

impl BrokerConfig {
    /// Every setting of a topic that has these overrides and this many replicas.
    pub fn describe_topic(&self, overrides: &Overrides, replicas: usize) -> Vec<Description> {
        let layers = self.layers(Some(Own::Topic(overrides)));
        let mut descriptions = describe_all(layers, &TOPIC, overrides);
        // Tools compare this with the ISR, and would call a healthy lone replica too few.
        let name = "min.insync.replicas";
        for own in descriptions.iter_mut().filter(|d| d.name == name && d.source == Source::Default)
        {
            own.value = Some(layers.number::<usize>(name).min(replicas).to_string());
        }
        descriptions
    }

    /// Every setting of a group that has these overrides.
    pub fn describe_group(&self, overrides: &Overrides) -> Vec<Description> {
        describe_all(self.layers(Some(Own::Group(overrides))), &GROUP, overrides)
    }

    /// Every setting of this broker.
    pub fn describe_broker(&self) -> Vec<Description> {
        let layers = self.layers(None);
        let is_listed = |setting: &&'static Setting| {
            let always = !setting.internal && setting.change != Change::OnlyLive;
            let is_set = || layers.candidates(setting).any(|say| say.source != Source::Default);
            setting.origin != Origin::Older && (always || is_set())
        };
        let live_keys: BTreeSet<_> = layers.broker.keys().chain(layers.cluster.keys()).collect();
        let places = [(layers.broker, Source::Broker), (layers.cluster, Source::Cluster)];
        let without_row = live_keys
            .into_iter()
            .filter(|key| BROKER.get(key).is_none())
            .map(|key| describe_as_set(key, &places));
        BROKER
            .iter()
            .filter(is_listed)
            .map(|setting| describe(layers, setting))
            .chain(without_row)
            .collect()
    }

    /// The defaults that were set live for every broker, and no others.
    pub fn describe_cluster(&self) -> Vec<Description> {
        let cluster = self.layers(None).cluster;
        cluster.keys().map(|key| describe_as_set(key, &[(cluster, Source::Cluster)])).collect()
    }
}

impl Description {
    /// What the setting does in Ottla.
    pub fn documentation(&self) -> Option<Cow<'static, str>> {
        Some(match self.support? {
            Support::Honoured(effect) => effect.into(),
            Support::Unused(reason) => format!("Unused, because {reason}.").into(),
            Support::Refused(reason) => format!("Refused, because {reason}.").into(),
        })
    }
}

fn describe_all(layers: Layers<'_>, table: &Table, overrides: &Overrides) -> Vec<Description> {
    let is_listed = |setting: &&Setting| !setting.internal || overrides.contains_key(setting.name);
    table.iter().filter(is_listed).map(|setting| describe(layers, setting)).collect()
}

fn describe(layers: Layers<'_>, setting: &'static Setting) -> Description {
    let sensitive = setting.kind == Kind::Password;
    let value = layers.value(setting).filter(|_| !sensitive).map(|value| value.to_string());
    let synonyms: Vec<_> = layers
        .synonyms(setting)
        .map(|say| Synonym {
            name: say.setting.name.into(),
            value: match say.source {
                Source::Topic | Source::Group => value.clone(),
                _ => (!sensitive).then(|| say.text.to_owned()),
            },
            source: say.source,
        })
        .collect();
    Description {
        name: setting.name.into(),
        value,
        source: synonyms.first().map_or(Source::Default, |synonym| synonym.source),
        read_only: layers.own.is_none() && !setting.change.is_live(),
        sensitive,
        kind: Some(setting.kind),
        support: Some(setting.support),
        synonyms,
    }
}

/// A key that was set live in one of these places, with its text as it was written.
fn describe_as_set(key: &str, places: &[(&Overrides, Source)]) -> Description {
    let setting = table::broker_key(key);
    let sensitive = setting.is_none_or(|setting| setting.kind == Kind::Password);
    let synonyms: Vec<_> = places
        .iter()
        .filter_map(|&(place, source)| {
            let value = (!sensitive).then_some(place.get(key)?.clone());
            Some(Synonym { name: key.to_owned().into(), value, source })
        })
        .collect();
    let Synonym { name, value, source } = synonyms[0].clone();
    Description {
        name,
        value,
        source,
        read_only: !BROKER.get(key).is_some_and(|setting| setting.change.is_live()),
        sensitive,
        kind: setting.map(|setting| setting.kind),
        support: setting.map(|setting| setting.support),
        synonyms,
    }
}
