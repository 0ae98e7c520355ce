//! One group: its offsets, and its members under whichever protocol they speak.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use ottla_machine::sync::Promise;
use ottla_machine::{Instant, probe};
use ottla_wire::{ApiError, ErrorCode, Timestamp};

use super::classic::{Classic, refuse_join, refuse_sync};
use super::consumer::{Consumer, read_subscription};
use super::record::{Change, Committed, TopicPartition};
use super::turn::{Client, Turn, own};
use super::{CONSUMER, Claim, Join};

#[derive(Default)]
pub(super) struct Group {
    pub(super) offsets: BTreeMap<TopicPartition, Committed>,
    pub(super) members: Members,
    /// When it is next woken. It may have nothing to do by then.
    pub(super) alarm: Option<Instant>,
}

#[derive(Default)]
pub(super) enum Members {
    /// Its consumers assign their own partitions.
    #[default]
    None,
    Classic(Box<Classic>),
    Consumer(Box<Consumer>),
}

/// Tells whether any member reads a topic.
type IsRead<'a> = Box<dyn Fn(&str) -> bool + 'a>;

impl Group {
    pub(super) fn replay(&mut self, change: Change) {
        match (change, &mut self.members) {
            (Change::Offset(place, Some(offset)), _) => _ = self.offsets.insert(place, offset),
            (Change::Offset(place, None), _) => _ = self.offsets.remove(&place),
            (Change::Generation(Some(generation)), members) => {
                *members = Members::Classic(Box::new(generation.into()));
            }
            (Change::Generation(None), members @ Members::Classic(_))
            | (Change::GroupEpoch(None), members @ Members::Consumer(_)) => {
                *members = Members::None
            }
            (change, Members::Consumer(consumer)) => consumer.replay(change),
            (change, _) if change.is_tombstone() => {}
            (change, members) => {
                *members = Members::Consumer(Box::default());
                self.replay(change);
            }
        }
    }

    pub(super) fn commit(&mut self, turn: &mut Turn, change: Change) {
        turn.log(&change);
        self.replay(change);
    }

    pub(super) fn exists(&self) -> bool {
        !self.offsets.is_empty() || !matches!(self.members, Members::None)
    }

    /// Since when it has had no members.
    pub(super) fn empty_since(&self) -> Option<Timestamp> {
        match &self.members {
            Members::None => Some(Timestamp(0)),
            Members::Classic(classic) => classic.empty_since(),
            Members::Consumer(consumer) => consumer.empty_since(),
        }
    }

