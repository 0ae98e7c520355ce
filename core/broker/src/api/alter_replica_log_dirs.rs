//! AlterReplicaLogDirs: move replicas between this broker's data directories. The reply says that a
//! move has begun, and DescribeLogDirs how it goes.

use std::collections::BTreeMap;
use std::future::ready;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_replication::owner;
use ottla_wire::{ErrorCode, PartitionId};

use super::Call;
use crate::broker::Broker;

/// No topic has a longer name.
const MAX_NAME_BYTES: usize = 249;

pub(super) async fn handle(
    call: &Call,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    // Of several directories for one partition, the last counts.
    let mut wanted = BTreeMap::<_, BTreeMap<_, _>>::new();
    for directory in &request.dirs {
        for topic in directory.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
            let paths = topic.partitions.iter().map(|index| (*index, directory.path.as_str()));
            wanted.entry(topic.name.as_str()).or_default().extend(paths);
        }
    }
    let mut results = Vec::new();
    for (name, paths) in wanted {
        let mut partitions = Vec::new();
        for (index, path) in paths {
            let error = place(&call.broker, name, index, path).await.err();
            partitions.push(
                AlterReplicaLogDirPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(error.map_or(0, |error| error.code())),
            );
        }
        results.push(
            AlterReplicaLogDirTopicResult::default()
                .with_topic_name(StrBytes::from_string(name.to_owned()).into())
                .with_partitions(partitions),
        );
    }
    AlterReplicaLogDirsResponse::default().with_results(results)
}

/// A partition that does not exist yet has its shard all the same, since that goes by its name.
async fn place(broker: &Rc<Broker>, name: &str, index: i32, path: &str) -> Result<(), ErrorCode> {
    if name.len() > MAX_NAME_BYTES {
        return Err(ErrorCode::InvalidTopicException);
    }
    let (image, shard) = (broker.image(), owner(broker.node().shards, name, index.max(0)));
    let partition = image.topic(name).map(|topic| PartitionId { topic: topic.id, index });
    let partition = partition.filter(|id| image.partition(*id).is_some());
    let (name, path) = ((Arc::from(name), index), PathBuf::from(path));
    let place = move |owner: Rc<Broker>| ready(owner.partitions.place(name, partition, &path));
    broker.ask(shard, place).await
}
