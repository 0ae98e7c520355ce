//! Whose defaults and rules hold.

use std::fmt;
use std::str::FromStr;

use ottla_config::ElectionRules;

/// Of Kafka, or of its Java client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u8, pub(crate) u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Vendor {
    Kafka,
    Ottla,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    Java(Version),
    Librdkafka,
}

impl Version {
    pub(crate) const LATEST: Version = Version(4, 4);

    /// Kafka 4.0 has eligible leader replicas too, but turned off.
    pub(crate) fn election_rules(self) -> ElectionRules {
        match self >= Version(4, 1) {
            true => ElectionRules::EligibleOrLast,
            false => ElectionRules::LastInSync,
        }
    }

    /// Those of Kafka's broker defaults that bear on loss and are not Ottla's.
    pub(crate) fn broker_defaults(self) -> [(&'static str, &'static str); 7] {
        [
            ("broker.session.timeout.ms", "9000"),
            ("default.replication.factor", "1"),
            ("log.flush.interval.messages", "9223372036854775807"),
            ("min.insync.replicas", "1"),
            ("offsets.topic.replication.factor", "3"),
            ("replica.lag.time.max.ms", if self >= Version(2, 5) { "30000" } else { "10000" }),
            (
                "unclean.leader.election.enable",
                if self < Version(0, 11) { "true" } else { "false" },
            ),
        ]
    }
}

impl Client {
    /// Those whose defaults differ in what they lose. Of two that are as bad, the first is shown.
    pub(crate) const CANDIDATES: [Client; 3] =
        [Client::Java(Version::LATEST), Client::Java(Version(2, 8)), Client::Librdkafka];

    /// Whether it is one of those that came with Kafka's Scala clients, whose names are the older.
    pub(crate) fn has_scala(self) -> bool {
        matches!(self, Client::Java(version) if version < Version(2, 0))
    }

    /// librdkafka has `auto.commit.enable` only for a consumer without a group.
    pub(crate) fn reads_alias(self, key: &str) -> bool {
        self.has_scala() || (self == Client::Librdkafka && key != "auto.commit.enable")
    }
}

impl FromStr for Version {
    type Err = &'static str;

    /// `3`, `3.x`, `3.9` or `3.9.1`. Without a minor version, it is the last one.
    fn from_str(text: &str) -> Result<Version, &'static str> {
        const LAST_MINORS: [u8; 5] = [11, 1, 8, 9, Version::LATEST.1];
        let mut parts = text.trim().split('.');
        let major = parts.next().and_then(|major| major.parse::<u8>().ok());
        let last_minor = major.and_then(|major| LAST_MINORS.get(usize::from(major)).copied());
        let minor = match parts.next() {
            None | Some("x" | "X") => last_minor,
            Some(minor) => last_minor.and(minor.parse().ok()),
        };
        let version = major.zip(minor).map(|(major, minor)| Version(major, minor));
        version.ok_or("write one of Apache Kafka's versions, such as 2.8, 3.x or 4.1")
    }
}

impl FromStr for Client {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Client, &'static str> {
        match text.trim().to_lowercase().as_str() {
            "librdkafka" => Ok(Client::Librdkafka),
            "java" => Ok(Client::Java(Version::LATEST)),
            other => match other.strip_prefix("java:") {
                Some(version) => version.parse().map(Client::Java),
                None => Err("write java, java:VERSION or librdkafka"),
            },
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

/// As `--client` takes it.
impl fmt::Display for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Client::Java(version) => write!(formatter, "java:{version}"),
            Client::Librdkafka => formatter.write_str("librdkafka"),
        }
    }
}
