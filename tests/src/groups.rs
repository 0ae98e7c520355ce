//! Requests about groups and their committed offsets.

use anyhow::{Context, Result};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest, TopicName,
};

use crate::{Connection, accepted, is_retriable, wait};

/// The last version that names topics rather than giving their ids.
const COMMIT_VERSION: i16 = 9;

impl Connection {
    /// The address of a group's coordinator, once it has one that answers.
    pub fn coordinator(&mut self, group: &str) -> Result<String> {
        let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
        let mut find = || {
            let found = self.call(&request, 3)?;
            accepted(found.error_code)?;
            let address = format!("{}:{}", found.host, found.port);
            Connection::open(&address)?.committed(group).map(|_| address)
        };
        wait::for_value("a coordinator", || match find() {
            Err(error) if is_retriable(&error) => Ok(None),
            found => found.map(Some),
        })
    }

    /// Commits the topic's first partitions, for a group that has no members.
    pub fn commit(&mut self, group: &str, topic: &str, offsets: &[i64]) -> Result<()> {
        let partitions = (0..).zip(offsets).map(|(index, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(*offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(TopicName(topic.to_owned().into()))
            .with_partitions(partitions.collect());
        let request =
            OffsetCommitRequest::default().with_group_id(group_id(group)).with_topics(vec![topic]);
        let answer = self.call(&request, COMMIT_VERSION)?.topics.pop().context("no topic")?;
        answer.partitions.iter().try_for_each(|partition| accepted(partition.error_code))
    }

    /// The offsets of a group that reads one topic, in order of partition.
    pub fn committed(&mut self, group: &str) -> Result<Vec<i64>> {
        let request =
            OffsetFetchRequest::default().with_group_id(group_id(group)).with_topics(None);
        let answer = self.call(&request, 7)?;
        accepted(answer.error_code)?;
        let mut partitions = Vec::from_iter(answer.topics.into_iter().flat_map(|it| it.partitions));
        partitions.sort_by_key(|partition| partition.partition_index);
        Ok(partitions.iter().map(|partition| partition.committed_offset).collect())
    }
}

pub fn group_id(group: &str) -> GroupId {
    GroupId(group.to_owned().into())
}
