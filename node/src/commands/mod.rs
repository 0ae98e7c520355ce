//! The commands that talk to a cluster as a client: `topic`, `produce` and `consume`.

mod consume;
mod produce;
mod text;
mod topic;

use std::io;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ottla_client::{Client, ClientConfig};

/// How long a command puts up with a cluster that it reached once and that does not serve it now.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create, list, describe, alter and delete topics
    Topic(topic::Topic),
    /// Send each line of standard input to a topic as a record
    Produce(produce::Produce),
    /// Print a topic's records, one to a line
    Consume(consume::Consume),
}

pub(crate) fn run(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Topic(topic) => topic.run().await,
            Command::Produce(produce) => produce.run().await,
            Command::Consume(consume) => consume.run().await,
        }
    });
    // A read of standard input cannot be cancelled, and must not keep the process alive.
    runtime.shutdown_background();
    match outcome {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        // A broker's message can quote whatever it was sent.
        outcome => outcome.map_err(|error| anyhow!("{}", text::Escaped(format!("{error:#}")))),
    }
}

/// Whether the reader of standard output has had enough. The client's errors are of another type.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[derive(clap::Args)]
struct Cluster {
    /// Brokers to start from, with commas between them
    #[arg(long, global = true, value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(default_value = "localhost:9092", display_order = 100)]
    bootstrap_server: Vec<String>,
}

impl Cluster {
    async fn connect(&self) -> anyhow::Result<Client> {
        let config = ClientConfig {
            bootstrap_servers: self.bootstrap_server.clone(),
            client_id: "ottla".into(),
            call_timeout: PATIENCE,
            ..ClientConfig::default()
        };
        Ok(Client::connect_with(config).await?)
    }
}

/// A topic's name, given either way.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct TopicName {
    /// The topic's name
    #[arg(value_name = "TOPIC")]
    name: Option<String>,

    /// The topic's name, as Kafka's tools take it
    #[arg(long)]
    topic: Option<String>,
}

impl TopicName {
    fn as_str(&self) -> &str {
        self.name.as_ref().or(self.topic.as_ref()).expect("clap requires one of them")
    }
}
