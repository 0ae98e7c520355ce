//! What one operation on one group works with.

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use ottla_cluster::Image;
use ottla_config::{GroupsConfig, Pace};
use ottla_machine::Instant;
use ottla_wire::{ErrorCode, Timestamp};
use uuid::Uuid;

use super::record::Change;
use crate::Context;
use crate::codec::{MAX_TEXT_BYTES, Text};

pub(super) struct Turn<'a, 'b> {
    pub(super) group: &'a Text,
    pub(super) config: &'a GroupsConfig,
    pub(super) context: &'a mut Context<'b>,
    /// The soonest of the deadlines that were set.
    pub(super) alarm: Option<Instant>,
}

/// Who sent a request.
#[derive(Clone)]
pub struct Client {
    pub id: Text,
    pub host: Text,
}

impl Turn<'_, '_> {
    pub(super) fn log(&mut self, change: &Change) {
        let (key, value) = change.encode(self.group);
        self.context.push(&key, value.as_deref());
    }

    pub(super) fn image(&self) -> &Image {
        &self.context.image
    }

    pub(super) fn pace(&self) -> Pace {
        let (image, broker) = (self.image(), self.context.leader.id());
        let (own, all) = (image.broker_settings(broker), image.cluster_settings());
        self.config.consumer.pace(image.group_settings(self.group), own, all)
    }

    pub(super) fn now(&self) -> Instant {
        self.context.io.now()
    }

    pub(super) fn wall_clock(&self) -> Timestamp {
        self.context.io.wall_clock()
    }

    pub(super) fn new_id(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.context.io.random()).into_uuid()
    }

    /// A moment at which the group will be woken.
    pub(super) fn deadline_in(&mut self, wait: Duration) -> Instant {
        let deadline = self.now() + wait;
        self.wake_at(deadline);
        deadline
    }

    /// If it is not, the group will be woken when it is.
    pub(super) fn is_due(&mut self, deadline: Instant) -> bool {
        let is_due = deadline <= self.now();
        if !is_due {
            self.wake_at(deadline);
        }
        is_due
    }

    fn wake_at(&mut self, deadline: Instant) {
        self.alarm = Some(self.alarm.map_or(deadline, |other| other.min(deadline)));
    }
}

pub(super) fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

pub(super) fn wire(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// A copy, so that the request's frame is not kept.
pub(super) fn own(text: &StrBytes) -> Text {
    text.as_str().into()
}

/// Refuses what a record could not hold, with room left to make a member's id from it.
pub(super) fn check_lengths<'a>(
    texts: impl IntoIterator<Item = &'a StrBytes>,
) -> Result<(), ErrorCode> {
    let fits = texts.into_iter().all(|text| text.len() <= MAX_TEXT_BYTES - 64);
    fits.then_some(()).ok_or(ErrorCode::InvalidRequest)
}
