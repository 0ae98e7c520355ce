//! Rebuilds each partition from what clients were told, and checks that it is one log.
//!
//! The first pass places every record that was acknowledged or read. The second judges each answer
//! against that, so an early answer is checked against records that were only read at the end.
//!
//! Where loss is allowed, a partition's history is cut into eras, each with a log of its own. An
//! operation that spans a cut may have been served on either side, so it says nothing of offsets.
//! Where only a tail is lost, the next era begins with the records before it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ottla_wire::{Offset, Timestamp};

use super::retention::Allowance;
use super::{
    Anomaly, Answer, Entry, Event, History, Kind, Moment, Partition, Send, Target, Topic, Value,
};

pub(super) fn check(history: &History) -> Vec<Anomaly> {
    let sends = Sends::of(history);
    let mut by_partition: BTreeMap<Partition, Vec<(Moment, &Event)>> = BTreeMap::new();
    let mut general = Vec::new();
    for (at, event) in history.events() {
        match event {
            Event::Sent(Send { value, .. }) | Event::Acknowledged { value, .. } => {
                by_partition.entry(value.partition).or_default().push((at, event));
            }
            Event::Observed { partition, .. }
            | Event::TailLost { partition, .. }
            | Event::Destroyed { partition, .. }
            | Event::TrimAsked { partition, .. }
            | Event::Trimmed { partition, .. } => {
                by_partition.entry(*partition).or_default().push((at, event));
            }
            _ => general.push((at, event)),
        }
    }
    let mut anomalies = Vec::new();
    for (partition, mut events) in by_partition {
        events.extend(general.iter().filter(|(_, event)| concerns(event, partition.topic)));
        events.sort_by_key(|(at, _)| *at);
        let mut lasting = Lasting::default();
        let mut earlier = BTreeMap::new();
        let mut eras = events.chunk_by(|_, (_, next)| !opens_era(next)).peekable();
        while let Some(era) = eras.next() {
            let mut log = Log::new(partition, &sends, era, &mut anomalies);
            if let (at, Event::TailLost { from, .. }) = era[0] {
                log.inherit(at, earlier.range(..from));
            }
            era.iter().for_each(|(at, event)| log.learn(*at, event));
            log.check_producer_order();
            era.iter().for_each(|(at, event)| log.judge(*at, event, &mut lasting));
            if eras.peek().is_none() {
                log.check_final_read(&events);
            }
            earlier = log.records;
        }
    }
    anomalies
}

fn opens_era(event: &Event) -> bool {
    matches!(event, Event::LossAllowed { .. } | Event::TailLost { .. })
}

fn concerns(event: &Event, concerned: Topic) -> bool {
    match event {
        Event::RetentionAsked { topic, .. }
        | Event::LossAllowed { topic }
        | Event::Changed { topic, description: None } => *topic == concerned,
        _ => matches!(event, Event::Settled),
    }
}

#[derive(Default)]
struct Sends {
    began: BTreeMap<Value, (Moment, Send)>,
    refused: BTreeSet<Value>,
}

impl Sends {
    fn of(history: &History) -> Sends {
        let mut sends = Sends::default();
        for (at, event) in history.events() {
            match event {
                Event::Sent(send) => {
                    let is_new = sends.began.insert(send.value, (at, *send)).is_none();
                    assert!(is_new, "the workload sent {:?} twice", send.value);
                }
                Event::Refused { value } => _ = sends.refused.insert(*value),
                _ => {}
            }
        }
        sends
    }
}

/// What holds of a partition from one era to the next.
#[derive(Default)]
struct Lasting {
    allowance: Allowance,
    /// The offset below which records are known to be gone.
    start: Rising,
    /// An upper bound on all that has been appended, unless retries may have repeated some.
    sent_bytes: u64,
    may_repeat: bool,
    gaps: Vec<Range<Offset>>,
}

