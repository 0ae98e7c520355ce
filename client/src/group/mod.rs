//! Reads the partitions that a group gives this member, from where the group left off.
//!
//! A task keeps up the [`membership`], and says which partitions the member is to have. Only a poll
//! takes them or gives them up, so none leaves while the caller works on its records.

mod classic;
mod coordinator;
mod incremental;
mod membership;
mod offsets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::{ErrorCode, Offset};

use self::coordinator::Coordinator;
use self::membership::{Membership, Share};
use self::offsets::Position;
use crate::cluster::Cluster;
use crate::runtime::until;
use crate::{Consumer, ConsumerConfig, ConsumerRecord, Error, Seek, TopicPartition};

/// One member of a consumer group. Each record is given to some member at least once.
///
/// Dropping it commits nothing, and the group misses it only after the session timeout. Prefer
/// [`GroupConsumer::close`].
pub struct GroupConsumer {
    cluster: Arc<Cluster>,
    config: GroupConfig,
    coordinator: Coordinator,
    membership: Arc<Membership>,
    consumer: Consumer,
    /// What the caller has been given of each partition, if that is not committed yet.
    uncommitted: BTreeMap<TopicPartition, Position>,
    /// Those that began by the reset policy. Where that put them is committed too, or a successor
    /// would reset again and skip what came in between.
    unanchored: BTreeSet<TopicPartition>,
    commit_at: Duration,
}

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub group_id: String,
    pub topics: Vec<String>,
    /// Makes the member static: it keeps its partitions over a restart within the session timeout.
    pub instance_id: Option<String>,
    pub protocol: GroupProtocol,
    /// The member gives out no record once it has not reached its coordinator for this long. With
    /// [`GroupProtocol::Consumer`], the group goes by the broker's setting, which must be no less.
    pub session_timeout: Duration,
    /// How long a rebalance waits for the caller's next poll, before it goes on without the member.
    pub max_poll_interval: Duration,
    /// How often a poll commits what earlier polls gave. With `None`, only the caller commits.
    pub auto_commit: Option<Duration>,
    /// Where to read a partition that has no committed offset. With `None`, that is an error.
    pub reset: Option<Seek>,
    pub consumer: ConsumerConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupProtocol {
    /// The broker assigns, and only the partitions that move are paused. It takes Kafka 4.
    Consumer,
    /// A member assigns, and all pause meanwhile.
    Classic,
}

impl GroupConfig {
    /// Kafka's defaults, but that a new group begins at the earliest record and so misses none.
    pub fn new(group_id: impl Into<String>, topics: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            group_id: group_id.into(),
            topics: topics.into_iter().map(Into::into).collect(),
            instance_id: None,
            protocol: GroupProtocol::Consumer,
            session_timeout: Duration::from_secs(45),
            max_poll_interval: Duration::from_mins(5),
            auto_commit: Some(Duration::from_secs(5)),
            reset: Some(Seek::Earliest),
            consumer: ConsumerConfig::default(),
        }
    }
}

impl GroupConsumer {
    pub(crate) fn start(cluster: Arc<Cluster>, config: GroupConfig) -> Self {
        Self {
            membership: Membership::start(&cluster, &config),
            coordinator: Coordinator::new(&cluster, &config.group_id),
            consumer: Consumer::new(cluster.clone(), config.consumer),
            uncommitted: BTreeMap::new(),
            unanchored: BTreeSet::new(),
            commit_at: Duration::ZERO,
            cluster,
            config,
        }
    }

    /// As [`Consumer::poll`]. To call it says that the records of earlier polls are dealt with.
    pub async fn poll(&mut self, timeout: Duration) -> Result<Vec<ConsumerRecord>, Error> {
        let (runtime, membership) = (self.cluster.runtime.clone(), self.membership.clone());
        let deadline = runtime.now().saturating_add(timeout);
        loop {
            let changed = membership.share_changed();
            self.follow_share().await?;
            if let Some(interval) =
                self.config.auto_commit.filter(|_| runtime.now() >= self.commit_at)
            {
                self.commit_at = runtime.now() + interval;
                self.commit_unasked().await?;
            }
            let left = deadline.saturating_sub(runtime.now());
            match until(changed, self.consumer.poll(left)).await {
                None => {}
                Some(Ok(records)) if !membership.is_current() => self.put_back(&records),
                Some(Ok(records)) => {
                    self.uncommitted.extend(
                        records.iter().map(|it| (it.partition.clone(), Position::after(it))),
                    );
                    return Ok(records);
                }
                Some(Err(error)) => self.recover(error)?,
            }
            if runtime.now() >= deadline {
                return Ok(Vec::new());
            }
        }
    }

