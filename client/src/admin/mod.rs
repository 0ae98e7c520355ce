//! Manages topics, settings and replicas.

mod log_dirs;
mod replicas;
mod settings;

use std::sync::Arc;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
};
use kafka_protocol::protocol::Request;
pub use log_dirs::StoredReplica;
use ottla_wire::{BrokerId, ErrorCode, Offset};
pub use replicas::{Election, Reassignment};
pub use settings::{Resource, Setting, SettingChange, SettingSource};

use crate::cluster::{Cluster, Pool, wire_millis};
use crate::connection::Connection;
use crate::error::check;
use crate::offsets::list_offsets;
use crate::topic::{Route, TopicSubject, topic_name};
use crate::{Error, ListedOffset, OffsetQuery, Topic, TopicPartition};

/// Manages a cluster. It is cheap to clone.
///
/// Calls retry within [`call_timeout`](crate::ClientConfig::call_timeout). If a reply is lost, the
/// retry meets the first attempt's work: creating a topic can then report that it exists, and
/// deleting one that it does not.
#[derive(Clone)]
pub struct Admin {
    pool: Arc<Pool>,
}

/// A topic to create. What is left out is up to the broker's defaults.
#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub settings: Vec<(String, String)>,
}

impl NewTopic {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: None, replication_factor: None, settings: Vec::new() }
    }

    pub fn with_partitions(self, partitions: i32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    pub fn with_replication_factor(self, replicas: i16) -> Self {
        Self { replication_factor: Some(replicas), ..self }
    }

    pub fn with_setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }
}

