//! DescribeLogDirs: each data directory's room, and the partitions that are in it or on their way.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::join_all;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_cluster::Image;
use ottla_storage::{DirectoryUsage, LogUsage};
use ottla_wire::{ErrorCode, PartitionId};

use super::Call;
use crate::broker::Broker;
use crate::control::data_shards;

pub(super) async fn handle(
    call: &Call,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let (broker, image) = (&call.broker, call.broker.image());
    let named: Option<BTreeSet<_>> = request.topics.map(|topics| {
        let known = topics
            .iter()
            .filter_map(|topic| Some((image.topic(&topic.topic)?.id, &topic.partitions)));
        known
            .flat_map(|(topic, indexes)| {
                indexes.iter().map(move |&index| PartitionId { topic, index })
            })
            .collect()
    });
    let ask =
        |shard| broker.ask(shard, async |owner: Rc<Broker>| owner.partitions.store.usage().await);
    let by_shard = join_all(data_shards(broker.node()).map(ask)).await;
    let directories =
        by_shard.into_iter().reduce(|all, next| all.into_iter().zip(next).map(add).collect());

    let results =
        directories.into_iter().flatten().map(|DirectoryUsage { path, space, mut logs }| {
            let path = StrBytes::from_string(path.to_string_lossy().into_owned());
            let result = DescribeLogDirsResult::default().with_log_dir(path);
            let Some(space) = space else {
                return result.with_error_code(ErrorCode::KafkaStorageError.code());
            };
            logs.retain(|LogUsage { partition, .. }| {
                named.as_ref().is_none_or(|named| named.contains(partition))
            });
            logs.sort_by_key(|log| log.partition);
            result
                .with_topics(by_topic(&image, &logs))
                .with_total_bytes(space.total_bytes as i64)
                .with_usable_bytes(space.usable_bytes as i64)
        });
    DescribeLogDirsResponse::default().with_results(results.collect())
}

/// Two shards' use of one directory, which is offline if it is so for either.
fn add((mut first, second): (DirectoryUsage, DirectoryUsage)) -> DirectoryUsage {
    first.space = first.space.and(second.space);
    first.logs.extend(second.logs);
    first
}

fn by_topic(image: &Image, logs: &[LogUsage]) -> Vec<DescribeLogDirsTopic> {
    let topics = logs.chunk_by(|a, b| a.partition.topic == b.partition.topic).filter_map(|logs| {
        let name =
            StrBytes::from_string(image.topic_by_id(logs[0].partition.topic)?.name.to_string());
        let partitions = logs.iter().map(|LogUsage { partition, bytes, future_lag }| {
            DescribeLogDirsPartition::default()
                .with_partition_index(partition.index)
                .with_partition_size(*bytes as i64)
                .with_offset_lag(future_lag.unwrap_or(0))
                .with_is_future_key(future_lag.is_some())
        });
        Some(
            DescribeLogDirsTopic::default()
                .with_name(name.into())
                .with_partitions(partitions.collect()),
        )
    });
    topics.collect()
}
