//! A node's settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use ottla_config::{ElectionRules, Host, NodeConfig};

use super::{Membership, Origin, address_of};
use crate::Dice;
use crate::theme::Theme;

/// How long the nodes let a member of a consumer group be silent.
pub const GROUP_SESSION: Duration = Duration::from_millis(1200);

/// The settings that seeds vary. Limits are tiny, so that a short run meets them.
#[derive(Clone, Debug)]
pub struct Shape {
    pub shards: usize,
    /// Each is on a volume of its own.
    pub log_dirs: usize,
    /// Whether the metadata log has a volume to itself.
    pub metadata_apart: bool,
    pub journal_bytes: u64,
    pub memory_bytes: u64,
    pub snapshot_bytes: u64,
    pub retention_check_ms: u64,
    pub fetch_sessions: u64,
    /// `None` for a lone node.
    pub membership: Option<Membership>,
    pub election_rules: ElectionRules,
    /// Each as `key=value`, over all others.
    pub settings: Vec<String>,
}

impl Default for Shape {
    fn default() -> Shape {
        Shape {
            shards: 2,
            log_dirs: 1,
            metadata_apart: false,
            journal_bytes: 32 << 10,
            memory_bytes: 256 << 10,
            snapshot_bytes: 4 << 10,
            retention_check_ms: 200,
            fetch_sessions: 1000,
            membership: None,
            election_rules: ElectionRules::Ottla,
            settings: Vec::new(),
        }
    }
}

impl Shape {
    pub fn draw(dice: &mut Dice) -> Shape {
        Shape {
            shards: Shape::draw_shards(dice),
            log_dirs: dice.pick(&[1, 1, 2, 3]),
            metadata_apart: dice.chance(0.3),
            journal_bytes: dice.scale(16 << 10..=(256 << 10) - 1),
            memory_bytes: dice.scale(64 << 10..=(4 << 20) - 1),
            snapshot_bytes: dice.scale(64..=32 << 10),
            retention_check_ms: dice.scale(32..=2000),
            fetch_sessions: dice.pick(&[0, 2, 1000, 1000]),
            ..Shape::default()
        }
    }

    /// It has fewer shards than a lone node, to keep a cluster cheap.
    pub fn draw_member(membership: Membership, dice: &mut Dice) -> Shape {
        let (shards, log_dirs) = (dice.pick(&[1, 1, 2, 3]), dice.pick(&[1, 1, 1, 2]));
        Shape { shards, log_dirs, membership: Some(membership), ..Shape::draw(dice) }
    }

    pub(crate) fn suit(self, theme: Option<Theme>) -> Shape {
        match theme {
            Some(Theme::Surge) => Shape {
                shards: 1,
                log_dirs: 1,
                journal_bytes: 4 << 20,
                memory_bytes: 256 << 20,
                ..self
            },
            // Snapshots of so much metadata on every node after every change would take long.
            Some(Theme::Ballast) if self.membership.is_some() => {
                Shape { snapshot_bytes: 32 << 10, ..self }
            }
            Some(Theme::Ballast) => {
                Shape { snapshot_bytes: self.snapshot_bytes.div_ceil(16), ..self }
            }
            _ => self,
        }
    }

    pub(crate) fn is_broker(&self) -> bool {
        self.membership.as_ref().is_none_or(|membership| membership.is_broker)
    }

    pub(crate) fn draw_shards(dice: &mut Dice) -> usize {
        dice.range(1..=4)
    }

    /// Those of the log directories, and then the metadata log's if it has one.
    pub fn volumes(&self) -> Vec<PathBuf> {
        let count = self.log_dirs + usize::from(self.metadata_apart);
        (0..count).map(|index| format!("/disk{index}").into()).collect()
    }

    /// The node's directory on one of its volumes.
    pub fn directory(volume: usize) -> String {
        format!("/disk{volume}/ottla")
    }

    pub(crate) fn metadata_directory(&self) -> PathBuf {
        self.volumes()[if self.metadata_apart { self.log_dirs } else { 0 }].join("ottla/metadata")
    }

    /// Those in the node's file.
    pub(crate) fn listeners(&self, id: i32) -> Vec<String> {
        let mut listeners = Vec::new();
        listeners.extend(self.is_broker().then(|| format!("PLAINTEXT://{}", address_of(id))));
        listeners.extend(self.controller_address(id).map(|it| format!("CONTROLLER://{it}")));
        listeners
    }

    /// If the node has a listener for the quorum alone.
    pub(super) fn controller_address(&self, id: i32) -> Option<SocketAddr> {
        let membership = self.membership.as_ref().filter(|it| it.quorum_apart && it.is_controller);
        membership.map(|membership| membership.quorum_address(id))
    }

    pub(super) fn config(&self, id: i32) -> NodeConfig {
        let paths: Vec<_> = (0..self.volumes().len()).map(Shape::directory).collect();
        let (log_dirs, metadata) = paths.split_at(self.log_dirs);
        let mut settings = vec![
            format!("node.id={id}"),
            format!("listeners={}", self.listeners(id).join(",")),
            format!("log.dirs={}", log_dirs.join(",")),
            format!("num.shards={}", self.shards),
            format!("log.journal.bytes={}", self.journal_bytes),
            format!("memory.budget.bytes={}", self.memory_bytes),
            format!("metadata.log.max.record.bytes.between.snapshots={}", self.snapshot_bytes),
            format!("log.retention.check.interval.ms={}", self.retention_check_ms),
            format!("max.incremental.fetch.session.cache.slots={}", self.fetch_sessions),
            format!("group.consumer.session.timeout.ms={}", GROUP_SESSION.as_millis()),
            "group.consumer.heartbeat.interval.ms=150".to_owned(),
            "group.consumer.assignment.interval.ms=100".to_owned(),
            "group.min.session.timeout.ms=1".to_owned(),
            "group.initial.rebalance.delay.ms=100".to_owned(),
            format!("log.cleaner.backoff.ms={}", self.retention_check_ms),
            format!("log.cleaner.dedupe.buffer.size={}", self.snapshot_bytes),
            "offsets.commit.timeout.ms=1000".to_owned(),
            format!("offsets.retention.check.interval.ms={}", 4 * self.retention_check_ms),
            "offsets.topic.num.partitions=2".to_owned(),
            // The history knows only of topics and limits that the operator asked for.
            "auto.create.topics.enable=false".to_owned(),
            "log.retention.ms=-1".to_owned(),
        ];
        settings.extend(metadata.iter().map(|path| format!("metadata.log.dir={path}")));
        settings.extend(self.membership.iter().flat_map(Membership::settings));
        settings.extend_from_slice(&self.settings);
        let host = Host { cores: self.shards, memory_bytes: 1 << 30, name: format!("node{id}") };
        let (mut config, _) =
            NodeConfig::load(None, &settings, &host).expect("a shape's settings are valid");
        config.cluster.election_rules = self.election_rules;
        if let Some(Membership { origin: Origin::Joins(other), .. }) = self.membership {
            config.join(&[address_of(other).to_string()]).expect("a node's address is valid");
        }
        config
    }
}
