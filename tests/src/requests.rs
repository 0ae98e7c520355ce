//! The requests that tests make most, each as one call. Kafka's error codes become errors.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    FetchRequest, IncrementalAlterConfigsRequest, InitProducerIdRequest, ListOffsetsRequest,
    MetadataRequest, MetadataResponse, ProduceRequest, ProduceResponse, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use crate::batch::{self, Record};
use crate::{Connection, wait};

/// The last version that names topics rather than giving their ids.
pub const PRODUCE_VERSION: i16 = 12;
/// Likewise.
pub const FETCH_VERSION: i16 = 12;
const TIMEOUT_MS: i32 = 60_000;

/// Keys and their values.
pub type Settings<'a> = &'a [(&'a str, &'a str)];

/// Something that has settings.
#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    /// A broker by its id, or with an empty name the default for all brokers.
    Broker(&'a str),
}

impl Resource<'_> {
    fn to_wire(self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, text(name)),
            Self::Broker(id) => (4, text(id)),
        }
    }
}

/// Topics and settings.
impl Connection {
    /// Describes the cluster and these topics, letting the broker create them if it is so minded.
    pub fn metadata(&mut self, topics: &[&str]) -> Result<MetadataResponse> {
        let topic = |topic: &&str| MetadataRequestTopic::default().with_name(Some(name(topic)));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(true);
        self.call(&request, 12)
    }

    /// The name of every topic, in order.
    pub fn topics(&mut self) -> Result<Vec<String>> {
        let topics = self.call(&MetadataRequest::default().with_topics(None), 12)?.topics;
        let mut names: Vec<_> =
            topics.into_iter().filter_map(|topic| Some(topic.name?.to_string())).collect();
        names.sort();
        Ok(names)
    }

