//! Writes records.
//!
//! [`Producer::send`] puts a record into a batch in its partition's [`queue`]. One background
//! task, the [`sender`], ships the batches and tells each queue what became of them.

mod buffer;
mod delivery;
mod partitioner;
mod queue;
mod request;
mod sender;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use buffer::Buffer;
use bytes::Bytes;
pub use delivery::{Delivery, DeliveryError, Fate, Receipt};
use ottla_wire::{BATCH_HEADER_BYTES, BatchBuilder, Compression, RecordHeader, Timestamp};
use sender::Sender;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::Error;
use crate::cluster::Cluster;
use crate::runtime::until;

/// Sends records in batches. Clones share one buffer.
///
/// By default, a record that is acknowledged is stored exactly once, and records that are sent to
/// one partition one after another are stored in that order. Dropping the last clone lets the
/// buffer drain in the background; call [`Producer::flush`] before the program ends.
#[derive(Clone)]
pub struct Producer {
    shared: Arc<Shared>,
    _closer: Arc<Closer>,
}

/// When a broker acknowledges a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Acks {
    /// Never: a record counts as delivered once it is written to the socket.
    None = 0,
    /// When the leader has it.
    Leader = 1,
    /// When every replica in the ISR has it.
    #[default]
    All = -1,
}

#[derive(Clone, Debug)]
pub struct ProducerConfig {
    pub acks: Acks,
    /// Whether brokers can tell a retry from a new batch. It takes effect with [`Acks::All`] only.
    /// Without it, a retry may store a batch twice.
    pub idempotent: bool,
    /// How often a batch is sent again at most, within `delivery_timeout`.
    pub retries: u32,
    /// How many of a partition's batches may await their answers, from 1 to 5. With `None` that is
    /// as many as keep their order: 5 with idempotence, and 1 without.
    pub max_in_flight: Option<usize>,
    pub compression: Compression,
    /// How long a batch that is not full waits for more records.
    pub linger: Duration,
    /// The size, before compression, at which a batch is full. A larger record travels alone.
    pub batch_bytes: usize,
    /// The most that unacknowledged records may take up. Beyond it, `send` waits.
    pub buffer_bytes: usize,
    /// The most that one request carries, and so the size of the largest record.
    pub max_request_bytes: usize,
    /// How long after `send` a record's delivery ends, one way or the other.
    pub delivery_timeout: Duration,
    /// Whether to ask for a missing topic to be created, which a broker may refuse.
    pub create_topics: bool,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotent: true,
            retries: u32::MAX,
            max_in_flight: None,
            compression: Compression::None,
            linger: Duration::from_millis(5),
            batch_bytes: 16 * 1024,
            buffer_bytes: 32 * 1024 * 1024,
            max_request_bytes: 1024 * 1024,
            delivery_timeout: Duration::from_secs(120),
            create_topics: true,
        }
    }
}

/// A record to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerRecord {
    pub topic: Arc<str>,
    /// If `None`, the key decides, as it does in Java's client; with no key, the producer does.
    pub partition: Option<i32>,
    /// If `None`, the time of sending.
    pub timestamp: Option<Timestamp>,
    pub key: Option<Bytes>,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    pub headers: Vec<RecordHeader>,
}

impl ProducerRecord {
    pub fn new(topic: impl Into<Arc<str>>, value: impl Into<Bytes>) -> Self {
        let (topic, value) = (topic.into(), Some(value.into()));
        Self { topic, partition: None, timestamp: None, key: None, value, headers: Vec::new() }
    }

