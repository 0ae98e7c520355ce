//! `ottla consume`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ottla_client::{
    Admin, Consumer, ConsumerConfig, ConsumerRecord, Offset, OffsetQuery, Seek, TopicPartition,
};
use tokio::io::Interest;
use tokio::net::unix::pipe;

use super::text::Escaped;
use super::{Cluster, TopicName};

const EXAMPLES: &str = "\
Waits for new records until it is stopped, unless a flag says when to end. Into a pipe or a file
bytes go unchanged; on a terminal control characters are escaped.

Examples:
  ottla consume greetings --from-beginning
  ottla consume orders --from-beginning --exit-at-end > orders.txt
  ottla consume orders --partition 2 --offset 100 --max-messages 5 --print-key";

/// How long a poll waits before the reasons to stop are checked again.
const POLL_TIMEOUT: Duration = Duration::from_millis(200);
/// How often the topic is checked for partitions that have been added.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Consume {
    #[command(flatten)]
    topic: TopicName,

    /// Start at the oldest record [default: print only new ones]
    #[arg(long)]
    from_beginning: bool,

    /// Read only this partition
    #[arg(long, value_name = "INDEX", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Start at this offset of the partition: a number, earliest or latest
    #[arg(long, requires = "partition", conflicts_with = "from_beginning")]
    #[arg(value_parser = parse_offset)]
    offset: Option<Seek>,

    /// End after this many records
    #[arg(long, value_name = "COUNT")]
    max_messages: Option<usize>,

    /// End when no record has come for this long
    #[arg(long, value_name = "MILLISECONDS")]
    timeout_ms: Option<u64>,

    /// End after the last record that existed at the start
    #[arg(long)]
    exit_at_end: bool,

    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Args)]
struct Format {
    /// Print each record's time first, in milliseconds since 1970
    #[arg(long)]
    print_timestamp: bool,

    /// Print its partition
    #[arg(long)]
    print_partition: bool,

    /// Print its offset
    #[arg(long)]
    print_offset: bool,

    /// Print its key
    #[arg(long)]
    print_key: bool,

    /// What follows each of those fields [default: a tab]
    #[arg(long, value_name = "SEPARATOR", default_value = "\t", hide_default_value = true)]
    key_separator: String,
}

/// The partitions being read.
struct Reading {
    admin: Admin,
    consumer: Consumer,
    /// How many of the topic's partitions have been considered.
    known_partitions: usize,
    /// With `--exit-at-end`, where each partition that is not yet finished ends.
    ends: BTreeMap<TopicPartition, Offset>,
}

impl Consume {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        tokio::select! {
            outcome = self.print_records() => outcome,
            () = output_closed() => Ok(()),
        }
    }

    async fn print_records(&self) -> anyhow::Result<()> {
        let client = self.cluster.connect().await?;
        let (admin, consumer) = (client.admin(), client.consumer(ConsumerConfig::default()));
        let mut reading = Reading { admin, consumer, known_partitions: 0, ends: BTreeMap::new() };
        let default_start = if self.from_beginning { Seek::Earliest } else { Seek::Latest };
        self.assign_new_partitions(&mut reading, self.offset.unwrap_or(default_start)).await?;

        let mut records_left = self.max_messages.unwrap_or(usize::MAX);
        let max_silence = self.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let (mut heard_at, mut discovered_at) = (Instant::now(), Instant::now());
        while records_left > 0 && !(self.exit_at_end && reading.ends.is_empty()) {
            let mut records = reading.consumer.poll(POLL_TIMEOUT).await?;
            if records.is_empty() && heard_at.elapsed() >= max_silence {
                break;
            }
            if self.exit_at_end {
                reading.stop_at_ends(&mut records);
            } else if discovered_at.elapsed() >= DISCOVERY_INTERVAL {
                self.assign_new_partitions(&mut reading, Seek::Earliest).await?;
                discovered_at = Instant::now();
            }
            records.truncate(records_left);
            records_left -= records.len();
            if !records.is_empty() {
                self.format.print(&records).context("cannot write to standard output")?;
                heard_at = Instant::now();
            }
        }
        Ok(())
    }

    async fn assign_new_partitions(&self, reading: &mut Reading, from: Seek) -> anyhow::Result<()> {
        let name = self.topic.as_str();
        let partitions = reading.admin.describe_topic(name).await?.partitions;
        let last = partitions.len() as i32 - 1;
        let wanted = self.partition.unwrap_or(0);
        ensure!(wanted <= last, "topic {name:?} has no partition {wanted}; its last is {last}");
        for partition in partitions.iter().skip(reading.known_partitions) {
            if self.partition.is_some_and(|wanted| wanted != partition.index) {
                continue;
            }
            let partition = TopicPartition::new(name, partition.index);
            if self.exit_at_end {
                let end = reading.admin.list_offset(&partition, OffsetQuery::Latest).await?;
                let end = end.with_context(|| format!("the broker gave no end for {partition}"))?;
                if let Seek::Offset(offset) = from {
                    ensure!(offset <= end.offset, "{partition} ends at offset {}", end.offset);
                }
                reading.ends.insert(partition.clone(), end.offset);
            }
            reading.consumer.assign(partition, from);
        }
        reading.known_partitions = reading.known_partitions.max(partitions.len());
        Ok(())
    }
}

impl Reading {
    /// Drops the records that are past their partition's end, and the partitions that are done.
    fn stop_at_ends(&mut self, records: &mut Vec<ConsumerRecord>) {
        records.retain(|record| Some(&record.offset) < self.ends.get(&record.partition));
        self.ends.retain(|partition, end| {
            let is_done = self.consumer.position(partition) >= Some(*end);
            if is_done {
                self.consumer.unassign(partition);
            }
            !is_done
        });
    }
}

impl Format {
    fn print(&self, records: &[ConsumerRecord]) -> io::Result<()> {
        let is_terminal = io::stdout().is_terminal();
        let mut output = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        for record in records {
            let numbers = [
                (self.print_timestamp, record.timestamp.0),
                (self.print_partition, record.partition.index.into()),
                (self.print_offset, record.offset.0),
            ];
            for (_, number) in numbers.into_iter().filter(|(is_wanted, _)| *is_wanted) {
                write!(output, "{number}{}", self.key_separator)?;
            }
            let key = self.print_key.then_some((&record.key, self.key_separator.as_str()));
            for (field, end) in key.into_iter().chain([(&record.value, "\n")]) {
                let bytes = field.as_deref().unwrap_or(b"null");
                if is_terminal {
                    write!(output, "{}", Escaped(bytes))?;
                } else {
                    output.write_all(bytes)?;
                }
                output.write_all(end.as_bytes())?;
            }
        }
        output.flush()
    }
}

/// Ends when the reader of standard output goes away, which on a quiet topic no write would show.
async fn output_closed() {
    // A regular file cannot be watched, and has no reader to lose.
    let output = io::stdout().as_fd().try_clone_to_owned();
    if let Ok(output) = output.and_then(pipe::Sender::from_owned_fd_unchecked)
        && output.ready(Interest::ERROR).await.is_ok()
    {
        return;
    }
    std::future::pending().await
}

fn parse_offset(text: &str) -> Result<Seek, &'static str> {
    match text {
        "earliest" => Ok(Seek::Earliest),
        "latest" => Ok(Seek::Latest),
        _ => (text.parse().ok().and_then(Offset::from_wire).map(Seek::Offset))
            .ok_or("use a number from 0 up, earliest or latest"),
    }
}
