//! What the cluster has agreed on, as one immutable value.

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use ottla_config::Overrides;
use ottla_wire::{BrokerId, ClusterId, DirectoryId, PartitionId, RunId, TopicId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::receipts::Receipts;
use crate::record::{Record, SettingsOwner};
use crate::{Partition, topic_name};

static NO_SETTINGS: Overrides = Overrides::new();

/// The cluster's metadata after some prefix of the metadata log.
///
/// Images share whatever they have in common, so a clone is cheap and a change costs about what it
/// touches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    version: u64,
    /// `None` only before the log's first record, and no such image leaves this crate.
    cluster_id: Option<ClusterId>,
    brokers: OrdMap<BrokerId, Arc<Broker>>,
    topics: Topics,
    cluster_settings: Arc<Overrides>,
    broker_settings: OrdMap<BrokerId, Arc<Overrides>>,
    group_settings: OrdMap<Arc<str>, Arc<Overrides>>,
    next_producer_id: i64,
    receipts: Receipts,
}

/// A broker as it last registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: BrokerId,
    pub run: RunId,
    /// Of its metadata log. Another id means a wiped node.
    pub disk: DirectoryId,
    pub standing: Standing,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// Where followers connect, as `host:port`.
    pub peer_address: String,
    /// How many data shards it has, from which follows the one that owns each partition.
    pub shards: usize,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Standing {
    Active,
    /// It is about to stop, or its disk is full or stalled. It leads, and stays in an ISR, only
    /// where no other can take its place.
    Draining,
    /// The controller does not hear from it.
    Fenced,
}

/// Where the clients of one listener find a broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// By index, and never empty.
    pub partitions: Vec<Partition>,
    pub settings: Overrides,
}

