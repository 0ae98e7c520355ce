//! Warns of changes to the metadata that weaken the promise of no loss.

use ottla_cluster::Image;
use ottla_config::live_caution;
use ottla_wire::BrokerId;
use tracing::warn;

pub(crate) fn warn_of_changes(id: BrokerId, old: &Image, new: &Image) {
    if let Some(caution) = live_caution(Some(old.cluster_settings()), new.cluster_settings()) {
        warn!("all brokers: {caution}");
    }
    if let Some(caution) = live_caution(Some(old.broker_settings(id)), new.broker_settings(id)) {
        warn!("broker {id}: {caution}");
    }
    for topic in new.changed_topics(old).into_iter().filter_map(|id| new.topic_by_id(id)) {
        let before = old.topic_by_id(topic.id).map(|before| &before.settings);
        if let Some(caution) = live_caution(before, &topic.settings) {
            warn!("topic {}: {caution}", topic.name);
        }
    }
}
