//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::input::{Application, Client, Vendor, Version};
use super::trial::{Fault, Run};

const EXAMPLES: &str = "\
Examples:
  ottla verify --server server.properties --producer producer.properties --client java
  ottla verify --defaults kafka --set topic.replication.factor=3 --set producer.acks=1
  ottla verify --bootstrap-server localhost:9092 --topic orders --tolerate crash,lost-disk

Exits with 0 if no loss was found, 1 if one was, and 2 for bad input.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, bin_name = "ottla verify", args_override_self = true)]
pub struct Options {
    /// A broker's settings
    #[arg(long, value_name = "FILE", help_heading = "Settings")]
    pub(super) server: Option<PathBuf>,
    /// A topic's settings, which may include replication.factor
    #[arg(long, value_name = "FILE", help_heading = "Settings")]
    pub(super) topic_config: Option<PathBuf>,
    /// A producer's settings
    #[arg(long, value_name = "FILE", help_heading = "Settings")]
    pub(super) producer: Option<PathBuf>,
    /// A consumer's settings
    #[arg(long, value_name = "FILE", help_heading = "Settings")]
    pub(super) consumer: Option<PathBuf>,
    /// Set one server, topic, producer or consumer setting, over any other value; may be repeated
    #[arg(long, value_name = "SCOPE.KEY=VALUE", help_heading = "Settings")]
    pub(super) set: Vec<String>,
    /// How many brokers there are [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    #[arg(help_heading = "Settings")]
    pub(super) brokers: Option<u16>,
    /// Each broker's rack, such as a,a,b
    #[arg(long, value_name = "RACKS", value_delimiter = ',', help_heading = "Settings")]
    pub(super) racks: Vec<String>,
    /// Read the settings, replicas and racks of this running Ottla or Kafka, and change nothing
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', help_heading = "Settings")]
    #[arg(conflicts_with_all = ["server", "topic_config", "brokers", "racks"])]
    pub(super) bootstrap_server: Vec<String>,
    /// Only this topic of the cluster
    #[arg(long, value_name = "NAME", requires = "bootstrap_server", help_heading = "Settings")]
    pub(super) topic: Option<String>,

    /// Whose broker defaults fill the gaps [default: ottla, unless the cluster is a Kafka]
    #[arg(long, ignore_case = true, help_heading = "Defaults")]
    pub(super) defaults: Option<Vendor>,
    /// The cluster is a Kafka of this version, such as 3.9, and holds its elections as that does
    #[arg(long, value_name = "VERSION", help_heading = "Defaults")]
    pub(super) kafka_version: Option<Version>,
    /// Whose client defaults fill the gaps [default: the worst of them]
    #[arg(long, value_name = "java[:VERSION]|librdkafka", help_heading = "Defaults")]
    pub(super) client: Option<Client>,

    #[command(flatten, next_help_heading = "What no file says")]
    pub(super) application: Application,
    /// The longest that a consumer, or the cluster, may be down
    #[arg(long, value_name = "TIME", default_value = "1day", help_heading = "What no file says")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(super) longest_outage: Duration,

    /// The faults that must be survived [default: all]
    #[arg(long, value_name = "FAULTS", value_delimiter = ',', help_heading = "Search")]
    pub(super) tolerate: Vec<Fault>,
    /// Fail on a checklist item too
    #[arg(long, help_heading = "Search")]
    pub(super) strict: bool,
    /// How many runs for each fault
    #[arg(long, value_name = "N", default_value_t = 100, help_heading = "Search")]
    #[arg(value_parser = value_parser!(u64).range(1..=Run::MOST))]
    pub(super) runs: u64,
    /// Go on making runs of each configuration for this long, such as 10m
    #[arg(long = "for", value_name = "TIME", help_heading = "Search")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(super) time: Option<Duration>,
    /// Another number gives other runs
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Search")]
    pub(super) seed: u32,
    /// Make only this run, and tell its story
    #[arg(long, value_name = "FAULT:SEED", help_heading = "Search")]
    pub(super) replay: Option<Run>,
    /// With --replay, add all that the nodes and clients did
    #[arg(short, long, requires = "replay", conflicts_with = "json", help_heading = "Output")]
    pub(super) verbose: bool,
    /// Print the report as JSON
    #[arg(long, help_heading = "Output")]
    pub(super) json: bool,
}