impl Image {
    /// The index of the last log entry that changed anything. It rises, across restarts too.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.cluster_id.expect("the log's first record founds the cluster")
    }

    /// In order of id.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Broker> {
        self.brokers.values().map(Arc::as_ref)
    }

    pub fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.get(&id).map(Arc::as_ref)
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.by_id.get(&id)
    }

    /// In order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.by_name.values()
    }

    /// The topics from this name on, in order of name.
    pub fn topics_from<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        let names = (std::ops::Bound::Included(name), std::ops::Bound::Unbounded);
        self.topics.by_name.range::<_, str>(names).map(|(_, topic)| topic)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic)?.partitions.get(usize::try_from(id.index).ok()?)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics().flat_map(|topic| topic.numbered_partitions())
    }

    /// The topics that were created, changed or deleted since the older image.
    pub fn changed_topics(&self, older: &Image) -> Vec<TopicId> {
        let id = |difference| match difference {
            DiffItem::Add(&id, _) | DiffItem::Remove(&id, _) => id,
            DiffItem::Update { new: (&id, _), .. } => id,
        };
        older.topics.by_id.diff(&self.topics.by_id).map(id).collect()
    }

    /// The settings that were changed live for every broker.
    pub fn cluster_settings(&self) -> &Overrides {
        &self.cluster_settings
    }

    /// The settings that were changed live for this broker alone.
    pub fn broker_settings(&self, id: BrokerId) -> &Overrides {
        self.broker_settings.get(&id).map_or(&NO_SETTINGS, Arc::as_ref)
    }

    /// A group may have settings before it exists, and keeps them when it is deleted.
    pub fn group_settings(&self, group: &str) -> &Overrides {
        self.group_settings.get(group).map_or(&NO_SETTINGS, Arc::as_ref)
    }

    pub fn groups_with_settings(&self) -> impl Iterator<Item = &str> {
        self.group_settings.keys().map(Arc::as_ref)
    }

    /// The topic whose name equals this one once `.` and `_` are taken for the same.
    pub(crate) fn topic_resembling(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_by_id(*self.topics.by_metric_name.get(&topic_name::in_metrics(name))?)
    }

    pub(crate) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    pub(crate) fn receipts(&self) -> &Receipts {
        &self.receipts
    }

    pub(crate) fn set_version(&mut self, version: u64) {
        self.version = version;
    }

    /// The only way in which metadata changes. Operations have checked the record against this
    /// very image, so one that does not fit is a bug.
    pub(crate) fn replay(&mut self, record: &Record) {
        match record {
            Record::ClusterFounded(id) => {
                assert_eq!(self.cluster_id.replace(*id), None, "a cluster is founded once");
            }
            Record::BrokerUnregistered(id) => {
                self.brokers.remove(id);
            }
            Record::BrokerChanged(broker) => {
                self.brokers.insert(broker.id, Arc::new(broker.clone()));
            }
            Record::SoleLeaderEpochsRaised(broker) => self.raise_sole_leader_epochs(*broker),
            Record::TopicCreated { id, name, assignments, grows, settings } => {
                assert!(self.topic_resembling(name).is_none(), "topic {name} is created once");
                let new = |replicas: &Vec<_>| Partition::new(replicas.clone(), *grows);
                let partitions = assignments.iter().map(new).collect();
                let (name, settings) = (name.clone(), settings.clone());
                self.topics.insert(Arc::new(Topic { id: *id, name, partitions, settings }));
            }
            Record::TopicDeleted(id) => self.topics.remove(*id),
            Record::PartitionsAdded { topic, assignments } => self.topics.update(*topic, |topic| {
                let grows = topic.partitions[0].grows;
                let new = |replicas: &Vec<_>| Partition::new(replicas.clone(), grows);
                topic.partitions.extend(assignments.iter().map(new));
            }),
            Record::PartitionsChanged { topic, partitions } => {
                self.topics.update(*topic, |topic| {
                    for (&index, new) in partitions {
                        let old =
                            std::mem::replace(&mut topic.partitions[index as usize], new.clone());
                        assert_eq!(new.version, old.version + 1, "a change follows the last");
                    }
                })
            }
            Record::LogStartsAdvanced { topic, starts } => self.topics.update(*topic, |topic| {
                for (&index, &start) in starts {
                    let partition = &mut topic.partitions[index as usize];
                    assert!(start > partition.log_start, "a log's start only rises");
                    partition.log_start = start;
                }
            }),
            Record::SettingsReplaced { owner, settings } => {
                self.replace_settings(owner.clone(), settings.clone());
            }
            Record::ProducerIdsAllocated { end } => {
                assert!(*end > self.next_producer_id, "no producer id is given out twice");
                self.next_producer_id = *end;
            }
            Record::RequestAnswered(receipt) => self.receipts.keep(self.version, receipt.clone()),
        }
    }

    fn raise_sole_leader_epochs(&mut self, broker: BrokerId) {
        let is_meant = |partition: &Partition| partition.has_sole_leader(broker);
        let topics = self.topics().filter(|topic| topic.partitions.iter().any(is_meant));
        for id in topics.map(|topic| topic.id).collect::<Vec<_>>() {
            self.topics.update(id, |topic| {
                for partition in topic.partitions.iter_mut().filter(|it| is_meant(it)) {
                    partition.raise_leader_epoch();
                    partition.version += 1;
                }
            });
        }
    }

    fn replace_settings(&mut self, owner: SettingsOwner, settings: Overrides) {
        match owner {
            SettingsOwner::Cluster => self.cluster_settings = Arc::new(settings),
            SettingsOwner::Broker(id) if settings.is_empty() => {
                self.broker_settings.remove(&id);
            }
            SettingsOwner::Broker(id) => {
                self.broker_settings.insert(id, Arc::new(settings));
            }
            SettingsOwner::Group(id) if settings.is_empty() => {
                self.group_settings.remove(&id);
            }
            SettingsOwner::Group(id) => {
                self.group_settings.insert(id, Arc::new(settings));
            }
            SettingsOwner::Topic(id) => self.topics.update(id, |topic| topic.settings = settings),
        }
    }
}

impl Topic {
    pub fn numbered_partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..).zip(&self.partitions).map(|(index, it)| (PartitionId { topic: self.id, index }, it))
    }
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

/// Stored as a plain list, from which the indexes are built again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Topics {
    by_id: OrdMap<TopicId, Arc<Topic>>,
    by_name: OrdMap<Arc<str>, Arc<Topic>>,
    by_metric_name: OrdMap<Arc<str>, TopicId>,
}

impl Topics {
    fn insert(&mut self, topic: Arc<Topic>) {
        self.by_metric_name.insert(topic_name::in_metrics(&topic.name), topic.id);
        self.by_name.insert(topic.name.clone(), topic.clone());
        assert!(self.by_id.insert(topic.id, topic).is_none(), "a topic id is used once");
    }

    fn update(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) {
        let topic = self.by_id.get_mut(&id).expect("a record changes a topic that exists");
        // Or this second reference would have every change copy all of the topic's partitions.
        self.by_name.remove(&topic.name);
        change(Arc::make_mut(topic));
        self.by_name.insert(topic.name.clone(), topic.clone());
    }

    fn remove(&mut self, id: TopicId) {
        let topic = self.by_id.remove(&id).expect("a record deletes a topic that exists");
        self.by_name.remove(&topic.name);
        self.by_metric_name.remove(&topic_name::in_metrics(&topic.name));
    }
}

impl Serialize for Topics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.by_id.values().collect::<Vec<_>>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Topics {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Topics, D::Error> {
        let mut topics = Topics::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|topic| topics.insert(topic));
        Ok(topics)
    }
}
