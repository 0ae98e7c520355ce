//! A partition that this broker follows, for one leader epoch.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select;
use ottla_machine::probe;
use ottla_storage::{Cut, LogError};
use ottla_wire::{BatchHeader, BrokerId, LeaderEpoch, Offset, filler};

use crate::host::{Host, owner};
use crate::link::{Ask, ToFollower, ToLeader};
use crate::uplink::{Stream, Uplink};
use crate::{Log, Producers};

/// After a stream has brought something that cannot be right.
const SUSPICION_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Follower {
    host: Rc<Host>,
    log: Rc<Log>,
    epoch: LeaderEpoch,
    uplink: Rc<Uplink>,
    /// The logs part below this one's start, or where it is compacted, so none of it can be kept.
    must_restart: bool,
}

/// Why a stream ends. The follower then asks again.
enum End {
    Closed,
    /// The log has been cut, and may not match yet.
    Diverged,
    Log(LogError),
    BadBatch,
}

impl From<LogError> for End {
    fn from(error: LogError) -> End {
        End::Log(error)
    }
}

impl Follower {
    pub(crate) fn new(
        host: &Rc<Host>,
        log: &Rc<Log>,
        leader: BrokerId,
        epoch: LeaderEpoch,
    ) -> Follower {
        let (image, partition) = (host.image(), log.partition());
        let broker = image.broker(leader).expect("a leader is registered");
        let topic = image.topic_by_id(partition.topic).expect("it has a leader");
        let shard = owner(broker.shards, &topic.name, partition.index);
        let uplink = Uplink::to(host, leader, broker.run, shard);
        Follower { host: host.clone(), log: log.clone(), epoch, uplink, must_restart: false }
    }

    pub(crate) async fn run(mut self) {
        loop {
            while self.log.check_writable().is_err() || self.log.is_broken() {
                self.log.progressed().await;
            }
            let mut stream = self.uplink.follow(|| self.ask()).await;
            let Err(end) = self.copy(&stream).await;
            stream.is_paused = matches!(end, End::Log(LogError::Full));
            drop(stream);
            if let End::BadBatch = end {
                probe!("follower refuses a batch");
                self.host.io.sleep(SUSPICION_PAUSE).await;
            }
        }
    }

    fn ask(&self) -> Ask {
        let last_epoch = self.log.epochs().latest().filter(|_| !self.must_restart);
        let tip = last_epoch.map(|epoch| (epoch, self.log.end()));
        Ask {
            partition: self.log.partition(),
            leader_epoch: self.epoch,
            tip,
            purged: self.log.purged(),
        }
    }

    /// Neither the leader's high watermark nor this log's progress means anything to the other
    /// until the logs are known to match, which the first [`ToFollower::Records`] says.
    async fn copy(&mut self, stream: &Stream) -> Result<std::convert::Infallible, End> {
        let (mut matches, mut told, mut cleaned) = (false, None, Offset(0));
        loop {
            self.log.check_writable()?;
            match stream.take() {
                Some((ToFollower::Diverged { epoch, end }, _)) => {
                    self.truncate(epoch, end).await?;
                    return Err(End::Diverged);
                }
                Some((
                    ToFollower::Restart { base, lost_from, previous_epoch, producers, purged },
                    _,
                )) => {
                    // If the restart is this log's own wish, what it loses has been told already.
                    if !self.must_restart {
                        self.warn_if_committed(lost_from.max(self.log.start()));
                    }
                    self.restart(base, previous_epoch, producers).await?;
                    self.log.set_purged(purged);
                }
                Some((ToFollower::Records { high_watermark }, batches)) => {
                    self.append(batches).await?;
                    self.log.set_ceiling(high_watermark);
                    matches = true;
                }
                Some((ToFollower::AllCleaned(offset), _)) => self.log.set_peers_cleaned(offset),
                None if stream.is_closed() => return Err(End::Closed),
                None => {
                    let committed = self.log.committed();
                    if matches && told.replace(committed) != Some(committed) {
                        stream.send(ToLeader::Holds(committed));
                    }
                    if matches
                        && self.log.config().compaction.is_some()
                        && self.log.cleaned() > cleaned
                    {
                        cleaned = self.log.cleaned();
                        stream.send(ToLeader::Cleaned(cleaned));
                    }
                    self.follow_start();
                    select(stream.arrived(), self.log.progressed()).await;
                }
            }
        }
    }

