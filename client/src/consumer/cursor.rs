//! A consumer's place in one partition, and what it has fetched from there.

use std::time::Duration;

use bytes::{Buf, Bytes};
use ottla_wire::{ApiError, BatchError, ErrorCode, LeaderEpoch, Offset, Records, TopicId};

use super::request::{Answer, Need};
use super::{ConsumerRecord, Seek};
use crate::cluster::Cluster;
use crate::topic::Route;
use crate::{Error, OffsetQuery, TopicPartition};

pub(super) struct Cursor {
    partition: TopicPartition,
    position: Seek,
    /// The epoch of the batch just below the position, if this cursor read it.
    last_epoch: Option<LeaderEpoch>,
    /// The epoch of the last leader whose log is known to hold what was read.
    agreed_epoch: Option<LeaderEpoch>,
    /// The topic that the position is in.
    topic_id: Option<TopicId>,
    /// `None` until the leader is known, and again after any failure.
    route: Option<Route>,
    /// The batch being read, and those after it. A broker may cut the last one short.
    batch: Option<Records>,
    fetched: Bytes,
    awaited_request: Option<u64>,
    error: Option<Error>,
    failures: u32,
    failing_since: Option<Duration>,
    retry_at: Duration,
}

impl Cursor {
    pub(super) fn new(partition: TopicPartition, position: Seek) -> Self {
        Self {
            partition,
            position,
            last_epoch: None,
            agreed_epoch: None,
            topic_id: None,
            route: None,
            batch: None,
            fetched: Bytes::new(),
            awaited_request: None,
            error: None,
            failures: 0,
            failing_since: None,
            retry_at: Duration::ZERO,
        }
    }

    /// It first checks that the log still has what was read in that epoch.
    pub(super) fn after(self, last_epoch: Option<LeaderEpoch>) -> Self {
        Self { last_epoch, ..self }
    }

    pub(super) fn offset(&self) -> Option<Offset> {
        if let Seek::Offset(offset) = self.position { Some(offset) } else { None }
    }

    pub(super) fn route(&self) -> Option<Route> {
        self.route
    }

    pub(super) fn retry_at(&self) -> Duration {
        self.retry_at
    }

    pub(super) fn has_unread(&self) -> bool {
        self.batch.is_some() || !self.fetched.is_empty()
    }

    pub(super) fn has_error(&self) -> bool {
        self.error.is_some()
    }

    pub(super) fn take_error(&mut self) -> Option<Error> {
        self.error.take()
    }

    /// Whether it is time to ask a broker for something.
    pub(super) fn is_idle(&self, now: Duration) -> bool {
        self.awaited_request.is_none() && !self.has_unread() && now >= self.retry_at
    }

    pub(super) fn need(&self) -> Need {
        let has_new_leader = self.leader_epoch() != self.agreed_epoch;
        match (self.position, self.last_epoch) {
            (Seek::Earliest, _) => Need::Offset(OffsetQuery::Earliest),
            (Seek::Latest, _) => Need::Offset(OffsetQuery::Latest),
            (Seek::Time(time), _) => Need::Offset(OffsetQuery::Time(time)),
            (Seek::Offset(_), Some(epoch)) if has_new_leader => Need::EndOfEpoch(epoch),
            (Seek::Offset(offset), _) => Need::Records(offset),
        }
    }

    pub(super) fn set_route(&mut self, route: Result<Route, Error>, cluster: &Cluster) {
        match route {
            Ok(route) if self.topic_id.is_some_and(|id| id != route.topic_id) => {
                self.fail(Error::Recreated { partition: self.partition.clone() }, cluster);
            }
            // A deposed leader lacks what its successor gave, and that would pass for a loss.
            Ok(route) if route.leader_epoch.is_some_and(|epoch| Some(epoch) < self.last_epoch) => {
                let [known, read] = [route.leader_epoch, self.last_epoch].map(LeaderEpoch::to_wire);
                let cause = format!("the leader has epoch {known}, and the position epoch {read}");
                let error = ApiError::new(ErrorCode::LeaderNotAvailable, cause);
                self.fail(Error::broker(&self.partition, error), cluster);
            }
            Ok(route) => self.route = Some(route),
            Err(error) => self.fail(error, cluster),
        }
    }

    pub(super) fn await_answer(&mut self, request: u64) {
        self.awaited_request = Some(request);
    }

