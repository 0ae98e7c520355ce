//! What the application and the operator saw in one run, and what that amounts to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_client::{ConsumerRecord, Error, Offset};
use serde::Serialize;
use tokio::sync::Notify;
use tracing::debug;

use crate::shared::Shared;
use crate::time::elapsed;

#[derive(Clone, Default)]
pub(super) struct Diary {
    events: Shared<Vec<(Duration, Event)>>,
    grew: Arc<Notify>,
}

/// The application numbers its records from 0.
#[derive(Clone, Debug)]
pub(super) enum Event {
    /// In words.
    Harm(String),
    Healed(String),
    /// With `acks=0` there is no offset, and it was only written to a socket.
    Acknowledged {
        record: u32,
        offset: Option<Offset>,
    },
    Failed {
        record: u32,
        cause: Error,
    },
    ConsumerBegan,
    Given {
        record: u32,
        offset: Offset,
        done_at: Duration,
    },
    Committed(Offset),
    ConsumerCrashed,
    Probed(Service),
    /// A send that ends after this is not judged.
    Closed,
    CaughtUp,
    /// The log, by offset.
    Audited(Vec<Payload>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Payload {
    Record(u32),
    Probe,
    End,
}

/// What a cluster did while only the run's named fault was wrong with it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Service {
    pub(crate) writes: bool,
    pub(crate) reads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    /// The application took it for stored, and the log does not have it.
    Lost,
    /// The log has it, and the consumer never processed it.
    Skipped,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outcome {
    /// How many records the application took for stored.
    pub(crate) promised: usize,
    lost: Vec<u32>,
    skipped: Vec<u32>,
    pub(crate) has_failed_sends: bool,
    pub(crate) stores_twice: bool,
    pub(crate) processes_twice: bool,
    /// The log has a record after a later one.
    pub(crate) reorders: bool,
    pub(crate) service: Option<Service>,
}

impl Diary {
    pub(super) fn note(&self, event: Event) {
        debug!("{event:?}");
        self.grew.notify_waiters();
        self.events.lock().push((elapsed(), event));
    }

    pub(super) fn has(&self, is_it: fn(&Event) -> bool) -> bool {
        self.events.lock().iter().any(|(_, event)| is_it(event))
    }

    pub(super) async fn next(&self, is_it: fn(&Event) -> bool) {
        let seen = self.events.lock().len();
        while !self.events.lock()[seen..].iter().any(|(_, event)| is_it(event)) {
            self.grew.notified().await;
        }
    }

    pub(super) fn take(&self) -> Vec<(Duration, Event)> {
        std::mem::take(&mut self.events.lock())
    }
}

impl Kind {
    pub(crate) const ALL: [Kind; 2] = [Kind::Lost, Kind::Skipped];
}

impl Outcome {
    pub(super) fn judge(events: &[(Duration, Event)], checks_results: bool) -> Outcome {
        let (mut outcome, mut promised) = (Outcome::default(), BTreeSet::new());
        let (mut is_open, mut log) = (true, Vec::new());
        // Each processing of an offset's record, with when it is done.
        let mut work = Vec::<(u32, Offset, Duration)>::new();
        for (at, event) in events {
            match *event {
                Event::Acknowledged { record, .. } if is_open => _ = promised.insert(record),
                Event::Failed { record, .. } if is_open => {
                    outcome.has_failed_sends = true;
                    promised.extend((!checks_results).then_some(record));
                }
                Event::Given { record, offset, done_at } => work.push((record, offset, done_at)),
                Event::ConsumerCrashed => work.retain(|(.., done_at)| done_at <= at),
                Event::Probed(service) => outcome.service = Some(service),
                Event::Closed => is_open = false,
                Event::Audited(ref all) => log.extend(all.iter().filter_map(|it| it.record())),
                _ => {}
            }
        }
        let stored = BTreeSet::from_iter(log.iter().copied());
        let processed = BTreeSet::from_iter(work.iter().map(|(record, ..)| *record));
        let places = BTreeSet::from_iter(work.iter().map(|&(record, offset, _)| (record, offset)));
        Outcome {
            promised: promised.len(),
            lost: promised.difference(&stored).copied().collect(),
            skipped: (&promised & &stored).difference(&processed).copied().collect(),
            stores_twice: stored.len() < log.len(),
            processes_twice: places.len() < work.len(),
            reorders: !log.is_sorted(),
            ..outcome
        }
    }

    pub(crate) fn loses(&self) -> bool {
        Kind::ALL.iter().any(|kind| self.has(*kind))
    }

    pub(crate) fn has(&self, kind: Kind) -> bool {
        !self.victims(kind).is_empty()
    }

    pub(super) fn victims(&self, kind: Kind) -> &[u32] {
        match kind {
            Kind::Lost => &self.lost,
            Kind::Skipped => &self.skipped,
        }
    }
}

impl Payload {
    pub(super) fn of(record: &ConsumerRecord) -> Payload {
        match record.value.as_deref() {
            Some(b"probe") => Payload::Probe,
            Some(b"end") => Payload::End,
            Some(&[a, b, c, d]) => Payload::Record(u32::from_be_bytes([a, b, c, d])),
            other => panic!("nobody wrote {other:?}"),
        }
    }

    fn record(self) -> Option<u32> {
        if let Payload::Record(record) = self { Some(record) } else { None }
    }
}

impl From<Payload> for Bytes {
    fn from(payload: Payload) -> Bytes {
        match payload {
            Payload::Record(record) => record.to_be_bytes().to_vec().into(),
            Payload::Probe => "probe".into(),
            Payload::End => "end".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acknowledged(record: u32) -> Event {
        Event::Acknowledged { record, offset: Some(Offset(record.into())) }
    }

    fn given(record: u32, done_at: u64) -> Event {
        Event::Given {
            record,
            offset: Offset(record.into()),
            done_at: Duration::from_secs(done_at),
        }
    }

    /// Event `n` happens at second `n`.
    fn judge(checks_results: bool, events: &[Event], log: &[u32]) -> Outcome {
        let audited = Event::Audited(log.iter().copied().map(Payload::Record).collect());
        let events = events.iter().cloned().chain([audited]);
        Outcome::judge(&Vec::from_iter((0..).map(Duration::from_secs).zip(events)), checks_results)
    }

    #[test]
    fn a_failed_send_is_a_loss_only_if_nobody_looks() {
        let events = [acknowledged(0), Event::Failed { record: 1, cause: Error::Stopped }];
        assert_eq!(judge(true, &events, &[]).lost, [0]);
        assert_eq!(judge(false, &events, &[]).lost, [0, 1]);
    }

    #[test]
    fn a_record_in_hand_at_a_crash_is_skipped_unless_it_is_given_again() {
        let events = [acknowledged(0), given(0, 9), Event::ConsumerCrashed, given(0, 9)];
        assert_eq!(judge(true, &events[..3], &[0]).skipped, [0]);
        assert_eq!(judge(true, &events, &[0]), Outcome { promised: 1, ..Outcome::default() });
    }

    #[test]
    fn repeats_and_order_are_told_apart() {
        let flaws = |log| {
            let outcome = judge(true, &[], log);
            (outcome.stores_twice, outcome.reorders)
        };
        assert_eq!([flaws(&[0, 0, 1]), flaws(&[1, 0])], [(true, false), (false, true)]);
        assert!(judge(true, &[given(0, 0), given(0, 1)], &[0]).processes_twice);
    }
}
