//! The topic settings that seeds vary.

use std::collections::BTreeMap;

use crate::Dice;
use crate::history::Description;
use crate::theme::Theme;

/// Those that may change while a topic lives, and how many new topics have each.
const CHANGEABLE: &[(&str, f64)] = &[
    ("internal.segment.bytes", 0.8),
    ("segment.ms", 0.3),
    ("segment.index.bytes", 0.1),
    ("index.interval.bytes", 0.7),
    ("retention.bytes", 0.2),
    ("retention.ms", 0.2),
    ("compression.type", 0.2),
    ("flush.ms", 0.1),
];

/// Those that decide how a topic's history is judged, merely by being set.
const FIXED: &[(&str, f64)] = &[("message.timestamp.type", 0.25), ("flush.messages", 0.15)];

const UNCLEAN: &str = "unclean.leader.election.enable";
pub(super) const MIN_ISR: &str = "min.insync.replicas";
pub(crate) const THROTTLED: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

/// Whether a topic commits records that a power cut or an election may take.
pub(crate) fn may_lose(topic: &Description) -> bool {
    topic.settings.contains_key("flush.messages") || topic.settings.contains_key(UNCLEAN)
}

pub(super) fn keeps_producers_time(topic: &Description) -> bool {
    !topic.settings.contains_key("message.timestamp.type")
}

pub(super) fn draw_topic(dice: &mut Dice) -> Description {
    let mut settings = BTreeMap::new();
    for (name, odds) in CHANGEABLE.iter().chain(FIXED) {
        if dice.chance(*odds) {
            settings.insert((*name).to_owned(), draw_value(name, dice));
        }
    }
    Description { partitions: dice.range(1..=4), settings }
}

/// Adds the settings that matter only with several replicas.
pub(super) fn draw_replication(topic: &mut Description, min_copies: usize, dice: &mut Dice) {
    if dice.chance(0.3) {
        topic.settings.insert(MIN_ISR.to_owned(), draw_min_isr(min_copies, dice));
    }
    if dice.chance(0.15) {
        topic.settings.insert(UNCLEAN.to_owned(), "true".to_owned());
    }
}

/// Fits a topic to a theme, and gives the replication factor that it then needs.
pub(super) fn suit(topic: &mut Description, theme: Theme) -> Option<i16> {
    let settings = &mut topic.settings;
    match theme {
        Theme::Surge => {
            let obstacles = ["flush.messages", "compression.type", "internal.segment.bytes"];
            settings.retain(|name, _| !obstacles.contains(&name.as_str()));
            topic.partitions = 28;
            None
        }
        Theme::Salvage => {
            settings.retain(|name, _| name != "flush.messages" && name != UNCLEAN);
            Some(1)
        }
        Theme::Stranding => {
            settings.extend([(UNCLEAN, "true"), (MIN_ISR, "1")].map(|(a, b)| (a.into(), b.into())));
            Some(2)
        }
        Theme::Ballast | Theme::Rebuild | Theme::Siege => None,
    }
}

pub(super) fn draw_min_isr(min_copies: usize, dice: &mut Dice) -> String {
    dice.range(min_copies..=3).to_string()
}

pub(super) fn draw_change(dice: &mut Dice) -> (&'static str, Option<String>) {
    let (name, _) = dice.pick(CHANGEABLE);
    (name, dice.chance(0.7).then(|| draw_value(name, dice)))
}

fn draw_value(name: &str, dice: &mut Dice) -> String {
    let range = match name {
        "internal.segment.bytes" => 1024..=64 << 10,
        "segment.ms" => 64..=4000,
        "segment.index.bytes" => 32..=256,
        "index.interval.bytes" => 16..=4096,
        "retention.bytes" => 1024..=64 << 10,
        "retention.ms" => 256..=8000,
        "flush.ms" => 4..=1000,
        "flush.messages" => 2..=100_000,
        "message.timestamp.type" => return "LogAppendTime".to_owned(),
        "compression.type" => {
            return dice.pick(&["uncompressed", "gzip", "snappy", "lz4", "zstd"]).to_owned();
        }
        _ => unreachable!("{name} is not among the settings that seeds vary"),
    };
    dice.scale(range).to_string()
}