    /// Takes an answer, unless it is to a request from before a seek.
    pub(super) fn take_answer(
        &mut self,
        request: u64,
        answer: Result<Answer, Error>,
        cluster: &Cluster,
    ) {
        if self.awaited_request.take_if(|awaited| *awaited == request).is_none() {
            return;
        }
        let partition = self.partition.clone();
        match (answer, self.offset()) {
            (Ok(Answer::EndOfEpoch(end)), Some(offset)) if end < Some(offset) => {
                self.fail(Error::Truncated { partition, offset, diverges_at: end }, cluster);
            }
            (Ok(answer), _) => self.accept(answer),
            (Err(error), Some(offset)) if error.code() == Some(ErrorCode::OffsetOutOfRange) => {
                self.fail(Error::OffsetOutOfRange { partition, offset }, cluster);
            }
            (Err(Error::Broker { error, .. }), Some(offset))
                if error.code == ErrorCode::CorruptMessage =>
            {
                self.fail(Error::broker(format!("{partition} at offset {offset}"), error), cluster);
            }
            (Err(error), _) => self.fail(error, cluster),
        }
    }

    /// Moves fetched records into `records` until that holds `limit`.
    pub(super) fn read(
        &mut self,
        records: &mut Vec<ConsumerRecord>,
        limit: usize,
        cluster: &Cluster,
    ) {
        let Some(mut offset) = self.offset().filter(|_| self.has_unread()) else { return };
        let outcome = self.read_from(&mut offset, records, limit);
        self.position = Seek::Offset(offset);
        if let Err(cause) = outcome {
            (self.batch, self.fetched) = (None, Bytes::new());
            self.fail(Error::Corrupt { partition: self.partition.clone(), offset, cause }, cluster);
        }
    }

    fn read_from(
        &mut self,
        offset: &mut Offset,
        records: &mut Vec<ConsumerRecord>,
        limit: usize,
    ) -> Result<(), BatchError> {
        while records.len() < limit {
            let Some(batch) = &mut self.batch else {
                match Records::new(&self.fetched) {
                    Ok(batch) => self.fetched.advance(self.batch.insert(batch).header().len),
                    Err(BatchError::Incomplete) => {
                        self.fetched = Bytes::new();
                        break;
                    }
                    Err(error) => return Err(error),
                }
                continue;
            };
            let next = batch.next().transpose()?;
            let header = batch.header();
            match next {
                // A fetch from the middle of a batch brings all of it.
                Some(record) if record.offset < *offset || header.is_control => {}
                Some(record) => {
                    *offset = Offset(record.offset.0.saturating_add(1));
                    self.last_epoch = LeaderEpoch::from_wire(header.leader_epoch.0);
                    records.push(ConsumerRecord {
                        partition: self.partition.clone(),
                        offset: record.offset,
                        leader_epoch: header.leader_epoch,
                        timestamp: record.timestamp,
                        key: record.key,
                        value: record.value,
                        headers: record.headers,
                    });
                }
                None => {
                    // Compaction may have removed the batch's last records, but not their offsets.
                    if header.next_offset() > *offset {
                        *offset = header.next_offset();
                        self.last_epoch = LeaderEpoch::from_wire(header.leader_epoch.0);
                    }
                    self.batch = None;
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self, answer: Answer) {
        (self.failures, self.failing_since) = (0, None);
        self.topic_id = self.route.map(|route| route.topic_id);
        self.agreed_epoch = self.leader_epoch();
        match answer {
            Answer::Offset(found) => self.position = found.map_or(Seek::Latest, Seek::Offset),
            Answer::EndOfEpoch(_) => {}
            Answer::Records(bytes) => self.fetched = bytes,
        }
    }

    /// Backs off, and keeps the position: an error that does not pass is met, and reported, again.
    fn fail(&mut self, error: Error, cluster: &Cluster) {
        let now = cluster.runtime.now();
        self.route = None;
        self.retry_at = now.saturating_add(cluster.backoff(self.failures));
        self.failures = self.failures.saturating_add(1);
        let patience = cluster.config.call_timeout;
        // Kafka counts a damaged log as retriable, for the sake of producers.
        if !error.is_retriable() || error.code() == Some(ErrorCode::CorruptMessage) {
            self.error = Some(error);
        } else if now - *self.failing_since.get_or_insert(now) >= patience {
            self.failing_since = None;
            self.error = Some(Error::timed_out(patience, Some(error)));
        }
    }

    fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.route?.leader_epoch
    }
}

#[cfg(test)]
mod tests;
