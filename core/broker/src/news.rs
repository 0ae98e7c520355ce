//! Logs the changes to the metadata that an operator should hear of.

use ottla_cluster::{Image, Partition, Topic};
use ottla_config::live_caution;
use ottla_wire::BrokerId;
use tracing::{info, warn};

pub(crate) fn tell(id: BrokerId, old: &Image, new: &Image) {
    if let Some(caution) = live_caution(Some(old.cluster_settings()), new.cluster_settings()) {
        warn!("all brokers: {caution}");
    }
    if let Some(caution) = live_caution(Some(old.broker_settings(id)), new.broker_settings(id)) {
        warn!("broker {id}: {caution}");
    }
    for topic in new.changed_topics(old).into_iter().filter_map(|id| new.topic_by_id(id)) {
        let before = old.topic_by_id(topic.id);
        if let Some(caution) = live_caution(before.map(|it| &it.settings), &topic.settings) {
            warn!("topic {}: {caution}", topic.name);
        }
        match before {
            Some(before) => tell_of_partitions(id, before, topic),
            None if new.brokers().len() > 1 && topic.partitions[0].replicas.len() == 1 => warn!(
                "topic {}: a replication factor of 1 weakens the promise of no loss: each record \
                 is on one disk",
                topic.name
            ),
            None => {}
        }
    }
}

/// A partition's leader speaks for it, and while it has none, each of its replicas.
fn tell_of_partitions(id: BrokerId, old: &Topic, new: &Topic) {
    for (index, (old, partition)) in old.partitions.iter().zip(&new.partitions).enumerate() {
        let Partition { leader, leader_epoch, isr, replicas, .. } = partition;
        let (name, isr) = (&new.name, || Vec::from_iter(isr.iter().map(|replica| replica.0)));
        match *leader {
            // It comes and goes with its broker.
            _ if replicas.len() == 1 => {}
            None if old.leader.is_some() && replicas.contains(&id) => {
                warn!("{name}-{index} has no leader");
            }
            Some(leader) if leader == id && old.leader != Some(id) => {
                info!(
                    "{name}-{index} is led by broker {id} in epoch {leader_epoch}; ISR {:?}",
                    isr()
                );
            }
            Some(leader) if leader == id && old.isr != partition.isr => {
                info!("{name}-{index} has a new ISR {:?}", isr());
            }
            _ => {}
        }
    }
}