impl Admin {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { pool: Pool::new(cluster) }
    }

    /// Creates a topic, and returns it as soon as a broker can describe it.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<Topic, Error> {
        let settings = topic.settings.into_iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let entry = CreatableTopic::default()
            .with_name(topic_name(&topic.name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_configs(settings.collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![entry]).with_timeout_ms(self.wait_ms());
        let subject = TopicSubject(&topic.name);
        self.retry(|| async {
            let response = self.send_raw(None, &request).await?;
            let result = response.topics.first().ok_or_else(|| Error::unanswered(&subject))?;
            check(&subject, result.error_code, result.error_message.as_ref())
        })
        .await?;
        let cluster = &self.pool.cluster;
        cluster.retry(Error::is_retriable, || cluster.topic(&topic.name, false)).await
    }

    /// The names of all topics, internal ones included, in order.
    pub async fn list_topics(&self) -> Result<Vec<String>, Error> {
        let described = self.retry(|| self.pool.cluster.describe(None, false)).await?;
        Ok(described.0.into_keys().collect())
    }

    pub async fn describe_topic(&self, name: &str) -> Result<Topic, Error> {
        self.retry(|| self.pool.cluster.topic(name, false)).await
    }

    /// Deletes a topic and all of its records.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        let subject = TopicSubject(name);
        self.retry(|| async {
            let broker = self.pool.cluster.any_broker().await?;
            let mut request = DeleteTopicsRequest::default().with_timeout_ms(self.wait_ms());
            match broker.version::<DeleteTopicsRequest>()? {
                ..6 => request.topic_names.push(topic_name(name)),
                6.. => request
                    .topics
                    .push(DeleteTopicState::default().with_name(Some(topic_name(name)))),
            }
            let response = broker.call(&request).await?;
            let result = response.responses.first().ok_or_else(|| Error::unanswered(&subject))?;
            check(&subject, result.error_code, result.error_message.as_ref())
        })
        .await
    }

    /// Adds partitions to a topic until it has `total`. Keys then map to other partitions.
    pub async fn grow_topic(&self, name: &str, total: i32) -> Result<(), Error> {
        self.create_partitions(name, total, false).await
    }

    /// Fails as [`Admin::grow_topic`] would, and changes nothing.
    pub async fn check_growth(&self, name: &str, total: i32) -> Result<(), Error> {
        self.create_partitions(name, total, true).await
    }

    async fn create_partitions(
        &self,
        name: &str,
        total: i32,
        validate_only: bool,
    ) -> Result<(), Error> {
        let entry = CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_validate_only(validate_only)
            .with_topics(vec![entry])
            .with_timeout_ms(self.wait_ms());
        let subject = TopicSubject(name);
        self.retry(|| async {
            let response = self.send_raw(None, &request).await?;
            let result = response.results.first().ok_or_else(|| Error::unanswered(&subject))?;
            check(&subject, result.error_code, result.error_message.as_ref())
        })
        .await
    }

    /// Looks up an offset. A query about time gives `None` if no record matches it.
    pub async fn list_offset(
        &self,
        partition: &TopicPartition,
        query: OffsetQuery,
    ) -> Result<Option<ListedOffset>, Error> {
        let timeout = self.pool.cluster.config.request_timeout;
        self.retry(|| async {
            let (leader, route) = self.leader(partition).await?;
            list_offsets(&leader, &[(partition.clone(), route, query)], timeout).await?.remove(0)
        })
        .await
    }

    /// Deletes a partition's records below an offset, and returns its new earliest offset.
    pub async fn delete_records(
        &self,
        partition: &TopicPartition,
        before: Offset,
    ) -> Result<Offset, Error> {
        // On the wire, -1 would delete everything.
        if before < Offset(0) {
            return Err(Error::Invalid(format!("{before} is not an offset; they start at 0")));
        }
        let entry = DeleteRecordsPartition::default()
            .with_partition_index(partition.index)
            .with_offset(before.0);
        let topic = DeleteRecordsTopic::default()
            .with_name(topic_name(&partition.topic))
            .with_partitions(vec![entry]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.wait_ms());
        self.retry(|| async {
            let response = self.leader(partition).await?.0.call(&request).await?;
            let result = response.topics.first().and_then(|topic| topic.partitions.first());
            let result = result.ok_or_else(|| Error::unanswered(partition))?;
            check(partition, result.error_code, None)?;
            Ok(Offset(result.low_watermark))
        })
        .await
    }

    /// Sends any request once, to the given broker or to any, in the newest version that both
    /// sides know. Error codes inside the response are the caller's to read.
    pub async fn send_raw<R: Request>(
        &self,
        broker: Option<BrokerId>,
        request: &R,
    ) -> Result<R::Response, Error> {
        let connection = match broker {
            Some(broker) => self.pool.get_or_open(broker).await?,
            None => self.pool.cluster.any_broker().await?,
        };
        connection.call(request).await
    }

    /// A resource's settings, defaults included, in order of name.
    pub async fn describe_settings(&self, resource: &Resource) -> Result<Vec<Setting>, Error> {
        self.retry(|| settings::describe(self, resource)).await
    }

    /// Makes all of the changes or none, and leaves the resource's other settings as they are.
    pub async fn alter_settings(
        &self,
        resource: &Resource,
        changes: &[SettingChange],
    ) -> Result<(), Error> {
        self.retry(|| settings::alter(self, resource, changes)).await
    }

    /// Begins to move a partition to these brokers, of which the first is its preferred leader.
    pub async fn reassign(
        &self,
        partition: &TopicPartition,
        target: &[BrokerId],
    ) -> Result<(), Error> {
        self.retry(|| replicas::reassign(self, partition, Some(target))).await
    }

    /// Puts a partition that is being moved back on the brokers that it had.
    pub async fn cancel_reassignment(&self, partition: &TopicPartition) -> Result<(), Error> {
        self.retry(|| replicas::reassign(self, partition, None)).await
    }

    /// The moves that are under way, in order of partition.
    pub async fn list_reassignments(&self) -> Result<Vec<Reassignment>, Error> {
        self.retry(|| replicas::list(self)).await
    }

    /// Begins to move a broker's replica to another of its data directories. It is asked once: a
    /// broker that lacks the replica refuses, and makes it there if it comes.
    pub async fn alter_log_dir(
        &self,
        broker: BrokerId,
        partition: &TopicPartition,
        log_dir: &str,
    ) -> Result<(), Error> {
        log_dirs::alter(self, broker, partition, log_dir).await
    }

    /// What a broker has in those of its data directories that have not failed.
    pub async fn describe_log_dirs(&self, broker: BrokerId) -> Result<Vec<StoredReplica>, Error> {
        self.retry(|| log_dirs::describe(self, broker)).await
    }

    /// It also succeeds if no election is needed.
    pub async fn elect_leader(
        &self,
        partition: &TopicPartition,
        election: Election,
    ) -> Result<(), Error> {
        self.retry(|| replicas::elect(self, partition, election)).await
    }

    async fn leader(&self, partition: &TopicPartition) -> Result<(Connection, Route), Error> {
        let route =
            self.pool.cluster.topic(&partition.topic, false).await?.route(partition.index)?;
        Ok((self.pool.get_or_open(route.leader).await?, route))
    }

    /// A producer may hope that a missing topic will appear. Here it is the answer.
    async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let may_pass = |error: &Error| {
            error.is_retriable() && error.code() != Some(ErrorCode::UnknownTopicOrPartition)
        };
        self.pool.cluster.retry(may_pass, attempt).await
    }

    fn wait_ms(&self) -> i32 {
        wire_millis(self.pool.cluster.config.request_timeout)
    }
}
