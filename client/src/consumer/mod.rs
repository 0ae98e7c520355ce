//! Reads records from partitions that the caller chooses.
//!
//! Each partition has a [`cursor`], which says what it needs next from its leader. The consumer
//! keeps one [`request`] under way to each leader, in a task of its own, so that the next records
//! arrive while the caller works on the last.

mod cursor;
mod request;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cursor::Cursor;
use ottla_wire::{BrokerId, LeaderEpoch, Offset, RecordHeader, Timestamp};
use request::{Answer, Needs};
use tokio::sync::mpsc;

use crate::cluster::{Cluster, Described, Pool};
use crate::runtime::until;
use crate::{Error, TopicPartition};

/// Reads assigned partitions, each in order. It follows their leaders by itself, but it never
/// skips or repeats a record unasked: where it cannot go on, [`Consumer::poll`] says why.
pub struct Consumer {
    pool: Arc<Pool>,
    config: ConsumerConfig,
    cursors: BTreeMap<TopicPartition, Cursor>,
    /// At most one event is outstanding for each of `busy_leaders`, and one for describing.
    events: (mpsc::UnboundedSender<Event>, mpsc::UnboundedReceiver<Event>),
    busy_leaders: BTreeSet<BrokerId>,
    is_describing: bool,
    requests_sent: u64,
    first_to_read: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct ConsumerConfig {
    /// A broker holds a fetch until it has this much to send, or `max_wait` has passed.
    pub min_bytes: i32,
    pub max_wait: Duration,
    /// The most that one fetch brings. A first batch that is larger still comes whole.
    pub max_bytes: i32,
    /// The same, for each partition of a fetch.
    pub max_partition_bytes: i32,
    /// The most records that one poll returns.
    pub max_poll_records: usize,
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self {
            min_bytes: 1,
            max_wait: Duration::from_millis(500),
            max_bytes: 50 * 1024 * 1024,
            max_partition_bytes: 1024 * 1024,
            max_poll_records: 500,
        }
    }
}