    pub fn create_topic(&mut self, topic: &str, partitions: i32, settings: Settings) -> Result<()> {
        let setting = |&(key, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(name(topic))
            .with_num_partitions(partitions)
            .with_replication_factor(-1)
            .with_configs(settings.iter().map(setting).collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let result = only(self.call(&request, 7)?.topics)?;
        explained(result.error_code, &result.error_message)
    }

    pub fn delete_topic(&mut self, topic: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![name(topic)])
            .with_timeout_ms(TIMEOUT_MS);
        let result = only(self.call(&request, 5)?.responses)?;
        explained(result.error_code, &result.error_message)
    }

    /// The value in force.
    pub fn setting(&mut self, resource: Resource, key: &str) -> Result<Option<String>> {
        let (kind, name) = resource.to_wire();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(Some(vec![text(key)]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let result = only(self.call(&request, 4)?.results)?;
        explained(result.error_code, &result.error_message)?;
        Ok(only(result.configs)?.value.map(|value| value.to_string()))
    }

    /// Changes a setting of a running broker, or with `None` takes an earlier change back.
    pub fn alter(&mut self, resource: Resource, key: &str, value: Option<&str>) -> Result<()> {
        let (kind, name) = resource.to_wire();
        let change = AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(value.is_none().into())
            .with_value(value.map(text));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(vec![change]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let result = only(self.call(&request, 1)?.responses)?;
        explained(result.error_code, &result.error_message)
    }
}

/// Records and offsets.
impl Connection {
    /// Gets the id for a new idempotent producer, whose epoch is 0.
    pub fn init_producer(&mut self) -> Result<i64> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        // Kafka has no ids to give until it has asked its controller for some.
        wait::for_value("a producer id", || {
            let response = self.call(&request, 4)?;
            if response.error_code == ResponseError::CoordinatorLoadInProgress.code() {
                return Ok(None);
            }
            accepted(response.error_code)?;
            Ok(Some(response.producer_id.0))
        })
    }

    /// Appends a batch with `acks=all`, and returns the offset of its first record.
    pub fn produce(&mut self, topic: &str, partition: i32, batch: &[u8]) -> Result<i64> {
        let request = produce_request(topic, [(partition, Bytes::copy_from_slice(batch))]);
        Ok(only(acknowledgements(self.call(&request, PRODUCE_VERSION)?)?)?.1)
    }

    /// A request for each partition from its offset, with the Java consumer's limits.
    pub fn fetch_request(topic: &str, from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        let partition = |(partition, offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        };
        let topic = FetchTopic::default()
            .with_topic(name(topic))
            .with_partitions(from.into_iter().map(partition).collect());
        FetchRequest::default()
            .with_max_wait_ms(500)
            .with_min_bytes(1)
            .with_max_bytes(50 << 20)
            .with_topics(vec![topic])
    }

    /// Fetches once. Fails if any partition does.
    pub fn fetch(
        &mut self,
        topic: &str,
        from: impl IntoIterator<Item = (i32, i64)>,
    ) -> Result<Vec<PartitionData>> {
        let response = self.call(&Self::fetch_request(topic, from), FETCH_VERSION)?;
        accepted(response.error_code)?;
        let partitions = only(response.responses)?.partitions;
        partitions.iter().try_for_each(|partition| accepted(partition.error_code))?;
        Ok(partitions)
    }

    /// Every record that a partition holds, checked for damage and for gaps.
    pub fn read(&mut self, topic: &str, partition: i32) -> Result<Vec<Record>> {
        let (mut next, end) =
            (self.start_offset(topic, partition)?, self.end_offset(topic, partition)?);
        let mut records = Vec::new();
        while next < end {
            let from = next;
            let fetched = only(self.fetch(topic, [(partition, from)])?)?.records;
            for record in batch::records(fetched.unwrap_or_default())? {
                if record.offset >= from {
                    ensure!(record.offset == next, "got offset {} for {next}", record.offset);
                    records.push(record);
                    next += 1;
                }
            }
            ensure!(next > from, "{topic}-{partition} ends at {end} but has nothing at {from}");
        }
        Ok(records)
    }

    /// The values of [`Self::read`].
    pub fn values(&mut self, topic: &str, partition: i32) -> Result<Vec<Bytes>> {
        Ok(self.read(topic, partition)?.into_iter().map(|record| record.value).collect())
    }

    pub fn start_offset(&mut self, topic: &str, partition: i32) -> Result<i64> {
        only(self.list_offsets(topic, [partition], -2)?)
    }

    pub fn end_offset(&mut self, topic: &str, partition: i32) -> Result<i64> {
        only(self.list_offsets(topic, [partition], -1)?)
    }

    /// The first offset at or after `timestamp` in each partition, in the order of their numbers.
    pub fn list_offsets(
        &mut self,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        timestamp: i64,
    ) -> Result<Vec<i64>> {
        let partition = |index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        };
        let topic = ListOffsetsTopic::default()
            .with_name(name(topic))
            .with_partitions(partitions.into_iter().map(partition).collect());
        let request =
            ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let mut results = only(self.call(&request, 7)?.topics)?.partitions;
        results.sort_by_key(|result| result.partition_index);
        results.iter().map(|result| accepted(result.error_code).map(|()| result.offset)).collect()
    }

    /// Deletes the records below `offset`.
    pub fn delete_records(&mut self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let partition =
            DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
        let topic =
            DeleteRecordsTopic::default().with_name(name(topic)).with_partitions(vec![partition]);
        let request =
            DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        accepted(only(only(self.call(&request, 2)?.topics)?.partitions)?.error_code)
    }
}

/// A request with `acks=all` that carries a batch for each of some partitions.
pub fn produce_request(
    topic: &str,
    batches: impl IntoIterator<Item = (i32, Bytes)>,
) -> ProduceRequest {
    let partition = |(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch))
    };
    let topic = TopicProduceData::default()
        .with_name(name(topic))
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic])
}

/// Each partition with the offset that its batch was given. Fails if any batch was refused.
pub fn acknowledgements(response: ProduceResponse) -> Result<Vec<(i32, i64)>> {
    let results = only(response.responses)?.partition_responses;
    results.iter().try_for_each(|result| explained(result.error_code, &result.error_message))?;
    Ok(results.iter().map(|result| (result.index, result.base_offset)).collect())
}

/// Fails unless `code` stands for success.
pub fn accepted(code: i16) -> Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(error.into()))
}

/// The code with which the broker refused a request. Any other outcome is an error.
pub fn refusal<T: Debug>(outcome: Result<T>) -> Result<ResponseError> {
    match outcome {
        Ok(value) => anyhow::bail!("the broker accepted the request, giving {value:?}"),
        Err(error) => error.downcast(),
    }
}

fn explained(code: i16, message: &Option<StrBytes>) -> Result<()> {
    accepted(code)
        .with_context(|| format!("the broker said {:?}", message.as_deref().unwrap_or("")))
}

pub(crate) fn only<T>(mut results: Vec<T>) -> Result<T> {
    ensure!(results.len() == 1, "the reply has {} results for one question", results.len());
    Ok(results.remove(0))
}

pub(crate) fn name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
