//! The reference page, `docs/settings.md`.

use std::collections::BTreeMap;

use crate::setting::{Allowed, INT_MAX, Kind, LONG_MAX, Origin, Setting, Support};
use crate::table::{BROKER, GROUP, TOPIC, Table};

const PREAMBLE: &str = include_str!("reference.md");

/// The whole page, in Markdown.
pub fn reference_page() -> String {
    let honoured = |origin| {
        let rows = BROKER.iter().filter(move |setting| setting.origin == origin);
        honoured_table(rows, "Changes", |setting| {
            if setting.change.is_live() { "live" } else { "at restart" }.to_owned()
        })
    };
    let inherited = |setting: &Setting| names(setting.inherits.iter().copied());
    [
        PREAMBLE.to_owned(),
        "## Broker settings\n".to_owned(),
        format!("### Honoured\n\n{}", honoured(Origin::Kafka)),
        format!("### Ottla's own\n\n{}", honoured(Origin::Ottla)),
        format!("### Older names\n\n{}", honoured(Origin::Older)),
        idle_tables(&BROKER),
        "## Topic settings\n".to_owned(),
        format!("### Honoured\n\n{}", honoured_table(TOPIC.iter(), "Falls back on", inherited)),
        idle_tables(&TOPIC),
        "## Group settings\n".to_owned(),
        format!("### Honoured\n\n{}", honoured_table(GROUP.iter(), "Falls back on", inherited)),
        idle_tables(&GROUP),
    ]
    .join("\n")
}

fn honoured_table(
    settings: impl Iterator<Item = &'static Setting>,
    heading: &str,
    cell: impl Fn(&Setting) -> String,
) -> String {
    let rows = settings.filter_map(|setting| {
        let Support::Honoured(effect) = setting.support else { return None };
        let (name, default, values) = (setting.name, default(setting), values(setting));
        Some(format!("| `{name}` | {effect} | {default} | {values} | {} |\n", cell(setting)))
    });
    let rows: String = rows.collect();
    format!("| Setting | Effect | Default | Values | {heading} |\n|---|---|---|---|---|\n{rows}")
}

fn default(setting: &Setting) -> String {
    match setting.default {
        None | Some("") => "not set".to_owned(),
        Some(INT_MAX | LONG_MAX) => "no limit".to_owned(),
        Some(text) => format!("`{text}`"),
    }
}

/// Shorter than in an error message, which has no neighbours to be read with.
fn values(setting: &Setting) -> String {
    match (setting.allowed, setting.kind) {
        (Allowed::Any | Allowed::NotEmpty, Kind::List) => "a list".to_owned(),
        (Allowed::NotEmpty, _) => "text".to_owned(),
        _ => setting.allowed_values().replace("a whole number from ", ""),
    }
}

fn idle_tables(table: &Table) -> String {
    let mut refused = BTreeMap::<_, Vec<_>>::new();
    let mut unused = BTreeMap::<_, Vec<_>>::new();
    for setting in table.iter() {
        match setting.support {
            Support::Honoured(_) => {}
            Support::Refused(reason) => refused.entry(reason).or_default().push(setting.name),
            Support::Unused(reason) => unused.entry(reason).or_default().push(setting.name),
        }
    }
    let section = |(title, by_reason): (&str, BTreeMap<&str, Vec<&str>>)| {
        let row = |(reason, settings)| format!("| {reason} | {} |\n", names(settings));
        let rows: String = by_reason.into_iter().map(row).collect();
        format!("### {title}\n\n| Because | Settings |\n|---|---|\n{rows}")
    };
    let sections = [("Refused", refused), ("Unused", unused)].into_iter();
    Vec::from_iter(sections.filter(|(_, rows)| !rows.is_empty()).map(section)).join("\n")
}

fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
