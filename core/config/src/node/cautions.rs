//! Warnings of settings that are valid, and may not do what their writer hopes.

use std::path::Path;

use super::NodeConfig;
use super::given::Given;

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
    let mut weakens = |name, how: &str| {
        warnings.push(given.remark(name, format!("weakens the promise of no loss: {how}")));
    };
    if number("log.flush.interval.messages") > 1 {
        weakens(
            "log.flush.interval.messages",
            "above 1, records are acknowledged before they are synced, and a power cut loses them",
        );
    }
    for name in ["default.replication.factor", "min.insync.replicas"] {
        if number(name) == 1 {
            weakens(name, "at 1, a record may be on one disk however large the cluster grows");
        }
    }
    let data_key = given.log_dirs_key();
    let directories = config.log_dirs.iter().map(|directory| (data_key, directory));
    let metadata = config.metadata_log_dir.iter().map(|directory| ("metadata.log.dir", directory));
    for (name, directory) in directories.chain(metadata).filter(|(_, path)| is_temporary(path)) {
        weakens(name, &format!("{directory:?} is in a directory that the system may empty"));
    }
    warnings
}

fn is_temporary(directory: &Path) -> bool {
    TEMPORARY_DIRECTORIES.iter().any(|temporary| directory.starts_with(temporary))
}
