//! What the user gave, from files, the command line or a running cluster, and changes to it.

mod cluster;
mod given;
mod names;
mod racks;
mod versions;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_config::{ElectionRules, Overrides};

pub(crate) use self::given::Given;
pub(crate) use self::names::Scope;
pub(crate) use self::racks::Spread;
pub(crate) use self::versions::{Client, Vendor, Version};
use super::Options;

/// One topic's settings, and all that is around it.
#[derive(Clone)]
pub(crate) struct Input {
    /// Its name, if it exists.
    pub(crate) topic: Option<String>,
    pub(crate) given: Given,
    pub(crate) vendor: Vendor,
    pub(crate) kafka_version: Option<Version>,
    pub(crate) election_rules: ElectionRules,
    pub(crate) brokers: Spread,
    pub(crate) has_racks: bool,
    pub(crate) observed: Option<Observed>,
    pub(crate) application: Application,
    pub(crate) longest_outage: Duration,
}

/// What a running cluster has, of the topics that exist.
#[derive(Clone, Default)]
pub(crate) struct Observed {
    /// Of the partition that is worst off.
    pub(crate) topic: Option<Spread>,
    pub(crate) offsets: Option<Spread>,
    pub(crate) offsets_settings: Overrides,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Application {
    /// The application does not look at what became of a send
    #[arg(long)]
    pub(crate) ignores_send_results: bool,
    /// The consumer hands records to another thread, and polls and commits meanwhile
    #[arg(long)]
    pub(crate) processes_on_another_thread: bool,
    /// The consumer commits a poll's records before it processes them
    #[arg(long)]
    pub(crate) commits_before_processing: bool,
}

/// One step towards safety.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Set(Scope, &'static str, String),
    CheckResults,
    ProcessFirst,
    ThreeBrokers,
    OwnRacks,
    EligibleReplicas,
}

/// One input for each topic. `notes` gets what the user should know of how they were read.
pub(crate) fn read(options: &Options, notes: &mut Vec<String>) -> Result<Vec<Input>> {
    let mut given = Given::default();
    let files = [&options.server, &options.topic_config, &options.producer, &options.consumer];
    for (scope, path) in Scope::ALL.into_iter().zip(files) {
        path.iter().try_for_each(|path| given.add_file(scope, path, notes))?;
    }
    options.set.iter().try_for_each(|argument| given.add_argument(argument))?;
    given.account_for_unknown(notes)?;
    notes.extend(given.aliases().map(|(_, name, property)| {
        format!("{} is taken for {name}. Not every client reads it.", property.key)
    }));

    let Options { racks, kafka_version, application, longest_outage, .. } = options;
    let count = options.brokers.map_or(if racks.is_empty() { 3 } else { racks.len() }, usize::from);
    ensure!(
        racks.is_empty() || racks.len() == count && racks.iter().all(|it| !it.trim().is_empty()),
        "--racks takes a name for each of the {count} brokers"
    );
    let rack = |broker: usize| racks.get(broker).map(|rack| rack.trim());
    let mut input = Input {
        topic: None,
        given,
        vendor: Vendor::Ottla,
        kafka_version: *kafka_version,
        election_rules: ElectionRules::Ottla,
        brokers: Spread::of((0..count).map(rack)),
        has_racks: !racks.is_empty(),
        observed: None,
        application: *application,
        longest_outage: *longest_outage,
    };
    if !options.bootstrap_server.is_empty() {
        return cluster::read(options, input, notes);
    }
    if racks.is_empty() && input.given.get(Scope::Server, "broker.rack").is_some() {
        notes.push("broker.rack is one broker's; give every broker's with --racks.".to_owned());
    }
    input.choose_rules(options, None);
    Ok(vec![input])
}

impl Input {
    pub(crate) fn changed<'a>(&self, changes: impl IntoIterator<Item = &'a Change>) -> Input {
        let mut input = self.clone();
        changes.into_iter().for_each(|change| input.apply(change));
        input
    }

    /// `kafkas` are the rules of the running cluster, if that is a Kafka.
    fn choose_rules(&mut self, options: &Options, kafkas: Option<ElectionRules>) {
        let kafkas = options.kafka_version.map(Version::election_rules).or(kafkas);
        let natural = if kafkas.is_some() { Vendor::Kafka } else { Vendor::Ottla };
        self.vendor = options.defaults.unwrap_or(natural);
        self.election_rules = kafkas.unwrap_or(match self.vendor {
            Vendor::Kafka => Version::LATEST.election_rules(),
            Vendor::Ottla => ElectionRules::Ottla,
        });
    }

    fn apply(&mut self, change: &Change) {
        let brokers = self.brokers.total().max(3);
        match change {
            Change::Set(scope, name, text) => self.given.set(*scope, name, text, "the remedy"),
            Change::CheckResults => self.application.ignores_send_results = false,
            Change::ProcessFirst => {
                self.application.processes_on_another_thread = false;
                self.application.commits_before_processing = false;
            }
            Change::ThreeBrokers => {
                self.brokers = Spread::of((0..brokers).map(|it| self.has_racks.then_some(it)));
            }
            Change::OwnRacks => {
                self.brokers = Spread::of(0..self.brokers.total());
                if let Some(observed) = &mut self.observed {
                    (observed.topic, observed.offsets) = (None, None);
                }
            }
            Change::EligibleReplicas => self.election_rules = ElectionRules::EligibleOrLast,
        }
    }
}

impl Change {
    pub(crate) fn is_costly(&self) -> bool {
        matches!(self, Change::ThreeBrokers | Change::OwnRacks)
    }

    pub(crate) fn set(scope: Scope, name: &'static str, value: impl ToString) -> Change {
        Change::Set(scope, name, value.to_string())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Change::Set(scope, name, text) => return write!(formatter, "{scope}.{name}={text}"),
            Change::CheckResults => "check the result of every send",
            Change::ProcessFirst => "process each poll's records before the next poll or commit",
            Change::ThreeBrokers => "run three brokers",
            Change::OwnRacks => "put each replica in a rack of its own",
            Change::EligibleReplicas => "turn on eligible leader replicas, as Kafka 4.1 does",
        })
    }
}
