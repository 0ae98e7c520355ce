//! Tells how one record came to be lost or skipped, and leaves out the rest.

use std::time::Duration;

use ottla_client::{Acks, Error, LeaderEpoch, Offset};
use ottla_wire::BrokerId;

use super::diary::{Event, Kind, Outcome, Payload};
use super::scene::TOPIC;
use crate::chronicle::{Chronicle, Sighting, Step};
use crate::verify::report::Line;
use crate::verify::settings::{Reset, Subject};
use crate::verify::words;

pub(super) struct Teller<'a> {
    pub(super) subject: &'a Subject,
    pub(super) events: &'a [(Duration, Event)],
    pub(super) chronicle: &'a Chronicle,
}

type Told = (Duration, String);

/// A record, as a leader appended it.
#[derive(Clone, Copy)]
struct Stored {
    at: Duration,
    leader: BrokerId,
    epoch: LeaderEpoch,
    offset: Offset,
}

impl Stored {
    fn is_in(&self, replica: &Sighting) -> bool {
        replica.epoch_at(self.offset) == Some(self.epoch)
    }
}

impl Teller<'_> {
    pub(super) fn tell(&self, outcome: &Outcome, kind: Kind) -> Vec<Line> {
        let victims = outcome.victims(kind);
        let (fate, stored) = self.fate(victims[0]);
        let (mut lines, ending) = match kind {
            Kind::Lost => self.loss(victims[0], stored),
            Kind::Skipped => self.skip(victims[0]),
        };
        // A record that the consumer was given needs no more introduction.
        lines.extend((kind == Kind::Lost || lines.len() == 1).then_some(fate));
        // Shrinking has left no fault that it can do without.
        let faults = self.events.iter().filter(|(_, event)| matches!(event, Event::Harm(_)));
        let times = lines.iter().map(|(at, _)| *at).chain(faults.map(|(at, _)| *at));
        let mut end = times.max().unwrap_or_default();
        if self.subject.producer.acks == Acks::None {
            end = self.elections(None).map(|(at, _)| at).find(|at| *at > end).unwrap_or(end);
        }
        lines.extend(self.harms().chain(self.elections(stored)).filter(|(at, _)| *at <= end));
        lines.sort_by_key(|(at, _)| *at);
        let others = match victims.len() - 1 {
            0 => String::new(),
            more => format!("; {more} more went the same way"),
        };
        lines.push((end, format!("{ending}{others}")));
        let began = lines[0].0;
        lines.iter().map(|(at, text)| Line::new(*at - began, text)).collect()
    }

    /// What the producer was told.
    fn fate(&self, victim: u32) -> (Told, Option<Stored>) {
        let fate = self.events.iter().find_map(|(at, event)| match event {
            Event::Acknowledged { record, offset } if *record == victim => {
                let stored = offset.map(|offset| self.stored_by(*at, offset));
                let text = match stored {
                    Some(stored) => self.acknowledgement(*at, stored),
                    None => format!("the producer sent record {record}, and acks=0 asked no more"),
                };
                Some(((*at, text), stored))
            }
            Event::Failed { record, cause } if *record == victim => {
                let retries = self.subject.producer.retries;
                let why = match cause {
                    Error::TimedOut { .. } => "delivery.timeout.ms had passed".to_owned(),
                    _ if cause.is_retriable() => format!("retries={retries} left no other try"),
                    _ => format!("it was refused ({cause})"),
                };
                let text = format!("the send of record {record} failed, as {why}; nobody looked");
                Some(((*at, text), None))
            }
            _ => None,
        });
        fate.expect("only a send that has ended is judged")
    }

    /// The last that any leader had put at this offset.
    fn stored_by(&self, time: Duration, offset: Offset) -> Stored {
        let appends = self.sightings().filter_map(|(at, leader, before, now)| {
            let epoch = now.epoch_at(offset).filter(|_| at <= time && now.leads())?;
            let stored = Stored { at, leader, epoch, offset };
            before.is_none_or(|before| !stored.is_in(&before)).then_some(stored)
        });
        appends.last().expect("a leader stored it")
    }

    fn acknowledgement(&self, at: Duration, stored: Stored) -> String {
        let (Stored { leader, offset, .. }, mut holders) = (stored, Vec::new());
        for (_, broker, _, now) in self.sightings().filter(|(when, ..)| *when <= at) {
            holders.retain(|holder| *holder != broker);
            holders.extend((broker != leader && stored.is_in(&now)).then_some(broker));
        }
        holders.sort();
        let copies = match &holders[..] {
            [] => "no other broker".to_owned(),
            all => format!("{} too", words::brokers(all)),
        };
        let synced = if self.subject.brokers.topic.flush_messages > 1 { ", unsynced" } else { "" };
        format!("broker {leader} acknowledged offset {offset}, which was on {copies}{synced}")
    }

    /// Each time that a broker gave the record up, and the last word.
    fn loss(&self, victim: u32, stored: Option<Stored>) -> (Vec<Told>, String) {
        let Some(stored) = stored else {
            return (Vec::new(), format!("record {victim} is not in the log"));
        };
        let lines = self.sightings().filter_map(|(at, broker, before, now)| {
            let before = before.filter(|before| stored.is_in(before) && !stored.is_in(&now))?;
            let what = match now.has_restarted_since(&before) {
                true => format!("came back with {}", log_ending(now.end())),
                false => format!("cut its log from offset {} on, to match its leader", now.end()),
            };
            Some((at, format!("broker {broker} {what}")))
        });
        (lines.collect(), format!("the record acknowledged at offset {} is gone", stored.offset))
    }

    /// The record's own part, if it was given, and where the consumer went on.
    fn skip(&self, victim: u32) -> (Vec<Told>, String) {
        let place = self.events.iter().find_map(|(_, event)| match event {
            Event::Audited(log) => log.iter().position(|it| *it == Payload::Record(victim)),
            _ => None,
        });
        let skipped = Offset(place.expect("a skipped record is in the log") as i64);
        let (mut lines, mut is_in_hand, mut given_end) = (Vec::new(), false, Offset(0));
        let consumer = &self.subject.consumer;
        let went_on = |place: &str, may_be_commit: bool| match consumer.reset == Reset::Latest
            && (consumer.waits_to_commit || !may_be_commit)
        {
            true => {
                format!("with no commit to go by, auto.offset.reset=latest had it go on {place}")
            }
            false => format!("the consumer went on {place}"),
        };
        for (at, event) in self.events {
            match *event {
                Event::Given { record, offset, .. } if record == victim => {
                    (is_in_hand, given_end) = (true, offset + 1);
                    lines.push((*at, format!("the consumer was given offset {offset}")));
                }
                Event::Given { offset, .. } if is_in_hand => given_end = offset + 1,
                Event::Committed(offset) if is_in_hand && offset > skipped && lines.len() == 1 => {
                    lines.push((
                        *at,
                        format!("it committed offset {offset}, with {skipped} not yet processed"),
                    ));
                }
                Event::ConsumerCrashed => is_in_hand = false,
                Event::Given { record, offset, .. } if record > victim && offset > skipped => {
                    lines.push((*at, went_on(&format!("at offset {offset}"), offset <= given_end)));
                    break;
                }
                Event::CaughtUp => {
                    lines.push((*at, went_on("at the end", false)));
                    break;
                }
                _ => {}
            }
        }
        (lines, format!("offset {skipped} is in the log, and was never processed"))
    }

    fn harms(&self) -> impl Iterator<Item = Told> {
        self.events.iter().filter_map(|(at, event)| match event {
            Event::Harm(what) | Event::Healed(what) => Some((*at, what.clone())),
            Event::ConsumerCrashed => Some((*at, "the consumer crashed".to_owned())),
            _ => None,
        })
    }

    /// Those since the first fault, up to one whose winner lacks the record.
    fn elections(&self, stored: Option<Stored>) -> impl Iterator<Item = Told> {
        let first_fault = self.harms().next().map(|(at, _)| at);
        let is_won = move |(at, _, before, now): &Step| {
            let is_new = |before: &Sighting| !before.leads() || now.has_restarted_since(before);
            first_fault < Some(*at) && now.leads() && before.as_ref().is_some_and(is_new)
        };
        let mut is_decided = false;
        self.sightings().filter(is_won).map_while(move |(at, broker, _, now)| {
            let lacks_it = stored.is_some_and(|stored| stored.at < at && !stored.is_in(&now));
            let text = format!("broker {broker} became leader, with {}", log_ending(now.end()));
            (!std::mem::replace(&mut is_decided, lacks_it)).then_some((at, text))
        })
    }

    fn sightings(&self) -> impl Iterator<Item = Step> {
        self.chronicle.of(TOPIC).into_iter()
    }
}

fn log_ending(end: Offset) -> String {
    if end == Offset(0) {
        "an empty log".to_owned()
    } else {
        format!("its log ending at {}", end + -1)
    }
}