    /// Cuts to the lower of the two logs' ends of that epoch, and never to a high watermark, which
    /// may lag what is committed. This log may lack that epoch, so the leader is then asked again.
    async fn truncate(&mut self, epoch: LeaderEpoch, leaders_end: Offset) -> Result<(), LogError> {
        let own_end = self.log.epochs().around(epoch).1.unwrap_or(self.log.end());
        let end = own_end.min(leaders_end);
        // What is given up may have superseded records that would now count again.
        let compacted = match self.log.config().compaction {
            Some(_) => self.log.watermark().max(self.log.cleaned()),
            None => self.log.cleaned(),
        };
        self.warn_if_committed(end.max(self.log.start()));
        if end < compacted.max(self.log.start()) {
            self.must_restart = true;
            return Ok(());
        }
        self.log.cut(Cut::Truncate(end)).await
    }

    async fn restart(
        &mut self,
        base: Offset,
        previous_epoch: Option<LeaderEpoch>,
        ledger: Producers,
    ) -> Result<(), LogError> {
        if base > Offset(0) || self.log.end() > Offset(0) {
            self.log.cut(Cut::Restart { base, previous_epoch, ledger }).await?;
        }
        self.must_restart = false;
        Ok(())
    }

    async fn append(&mut self, mut batches: Bytes) -> Result<(), End> {
        while !batches.is_empty() {
            let header = BatchHeader::parse_checked(&batches).map_err(|_| End::BadBatch)?;
            let epochs = self.log.epochs().latest().unwrap_or_default()..=self.epoch;
            if !epochs.contains(&header.leader_epoch) || header.next_offset() <= self.log.end() {
                return Err(End::BadBatch);
            }
            if header.base_offset > self.log.end() {
                probe!("follower copies a gap");
                self.log.cut(Cut::Gap(header.base_offset)).await?;
            }
            self.log.check_writable()?;
            let batch = batches.split_to(header.len);
            match header.base_offset == self.log.end() {
                true => self.log.append(&header, batch),
                false => self.append_rest_of(&header)?,
            }
        }
        Ok(())
    }

    /// Takes a batch within which this log ends. Only compaction makes one, and it has no records.
    fn append_rest_of(&mut self, header: &BatchHeader) -> Result<(), End> {
        if header.record_count > 0 || header.producer.is_some() {
            self.must_restart = true;
            return Err(End::Diverged);
        }
        probe!("follower's log ends within what has been compacted away");
        let (header, bytes) = filler(self.log.end()..header.next_offset(), header.leader_epoch);
        self.log.append(&header, bytes.into());
        Ok(())
    }

    /// Above its high watermark this log may differ from the one whose start was moved.
    fn follow_start(&self) {
        let image = self.host.image.borrow();
        let start = image.partition(self.log.partition()).map(|partition| partition.log_start);
        self.log.advance_start(start.unwrap_or_default().min(self.log.watermark()));
    }

    fn warn_if_committed(&self, from: Offset) {
        let (image, partition, to) =
            (self.host.image(), self.log.partition(), self.log.watermark());
        if let Some(topic) = image.topic_by_id(partition.topic).filter(|_| from < to) {
            probe!("committed records given up");
            tracing::warn!(
                "{}-{} gives up offsets {from} to {to}, which were committed and which its leader \
                 does not have",
                topic.name,
                partition.index
            );
        }
    }
}
