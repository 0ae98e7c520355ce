//! The partitions that one shard owns, kept in step with the metadata.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use ottla_cluster::{Image, Topic};
use ottla_config::{BrokerConfig, NodeConfig, TopicConfig};
use ottla_machine::sync::Budget;
use ottla_machine::{Io, ShardId, probe};
use ottla_replication::{Producers, Rates, Replicas, owner};
use ottla_storage::{Catalog, LogSpec, MoveError, Store};
use ottla_wire::{ErrorCode, PartitionId, TopicId};
use rustc_hash::FxHashMap;

use crate::broker::Handover;

/// Any client can make wishes, for replicas that never come.
const MAX_WISHES: usize = 10_000;

pub(crate) struct Partitions {
    pub(crate) store: Store<Producers>,
    pub(crate) replicas: Rc<Replicas>,
    shard: ShardId,
    /// Of every topic, since a batch is checked on the shard of its connection.
    configs: RefCell<FxHashMap<TopicId, Arc<TopicConfig>>>,
    /// The image by which logs were last made and removed. One flow does that at a time.
    settled: RefCell<Arc<Image>>,
    turn: Budget,
    /// The place in `log.dirs` for replicas that are not here yet, by topic name and index.
    wishes: RefCell<BTreeMap<(Arc<str>, i32), usize>>,
}

impl Partitions {
    pub(crate) async fn open(io: &Io, node: &NodeConfig, handover: Handover) -> Partitions {
        let Handover { run, image, recovered } = handover;
        let (store, logs) = Store::open(io, node, recovered);
        let replicas = Replicas::new(io, node, run, image.clone());
        replicas.add(logs);
        replicas.set_rates(rates(node, &image));
        let (shard, settled, (configs, turn, wishes)) =
            (io.shard(), image.clone().into(), Default::default());
        let partitions = Partitions { store, replicas, shard, configs, settled, turn, wishes };
        partitions.update(node, &image, image.topics()).await;
        partitions
    }

    /// `None` once the topic is deleted.
    pub(crate) fn config(&self, topic: TopicId) -> Option<Arc<TopicConfig>> {
        self.configs.borrow().get(&topic).cloned()
    }

    /// Acts on a new image. Roles change first, since that needs no disk. Deletions come next, since
    /// a new topic may have the name of a deleted one.
    pub(crate) async fn follow(&self, node: &NodeConfig, new: &Arc<Image>) {
        let old = self.settled.borrow().clone();
        let changed = new.changed_topics(&old);
        let held = || {
            let topics = changed.iter().filter_map(|id| old.topic_by_id(*id));
            topics.flat_map(|topic| topic.numbered_partitions()).map(|(id, _)| id)
        };
        let touched = match old.brokers().eq(new.brokers()) {
            true => held().filter_map(|id| self.replicas.get(id)).collect(),
            false => self.replicas.all(),
        };
        self.replicas.handle_image(new.clone(), &touched);
        self.replicas.set_rates(rates(node, new));

        let _turn = self.turn.take(1).await;
        let is_kept = |id| new.partition(id).is_some_and(|it| it.replicas.contains(&node.node_id));
        let gone = held().filter(|id| !is_kept(*id)).filter_map(|id| self.replicas.remove(id));
        let gone: Vec<_> = gone.collect();
        for deleted in changed.iter().filter(|id| new.topic_by_id(**id).is_none()) {
            self.configs.borrow_mut().remove(deleted);
        }
        self.store.remove(&gone).await;
        if have_same_settings(node, &old, new) {
            self.update(node, new, changed.iter().filter_map(|id| new.topic_by_id(*id))).await;
        } else {
            self.update(node, new, new.topics()).await;
        }
        self.settled.replace(new.clone());
    }

    /// Has broken replicas stand down, and empties those that a leader can fill again. Says whether
    /// any is left that a later image may allow to be.
    pub(crate) async fn repair(&self, node: &NodeConfig) -> bool {
        let broken = || {
            let mut all = self.replicas.all();
            all.retain(|replica| replica.log().is_broken());
            all
        };
        self.replicas.review(&broken());
        let _turn = self.turn.take(1).await;
        let image = self.settled.borrow().clone();
        let can_go =
            broken().into_iter().filter(|it| it.may_be_made_anew(&image) && self.store.has_room());
        let logs: Vec<_> =
            can_go.filter_map(|it| self.replicas.remove(it.log().partition())).collect();
        let topics: Vec<_> =
            logs.iter().filter_map(|log| image.topic_by_id(log.partition().topic)).collect();
        for (log, topic) in logs.iter().zip(&topics) {
            probe!("broken replica made anew");
            tracing::warn!(
                "{}-{} is broken here, and is copied afresh from its leader",
                topic.name,
                log.partition().index
            );
        }
        self.store.remove(&logs).await;
        let mut topics = topics;
        topics.dedup_by_key(|topic| topic.id);
        self.update(node, &image, topics.into_iter()).await;
        !broken().is_empty()
    }