    pub fn with_key(self, key: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn with_partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub fn with_timestamp(self, timestamp: Timestamp) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    pub fn with_header(mut self, name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.headers.push(RecordHeader { name: name.into(), value: Some(value.into()) });
        self
    }

    fn max_len(&self) -> usize {
        BatchBuilder::max_record_len(self.key.as_deref(), self.value.as_deref(), &self.headers)
    }
}

/// What the handles and the sender share.
struct Shared {
    cluster: Arc<Cluster>,
    config: ProducerConfig,
    buffer: Mutex<Buffer>,
    /// A permit for each free byte of the buffer. A batch holds those of its records.
    room: Arc<Semaphore>,
    wake_sender: Notify,
}

/// Tells the sender when the last handle has gone.
struct Closer(Arc<Shared>);

impl Drop for Closer {
    fn drop(&mut self) {
        if let Ok(mut buffer) = self.0.buffer.lock() {
            buffer.is_closed = true;
            buffer.close_batches();
        }
        self.0.wake_sender.notify_one();
    }
}

impl Producer {
    pub(crate) fn start(cluster: Arc<Cluster>, mut config: ProducerConfig) -> Self {
        config.idempotent &= config.acks == Acks::All;
        config.max_request_bytes = config.max_request_bytes.min(i32::MAX as usize / 2);
        config.batch_bytes = config.batch_bytes.min(config.max_request_bytes);
        let room = Arc::new(Semaphore::new(config.buffer_bytes.min(Semaphore::MAX_PERMITS)));
        let (buffer, wake_sender) = Default::default();
        let shared = Arc::new(Shared { cluster, config, buffer, room, wake_sender });
        shared.cluster.runtime.spawn(Box::pin(Sender::new(shared.clone()).run()));
        Self { _closer: Arc::new(Closer(shared.clone())), shared }
    }

    /// Buffers a record, and returns its [`Delivery`], which says what becomes of it.
    ///
    /// This waits only to look up a new topic or for room in the buffer. If it fails, or is
    /// cancelled, the record is not sent.
    pub async fn send(&self, record: ProducerRecord) -> Result<Delivery, DeliveryError> {
        let shared = &*self.shared;
        let room = self.reserve(record.max_len()).await.map_err(DeliveryError::not_stored)?;
        if !shared.buffer.lock().unwrap().knows(&record) {
            // Boxed, so that this rare step does not make every call's future large.
            Box::pin(self.look_up(&record)).await.map_err(DeliveryError::not_stored)?;
        }
        let (delivery, is_news) = shared.buffer.lock().unwrap().push(&record, room, shared);
        if is_news {
            shared.wake_sender.notify_one();
        }
        Ok(delivery)
    }

    /// Sends what is buffered without lingering, and waits until each of those records has been
    /// delivered or has failed. Their deliveries say which.
    pub async fn flush(&self) {
        let outcomes = self.shared.buffer.lock().unwrap().outcomes();
        self.stop_lingering();
        for outcome in outcomes {
            let _ = outcome.await;
        }
    }

    async fn reserve(&self, record_len: usize) -> Result<OwnedSemaphorePermit, Error> {
        let Shared { cluster, config, room, .. } = &*self.shared;
        let len = BATCH_HEADER_BYTES + record_len;
        let limit = config.max_request_bytes.min(config.buffer_bytes);
        if len > limit {
            return Err(Error::RecordTooLarge { len, limit });
        }
        if let Ok(permit) = room.clone().try_acquire_many_owned(len as u32) {
            return Ok(permit);
        }
        self.stop_lingering();
        let after = cluster.config.call_timeout;
        let permit =
            until(cluster.runtime.sleep(after), room.clone().acquire_many_owned(len as u32));
        permit.await.and_then(Result::ok).ok_or(Error::BufferFull { after })
    }

    async fn look_up(&self, record: &ProducerRecord) -> Result<(), Error> {
        let Shared { cluster, config, buffer, .. } = &*self.shared;
        let describe = || cluster.topic(&record.topic, config.create_topics);
        let topic = cluster.retry(Error::is_retriable, describe).await?;
        let mut buffer = buffer.lock().unwrap();
        buffer.learn(&topic, cluster.runtime.now());
        match record.partition {
            Some(index) if !buffer.knows(record) => topic.route(index).map(drop),
            _ => Ok(()),
        }
    }

    fn stop_lingering(&self) {
        self.shared.buffer.lock().unwrap().close_batches();
        self.shared.wake_sender.notify_one();
    }
}
