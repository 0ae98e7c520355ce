//! Asking a broker who leads, who follows and who votes.

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, MetadataRequest};

use crate::requests::{name, only};
use crate::{Connection, accepted};

/// Where a partition is. The ids are in ascending order.
#[derive(Clone, Debug)]
pub struct Placement {
    /// Its id and its `host:port`.
    pub leader: Option<(i32, String)>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
}

/// The metadata quorum, as its leader sees it.
#[derive(Clone, Debug)]
pub struct Quorum {
    pub leader: i32,
    /// Each voter's id with that of its directory, in ascending order.
    pub voters: Vec<(i32, u128)>,
}

impl Connection {
    /// The topic's partitions, in the order of their numbers. This never creates the topic.
    pub fn placements(&mut self, topic: &str) -> Result<Vec<Placement>> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(name(topic)))]))
            .with_allow_auto_topic_creation(false);
        let response = self.call(&request, 12)?;
        let addresses: BTreeMap<_, _> = (response.brokers.iter())
            .map(|broker| (broker.node_id, format!("{}:{}", broker.host, broker.port)))
            .collect();
        let mut topic = only(response.topics)?;
        accepted(topic.error_code)?;
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let placements = topic.partitions.iter().map(|partition| Placement {
            leader: addresses
                .get(&partition.leader_id)
                .map(|at| (partition.leader_id.0, at.clone())),
            replicas: sorted(&partition.replica_nodes),
            isr: sorted(&partition.isr_nodes),
        });
        Ok(placements.collect())
    }

    /// The ids of the brokers that are up, in ascending order.
    pub fn brokers(&mut self) -> Result<Vec<i32>> {
        let ids: Vec<_> = self.metadata(&[])?.brokers.iter().map(|broker| broker.node_id).collect();
        Ok(sorted(&ids))
    }

    pub fn quorum(&mut self) -> Result<Quorum> {
        let log = TopicData::default()
            .with_topic_name(name("__cluster_metadata"))
            .with_partitions(vec![PartitionData::default()]);
        let response = self.call(&DescribeQuorumRequest::default().with_topics(vec![log]), 2)?;
        accepted(response.error_code)?;
        let log = only(only(response.topics)?.partitions)?;
        accepted(log.error_code)?;
        let mut voters: Vec<_> = (log.current_voters.iter())
            .map(|voter| (voter.replica_id.0, voter.replica_directory_id.as_u128()))
            .collect();
        voters.sort();
        Ok(Quorum { leader: log.leader_id.0, voters })
    }
}

fn sorted(ids: &[BrokerId]) -> Vec<i32> {
    let mut ids: Vec<_> = ids.iter().map(|id| id.0).collect();
    ids.sort();
    ids
}