    /// Has a replica move to a data directory. One that is not here is made there if it comes.
    pub(crate) fn place(
        &self,
        name: (Arc<str>, i32),
        partition: Option<PartitionId>,
        directory: &Path,
    ) -> Result<(), ErrorCode> {
        let code = |error| match error {
            MoveError::UnknownDirectory => ErrorCode::LogDirNotFound,
            MoveError::Storage => ErrorCode::KafkaStorageError,
        };
        let place = self.store.find_directory(directory).map_err(code)?;
        let mut wishes = self.wishes.borrow_mut();
        wishes.remove(&name);
        if let Some(replica) = partition.and_then(|partition| self.replicas.get(partition)) {
            return self.store.relocate(replica.log(), place).map_err(code);
        }
        if wishes.len() == MAX_WISHES {
            wishes.pop_first();
        }
        wishes.insert(name, place);
        Err(partition
            .map_or(ErrorCode::UnknownTopicOrPartition, |_| ErrorCode::ReplicaNotAvailable))
    }

    /// Says whether every log is left whole and synced.
    pub(crate) async fn stop(&self) -> bool {
        self.replicas.stop();
        self.store.stop().await
    }

    async fn update(
        &self,
        node: &NodeConfig,
        image: &Image,
        topics: impl Iterator<Item = &Arc<Topic>>,
    ) {
        let broker = broker_config(node, image);
        self.store.set_move_rate(broker.log_dir_throttle.map(|rate| rate / node.shards as u64));
        let mut missing = Vec::new();
        for topic in topics {
            let config = Arc::new(TopicConfig::resolve(&broker, &topic.settings));
            self.configs.borrow_mut().insert(topic.id, config.clone());
            for (spec, _) in specs(node, topic, config).filter(|(_, shard)| *shard == self.shard) {
                match self.replicas.get(spec.partition) {
                    Some(replica) => replica.log().set_config(spec.config),
                    None => {
                        let name = (spec.topic_name.clone(), spec.partition.index);
                        let wish = self.wishes.borrow_mut().remove(&name);
                        if wish.is_some() {
                            probe!("replica made in the directory that was wished for");
                        }
                        missing.push((spec, wish));
                    }
                }
            }
        }
        self.replicas.add(self.store.create(&missing, image.version()).await);
    }
}

/// The logs that recovery is to look for.
pub(crate) fn catalog(node: &NodeConfig, image: &Image) -> Catalog {
    let broker = broker_config(node, image);
    let logs = image.topics().flat_map(|topic| {
        specs(node, topic, Arc::new(TopicConfig::resolve(&broker, &topic.settings)))
    });
    Catalog {
        cluster: image.cluster_id(),
        metadata_version: image.version(),
        logs: logs.map(|(spec, shard)| (spec.partition, (spec, shard))).collect(),
    }
}

pub(crate) fn broker_config(node: &NodeConfig, image: &Image) -> BrokerConfig {
    BrokerConfig::resolve(node, image.cluster_settings(), image.broker_settings(node.node_id))
}

pub(crate) fn have_same_settings(node: &NodeConfig, old: &Image, new: &Image) -> bool {
    old.cluster_settings() == new.cluster_settings()
        && old.broker_settings(node.node_id) == new.broker_settings(node.node_id)
}

/// These are only ever set live, so this node knows the others' as well as its own.
fn rates(node: &NodeConfig, image: &Image) -> Rates {
    let of = |id| BrokerConfig::resolve(node, image.cluster_settings(), image.broker_settings(id));
    let followers = image.brokers().filter_map(|it| Some((it.id, of(it.id).follower_throttle?)));
    Rates { leader: of(node.node_id).leader_throttle, followers: followers.collect() }
}

/// The topic's replicas on this broker.
fn specs(
    node: &NodeConfig,
    topic: &Topic,
    config: Arc<TopicConfig>,
) -> impl Iterator<Item = (LogSpec, ShardId)> {
    let held = topic.numbered_partitions().filter(|(_, it)| it.replicas.contains(&node.node_id));
    held.map(move |(id, partition)| {
        let spec = LogSpec {
            partition: id,
            topic_name: topic.name.clone(),
            start: partition.log_start,
            leader_epoch: partition.leader_epoch,
            has_peers: partition.replicas.len() > 1,
            config: config.clone(),
        };
        (spec, owner(node.shards, &topic.name, id.index))
    })
}
