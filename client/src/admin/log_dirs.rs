//! Finds and moves replicas among one broker's data directories.

use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, DescribeLogDirsRequest};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::BrokerId;

use crate::error::check;
use crate::topic::topic_name;
use crate::{Admin, Error, TopicPartition};

/// A replica, or the copy of one, in a data directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredReplica {
    pub partition: TopicPartition,
    pub log_dir: String,
    pub size_bytes: i64,
    /// If this is the copy of a replica that is being moved here, how many offsets it lacks.
    pub future_lag: Option<i64>,
}

pub(super) async fn alter(
    admin: &Admin,
    broker: BrokerId,
    partition: &TopicPartition,
    log_dir: &str,
) -> Result<(), Error> {
    let topic = AlterReplicaLogDirTopic::default()
        .with_name(topic_name(&partition.topic))
        .with_partitions(vec![partition.index]);
    let directory = AlterReplicaLogDir::default()
        .with_path(StrBytes::from_string(log_dir.to_owned()))
        .with_topics(vec![topic]);
    let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![directory]);
    let response = admin.send_raw(Some(broker), &request).await?;
    let result = response.results.first().and_then(|topic| topic.partitions.first());
    check(partition, result.ok_or_else(|| Error::unanswered(partition))?.error_code, None)
}

pub(super) async fn describe(admin: &Admin, broker: BrokerId) -> Result<Vec<StoredReplica>, Error> {
    let request = DescribeLogDirsRequest::default().with_topics(None);
    let response = admin.send_raw(Some(broker), &request).await?;
    check(format!("broker {broker}"), response.error_code, None)?;
    let mut stored = Vec::new();
    for directory in &response.results {
        for topic in &directory.topics {
            stored.extend(topic.partitions.iter().map(|replica| StoredReplica {
                partition: TopicPartition::new(topic.name.as_str(), replica.partition_index),
                log_dir: directory.log_dir.to_string(),
                size_bytes: replica.partition_size,
                future_lag: replica.is_future_key.then_some(replica.offset_lag),
            }));
        }
    }
    Ok(stored)
}
