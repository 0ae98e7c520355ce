//! Adds to an operation's records the elections that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use ottla_config::{BrokerConfig, NodeConfig, Overrides, TopicConfig};
use ottla_machine::probe;
use ottla_wire::{PartitionId, TopicId};

use super::election::{self, Policy, PossibleLoss};
use super::{kafka_rules, placement};
use crate::{Image, Partition, Record, SettingsOwner, Topic};

/// Partitions as an operation would have them, before the rules of election have had their say.
#[derive(Default)]
pub(super) struct Edits(BTreeMap<TopicId, BTreeMap<i32, Partition>>);

impl Edits {
    /// `None` if there is no such partition.
    pub(super) fn of(&mut self, image: &Image, id: PartitionId) -> Option<&mut Partition> {
        let committed = image.partition(id)?;
        let topic = self.0.entry(id.topic).or_default();
        Some(topic.entry(id.index).or_insert_with(|| committed.clone()))
    }

    pub(super) fn into_records(self) -> Vec<Record> {
        let record = |(topic, partitions)| Record::PartitionsChanged { topic, partitions };
        self.0.into_iter().map(record).collect()
    }
}

/// Replays an operation's records into the draft, and gives those that are to be committed.
pub(super) fn draw(draft: &mut Image, node: &NodeConfig, decided: Vec<Record>) -> Vec<Record> {
    let (mut records, mut edits) = (Vec::new(), BTreeMap::new());
    let (mut touched, mut touches_all) = (BTreeSet::new(), false);
    for record in decided {
        match record {
            Record::PartitionsChanged { topic, partitions } => {
                touched.insert(topic);
                edits.insert(topic, partitions);
                continue;
            }
            Record::TopicCreated { id: topic, .. }
            | Record::PartitionsAdded { topic, .. }
            | Record::SettingsReplaced { owner: SettingsOwner::Topic(topic), .. } => {
                touched.insert(topic);
            }
            Record::BrokerChanged(_)
            | Record::BrokerUnregistered(_)
            | Record::SettingsReplaced { owner: SettingsOwner::Cluster, .. } => touches_all = true,
            _ => {}
        }
        draft.replay(&record);
        records.push(record);
    }
    if touches_all {
        touched.extend(draft.topics().map(|topic| topic.id));
    }
    let defaults = BrokerConfig::resolve(node, draft.cluster_settings(), &Overrides::new());
    for id in touched {
        let topic = draft.topic_by_id(id).expect("no operation edits a topic that it deletes");
        let partitions =
            settle(draft, topic, (node, &defaults), edits.remove(&id).unwrap_or_default());
        if !partitions.is_empty() {
            let record = Record::PartitionsChanged { topic: id, partitions };
            draft.replay(&record);
            records.push(record);
        }
    }
    records
}

/// The topic's partitions that change.
fn settle(
    image: &Image,
    topic: &Topic,
    (node, defaults): (&NodeConfig, &BrokerConfig),
    mut edited: BTreeMap<i32, Partition>,
) -> BTreeMap<i32, Partition> {
    let config = TopicConfig::resolve(defaults, &topic.settings);
    let min_isr = config.min_insync_replicas as usize;
    let (allows_unclean, rules) = (config.unclean_election, node.cluster.election_rules);
    let settled = (0..).zip(&topic.partitions).filter_map(|(index, old)| {
        let mut new = edited.remove(&index).unwrap_or_else(|| old.clone());
        grow(&mut new, image, topic.id.0.as_u128() as u32 as usize + index as usize);
        let last_leader = kafka_rules::last_leader(old);
        let policy = Policy { min_isr, allows_unclean, rules, last_leader };
        if let Some(loss) = election::settle(&mut new, image, policy) {
            warn_of(loss, &topic.name, index, &new);
        }
        if new == *old {
            return None;
        }
        let is_new_epoch = new.leader != old.leader || new.leader_epoch != old.leader_epoch;
        new.leader_epoch.0 = old.leader_epoch.0 + i32::from(is_new_epoch);
        new.version = old.version + 1;
        Some((index, new))
    });
    settled.collect()
}

fn grow(partition: &mut Partition, image: &Image, turn: usize) {
    let wanted = placement::automatic_replication_factor(image);
    if partition.grows && partition.target().len() < wanted {
        probe!("partition gains replicas");
        partition.reassign(placement::extend(image, partition.target(), wanted, turn));
    }
}

pub(super) fn warn_of(PossibleLoss(end): PossibleLoss, topic: &str, index: i32, new: &Partition) {
    let leader = new.leader.expect("a loss comes of an election");
    let extent = end.map_or(String::new(), |end| format!("its log ends at offset {end}, and "));
    tracing::warn!(
        "electing broker {leader} for {topic}-{index}, though it is not known to hold every \
         committed record; {extent}any that it lacks are given up"
    );
}
