//! The partitions that one shard owns, kept in step with the metadata.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ottla_cluster::{Image, Topic};
use ottla_config::{BrokerConfig, NodeConfig, TopicConfig};
use ottla_machine::{Io, ShardId};
use ottla_replication::{Leader, Producers};
use ottla_storage::{Catalog, LogSpec, Recovered, Store};
use ottla_wire::{PartitionId, TopicId};
use rustc_hash::FxHashMap;

use crate::routing;

pub(crate) struct Partitions {
    pub(crate) store: Store<Producers>,
    shard: ShardId,
    leaders: RefCell<FxHashMap<PartitionId, Rc<Leader>>>,
    /// Of every topic, since a batch is checked on the shard of its connection.
    configs: RefCell<FxHashMap<TopicId, Arc<TopicConfig>>>,
}

impl Partitions {
    pub(crate) async fn open(
        io: &Io,
        node: &NodeConfig,
        image: &Image,
        recovered: Recovered<Producers>,
    ) -> Partitions {
        let (store, logs) = Store::open(io, node, recovered);
        let leaders = logs.into_iter().map(|log| {
            let id = log.partition();
            let epoch =
                image.partition(id).expect("recovery keeps what the metadata has").leader_epoch;
            (id, Rc::new(Leader::new(log, epoch)))
        });
        let leaders = RefCell::new(leaders.collect());
        let partitions =
            Partitions { store, shard: io.shard(), leaders, configs: RefCell::default() };
        partitions.update(node, image, image.topics()).await;
        partitions
    }

    pub(crate) fn leader(&self, partition: PartitionId) -> Option<Rc<Leader>> {
        self.leaders.borrow().get(&partition).cloned()
    }

    pub(crate) fn leaders(&self) -> Vec<(PartitionId, Rc<Leader>)> {
        self.leaders.borrow().iter().map(|(id, leader)| (*id, leader.clone())).collect()
    }

    /// `None` once the topic is deleted.
    pub(crate) fn config(&self, topic: TopicId) -> Option<Arc<TopicConfig>> {
        self.configs.borrow().get(&topic).cloned()
    }

    /// Acts on the difference between two images. Deletions come first, since a new topic may
    /// have the name of a deleted one.
    pub(crate) async fn follow(&self, node: &NodeConfig, old: &Image, new: &Image) {
        let changed = new.changed_topics(old);
        let mut deleted = Vec::new();
        for &id in changed.iter().filter(|id| new.topic_by_id(**id).is_none()) {
            self.configs.borrow_mut().remove(&id);
            let count = old.topic_by_id(id).map_or(0, |topic| topic.partitions.len() as i32);
            let remove =
                |index| self.leaders.borrow_mut().remove(&PartitionId { topic: id, index });
            deleted.extend((0..count).filter_map(remove).map(|leader| leader.log().clone()));
        }
        self.store.remove(&deleted).await;
        if have_same_settings(node, old, new) {
            self.update(node, new, changed.iter().filter_map(|id| new.topic_by_id(*id))).await;
        } else {
            self.update(node, new, new.topics()).await;
        }
    }

    async fn update(
        &self,
        node: &NodeConfig,
        image: &Image,
        topics: impl Iterator<Item = &Arc<Topic>>,
    ) {
        let broker = broker_config(node, image);
        let mut missing = Vec::new();
        for topic in topics {
            let config = Arc::new(TopicConfig::resolve(&broker, &topic.settings));
            self.configs.borrow_mut().insert(topic.id, config.clone());
            for (spec, _) in specs(node, topic, config).filter(|(_, shard)| *shard == self.shard) {
                match self.leader(spec.partition) {
                    Some(leader) => {
                        assert_eq!(leader.epoch(), spec.leader_epoch, "only a restart elects");
                        leader.log().set_config(spec.config);
                        leader.log().advance_start(spec.start);
                    }
                    None => missing.push(spec),
                }
            }
        }
        let logs = self.store.create(&missing, image.version()).await;
        let leaders = missing.iter().zip(logs);
        let lead = |(spec, log): (&LogSpec, _)| {
            (spec.partition, Rc::new(Leader::new(log, spec.leader_epoch)))
        };
        self.leaders.borrow_mut().extend(leaders.map(lead));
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

fn specs(
    node: &NodeConfig,
    topic: &Topic,
    config: Arc<TopicConfig>,
) -> impl Iterator<Item = (LogSpec, ShardId)> {
    (0..).zip(&topic.partitions).map(move |(index, partition)| {
        let spec = LogSpec {
            partition: PartitionId { topic: topic.id, index },
            topic_name: topic.name.clone(),
            start: partition.log_start,
            leader_epoch: partition.leader_epoch,
            config: config.clone(),
        };
        (spec, routing::owner(node, &topic.name, index))
    })
}
