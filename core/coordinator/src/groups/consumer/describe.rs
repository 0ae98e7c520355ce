//! A consumer group as tools see it.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_describe_response as reply;
use ottla_cluster::Image;

use super::Consumer;
use super::member::{Member, Progress, group};
use crate::groups::record::Partitions;
use crate::groups::turn::{Turn, wire};

impl Consumer {
    pub(in crate::groups) fn state(&self) -> &'static str {
        let is_settled = |it: &Member| {
            it.tenure.progress == Progress::Stable && it.tenure.epoch == self.target_epoch
        };
        if self.members.is_empty() {
            "Empty"
        } else if self.epoch > self.target_epoch {
            "Assigning"
        } else if self.members.values().all(is_settled) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(in crate::groups) fn describe(&self, turn: &Turn) -> reply::DescribedGroup {
        let members = self.members.iter().map(|(id, Member { profile, target, tenure, .. })| {
            let held = BTreeSet::from_iter(tenure.assigned.keys().chain(tenure.revoking.keys()));
            reply::Member::default()
                .with_member_id(wire(id))
                .with_instance_id(profile.instance.as_deref().map(wire))
                .with_rack_id(profile.rack.as_deref().map(wire))
                .with_member_epoch(tenure.epoch)
                .with_client_id(wire(&profile.client_id))
                .with_client_host(wire(&profile.client_host))
                .with_subscribed_topic_names(
                    profile.topics.iter().map(|it| wire(it).into()).collect(),
                )
                .with_subscribed_topic_regex(Some(wire(
                    profile.pattern.as_deref().unwrap_or_default(),
                )))
                .with_assignment(named(turn.image(), group(held)))
                .with_target_assignment(named(turn.image(), group(target)))
                .with_member_type(profile.classic.is_none().into())
        });
        reply::DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(wire(self.assignor_name(turn)))
            .with_members(members.collect())
    }
}

fn named(image: &Image, topics: Vec<Partitions>) -> reply::Assignment {
    let topics = topics.into_iter().filter_map(|Partitions { topic, indexes, .. }| {
        let name = wire(&image.topic_by_id(topic)?.name).into();
        let topic = reply::TopicPartitions::default().with_topic_id(topic.0);
        Some(topic.with_topic_name(name).with_partitions(indexes))
    });
    reply::Assignment::default().with_topic_partitions(topics.collect())
}
