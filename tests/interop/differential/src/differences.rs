//! Where Ottla knowingly answers otherwise than Kafka. `docs/compatibility.md` gives the reasons.

/// One field of one reply on which the brokers disagree.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mismatch {
    pub(crate) case: &'static str,
    pub(crate) step: String,
    pub(crate) path: String,
    pub(crate) ottla: String,
    pub(crate) kafka: String,
    /// Whether Kafka's reply has UNKNOWN_SERVER_ERROR anywhere.
    pub(crate) kafka_failed: bool,
}

pub(crate) struct Difference {
    /// The first cell of its row in `docs/compatibility.md`.
    pub(crate) name: &'static str,
    pub(crate) explains: fn(&Mismatch) -> bool,
}

pub(crate) const KNOWN: &[Difference] = &[
    Difference {
        name: "APIs and features",
        explains: |it| {
            let is_missing = it.ottla == "absent" || it.path == "finalized_features_epoch";
            it.case == "advertised_versions" && is_missing
        },
    },
    Difference {
        name: "Defaults",
        explains: |it| {
            let is_value_of = |name| it.is_about_setting(name) && it.path.ends_with(".value");
            let changed = [
                "flush.messages",
                "log.flush.interval.messages",
                "default.replication.factor",
                "broker.heartbeat.interval.ms",
                "broker.session.timeout.ms",
                "replica.lag.time.max.ms",
            ];
            // Kafka stores its default for the cluster, so the source and the synonyms differ too.
            let is_min_isr = it.is_about_setting("min.insync.replicas")
                && (it.case == "broker_settings" || !it.path.ends_with("replicas].value"));
            changed.into_iter().chain(["log.dir"]).any(is_value_of) || is_min_isr
        },
    },
    Difference {
        name: "Settings of its own",
        explains: |it| {
            let own =
                ["log.journal.bytes", "log.scrub.interval.ms", "memory.budget.bytes", "num.shards"];
            it.kafka == "absent" && own.iter().any(|name| it.is_about_setting(name))
        },
    },
    Difference { name: "Auto-creation", explains: |it| it.is_at("auto_creation", "a new topic") },
    Difference {
        name: "Messages of Produce errors",
        explains: |it| {
            it.path.contains(".partition_responses[")
                && it.path.ends_with(".error_message")
                && it.kafka == "none"
        },
    },
    Difference {
        name: "Stricter checks of records",
        explains: |it| {
            const INVALID_RECORD: &str = "87";
            ["misfit_records", "inflation"].contains(&it.case) && it.ottla == INVALID_RECORD
        },
    },
    Difference {
        name: "A producer's first batch",
        explains: |it| it.is_at("sequences", "a stranger on an empty log"),
    },
    Difference {
        name: "Two batches for one partition",
        explains: |it| it.is_at("appending", "a partition twice") && it.kafka == "absent",
    },
    Difference {
        name: "The greatest timestamp of an emptied log",
        explains: |it| it.is_at("offsets_by_time", "time -3") && it.path.contains("partitions[3]"),
    },
    Difference {
        name: "A Fetch that names a replica",
        explains: |it| it.case == "posing_as_a_replica" && it.path.contains(".current_leader."),
    },
    Difference {
        name: "No quorum is static",
        explains: |it| {
            const UNSUPPORTED_VERSION: &str = "35";
            let is_voter_change = ["adding_voters", "removing_voters"].contains(&it.case);
            (is_voter_change && it.kafka == UNSUPPORTED_VERSION)
                || (it.case == "quorum" && it.path.ends_with(".replica_directory_id"))
        },
    },
    Difference {
        name: "Requests that Kafka fails on",
        explains: |it| {
            it.kafka_failed && KAFKA_FAILS.iter().any(|(case, step)| it.is_at(case, step))
        },
    },
];

const KAFKA_FAILS: &[(&str, &str)] = &[
    ("damaged_batches", "a huge length"),
    ("limits", "-1 bytes each"),
    ("odd_batches", "codec 7, lz4"),
    ("odd_batches", "codec 7, uncompressed"),
    ("odd_offset_requests", "isolation level 2"),
    ("operations", "an unknown operation"),
    ("positions", "isolation level 2"),
    ("timestamps", "recompressing a negative timestamp"),
    ("topic_partitions", "bad names"),
    ("topics_by_id", "neither id nor name"),
];

impl Mismatch {
    fn is_at(&self, case: &str, step: &str) -> bool {
        self.case == case && self.step == step
    }

    fn is_about_setting(&self, name: &str) -> bool {
        self.path.contains(&format!(".configs[{name}]"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_known_differences() {
        let manual = include_str!("../../../../docs/compatibility.md");
        let section =
            manual.split("\n## ").find(|section| section.starts_with("Known differences"));
        let rows = section.unwrap().lines().filter_map(|line| line.strip_prefix("| ")).skip(1);
        let documented: Vec<_> = rows.filter_map(|row| row.split(" |").next()).collect();
        assert_eq!(documented, KNOWN.iter().map(|difference| difference.name).collect::<Vec<_>>());
    }
}
