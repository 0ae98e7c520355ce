//! A group's committed offsets: who may write them, and when they go.

use ottla_cluster::Image;
use ottla_machine::probe;
use ottla_wire::{ErrorCode, PartitionId, Timestamp};

use super::Claim;
use super::group::{Group, Members};
use super::record::{Change, Committed, TopicPartition};
use super::turn::Turn;

/// One partition of a commit.
pub struct Commit<'a> {
    pub partition: PartitionId,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: &'a str,
}

impl Group {
    /// An error that is not one partition's changes nothing.
    pub(super) fn commit_offsets(
        &mut self,
        turn: &mut Turn,
        (claim, knows_epochs): (Claim<'_>, bool),
        commits: &[Commit<'_>],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let (exists, partitions) = (self.exists(), commits.iter().map(|commit| commit.partition));
        match &mut self.members {
            Members::None if claim.generation < 0 => Ok(()),
            Members::None if exists => Err(ErrorCode::UnknownMemberId),
            Members::None if knows_epochs => Err(ErrorCode::GroupIdNotFound),
            Members::None => Err(ErrorCode::IllegalGeneration),
            Members::Classic(classic) => classic.check_commit(turn, claim),
            Members::Consumer(consumer) => consumer.check_commit(claim, knows_epochs, partitions),
        }?;
        let store = |&Commit { partition, offset, leader_epoch, metadata }: &Commit<'_>| {
            let topic = turn.image().topic_by_id(partition.topic);
            let name = topic.ok_or(ErrorCode::UnknownTopicOrPartition)?.name.clone();
            if metadata.len() > turn.config.max_metadata_bytes {
                return Err(ErrorCode::OffsetMetadataTooLarge);
            }
            let (metadata, time, topic_id) = (metadata.into(), turn.wall_clock(), Some(partition.topic));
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
            !committed.is_current(turn.image(), &place.0) || (is_old && is_idle())
        };
        let expired = Vec::from_iter(self.offsets.iter().filter(has_expired).map(|(it, _)| it.clone()));
        drop(is_read);
        for place in expired {
            probe!("offset expires");
            self.commit(turn, Change::Offset(place, None));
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
    /// Whether its topic still exists.
    pub(super) fn is_current(&self, image: &Image, name: &str) -> bool {
        image.topic(name).is_some_and(|topic| self.topic_id.is_none_or(|id| id == topic.id))
    }
}