/// An offset that only rises, and what it was at each moment.
#[derive(Default)]
struct Rising(Vec<(Moment, Offset)>);

impl Rising {
    fn raise(&mut self, at: Moment, offset: Offset) {
        if self.0.last().is_none_or(|(_, last)| offset > *last) {
            self.0.push((at, offset));
        }
    }

    fn before(&self, moment: Moment) -> Offset {
        let earlier = &self.0[..self.0.partition_point(|(at, _)| *at < moment)];
        earlier.last().map_or(Offset(0), |(_, offset)| *offset)
    }
}

/// One partition during one era.
struct Log<'a> {
    partition: Partition,
    sends: &'a Sends,
    /// An operation that began before this may have been served in an earlier era.
    opened: Moment,
    records: BTreeMap<Offset, Known>,
    offsets: BTreeMap<Value, Offset>,
    /// What is destroyed during the era. A retry may store it again.
    destroyed: Vec<Range<Offset>>,
    /// The offset below which the log is known to be committed.
    end: Rising,
    anomalies: &'a mut Vec<Anomaly>,
}

#[derive(Clone, Copy)]
struct Known {
    send: Send,
    timestamp: Option<Timestamp>,
    acknowledged: Option<Moment>,
}

impl<'a> Log<'a> {
    fn new(
        partition: Partition,
        sends: &'a Sends,
        era: &[(Moment, &Event)],
        anomalies: &'a mut Vec<Anomaly>,
    ) -> Log<'a> {
        let opened = match era[0] {
            (Moment(at), event) if opens_era(event) => Moment(at + 1),
            _ => Moment(0),
        };
        let (records, offsets, destroyed, end) = Default::default();
        Log { partition, sends, opened, records, offsets, destroyed, end, anomalies }
    }

    fn inherit<'b>(&mut self, at: Moment, kept: impl Iterator<Item = (&'b Offset, &'b Known)>) {
        for (offset, known) in kept {
            self.records.insert(*offset, *known);
            self.offsets.insert(known.send.value, *offset);
        }
        if let Some((last, _)) = self.records.last_key_value() {
            self.end.raise(at, *last + 1);
        }
    }

    fn learn(&mut self, at: Moment, event: &Event) {
        match event {
            Event::Acknowledged { value, offset } => {
                let (began, send) = self.sends.began[value];
                if began >= self.opened {
                    self.place(at, *offset, send, send.timestamp).acknowledged = Some(at);
                }
            }
            Event::Observed { began, answer: Answer::Records { entries, .. }, .. } => {
                for entry in entries {
                    if let Some(send) = self.send_of(at, entry)
                        && *began >= self.opened
                    {
                        self.place(at, entry.offset, send, Some(entry.timestamp));
                    }
                }
            }
            Event::Observed { began, answer: Answer::Latest(end), .. } if *began >= self.opened => {
                self.end.raise(at, *end);
            }
            Event::Destroyed { offsets, .. } => self.destroyed.push(offsets.clone()),
            _ => {}
        }
    }

    fn send_of(&mut self, at: Moment, entry: &Entry) -> Option<Send> {
        let sent = entry.value.and_then(|value| self.sends.began.get(&value));
        let Some((_, send)) = sent.filter(|(_, send)| {
            send.value.partition == self.partition
                && send.timestamp.is_none_or(|time| time == entry.timestamp)
        }) else {
            self.report(Kind::Foreign, at, format!("{entry:?} was read, and {sent:?} was sent"));
            return None;
        };
        if self.sends.refused.contains(&send.value) {
            self.report(Kind::RefusedButStored, at, format!("{entry:?} was read"));
        }
        Some(*send)
    }

    fn place(
        &mut self,
        at: Moment,
        offset: Offset,
        send: Send,
        timestamp: Option<Timestamp>,
    ) -> &mut Known {
        let value = send.value;
        self.end.raise(at, offset + 1);
        if let Some(other) = self.offsets.insert(value, offset)
            && other != offset
            && send.idempotent
            && !self.destroyed.iter().any(|gap| gap.contains(&offset.min(other)))
        {
            self.report(Kind::Duplicate, at, format!("{value:?} is at {other} and at {offset}"));
        }
        if let Some(Known { send: old, timestamp: old_time, .. }) = self.records.get(&offset)
            && (old.value != value || old_time.zip(timestamp).is_some_and(|(old, new)| old != new))
        {
            let (old, new) = ((old.value, old_time), (value, timestamp));
            self.report(Kind::Changed, at, format!("offset {offset} held {old:?}, then {new:?}"));
        }
        let known =
            self.records.entry(offset).or_insert(Known { send, timestamp, acknowledged: None });
        known.timestamp = known.timestamp.or(timestamp);
        known
    }

    /// Only acknowledged records count: one that was given up on may land at any later time.
    fn check_producer_order(&mut self) {
        let mut last = BTreeMap::new();
        for (offset, known) in self.records.clone() {
            let value = known.send.value;
            if let Some(at) = known.acknowledged.filter(|_| known.send.idempotent)
                && let Some(before) = last.insert(value.producer, value)
                && before.serial > value.serial
            {
                self.report(
                    Kind::Reordered,
                    at,
                    format!("{value:?} at {offset} follows {before:?}"),
                );
            }
        }
    }

    fn judge(&mut self, at: Moment, event: &Event, lasting: &mut Lasting) {
        match event {
            Event::Sent(send) => {
                lasting.sent_bytes += send.max_bytes;
                lasting.may_repeat |= !send.idempotent;
            }
            Event::Acknowledged { value, offset } => {
                let end = self.end.before(self.sends.began[value].0);
                if *offset < end {
                    let detail =
                        format!("{value:?} got {offset}, though sent when the end was {end}");
                    self.report(Kind::Reordered, at, detail);
                }
            }
            Event::Destroyed { offsets, .. } => {
                self.records.retain(|offset, _| !offsets.contains(offset));
                lasting.gaps.push(offsets.clone());
            }
            Event::TrimAsked { before, .. } => lasting.allowance.trim(*before),
            Event::Trimmed { before, .. } => lasting.start.raise(at, *before),
            Event::RetentionAsked { bytes, ms, .. } => lasting.allowance.retain(*bytes, *ms),
            Event::Observed { began, answer, .. } if *began >= self.opened => {
                self.judge_answer(at, *began, answer, lasting);
            }
            _ => {}
        }
    }

    fn judge_answer(&mut self, at: Moment, began: Moment, answer: &Answer, lasting: &mut Lasting) {
        let (trimmed, end) = (lasting.start.before(began), self.end.before(began));
        let lowest = match answer {
            Answer::Records { from, entries } => {
                let dues = [*from].into_iter().chain(entries.iter().map(|entry| entry.offset + 1));
                let is_wrong = |(due, entry): &(Offset, &Entry)| {
                    let covers = |gap: &Range<_>| gap.start <= *due && entry.offset <= gap.end;
                    entry.offset < *due || (entry.offset > *due && !lasting.gaps.iter().any(covers))
                };
                if let Some((due, entry)) = dues.zip(entries).find(is_wrong) {
                    self.report(Kind::Gap, at, format!("{entry:?} came when {due} was due"));
                }
                entries.first().map(|entry| entry.offset)
            }
            Answer::Earliest { offset, clock } => {
                self.check_departures(at, *offset, *clock, lasting);
                lasting.start.raise(at, *offset);
                Some(*offset)
            }
            Answer::Latest(offset) => {
                if *offset < end {
                    self.report(Kind::Regressed, at, format!("the end was {end}, then {offset}"));
                }
                Some(*offset)
            }
            Answer::Found { target, found, start } => {
                if let Some(flaw) = self.flaw_in_search(*target, *found, *start, end) {
                    self.report(
                        Kind::WrongSearch,
                        at,
                        format!("{target:?} gave {found:?}, {flaw}"),
                    );
                }
                // As in Kafka, a deleted record may be the greatest for as long as its segment lives.
                found.map(|(offset, _)| offset).filter(|_| *target != Target::Greatest)
            }
        };
        if let Some(lowest) = lowest.filter(|lowest| *lowest < trimmed) {
            let detail =
                format!("offset {lowest} was served after the start had reached {trimmed}");
            self.report(Kind::Undeleted, at, detail);
        }
    }

    fn check_departures(&mut self, at: Moment, start: Offset, clock: Timestamp, lasting: &Lasting) {
        let mut bytes_after = if lasting.may_repeat { u64::MAX } else { lasting.sent_bytes };
        let uncovered = self.records.range(..start).find(|(offset, known)| {
            bytes_after = bytes_after.saturating_sub(known.send.max_bytes);
            !lasting.allowance.covers(**offset, known.timestamp, bytes_after, clock)
        });
        if let Some((offset, known)) = uncovered {
            let detail = format!(
                "the log starts at {start}, but nothing lets offset {offset} go: its time is {:?} \
                 at {clock}, and at most {bytes_after} bytes follow it",
                known.timestamp
            );
            self.report(Kind::Vanished, at, detail);
        }
    }

    /// The records from `start` to `end` were there throughout the search.
    fn flaw_in_search(
        &self,
        target: Target,
        found: Option<(Offset, Timestamp)>,
        start: Offset,
        end: Offset,
    ) -> Option<String> {
        if let Some((offset, time)) = found {
            let stored = self.records.get(&offset).and_then(|known| known.timestamp);
            if let Some(stored) = stored.filter(|stored| *stored != time) {
                return Some(format!("but that record's time is {stored}"));
            }
            if matches!(target, Target::Time(wanted) if time < wanted) {
                return Some("which is too early".to_owned());
            }
        }
        let end = found.map_or(end, |(offset, _)| end.max(offset));
        self.records.range(start..end.max(start)).find_map(|(offset, known)| {
            let time = known.timestamp?;
            let is_better = match (target, found) {
                (Target::Time(wanted), None) => time >= wanted,
                (Target::Time(wanted), Some((found, _))) => time >= wanted && *offset < found,
                (Target::Greatest, None) => true,
                (Target::Greatest, Some((found, greatest))) => {
                    time > greatest || (time == greatest && *offset < found)
                }
            };
            is_better.then(|| format!("but offset {offset} has time {time}"))
        })
    }

    /// Whether it was right for the log to start where it does is judged apart. An election may
    /// open an era in the middle of the read, so this takes the events of all.
    fn check_final_read(&mut self, events: &[(Moment, &Event)]) {
        let settled = events.iter().position(|(_, event)| matches!(event, Event::Settled));
        let is_deleted = events.iter().any(|(_, event)| matches!(event, Event::Changed { .. }));
        let Some(settled) = settled.filter(|_| !is_deleted) else { return };
        let (mut start, mut read) = (Offset(0), BTreeSet::new());
        for (_, event) in &events[settled..] {
            match event {
                Event::Observed { answer: Answer::Earliest { offset, .. }, .. } => start = *offset,
                Event::Observed { answer: Answer::Records { entries, .. }, .. } => {
                    read.extend(entries.iter().map(|entry| entry.offset));
                }
                _ => {}
            }
        }
        let unseen = self.records.range(start..).find(|(offset, _)| !read.contains(*offset));
        if let Some((offset, known)) = unseen {
            let detail = format!("the final read lacks {:?} at {offset}", known.send.value);
            self.report(Kind::Unseen, events[events.len() - 1].0, detail);
        }
    }

    fn report(&mut self, kind: Kind, at: Moment, detail: String) {
        self.anomalies.push(kind.at(at, format!("in {:?}, {detail}", self.partition)));
    }
}
