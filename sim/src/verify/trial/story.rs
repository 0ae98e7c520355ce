//! Tells how one record came to be lost or skipped, and leaves out the rest.

use std::time::Duration;

use ottla_client::{Acks, Error, Offset};
use ottla_wire::BrokerId;

use super::diary::{Event, Kind, Outcome, Payload};
use super::scene::TOPIC;
use crate::chronicle::{Chronicle, Sighting};
use crate::verify::report::Line;
use crate::verify::settings::{Reset, Subject};
use crate::verify::words;

pub(super) struct Teller<'a> {
    pub(super) subject: &'a Subject,
    pub(super) events: &'a [(Duration, Event)],
    pub(super) chronicle: &'a Chronicle,
}

type Told = (Duration, String);

impl Teller<'_> {
    pub(super) fn tell(&self, outcome: &Outcome, kind: Kind) -> Vec<Line> {
        let victims = outcome.victims(kind);
        let (fate, offset) = self.fate(victims[0]);
        let (mut lines, ending) = match kind {
            Kind::Lost => self.loss(victims[0], fate.0, offset),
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
        lines.extend(self.harms().chain(self.elections(offset)).filter(|(at, _)| *at <= end));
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
    fn fate(&self, victim: u32) -> (Told, Option<Offset>) {
        let fate = self.events.iter().find_map(|(at, event)| match event {
            Event::Acknowledged { record, offset } if *record == victim => {
                let text = match offset {
                    Some(offset) => self.acknowledgement(*at, *offset),
                    None => format!("the producer sent record {record}, and acks=0 asked no more"),
                };
                Some(((*at, text), *offset))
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

    fn acknowledgement(&self, at: Duration, offset: Offset) -> String {
        let (mut leader, mut holders) = (None, Vec::new());
        for (_, broker, before, now) in self.sightings().filter(|(when, ..)| *when <= at) {
            let was_held = before.is_some_and(|before| before.end > offset);
            if now.leads && now.end > offset && !was_held {
                leader = Some(broker);
            }
            holders.retain(|holder| *holder != broker);
            holders.extend((now.end > offset).then_some(broker));
        }
        let leader = leader.expect("a leader stored it");
        holders.retain(|holder| *holder != leader);
        holders.sort();
        let copies = match &holders[..] {
            [] => "no other broker".to_owned(),
            all => format!("{} too", words::brokers(all)),
        };
        let synced = if self.subject.brokers.topic.flush_messages > 1 { ", unsynced" } else { "" };
        format!("broker {leader} acknowledged offset {offset}, which was on {copies}{synced}")
    }

    /// Each time that a broker gave the record up, and the last word.
    fn loss(&self, victim: u32, since: Duration, offset: Option<Offset>) -> (Vec<Told>, String) {
        let Some(offset) = offset else {
            return (Vec::new(), format!("record {victim} is not in the log"));
        };
        let lines = self.sightings().filter_map(|(at, broker, before, now)| {
            let before =
                before.filter(|before| at > since && before.end > offset && now.end <= offset)?;
            let text = match now.has_restarted_since(&before) {
                true => format!("broker {broker} came back with {}", log_ending(now.end)),
                false => {
                    format!(
                        "broker {broker} cut its log from offset {} on, to match its leader",
                        now.end
                    )
                }
            };
            Some((at, text))
        });
        (lines.collect(), format!("the record acknowledged at offset {offset} is gone"))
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

    /// Those after the first, up to one whose winner lacks the offset.
    fn elections(&self, offset: Option<Offset>) -> impl Iterator<Item = Told> {
        let won = |(.., before, now): &(_, _, Option<Sighting>, Sighting)| {
            now.leads
                && before.is_some_and(|before| !before.leads || now.has_restarted_since(&before))
        };
        let mut is_decided = false;
        self.sightings()
            .filter(won)
            .filter(|(at, ..)| self.harms().any(|(first, _)| first < *at))
            .map_while(move |(at, broker, _, now)| {
                let was_decided = is_decided;
                is_decided = offset
                    .is_some_and(|offset| now.end <= offset && self.was_stored_by(offset, at));
                let text = format!("broker {broker} became leader, with {}", log_ending(now.end));
                (!was_decided).then_some((at, text))
            })
    }

    fn was_stored_by(&self, offset: Offset, time: Duration) -> bool {
        self.sightings().any(|(at, .., now)| at < time && now.end > offset)
    }

    fn sightings(&self) -> impl Iterator<Item = (Duration, BrokerId, Option<Sighting>, Sighting)> {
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
