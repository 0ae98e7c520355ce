//! The settings that bear on loss, and what to make of any other key.

use std::fmt;

use anyhow::{Result, bail};
use ottla_config::{Property, Quoted, find_broker_setting, find_topic_setting, misspelt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Server,
    Topic,
    Producer,
    Consumer,
}

/// Each setting's name, and then its older or librdkafka's.
type Names = &'static [&'static [&'static str]];

const SERVER: Names = &[
    &["broker.rack"],
    &["broker.session.timeout.ms"],
    &["controlled.shutdown.enable"],
    &["default.replication.factor"],
    &["log.cleanup.policy"],
    &["log.flush.interval.messages"],
    &["log.flush.interval.ms"],
    &["log.flush.scheduler.interval.ms"],
    &["log.retention.bytes"],
    &["log.retention.hours"],
    &["log.retention.minutes"],
    &["log.retention.ms"],
    &["log.segment.bytes"],
    &["message.max.bytes"],
    &["min.insync.replicas"],
    &["offsets.retention.minutes"],
    &["offsets.topic.replication.factor"],
    &["replica.lag.time.max.ms"],
    &["socket.request.max.bytes"],
    &["transaction.state.log.min.isr"],
    &["transaction.state.log.replication.factor"],
    &["unclean.leader.election.enable"],
];

const TOPIC: Names = &[
    &["cleanup.policy"],
    &["flush.messages"],
    &["flush.ms"],
    &["max.message.bytes"],
    &["min.insync.replicas"],
    &["replication.factor"],
    &["retention.bytes"],
    &["retention.ms"],
    &["segment.bytes"],
    &["unclean.leader.election.enable"],
];

const PRODUCER: Names = &[
    &["acks", "request.required.acks"],
    &["delivery.timeout.ms", "message.timeout.ms"],
    &["enable.idempotence"],
    &["linger.ms", "queue.buffering.max.ms"],
    &["max.in.flight.requests.per.connection", "max.in.flight"],
    &["max.request.size", "message.max.bytes"],
    &["producer.type"],
    &["queue.enqueue.timeout.ms"],
    &["request.timeout.ms"],
    &["retries", "message.send.max.retries"],
    &["retry.backoff.ms"],
];

const CONSUMER: Names = &[
    &["auto.commit.interval.ms"],
    &["auto.offset.reset"],
    &["enable.auto.commit", "auto.commit.enable"],
    &["enable.auto.offset.store"],
];

/// An unknown key with one of these in it was meant to be the setting, however else it is spelt.
const STEMS: &[(&str, &[&str])] = &[
    ("acks", &["acks"]),
    ("autocommit", &["enable.auto.commit"]),
    ("autooffsetcommit", &["enable.auto.commit"]),
    ("autooffsetstore", &["enable.auto.offset.store"]),
    ("deliverytimeout", &["delivery.timeout.ms"]),
    ("flush", &["flush.messages", "log.flush.interval.messages"]),
    ("idempot", &["enable.idempotence"]),
    ("insync", &["min.insync.replicas"]),
    ("minisr", &["min.insync.replicas"]),
    ("offsetreset", &["auto.offset.reset"]),
    ("producerretries", &["retries"]),
    ("replicationfactor", &["replication.factor", "default.replication.factor"]),
    ("unclean", &["unclean.leader.election.enable"]),
];

/// The same for a key that is no more than this.
const NICKNAMES: &[(&str, &[&str])] = &[
    ("autooffset", &["auto.offset.reset"]),
    ("maxretries", &["retries"]),
    ("replicas", &["replication.factor", "default.replication.factor"]),
    ("retry", &["retries"]),
];

pub(super) enum Meaning {
    /// It is read under this name.
    Read(&'static str),
    /// It is a broker's or a topic's setting, and does not bear on loss.
    Harmless,
    Unknown,
}

impl Scope {
    pub(crate) const ALL: [Scope; 4] =
        [Scope::Server, Scope::Topic, Scope::Producer, Scope::Consumer];

    /// The name under which a key is read, if it is.
    pub(super) fn name_of(self, key: &str) -> Option<&'static str> {
        self.names().iter().find(|names| names.contains(&key)).map(|names| names[0])
    }

    /// A near miss is an error, since its writer counts on an effect that it does not have.
    pub(super) fn judge(self, Property { key, text, place }: &Property) -> Result<Meaning> {
        let row = match self {
            Scope::Server => find_broker_setting(key),
            Scope::Topic => find_topic_setting(key),
            Scope::Producer | Scope::Consumer => Ok(None),
        };
        if let Some(name) = self.name_of(key) {
            if let Ok(Some(row)) = row
                && let Err(rejection) = row.admits(text)
            {
                bail!("{place}: {key} {rejection}");
            }
            return Ok(Meaning::Read(name));
        }
        match row {
            Ok(Some(_)) => Ok(Meaning::Harmless),
            _ if let Some(meant) = row.err().or_else(|| self.meant(key)) => {
                let key = Quoted::new(key);
                bail!("{place}: {key} is not a {self} setting; did you mean {meant}?")
            }
            _ => Ok(Meaning::Unknown),
        }
    }

    fn meant(self, key: &str) -> Option<&'static str> {
        let letters = key.to_lowercase().replace(|char: char| !char.is_alphabetic(), "");
        // A broker's plug-ins have settings for topics of their own.
        let is_foreign = key.starts_with("confluent.")
            || (self == Scope::Server && key.contains(".topic.") && !letters.starts_with("offset"));
        let stems = STEMS.iter().filter(|(stem, _)| letters.contains(stem) && !is_foreign);
        let guesses = stems.chain(NICKNAMES.iter().filter(|(nickname, _)| letters == *nickname));
        misspelt(key, self.names().iter().copied().flatten().copied())
            .or_else(|| guesses.flat_map(|(_, names)| *names).find_map(|name| self.name_of(name)))
    }

    fn names(self) -> Names {
        match self {
            Scope::Server => SERVER,
            Scope::Topic => TOPIC,
            Scope::Producer => PRODUCER,
            Scope::Consumer => CONSUMER,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Scope::Server => "server",
            Scope::Topic => "topic",
            Scope::Producer => "producer",
            Scope::Consumer => "consumer",
        })
    }
}
