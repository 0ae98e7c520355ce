//! Short ways to write the requests that more than one file of cases sends.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    FetchRequest, IncrementalAlterConfigsRequest, ListOffsetsRequest, MetadataRequest,
    ProduceRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

/// A message with the given fields, and defaults for the rest.
macro_rules! message {
    ($type:ty { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut message = <$type>::default();
        $(message.$field = message!(@value $field $(, $value)?);)*
        message
    }};
    (@value $field:ident) => { $field };
    (@value $field:ident, $value:expr) => { $value };
}
pub(crate) use message;

/// Requests carry both the name and the id, and each version encodes the one that it knows.
#[derive(Clone)]
pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) id: Uuid,
}

pub(crate) type Settings<'a> = &'a [(&'a str, &'a str)];
/// A setting, an operation and its operand.
pub(crate) type Change<'a> = (&'a str, i8, Option<&'a str>);

pub(crate) const UNKNOWN_ID: Uuid = Uuid::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef);
pub(crate) const TIMEOUT_MS: i32 = 20_000;
pub(crate) const TOPIC: i8 = 2;
pub(crate) const BROKER: i8 = 4;
pub(crate) const GROUP: i8 = 32;
pub(crate) const SET: i8 = 0;
pub(crate) const DELETE: i8 = 1;
pub(crate) const APPEND: i8 = 2;
pub(crate) const SUBTRACT: i8 = 3;

impl Topic {
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.to_owned(), id: UNKNOWN_ID }
    }

    pub(crate) fn name(&self) -> TopicName {
        topic_name(&self.name)
    }
}

pub(crate) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    text(name).into()
}

/// Makes a request's topic list from (topic, partition, argument), one entry for each run of
/// neighbours that name the same topic.
pub(crate) fn by_topic<A: Clone, P, T>(
    items: &[(&Topic, i32, A)],
    partition: impl Fn(i32, A) -> P,
    topic: impl Fn(&Topic, Vec<P>) -> T,
) -> Vec<T> {
    items
        .chunk_by(|left, right| left.0.name == right.0.name)
        .map(|run| {
            topic(
                run[0].0,
                run.iter()
                    .map(|(_, index, argument)| partition(*index, argument.clone()))
                    .collect(),
            )
        })
        .collect()
}

pub(crate) fn metadata(names: &[&str]) -> MetadataRequest {
    let topics =
        names.iter().map(|name| message!(MetadataRequestTopic { name: Some(topic_name(name)) }));
    message!(MetadataRequest { topics: Some(topics.collect()) })
}

pub(crate) fn produce(batches: &[(&Topic, i32, Bytes)]) -> ProduceRequest {
    let topic_data = by_topic(
        batches,
        |index, records| message!(PartitionProduceData { index, records: Some(records) }),
        |topic, partition_data| {
            message!(TopicProduceData { name: topic.name(), topic_id: topic.id, partition_data })
        },
    );
    message!(ProduceRequest { acks: -1, timeout_ms: TIMEOUT_MS, topic_data })
}

/// A Fetch that does not wait and has room for everything.
pub(crate) fn fetch(offsets: &[(&Topic, i32, i64)]) -> FetchRequest {
    let topics = by_topic(
        offsets,
        |partition, fetch_offset| {
            message!(FetchPartition { partition, fetch_offset, partition_max_bytes: 8 << 20 })
        },
        |topic, partitions| {
            message!(FetchTopic { topic: topic.name(), topic_id: topic.id, partitions })
        },
    );
    message!(FetchRequest { topics })
}

pub(crate) fn list_offsets(times: &[(&Topic, i32, i64)]) -> ListOffsetsRequest {
    let topics = by_topic(
        times,
        |partition_index, timestamp| message!(ListOffsetsPartition { partition_index, timestamp }),
        |topic, partitions| message!(ListOffsetsTopic { name: topic.name(), partitions }),
    );
    message!(ListOffsetsRequest { replica_id: (-1).into(), topics, timeout_ms: TIMEOUT_MS })
}

pub(crate) fn delete_records(offsets: &[(&Topic, i32, i64)]) -> DeleteRecordsRequest {
    let topics = by_topic(
        offsets,
        |partition_index, offset| message!(DeleteRecordsPartition { partition_index, offset }),
        |topic, partitions| message!(DeleteRecordsTopic { name: topic.name(), partitions }),
    );
    message!(DeleteRecordsRequest { topics, timeout_ms: TIMEOUT_MS })
}

pub(crate) fn new_topic(
    name: &str,
    num_partitions: i32,
    replication_factor: i16,
    settings: Settings,
) -> CreatableTopic {
    let configs = settings.iter().map(|(name, value)| {
        message!(CreatableTopicConfig { name: text(name), value: Some(text(value)) })
    });
    message!(CreatableTopic {
        name: topic_name(name),
        num_partitions,
        replication_factor,
        configs: configs.collect()
    })
}

pub(crate) fn create_topics(
    topics: impl IntoIterator<Item = CreatableTopic>,
) -> CreateTopicsRequest {
    message!(CreateTopicsRequest { topics: topics.into_iter().collect(), timeout_ms: TIMEOUT_MS })
}

/// Version 6 moved the names to another field.
pub(crate) fn delete_topics(names: &[&str], version: i16) -> DeleteTopicsRequest {
    let names = names.iter().map(|name| topic_name(name));
    if version < 6 {
        return message!(DeleteTopicsRequest {
            topic_names: names.collect(),
            timeout_ms: TIMEOUT_MS
        });
    }
    let topics = names.map(|name| message!(DeleteTopicState { name: Some(name) }));
    message!(DeleteTopicsRequest { topics: topics.collect(), timeout_ms: TIMEOUT_MS })
}

pub(crate) fn describe_configs(
    resource_type: i8,
    name: &str,
    keys: Option<&[&str]>,
) -> DescribeConfigsRequest {
    let configuration_keys = keys.map(|keys| keys.iter().map(|key| text(key)).collect());
    let resource = message!(DescribeConfigsResource {
        resource_type,
        resource_name: text(name),
        configuration_keys
    });
    message!(DescribeConfigsRequest { resources: vec![resource] })
}

pub(crate) fn alter_incrementally(
    resource_type: i8,
    name: &str,
    changes: &[Change],
) -> IncrementalAlterConfigsRequest {
    let configs = changes.iter().map(|&(name, config_operation, value)| {
        message!(AlterableConfig { name: text(name), config_operation, value: value.map(text) })
    });
    let resource = message!(AlterConfigsResource {
        resource_type,
        resource_name: text(name),
        configs: configs.collect()
    });
    message!(IncrementalAlterConfigsRequest { resources: vec![resource] })
}