/// Where to read from. All but `Offset` are looked up during the next poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    Earliest,
    /// After the last record, so that only new ones are read.
    Latest,
    Offset(Offset),
    /// The first record whose time is this or later, or `Latest` if there is none.
    Time(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerRecord {
    pub partition: TopicPartition,
    pub offset: Offset,
    /// The epoch of the leader that stored it.
    pub leader_epoch: LeaderEpoch,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    pub headers: Vec<RecordHeader>,
}

enum Event {
    Described(Vec<Arc<str>>, Result<Described, Error>),
    Answered {
        leader: BrokerId,
        request: u64,
        answers: Vec<(TopicPartition, Result<Answer, Error>)>,
    },
}

impl Consumer {
    pub(crate) fn new(cluster: Arc<Cluster>, config: ConsumerConfig) -> Self {
        Self {
            pool: Pool::new(cluster),
            config: ConsumerConfig { max_poll_records: config.max_poll_records.max(1), ..config },
            cursors: BTreeMap::new(),
            events: mpsc::unbounded_channel(),
            busy_leaders: BTreeSet::new(),
            is_describing: false,
            requests_sent: 0,
            first_to_read: 0,
        }
    }

    /// Adds a partition to those that are read, or moves its position if it is one of them.
    pub fn assign(&mut self, partition: TopicPartition, from: Seek) {
        self.cursors.insert(partition.clone(), Cursor::new(partition, from));
    }

    /// Goes on where another consumer stopped, whose last record was of this epoch.
    pub(crate) fn resume(
        &mut self,
        partition: TopicPartition,
        at: Offset,
        epoch: Option<LeaderEpoch>,
    ) {
        self.cursors
            .insert(partition.clone(), Cursor::new(partition, Seek::Offset(at)).after(epoch));
    }

    pub fn unassign(&mut self, partition: &TopicPartition) {
        self.cursors.remove(partition);
    }

    /// Moves an assigned partition's position, and drops what was fetched from the old one.
    pub fn seek(&mut self, partition: &TopicPartition, to: Seek) -> Result<(), Error> {
        if !self.cursors.contains_key(partition) {
            return Err(Error::Invalid(format!("{partition} is not assigned; assign it first")));
        }
        self.assign(partition.clone(), to);
        Ok(())
    }

    /// The offset from which a partition's next record will come, once it has been looked up.
    pub fn position(&self, partition: &TopicPartition) -> Option<Offset> {
        self.cursors.get(partition)?.offset()
    }

    /// Returns records as soon as there are any, or none when `timeout` has passed. Cancelling it
    /// loses nothing.
    ///
    /// An error is about one partition, and polling may go on. One that needs a
    /// [`seek`](Consumer::seek), such as [`Error::OffsetOutOfRange`], comes back until it gets it.
    /// Failures that may pass are reported only when they have lasted for
    /// [`call_timeout`](crate::ClientConfig::call_timeout).
    pub async fn poll(&mut self, timeout: Duration) -> Result<Vec<ConsumerRecord>, Error> {
        let cluster = self.pool.cluster.clone();
        let deadline = cluster.runtime.now().saturating_add(timeout);
        loop {
            while let Ok(event) = self.events.1.try_recv() {
                self.handle(event);
            }
            if let Some(error) = self.cursors.values_mut().find_map(Cursor::take_error) {
                return Err(error);
            }
            let records = self.read();
            let now = cluster.runtime.now();
            let retry_at = self.send_requests(now);
            if !records.is_empty() {
                return Ok(records);
            }
            if self.cursors.values().any(Cursor::has_error) {
                continue;
            }
            let wake_at = retry_at.map_or(deadline, |time| time.min(deadline));
            match until(cluster.sleep_until(Some(wake_at)), self.events.1.recv()).await.flatten() {
                Some(event) => self.handle(event),
                None if wake_at == deadline => return Ok(records),
                None => {}
            }
        }
    }

    /// Takes fetched records, starting after the partition that filled the last poll, so that a
    /// busy one cannot starve the rest.
    fn read(&mut self) -> Vec<ConsumerRecord> {
        let (mut records, limit) = (Vec::new(), self.config.max_poll_records);
        for skipped in [self.first_to_read, 0] {
            for (index, cursor) in self.cursors.values_mut().enumerate().skip(skipped) {
                cursor.read(&mut records, limit, &self.pool.cluster);
                if records.len() == limit {
                    self.first_to_read = index + 1;
                    return records;
                }
            }
        }
        records
    }

    /// Asks for what the cursors need. Returns when the first that is backing off may try again.
    fn send_requests(&mut self, now: Duration) -> Option<Duration> {
        let mut unrouted = BTreeSet::new();
        let mut needs: BTreeMap<BrokerId, Needs> = BTreeMap::new();
        // A fetch for a leader's idle partitions alone would be held, and hold up its busy ones.
        let unread = self.cursors.values().filter(|cursor| cursor.has_unread());
        let mut held: BTreeSet<_> =
            unread.filter_map(|cursor| Some(cursor.route()?.leader)).collect();
        held.extend(&self.busy_leaders);
        for (partition, cursor) in self.cursors.iter().filter(|(_, cursor)| cursor.is_idle(now)) {
            match cursor.route() {
                None => drop(unrouted.insert(partition.topic.clone())),
                Some(route) if held.contains(&route.leader) => {}
                Some(route) => {
                    needs.entry(route.leader).or_default().add(partition, route, cursor.need());
                }
            }
        }
        if !unrouted.is_empty() && !self.is_describing {
            self.is_describing = true;
            let (names, cluster) = (Vec::from_iter(unrouted), self.pool.cluster.clone());
            self.spawn(async move {
                let described = cluster.describe(Some(&names), false).await;
                Event::Described(names, described)
            });
        }
        for (leader, needs) in needs {
            self.ask(leader, needs);
        }
        self.cursors.values().map(Cursor::retry_at).filter(|&time| time > now).min()
    }

    fn ask(&mut self, leader: BrokerId, needs: Needs) {
        self.requests_sent += 1;
        self.busy_leaders.insert(leader);
        let (number, pool, config) = (self.requests_sent, self.pool.clone(), self.config);
        let request = needs.into_request(pool.cluster.runtime.random());
        for partition in request.partitions() {
            self.cursors.get_mut(&partition).expect("it has a need").await_answer(number);
        }
        self.spawn(async move {
            let answers = request.send(&pool, leader, &config).await;
            Event::Answered { leader, request: number, answers }
        });
    }

    fn spawn(&self, task: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.0.clone();
        self.pool.cluster.runtime.spawn(Box::pin(async move {
            // A consumer that has been dropped ends its requests, and with them its connections.
            if let Some(event) = until(events.closed(), task).await {
                let _ = events.send(event);
            }
        }));
    }

    fn handle(&mut self, event: Event) {
        let cluster = &self.pool.cluster;
        match event {
            Event::Described(names, described) => {
                self.is_describing = false;
                for (partition, cursor) in &mut self.cursors {
                    if cursor.route().is_none() && names.binary_search(&partition.topic).is_ok() {
                        let all = described.as_ref().map_err(Error::clone);
                        let topic = all.and_then(|all| all.get(&partition.topic));
                        cursor.set_route(
                            topic.and_then(|topic| topic.route(partition.index)),
                            cluster,
                        );
                    }
                }
            }
            Event::Answered { leader, request, answers } => {
                self.busy_leaders.remove(&leader);
                for (partition, answer) in answers {
                    if let Some(cursor) = self.cursors.get_mut(&partition) {
                        cursor.take_answer(request, answer, cluster);
                    }
                }
            }
        }
    }
}
