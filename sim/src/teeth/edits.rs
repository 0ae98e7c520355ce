//! The planted bugs. Each removes one protective rule.

pub(super) struct Edit {
    pub(super) name: &'static str,
    pub(super) path: &'static str,
    /// Must occur exactly once in the file.
    find: &'static str,
    replace: &'static str,
    pub(super) within_seeds: u64,
}

pub(super) const EDITS: &[Edit] = &[
    Edit {
        name: "acknowledge-before-sync",
        path: "core/storage/src/journal.rs",
        find: "WriteMode::Through",
        replace: "WriteMode::Cached",
        within_seeds: 100,
    },
    Edit {
        name: "segment-not-synced",
        path: "core/storage/src/commit.rs",
        find: "files.push(SegmentFile::Log.path(&log.folder, segment.base).into());",
        replace: "",
        within_seeds: 2000,
    },
    Edit {
        name: "segment-name-not-synced",
        path: "core/storage/src/commit.rs",
        find: "files.push(log.folder.clone());",
        replace: "",
        within_seeds: 2000,
    },
    Edit {
        name: "replacement-renamed-before-sync",
        path: "core/machine/src/disk.rs",
        find: "WriteMode::Synced",
        replace: "WriteMode::Cached",
        within_seeds: 2000,
    },
    Edit {
        name: "failed-sync-retried",
        path: "core/storage/src/directory.rs",
        find: "Err(error) => self.fail(&error),",
        replace: "Err(_) => {}",
        within_seeds: 2000,
    },
    Edit {
        name: "recovery-trusts-the-cache",
        path: "core/storage/src/recovery/log.rs",
        find: "self.unproven_from.get_or_insert(position);",
        replace: "",
        within_seeds: 2000,
    },
    Edit {
        name: "retry-not-recognised",
        path: "core/replication/src/producers.rs",
        find: "Some(original) => Ok(Verdict::Duplicate(*original)),",
        replace: "Some(_) => Ok(Verdict::Next),",
        within_seeds: 2000,
    },
    Edit {
        name: "torn-round-replayed",
        path: "core/storage/src/journal.rs",
        find: "crc32c::crc32c(payload) != payload_checksum",
        replace: "false",
        within_seeds: 2000,
    },
];

impl Edit {
    pub(super) fn apply(&self, source: &str) -> Result<String, String> {
        match source.matches(self.find).count() {
            1 => Ok(source.replace(self.find, self.replace)),
            count => Err(format!(
                "the edit {} matches {count} places in {}; mend it in sim/src/teeth/edits.rs",
                self.name, self.path
            )),
        }
    }
}
