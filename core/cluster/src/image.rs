//! What the cluster has agreed on, as one immutable value.

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use ottla_config::Overrides;
use ottla_wire::{BrokerId, ClusterId, LeaderEpoch, Offset, PartitionId, TopicId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::record::{Record, SettingsOwner};
use crate::topic_name;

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
    next_producer_id: i64,
}

/// A broker as it last registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: BrokerId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The preferred leader comes first.
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    /// How far DeleteRecords and retention have moved the log's start.
    pub log_start: Offset,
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
        static NONE: Overrides = Overrides::new();
        self.broker_settings.get(&id).map_or(&NONE, Arc::as_ref)
    }

    /// The topic whose name equals this one once `.` and `_` are taken for the same.
    pub(crate) fn topic_resembling(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_by_id(*self.topics.by_metric_name.get(&topic_name::in_metrics(name))?)
    }

    pub(crate) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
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
            Record::BrokerRegistered(broker) => {
                self.brokers.insert(broker.id, Arc::new(broker.clone()));
                self.raise_leader_epochs(broker.id);
            }
            Record::BrokerChanged(broker) => {
                self.brokers.insert(broker.id, Arc::new(broker.clone()));
            }
            Record::TopicCreated { id, name, assignments, settings } => {
                assert!(self.topic_resembling(name).is_none(), "topic {name} is created once");
                let partitions = assignments.iter().cloned().map(Partition::new).collect();
                let (name, settings) = (name.clone(), settings.clone());
                self.topics.insert(Arc::new(Topic { id: *id, name, partitions, settings }));
            }
            Record::TopicDeleted(id) => self.topics.remove(*id),
            Record::PartitionsAdded { topic, assignments } => self.topics.update(*topic, |topic| {
                topic.partitions.extend(assignments.iter().cloned().map(Partition::new));
            }),
            Record::LogStartsAdvanced { topic, starts } => self.topics.update(*topic, |topic| {
                for (&index, &start) in starts {
                    let partition = &mut topic.partitions[index as usize];
                    assert!(start > partition.log_start, "a log's start only rises");
                    partition.log_start = start;
                }
            }),
            Record::SettingsReplaced { owner, settings } => {
                self.replace_settings(*owner, settings.clone());
            }
            Record::ProducerIdsAllocated { end } => {
                assert!(*end > self.next_producer_id, "no producer id is given out twice");
                self.next_producer_id = *end;
            }
        }
    }

    /// A leader that restarts may have lost records that it had not synced. Under a new epoch, what
    /// it writes at their offsets cannot be taken for them.
    fn raise_leader_epochs(&mut self, broker: BrokerId) {
        let is_led = |partition: &Partition| partition.leader == Some(broker);
        let led = self.topics().filter(|topic| topic.partitions.iter().any(is_led));
        for id in led.map(|topic| topic.id).collect::<Vec<_>>() {
            self.topics.update(id, |topic| {
                for partition in topic.partitions.iter_mut().filter(|partition| is_led(partition)) {
                    partition.leader_epoch.0 += 1;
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
            SettingsOwner::Topic(id) => self.topics.update(id, |topic| topic.settings = settings),
        }
    }
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

impl Partition {
    /// An empty log is in sync on every replica.
    fn new(replicas: Vec<BrokerId>) -> Partition {
        Partition {
            leader: replicas.first().copied(),
            isr: replicas.clone(),
            replicas,
            leader_epoch: LeaderEpoch(0),
            log_start: Offset(0),
        }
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
