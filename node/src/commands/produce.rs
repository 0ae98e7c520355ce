//! `ottla produce`.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use clap::builder::NonEmptyStringValueParser;
use ottla_client::{Compression, Delivery, Producer, ProducerConfig, ProducerRecord};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::mpsc;

use super::{Cluster, TopicName};

const EXAMPLES: &str = "\
Exits with 0 only when every line has been acknowledged.

Examples:
  echo hello | ottla produce greetings
  ottla produce orders --key-separator : --compression-codec zstd < orders.txt";

/// Bounds memory when the input has no newlines. The broker judges every line below this.
const MAX_LINE_BYTES: usize = 64 * 1024 * 1024;
const MAX_UNACKNOWLEDGED_LINES: usize = 64 * 1024;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Produce {
    #[command(flatten)]
    topic: TopicName,

    /// Take what comes before the first SEPARATOR of each line as the record's key
    #[arg(long, value_name = "SEPARATOR", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,

    /// Send every record to this partition [default: by key, or spread]
    #[arg(long, value_name = "INDEX", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression_codec: Compression,

    /// The size at which a batch is full; keep it within the topic's max.message.bytes
    #[arg(long, value_name = "BYTES", default_value_t = ProducerConfig::default().batch_bytes)]
    batch_size: usize,

    #[command(flatten)]
    cluster: Cluster,
}

impl Produce {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let producer = self.cluster.connect().await?.producer(ProducerConfig {
            compression: self.compression_codec,
            batch_bytes: self.batch_size,
            buffer_bytes: MAX_LINE_BYTES,
            max_request_bytes: MAX_LINE_BYTES,
            delivery_timeout: DELIVERY_TIMEOUT,
            ..ProducerConfig::default()
        });
        if io::stdin().is_terminal() {
            eprintln!("Type a record on each line, and Ctrl-D to finish.");
        }
        // Acknowledgements are awaited while input is read, so that a failure shows at once.
        let (deliveries, mut unacknowledged) = mpsc::channel(MAX_UNACKNOWLEDGED_LINES);
        let sending = tokio::spawn(async move { self.send_lines(&producer, deliveries).await });
        let mut acknowledged = 0_u64;
        while let Some(delivery) = unacknowledged.recv().await {
            let line = acknowledged + 1;
            delivery.await.with_context(|| {
                format!("line {line} failed (those before it are stored, and some after it may be)")
            })?;
            acknowledged = line;
        }
        sending.await?.with_context(|| {
            format!("stopped at line {} (those before it are stored)", acknowledged + 1)
        })
    }

    async fn send_lines(
        &self,
        producer: &Producer,
        deliveries: mpsc::Sender<Delivery>,
    ) -> anyhow::Result<()> {
        let topic: Arc<str> = self.topic.as_str().into();
        let mut input = BufReader::with_capacity(256 * 1024, tokio::io::stdin());
        while let Some(line) = read_line(&mut input).await? {
            let (key, value) = self.split_key(line)?;
            let record = ProducerRecord::new(topic.clone(), value);
            let record = ProducerRecord { key, partition: self.partition, ..record };
            deliveries.send(producer.send(record).await?).await?;
        }
        Ok(())
    }

    fn split_key(&self, line: Bytes) -> anyhow::Result<(Option<Bytes>, Bytes)> {
        let Some(separator) = &self.key_separator else { return Ok((None, line)) };
        let key_len = line.windows(separator.len()).position(|at| at == separator.as_bytes());
        let key_len = key_len.ok_or_else(|| anyhow!("it has no {separator:?} to end its key"))?;
        Ok((Some(line.slice(..key_len)), line.slice(key_len + separator.len()..)))
    }
}

/// The next line without its newline, and otherwise as it is.
async fn read_line(input: impl AsyncBufRead + Unpin) -> anyhow::Result<Option<Bytes>> {
    let mut line = Vec::new();
    let read = input.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).await;
    let len = read.context("cannot read standard input")?;
    ensure!(len < MAX_LINE_BYTES, "it is longer than {MAX_LINE_BYTES} bytes");
    line.pop_if(|byte| *byte == b'\n');
    Ok((len > 0).then(|| line.into()))
}
