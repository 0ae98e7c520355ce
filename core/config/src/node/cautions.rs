//! Warnings of settings that are valid, and may not do what their writer hopes.

use super::NodeConfig;
use super::given::Given;
use super::quorum::{BOOTSTRAP_SERVERS, VOTERS};
use crate::Overrides;

const WEAKENS: &str = "weakens the promise of no loss";
const UNSYNCED: &str =
    "above 1, records are acknowledged before they are synced, and a power cut loses them";
const ONE_COPY: &str = "at 1, a record may be on one disk however large the cluster grows";
const UNCLEAN: &str = "a replica that lacks acknowledged records may be elected, and they are lost";

/// A setting of a topic or a broker, some of whose values weaken the promise.
struct Hazard {
    name: &'static str,
    weakens: fn(&str) -> bool,
    how: &'static str,
}

const HAZARDS: &[Hazard] = &[
    Hazard { name: "flush.messages", weakens: is_above_one, how: UNSYNCED },
    Hazard { name: "log.flush.interval.messages", weakens: is_above_one, how: UNSYNCED },
    Hazard { name: "default.replication.factor", weakens: is_one, how: ONE_COPY },
    Hazard { name: "offsets.topic.replication.factor", weakens: is_one, how: ONE_COPY },
    Hazard { name: "min.insync.replicas", weakens: is_one, how: ONE_COPY },
    Hazard { name: "unclean.leader.election.enable", weakens: is_true, how: UNCLEAN },
];

/// Systems empty these at boot, or keep them in memory.
const TEMPORARY_DIRECTORIES: &[&str] = &["/tmp", "/private/tmp", "/dev/shm"];

/// Each setting, and one that makes it idle.
const OUTRANKED: &[(&str, &str)] = &[
    ("advertised.host.name", "advertised.listeners"),
    ("advertised.port", "advertised.listeners"),
    ("host.name", "listeners"),
    ("port", "listeners"),
    ("log.dir", "log.dirs"),
];

pub(super) fn cautions(given: &Given, config: &NodeConfig) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, winner) in OUTRANKED {
        if given.has(name) && given.has(winner) {
            warnings.push(given.remark(name, format!("is unused, because {winner} is set")));
        }
    }
    if [VOTERS, BOOTSTRAP_SERVERS].iter().all(|name| !given.layers().list(name).is_empty()) {
        warnings
            .push(given.remark(BOOTSTRAP_SERVERS, format!("is unused, because {VOTERS} is set")));
    }

    let weakens = |name, how: &str| given.remark(name, format!("{WEAKENS}: {how}"));
    for Hazard { name, how, .. } in HAZARDS.iter().filter(|hazard| hazard.is_in(&given.values)) {
        warnings.push(weakens(*name, how));
    }

    let data = config.log_dirs.iter().map(|directory| (given.log_dirs_key(), directory));
    let metadata = config.metadata_log_dir.iter().map(|directory| ("metadata.log.dir", directory));
    for (name, directory) in data.chain(metadata) {
        if TEMPORARY_DIRECTORIES.iter().any(|temporary| directory.starts_with(temporary)) {
            let how = format!("{directory:?} is in a directory that the system may empty");
            warnings.push(weakens(name, &how));
        }
        if has_shell_syntax(&directory.to_string_lossy()) {
            let what =
                format!("has {directory:?}, in which quotes, ~, $ and # are part of the name");
            warnings.push(given.remark(name, what));
        }
        if let [b'A'..=b'Z' | b'a'..=b'z', b':', ..] = directory.as_os_str().as_encoded_bytes() {
            let what = format!(
                "has {directory:?}, which looks like a Windows path, and is taken as a name in the \
                 working directory"
            );
            warnings.push(given.remark(name, what));
        }
    }
    warnings
}

/// A line that warns of each of a topic's or a broker's overrides that weakens the promise of no loss, and
/// did not before.
pub fn live_caution(before: Option<&Overrides>, after: &Overrides) -> Option<String> {
    let cautions: Vec<_> = HAZARDS
        .iter()
        .filter(|hazard| hazard.is_in(after) && !before.is_some_and(|before| hazard.is_in(before)))
        .map(|Hazard { name, how, .. }| format!("{name} {WEAKENS}: {how}"))
        .collect();
    (!cautions.is_empty()).then(|| cautions.join("; "))
}

impl Hazard {
    fn is_in(&self, overrides: &Overrides) -> bool {
        overrides.get(self.name).is_some_and(|text| (self.weakens)(text.trim()))
    }
}

fn is_above_one(text: &str) -> bool {
    text.parse().is_ok_and(|number: i64| number > 1)
}

fn is_one(text: &str) -> bool {
    text.parse() == Ok(1)
}

fn is_true(text: &str) -> bool {
    text.eq_ignore_ascii_case("true")
}

/// Kafka takes such a path letter for letter too, and puts the data where nobody looks for it.
fn has_shell_syntax(path: &str) -> bool {
    path.starts_with(['"', '\'', '~']) || path.contains('$') || path.contains(" #")
}
