//! Warnings of settings that are valid, and may not do what their writer hopes.

use super::NodeConfig;
use super::given::Given;
use crate::Overrides;

const WEAKENS: &str = "weakens the promise of no loss";
const UNSYNCED: &str =
    "above 1, records are acknowledged before they are synced, and a power cut loses them";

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

    let number = |name| given.layers().number::<i64>(name);
    let weakens = |name, how: &str| given.remark(name, format!("{WEAKENS}: {how}"));
    if number("log.flush.interval.messages") > 1 {
        warnings.push(weakens("log.flush.interval.messages", UNSYNCED));
    }
    for name in ["default.replication.factor", "min.insync.replicas"] {
        if number(name) == 1 {
            let how = "at 1, a record may be on one disk however large the cluster grows";
            warnings.push(weakens(name, how));
        }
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

/// A warning if a topic's or a broker's overrides turn syncing off, and did not before.
pub fn live_caution(before: Option<&Overrides>, after: &Overrides) -> Option<String> {
    let is_off = |overrides: &Overrides, name: &str| {
        overrides.get(name).is_some_and(|text| text.trim().parse().is_ok_and(|n: i64| n > 1))
    };
    ["flush.messages", "log.flush.interval.messages"]
        .into_iter()
        .find(|name| is_off(after, name) && !before.is_some_and(|before| is_off(before, name)))
        .map(|name| format!("{name} {WEAKENS}: {UNSYNCED}"))
}

/// Kafka takes such a path letter for letter too, and puts the data where nobody looks for it.
fn has_shell_syntax(path: &str) -> bool {
    path.starts_with(['"', '\'', '~']) || path.contains('$') || path.contains(" #")
}
