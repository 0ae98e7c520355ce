//! `ottla topic`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, bail, ensure};
use comfy_table::{Table, presets};
use futures_util::{StreamExt, TryStreamExt, stream};
use ottla_client::{
    Admin, BrokerId, ErrorCode, NewTopic, OffsetQuery, Partition, Resource, SettingChange,
    SettingSource, TopicPartition,
};

use super::text::Escaped;
use super::{Cluster, TopicName};

const EXAMPLES: &str = "\
Examples:
  ottla topic create orders --partitions 6 --config retention.ms=86400000
  ottla topic list
  ottla topic describe orders
  ottla topic alter orders --partitions 12 --delete-config retention.ms
  ottla topic delete orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Topic {
    #[command(flatten)]
    cluster: Cluster,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic
    #[command(after_help = "Example:\n  ottla topic create orders --partitions 6")]
    Create(Create),
    /// Print the name of every topic
    List,
    /// Show a topic's partitions, offsets and settings
    #[command(after_help = "Example:\n  ottla topic describe orders --all")]
    Describe(Describe),
    /// Add partitions to a topic, or change its settings
    #[command(after_help = "Example:\n  ottla topic alter orders --config retention.ms=3600000")]
    Alter(Alter),
    /// Delete a topic and all of its records
    #[command(after_help = "Example:\n  ottla topic delete orders --yes")]
    Delete(Delete),
}

#[derive(clap::Args)]
struct Create {
    #[command(flatten)]
    topic: TopicName,

    /// How many partitions it has [default: the broker's num.partitions]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// How many brokers keep each partition [default: the broker's choice]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,

    /// Give it a setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,

    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
struct Describe {
    #[command(flatten)]
    topic: TopicName,

    /// Show the settings that it inherits too
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
struct Alter {
    #[command(flatten)]
    topic: TopicName,
    #[command(flatten)]
    changes: Changes,
}

#[derive(clap::Args)]
#[group(required = true)]
struct Changes {
    /// Add partitions until it has this many; keys then map to other partitions
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// Set a setting; may be repeated
    #[arg(long, alias = "add-config", value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,

    /// Return a setting to the broker's default; may be repeated
    #[arg(long, value_name = "KEY")]
    delete_config: Vec<String>,
}

#[derive(clap::Args)]
struct Delete {
    #[command(flatten)]
    topic: TopicName,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,
}

impl Topic {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let admin = self.cluster.connect().await?.admin();
        let report = match self.action {
            Action::Create(create) => create.run(&admin).await?,
            Action::List => admin
                .list_topics()
                .await?
                .iter()
                .map(|name| format!("{}\n", Escaped(name)))
                .collect(),
            Action::Describe(describe) => describe.run(&admin).await?,
            Action::Alter(alter) => alter.run(&admin).await?,
            Action::Delete(delete) => delete.run(&admin).await?,
        };
        io::stdout().write_all(report.as_bytes()).context("cannot write to standard output")
    }
}

impl Create {
    async fn run(self, admin: &Admin) -> anyhow::Result<String> {
        let name = self.topic.as_str();
        let topic = NewTopic {
            name: name.into(),
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            settings: self.config,
        };
        match admin.create_topic(topic).await {
            Ok(topic) => {
                Ok(format!("Created topic {name:?} with {}.\n", partitions(topic.partitions.len())))
            }
            Err(error)
                if self.if_not_exists && error.code() == Some(ErrorCode::TopicAlreadyExists) =>
            {
                Ok(format!("Topic {name:?} already exists.\n"))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Describe {
    async fn run(self, admin: &Admin) -> anyhow::Result<String> {
        let name = self.topic.as_str();
        let topic = admin.describe_topic(name).await?;
        let rows = stream::iter(&topic.partitions).map(|partition| row(admin, name, partition));
        let rows: Vec<_> = rows.buffered(16).try_collect().await?;
        let header = ["PARTITION", "LEADER", "REPLICAS", "ISR", "EARLIEST", "LATEST"];
        let count = partitions(rows.len());
        let mut report =
            format!("Topic {name:?}, id {}, {count}\n\n{}\n", topic.id, table(header, rows));

        let mut settings = admin.describe_settings(&Resource::Topic(name.into())).await?;
        settings.retain(|setting| self.all || setting.source == SettingSource::Topic);
        if !settings.is_empty() {
            let rows = settings.into_iter().map(|setting| {
                let source = match setting.source {
                    // Kafka says this also of a value that a broker's file gives in another unit.
                    SettingSource::Default => "inherited".into(),
                    source => format!("{source:?}").to_lowercase(),
                };
                [setting.name, setting.value.unwrap_or_default(), source]
            });
            report += &format!("\n{}\n", table(["SETTING", "VALUE", "SOURCE"], rows));
        }
        Ok(report)
    }
}

impl Alter {
    async fn run(self, admin: &Admin) -> anyhow::Result<String> {
        let name = self.topic.as_str();
        let Changes { partitions, config, delete_config } = self.changes;
        let sets = config.into_iter().map(|(key, value)| SettingChange::Set(key, value));
        let changes: Vec<_> =
            sets.chain(delete_config.into_iter().map(SettingChange::Delete)).collect();
        // Settings go first: they can be put back if the second step fails, and partitions cannot.
        if !changes.is_empty() {
            if let Some(total) = partitions {
                admin.check_growth(name, total).await?;
            }
            admin.alter_settings(&Resource::Topic(name.into()), &changes).await?;
        }
        if let Some(total) = partitions {
            match admin.grow_topic(name, total).await {
                Err(error) if !changes.is_empty() => {
                    bail!("the settings were changed, but not the partitions: {error}")
                }
                grown => grown?,
            }
        }
        Ok(format!("Altered topic {name:?}.\n"))
    }
}

impl Delete {
    async fn run(self, admin: &Admin) -> anyhow::Result<String> {
        let name = self.topic.as_str();
        match admin.describe_topic(name).await {
            Err(error)
                if self.if_exists && error.code() == Some(ErrorCode::UnknownTopicOrPartition) =>
            {
                return Ok(format!("There is no topic {name:?}.\n"));
            }
            described => described?,
        };
        if !self.yes {
            ensure!(
                io::stdin().is_terminal(),
                "deleting topic {name:?} cannot be undone; pass --yes"
            );
            eprint!("Delete topic {name:?} and all of its records? [y/N] ");
            let mut answer = String::new();
            io::stdin().read_line(&mut answer).context("cannot read the answer")?;
            let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
            ensure!(is_yes, "topic {name:?} was not deleted");
        }
        admin.delete_topic(name).await?;
        Ok(format!("Deleted topic {name:?}.\n"))
    }
}

async fn row(admin: &Admin, topic: &str, partition: &Partition) -> anyhow::Result<[String; 6]> {
    let brokers = |ids: &[BrokerId]| Vec::from_iter(ids.iter().map(BrokerId::to_string)).join(",");
    let name = TopicPartition::new(topic, partition.index);
    let offset = async |query| {
        let listed = match partition.leader {
            Some(_) => admin.list_offset(&name, query).await?,
            None => None,
        };
        anyhow::Ok(listed.map_or("-".into(), |listed| listed.offset.to_string()))
    };
    Ok([
        partition.index.to_string(),
        partition.leader.map_or("none".into(), |leader| leader.to_string()),
        brokers(&partition.replicas),
        brokers(&partition.isr),
        offset(OffsetQuery::Earliest).await?,
        offset(OffsetQuery::Latest).await?,
    ])
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(Escaped)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

fn partitions(count: usize) -> String {
    format!("{count} partition{}", if count == 1 { "" } else { "s" })
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write a setting as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