    /// `None` if there is no telling.
    pub(super) fn subscriptions(&self) -> Option<IsRead<'_>> {
        match &self.members {
            Members::Consumer(consumer) => Some(Box::new(|topic| consumer.subscribes_to(topic))),
            Members::Classic(classic) if classic.empty_since().is_none() => {
                let subscriptions: Option<Vec<_>> =
                    classic.subscriptions().map(read_subscription).collect();
                let subscriptions =
                    subscriptions.filter(|_| classic.protocol_type() == CONSUMER)?;
                let topics =
                    BTreeSet::from_iter(subscriptions.iter().flat_map(|it| &it.topics).map(own));
                Some(Box::new(move |topic| topics.contains(topic)))
            }
            _ => Some(Box::new(|_| false)),
        }
    }

    pub(super) fn handle_resumed(&mut self, turn: &mut Turn) {
        match &mut self.members {
            Members::None => {}
            Members::Classic(classic) => classic.handle_resumed(turn),
            Members::Consumer(consumer) => consumer.handle_resumed(turn),
        }
    }

    pub(super) fn handle_deadline(&mut self, turn: &mut Turn) {
        match &mut self.members {
            Members::None => {}
            Members::Classic(classic) => classic.handle_deadline(turn),
            Members::Consumer(consumer) => consumer.handle_deadline(turn),
        }
        self.downgrade_if_all_are_classic(turn);
    }

    pub(super) fn join(&mut self, turn: &mut Turn, join: &Join, reply: Promise<JoinGroupResponse>) {
        let id = &join.request.member_id;
        let has_members = self.empty_since().is_none();
        match &mut self.members {
            Members::Classic(classic) => classic.join(turn, join, reply),
            Members::Consumer(consumer) if has_members => {
                reply.keep(
                    consumer.classic_join(turn, join).unwrap_or_else(|it| refuse_join(id, it)),
                );
            }
            _ if !id.is_empty() => reply.keep(refuse_join(id, ErrorCode::UnknownMemberId)),
            _ => {
                self.erase_members(turn);
                self.commit(turn, Change::Generation(Some(Classic::blank(turn))));
                self.join(turn, join, reply);
            }
        }
    }

    pub(super) fn sync(
        &mut self,
        turn: &mut Turn,
        request: &SyncGroupRequest,
        reply: Promise<SyncGroupResponse>,
    ) {
        match &mut self.members {
            Members::None => reply.keep(refuse_sync(ErrorCode::UnknownMemberId)),
            Members::Classic(classic) => classic.sync(turn, request, reply),
            Members::Consumer(consumer) => {
                reply.keep(consumer.classic_sync(turn, request).unwrap_or_else(refuse_sync));
            }
        }
    }

    pub(super) fn heartbeat(&mut self, turn: &mut Turn, claim: Claim<'_>) -> Result<(), ErrorCode> {
        match &mut self.members {
            Members::None => Err(ErrorCode::UnknownMemberId),
            Members::Classic(classic) => classic.heartbeat(turn, claim),
            Members::Consumer(consumer) => consumer.classic_heartbeat(turn, claim),
        }
    }

    pub(super) fn leave(
        &mut self,
        turn: &mut Turn,
        leaving: &[(&str, Option<&str>)],
    ) -> Vec<Result<(), ErrorCode>> {
        let outcomes = match &mut self.members {
            Members::None => vec![Err(ErrorCode::UnknownMemberId); leaving.len()],
            Members::Classic(classic) => classic.leave(turn, leaving),
            Members::Consumer(consumer) => consumer.classic_leave(turn, leaving),
        };
        self.downgrade_if_all_are_classic(turn);
        outcomes
    }

    pub(super) fn consumer_heartbeat(
        &mut self,
        turn: &mut Turn,
        request: &ConsumerGroupHeartbeatRequest,
        client: Client,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        if request.member_epoch == 0 {
            self.upgrade(turn)?;
        }
        let Members::Consumer(consumer) = &mut self.members else {
            return Err(ApiError::new(
                ErrorCode::GroupIdNotFound,
                "There is no such consumer group.",
            ));
        };
        let response = consumer.heartbeat(turn, request, client)?;
        self.downgrade_if_all_are_classic(turn);
        Ok(response)
    }

    pub(super) fn delete(&mut self, turn: &mut Turn) -> Result<(), ErrorCode> {
        self.exists().then_some(()).ok_or(ErrorCode::GroupIdNotFound)?;
        self.empty_since().ok_or(ErrorCode::NonEmptyGroup)?;
        for place in Vec::from_iter(self.offsets.keys().cloned()) {
            self.commit(turn, Change::Offset(place, None));
            turn.context.allow_a_break();
        }
        self.erase_members(turn);
        Ok(())
    }

    fn erase_members(&mut self, turn: &mut Turn) {
        match std::mem::take(&mut self.members) {
            Members::None => {}
            Members::Classic(_) => turn.log(&Change::Generation(None)),
            Members::Consumer(mut consumer) => consumer.erase(turn),
        }
    }

    fn upgrade(&mut self, turn: &mut Turn) -> Result<(), ApiError> {
        let refuse = |why| {
            ApiError::new(ErrorCode::GroupIdNotFound, format!("The group is classic, and {why}."))
        };
        let consumer = match &mut self.members {
            Members::Consumer(_) => return Ok(()),
            Members::None => Consumer::default(),
            Members::Classic(classic)
                if classic.empty_since().is_none() && !turn.config.upgrades =>
            {
                return Err(refuse("group.consumer.migration.policy allows no upgrade"));
            }
            Members::Classic(classic) => {
                let consumer = Consumer::upgrade(turn, classic.snapshot());
                let why = "its members are not consumers, or have an assignor with data of its own";
                consumer.inspect(|_| classic.dissolve()).ok_or_else(|| refuse(why))?
            }
        };
        self.members = Members::Consumer(Box::new(consumer));
        Ok(())
    }

    fn downgrade_if_all_are_classic(&mut self, turn: &mut Turn) {
        let Members::Consumer(consumer) = &self.members else { return };
        let Some(generation) = consumer.as_generation(turn).filter(|_| turn.config.downgrades)
        else {
            return;
        };
        probe!("group downgraded");
        self.erase_members(turn);
        let mut classic = Classic::from(generation);
        classic.store(turn);
        classic.handle_resumed(turn);
        self.members = Members::Classic(Box::new(classic));
    }
}
