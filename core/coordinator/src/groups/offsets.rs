//! A group's committed offsets: who may write them, and when they go.

use kafka_protocol::protocol::StrBytes;
use ottla_cluster::{Image, Topic};
use ottla_machine::probe;
use ottla_wire::{ErrorCode, PartitionId, Timestamp};

use super::Claim;
use super::group::{Group, Members};
use super::record::{Change, Committed, TopicPartition};
use super::turn::{Turn, own};

/// Each record repeats the group's id, so a small request could otherwise write a great deal.
const MAX_COMMIT_BYTES: usize = 8 << 20;

/// About what a record takes beside the group's id and its metadata.
const RECORD_BYTES: usize = 100;

/// One partition of a commit.
pub struct Commit {
    pub partition: PartitionId,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
}

/// What a group has committed to the topics that exist.
pub struct Offsets<'a> {
    pub image: &'a Image,
    pub(super) group: Option<&'a Group>,
}

impl Offsets<'_> {
    pub fn get(&self, topic: &Topic, index: i32) -> Option<&Committed> {
        self.group?.offsets.get(&(topic.name.clone(), index)).filter(|it| it.is_of(topic))
    }

    /// In order of topic and partition.
    pub fn all(&self) -> impl Iterator<Item = (&Topic, i32, &Committed)> {
        self.group.into_iter().flat_map(|group| &group.offsets).filter_map(|((name, index), it)| {
            let topic = self.image.topic(name).filter(|topic| it.is_of(topic))?;
            Some((&**topic, *index, it))
        })
    }
}

impl Group {
    /// An error that is not one partition's changes nothing.
    pub(super) fn commit_offsets(
        &mut self,
        turn: &mut Turn,
        (claim, knows_epochs): (Claim<'_>, bool),
        commits: &[Commit],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let bytes = commits.iter().map(|it| RECORD_BYTES + turn.group.len() + it.metadata.len());
        if bytes.sum::<usize>() > MAX_COMMIT_BYTES {
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        let (exists, partitions) = (self.exists(), commits.iter().map(|commit| commit.partition));
        match &mut self.members {
            Members::None if claim.generation < 0 => Ok(()),
            Members::None if exists => Err(ErrorCode::UnknownMemberId),
            Members::None if knows_epochs => Err(ErrorCode::GroupIdNotFound),
            Members::None => Err(ErrorCode::IllegalGeneration),
            Members::Classic(classic) => classic.check_commit(turn, claim),
            Members::Consumer(consumer) => consumer.check_commit(claim, knows_epochs, partitions),
        }?;
        let store = |&Commit { partition, offset, leader_epoch, ref metadata }: &Commit| {
            let topic = turn.image().topic_by_id(partition.topic);
            let name = topic.ok_or(ErrorCode::UnknownTopicOrPartition)?.name.clone();
            if metadata.len() > turn.config.max_metadata_bytes {
                return Err(ErrorCode::OffsetMetadataTooLarge);
            }
            let (metadata, time, topic_id) =
                (own(metadata), turn.wall_clock(), Some(partition.topic));
            let committed = Committed { offset, leader_epoch, metadata, time, topic_id };
            self.commit(turn, Change::Offset((name, partition.index), Some(committed)));
            Ok(())
        };
        Ok(commits.iter().map(store).collect())
    }

    pub(super) fn delete_offsets(
        &mut self,
        turn: &mut Turn,
        places: &[TopicPartition],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        self.exists().then_some(()).ok_or(ErrorCode::GroupIdNotFound)?;
        let is_read = self.subscriptions().ok_or(ErrorCode::NonEmptyGroup)?;
        let check = |(topic, _): &TopicPartition| match is_read(topic) {
            true => Err(ErrorCode::GroupSubscribedToTopic),
            false => Ok(()),
        };
        let outcomes = Vec::from_iter(places.iter().map(check));
        drop(is_read);
        for (place, outcome) in places.iter().zip(&outcomes) {
            if outcome.is_ok() && self.offsets.contains_key(place) {
                self.commit(turn, Change::Offset(place.clone(), None));
            }
        }
        Ok(outcomes)
    }

    /// An offset stays while a member reads its topic, and for the retention time after both its
    /// commit and the last member's leaving. A group with nothing left goes too.
    pub(super) fn expire_offsets(&mut self, turn: &mut Turn) {
        let horizon = Timestamp(turn.wall_clock().0 - turn.config.retention.as_millis() as i64);
        let (is_read, left_at) = (self.subscriptions(), self.empty_since());
        let has_expired = |(place, committed): &(&TopicPartition, &Committed)| {
            let is_idle = || is_read.as_ref().is_some_and(|is_read| !is_read(&place.0));
            let is_old = committed.time.max(left_at.unwrap_or_default()) <= horizon;
            turn.image().topic(&place.0).is_none_or(|topic| !committed.is_of(topic))
                || (is_old && is_idle())
        };
        let expired =
            Vec::from_iter(self.offsets.iter().filter(has_expired).map(|(it, _)| it.clone()));
        drop(is_read);
        for place in expired {
            probe!("offset expires");
            self.commit(turn, Change::Offset(place, None));
            turn.context.allow_a_break();
        }
        let has_just_left = |at: Timestamp| {
            turn.wall_clock().0 - at.0 < turn.config.retention_check_interval.as_millis() as i64
        };
        if self.offsets.is_empty() && !left_at.is_none_or(has_just_left) {
            _ = self.delete(turn);
        }
    }
}

impl Committed {
    fn is_of(&self, topic: &Topic) -> bool {
        self.topic_id.is_none_or(|id| id == topic.id)
    }
}
