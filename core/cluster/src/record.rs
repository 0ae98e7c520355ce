//! The changes that the metadata log holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_config::Overrides;
use ottla_wire::{BrokerId, ClusterId, Offset, TopicId};
use serde::{Deserialize, Serialize};

use crate::{Broker, Partition, Receipt};

/// One change to the [`Image`](crate::Image).
///
/// This is a disk format, in which a variant is known by its position: add new ones at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    ClusterFounded(ClusterId),
    BrokerChanged(Broker),
    BrokerUnregistered(BrokerId),
    /// Of every partition that the broker leads and that has no other replica. Being one record, it
    /// lets a lone node start on a full disk however many partitions it has.
    SoleLeaderEpochsRaised(BrokerId),
    TopicCreated {
        id: TopicId,
        name: Arc<str>,
        assignments: Vec<Assignment>,
        /// Whether its partitions gain replicas as the cluster grows.
        grows: bool,
        settings: Overrides,
    },
    TopicDeleted(TopicId),
    PartitionsAdded {
        topic: TopicId,
        assignments: Vec<Assignment>,
    },
    /// The keys are partition indexes.
    PartitionsChanged {
        topic: TopicId,
        partitions: BTreeMap<i32, Partition>,
    },
    /// The keys are partition indexes.
    LogStartsAdvanced {
        topic: TopicId,
        starts: BTreeMap<i32, Offset>,
    },
    /// The settings are all that the owner has from now on.
    SettingsReplaced {
        owner: SettingsOwner,
        settings: Overrides,
    },
    /// Every producer id below this one is taken.
    ProducerIdsAllocated {
        end: i64,
    },
    RequestAnswered(Receipt),
}

/// The replicas of one partition, with the preferred leader first.
pub type Assignment = Vec<BrokerId>;

/// What a set of settings applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SettingsOwner {
    Cluster,
    Broker(BrokerId),
    Topic(TopicId),
    Group(Arc<str>),
}
