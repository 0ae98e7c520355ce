//! Changing the settings of topics, groups and brokers.

use std::collections::BTreeMap;

use ottla_config::{Alteration, Overrides, Scope};
use ottla_machine::Io;
use ottla_wire::{ApiError, BrokerId, ErrorCode};
use serde::{Deserialize, Serialize};

use crate::{Decision, Image, Operation, Record, SettingsOwner, topic_name};

/// Replies with one result for each resource. Edits are applied here, to the settings as they then
/// are, so that two clients who append to one list both have their way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterSettings {
    pub alterations: BTreeMap<Resource, Alteration>,
    pub validate_only: bool,
}

/// Something that has settings, as a client names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    Broker(BrokerId),
    /// The defaults of every broker.
    Cluster,
    Group(String),
}

impl Operation for AlterSettings {
    type Reply = BTreeMap<Resource, Result<(), ApiError>>;

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<Self::Reply>, ApiError> {
        let (mut records, mut reply) = (Vec::new(), BTreeMap::new());
        for (resource, alteration) in self.alterations {
            let result = alter(image, &resource, &alteration)
                .map(|record| records.extend(record.filter(|_| !self.validate_only)));
            reply.insert(resource, result);
        }
        Ok(Decision { records, reply })
    }
}

/// None if nothing would change: tools that reconcile settings send the same ones again and again.
fn alter(
    image: &Image,
    resource: &Resource,
    alteration: &Alteration,
) -> Result<Option<Record>, ApiError> {
    let (owner, scope, current) = match *resource {
        Resource::Cluster => (SettingsOwner::Cluster, Scope::Cluster, image.cluster_settings()),
        Resource::Broker(id) => {
            (SettingsOwner::Broker(id), Scope::Broker, image.broker_settings(id))
        }
        Resource::Group(ref id) => {
            (SettingsOwner::Group(id.as_str().into()), Scope::Group, image.group_settings(id))
        }
        Resource::Topic(ref name) => {
            topic_name::check(name)?;
            let Some(topic) = image.topic(name) else {
                // Kafka judges the settings before it looks for the topic.
                alteration.apply(Scope::Topic, &Overrides::new())?;
                let message = format!("Topic '{name}' does not exist.");
                return Err(ApiError::new(ErrorCode::UnknownTopicOrPartition, message));
            };
            (SettingsOwner::Topic(topic.id), Scope::Topic, &topic.settings)
        }
    };
    let settings = alteration.apply(scope, current)?;
    Ok((settings != *current).then_some(Record::SettingsReplaced { owner, settings }))
}