    /// Commits all that polls have given.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.unanchored.retain(|partition| {
            let Some(offset) = self.consumer.position(partition) else { return true };
            let start = Position { offset, leader_epoch: None };
            self.uncommitted.entry(partition.clone()).or_insert(start);
            false
        });
        if !self.uncommitted.is_empty() {
            offsets::commit(&self.coordinator, &self.membership, &self.uncommitted).await?;
            self.uncommitted.clear();
        }
        Ok(())
    }

    /// The partitions that it reads.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.membership.owned().into_keys().collect()
    }

    /// As [`Consumer::position`].
    pub fn position(&self, partition: &TopicPartition) -> Option<Offset> {
        self.consumer.position(partition)
    }

    /// Changes whenever another member may have had the partition meanwhile. `None` if it does not
    /// read the partition.
    pub fn tenure(&self, partition: &TopicPartition) -> Option<u64> {
        Some(self.membership.owned().get(partition)?.number)
    }

    /// Commits if that is automatic, and leaves the group.
    pub async fn close(mut self) -> Result<(), Error> {
        let committed = self.commit_unasked().await;
        self.membership.leave(&self.coordinator, &self.config).await.and(committed)
    }

    /// Gives up what is no longer its own, and then takes what is new.
    async fn follow_share(&mut self) -> Result<(), Error> {
        let (share, mut owned) = (self.membership.take_share()?, self.membership.owned());
        let is_kept =
            |partition: &TopicPartition, tenure: &mut _| share.get(partition) == Some(tenure);
        let revoked = Share::from_iter(owned.extract_if(.., |it, tenure| !is_kept(it, tenure)));
        if !revoked.is_empty() {
            let committed = self.commit_unasked().await;
            for partition in revoked.keys() {
                self.consumer.unassign(partition);
                self.uncommitted.remove(partition);
                self.unanchored.remove(partition);
            }
            self.membership.set_owned(owned.clone());
            committed?;
        }
        let new = Share::from_iter(share.into_iter().filter(|(it, _)| !owned.contains_key(it)));
        if !new.is_empty() {
            let starts = offsets::fetch(&self.coordinator, &new).await?;
            for partition in new.keys().filter(|it| !starts.contains_key(it)).cloned() {
                let Some(reset) = self.config.reset else {
                    return Err(Error::NoOffset { partition });
                };
                self.reset(partition, reset);
            }
            for (partition, Position { offset, leader_epoch }) in starts {
                self.consumer.resume(partition, offset, leader_epoch);
            }
            owned.extend(new);
            self.membership.set_owned(owned);
        }
        Ok(())
    }

    /// A commit that fails only has records given again, so most failures are no news.
    async fn commit_unasked(&mut self) -> Result<(), Error> {
        let patience = self.cluster.runtime.sleep(self.cluster.config.request_timeout);
        let is_due = self.config.auto_commit.is_some() && self.membership.is_current();
        match if is_due { until(patience, self.commit()).await } else { None } {
            Some(Err(error)) if !error.is_retriable() && !membership::is_about_standing(&error) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn put_back(&mut self, records: &[ConsumerRecord]) {
        for first in
            records.chunk_by(|one, next| one.partition == next.partition).map(|run| &run[0])
        {
            self.consumer.assign(first.partition.clone(), Seek::Offset(first.offset));
        }
    }

    /// Goes on after an error that the reset policy covers.
    fn recover(&mut self, error: Error) -> Result<(), Error> {
        let from = |offset: Option<Offset>| {
            self.config.reset.map(|reset| offset.map_or(reset, Seek::Offset))
        };
        let (partition, seek) = match &error {
            Error::OffsetOutOfRange { partition, .. } | Error::Recreated { partition } => {
                (partition, from(None))
            }
            Error::Truncated { partition, diverges_at, .. } => (partition, from(*diverges_at)),
            // The group takes a deleted topic's partitions away.
            _ if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => return Ok(()),
            _ => return Err(error),
        };
        self.reset(partition.clone(), seek.ok_or_else(|| error.clone())?);
        Ok(())
    }

    fn reset(&mut self, partition: TopicPartition, to: Seek) {
        self.uncommitted.remove(&partition);
        self.unanchored.extend((to != Seek::Earliest).then(|| partition.clone()));
        self.consumer.assign(partition, to);
    }
}

impl Drop for GroupConsumer {
    fn drop(&mut self) {
        self.membership.stop();
    }
}
