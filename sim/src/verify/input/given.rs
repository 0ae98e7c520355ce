//! The settings that were given, as their text.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ottla_config::{Overrides, Property, Quoted};

use super::names::{Meaning, Scope};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Those that bear on loss, each under its present name.
#[derive(Clone, Default)]
pub(crate) struct Given {
    read: BTreeMap<(Scope, &'static str), Property>,
    unknown: Vec<(Scope, Property)>,
}

impl Given {
    pub(super) fn add_file(
        &mut self,
        scope: Scope,
        path: &Path,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {path:?}"))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{path:?} is over 1 MiB, and so no settings");
        for property in Property::read_file(&path.to_string_lossy(), &bytes, notes)?.into_values() {
            let (key, text) = (property.key.clone(), property.text.clone());
            let plain = |text: &str| text.to_lowercase().replace("all", "-1");
            if let Some(Property { key: other, place, .. }) =
                self.add(scope, property)?.filter(|other| plain(&other.text) != plain(&text))
            {
                bail!("{place}: {other} and {key} are one setting, and disagree; remove one");
            }
        }
        Ok(())
    }

    pub(super) fn add_argument(&mut self, argument: &str) -> Result<()> {
        let Property { key, text, place } = Property::read_argument("--set", argument)?;
        let (scope, name) = key.split_once('.').unwrap_or_default();
        let is_named = |it: &Scope| it.to_string().eq_ignore_ascii_case(scope);
        let scope = Scope::ALL.into_iter().find(is_named).with_context(|| {
            let key = Quoted::new(&key);
            format!("--set: {key} must begin with server., topic., producer. or consumer.")
        })?;
        self.add(scope, Property::new(name, &text, &place)).map(drop)
    }

    /// Takes a value that needs no checking, if its setting bears on loss.
    pub(super) fn set(&mut self, scope: Scope, key: &str, text: &str, place: &str) {
        let property = |name| ((scope, name), Property::new(key, text, place));
        self.read.extend(scope.name_of(key).map(property));
    }

    /// Lays these over its own.
    pub(super) fn extend(&mut self, stronger: &Given) {
        self.read.extend(stronger.read.clone());
    }

    /// Refuses a setting that is in the wrong file and not also in the right one, and names every
    /// other key that is not read.
    pub(super) fn account_for_unknown(&mut self, notes: &mut Vec<String>) -> Result<()> {
        let mut ignored = BTreeMap::<Scope, Vec<String>>::new();
        for (scope, Property { key, place, .. }) in std::mem::take(&mut self.unknown) {
            let homes = Scope::ALL.into_iter().filter_map(|home| Some((home, home.name_of(&key)?)));
            let homes = Vec::from_iter(homes);
            // Each client has one of these to itself.
            let is_common = ["request.timeout.ms", "retry.backoff.ms", "message.max.bytes"];
            if let Some((home, _)) = homes.last().filter(|_| !is_common.contains(&&*key))
                && homes.iter().all(|home| !self.read.contains_key(home))
            {
                bail!(
                    "{place}: {key} is a {home} setting, and does nothing for a {scope}; move it"
                );
            }
            ignored.entry(scope).or_default().push(key.escape_debug().to_string());
        }
        notes.extend(ignored.into_iter().map(|(scope, keys)| {
            format!(
                "These {scope} keys were not read, and are taken to have no bearing on loss: {}.",
                keys.join(", ")
            )
        }));
        Ok(())
    }

    pub(crate) fn get(&self, scope: Scope, name: &'static str) -> Option<&Property> {
        assert_eq!(scope.name_of(name), Some(name), "only a listed setting is ever given");
        self.read.get(&(scope, name))
    }

    /// Those that were given under another name than the present one.
    pub(crate) fn aliases(&self) -> impl Iterator<Item = (Scope, &'static str, &Property)> {
        let all = self.read.iter().map(|(&(scope, name), property)| (scope, name, property));
        all.filter(|(_, name, property)| property.key != *name)
    }

    pub(crate) fn without(&self, scope: Scope, name: &'static str) -> Given {
        let mut given = self.clone();
        given.read.remove(&(scope, name));
        given
    }

    pub(crate) fn all(&self, scope: Scope) -> Overrides {
        let own = self.read.iter().filter(|((of, _), _)| *of == scope);
        own.map(|((_, name), property)| ((*name).to_owned(), property.text.clone())).collect()
    }

    /// A value, which is parsed in lower case. `takes` says what would have done.
    pub(crate) fn parse<T>(
        &self,
        (scope, name): (Scope, &'static str),
        takes: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse = |Property { key, text, place }: &Property| {
            parse(&text.to_lowercase()).ok_or_else(|| {
                anyhow!("{place}: {key} cannot be {}: it takes {takes}", Quoted::new(text))
            })
        };
        self.get(scope, name).map(parse).transpose()
    }

    pub(crate) fn flag(&self, scope: Scope, name: &'static str) -> Result<Option<bool>> {
        self.parse((scope, name), "true or false", |text| text.parse().ok())
    }

    pub(crate) fn number(&self, scope: Scope, name: &'static str, min: u32) -> Result<Option<u32>> {
        let takes = format!("a whole number from {min} to {}", i32::MAX);
        let is_allowed = |number: &u32| (min..=i32::MAX as u32).contains(number);
        self.parse((scope, name), &takes, |text| text.parse().ok().filter(is_allowed))
    }

    /// How a message begins that is about a setting's value.
    pub(crate) fn cite(&self, scope: Scope, name: &'static str) -> String {
        match self.get(scope, name) {
            Some(Property { key, text, place }) => format!("{place}: {key}={text}"),
            None => format!("the default {name}"),
        }
    }

    /// Gives the value that it replaces.
    fn add(&mut self, scope: Scope, property: Property) -> Result<Option<Property>> {
        match scope.judge(&property)? {
            Meaning::Read(name) => return Ok(self.read.insert((scope, name), property)),
            Meaning::Harmless => {}
            Meaning::Unknown => self.unknown.push((scope, property)),
        }
        Ok(None)
    }
}
