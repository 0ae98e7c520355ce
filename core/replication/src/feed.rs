//! A leader's end of a link: it streams each log to its follower as the batches arrive.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use ottla_cluster::Hello;
use ottla_machine::sync::{Budget, Share};
use ottla_machine::{Link, probe};
use ottla_storage::{LogError, ReadLimits, Records};
use ottla_wire::{BrokerId, LeaderEpoch, Offset, RunId};
use rustc_hash::FxHashMap;

use crate::link::{Ask, Outbox, StreamId, ToFollower, ToLeader};
use crate::throttle::Pace;
use crate::{Leader, Replicas};

const MAX_READ_BYTES: usize = 1 << 20;

/// After a read has failed. A leader with a broken log hands over if it can.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

/// What the streams of one link share.
struct Downlink {
    replicas: Rc<Replicas>,
    follower: BrokerId,
    run: RunId,
    outbox: Outbox<ToFollower>,
    /// Bounds what has been sent and is not yet committed by the follower.
    window: Budget,
    /// The same for replicas that no commit waits for, so that the others do not queue behind them.
    catch_up_window: Budget,
    read_bytes: usize,
    pace: Pace,
}

struct Feed {
    link: Rc<Downlink>,
    stream: StreamId,
    leader: OnceCell<Rc<Leader>>,
    /// Each with the offset at which it is given back.
    shares: RefCell<VecDeque<(Offset, Share)>>,
}

pub(crate) async fn serve(replicas: Rc<Replicas>, socket: Link, hello: Hello) {
    let host = replicas.host.clone();
    let is_meant = hello.to == Some(host.run);
    let welcome = is_meant.then_some(()).ok_or("another node has that broker's address");
    if socket.send(&welcome, Vec::new()).await.is_err() || !is_meant {
        return;
    }
    let link = Rc::new(Downlink {
        replicas,
        follower: hello.node,
        run: hello.run,
        outbox: Outbox::default(),
        window: Budget::new(host.memory_bytes / 8),
        catch_up_window: Budget::new(host.memory_bytes / 32),
        read_bytes: MAX_READ_BYTES.min(host.memory_bytes / 32),
        pace: Pace::default(),
    });
    let mut feeds = FxHashMap::default();
    let handle = |stream, message, _| match message {
        ToLeader::Follow(ask) => {
            let (link, (leader, shares)) = (link.clone(), Default::default());
            let feed = Rc::new(Feed { link, stream, leader, shares });
            feeds.insert(stream, (feed.clone(), host.io.spawn_owned(feed.run(ask))));
        }
        ToLeader::Holds(offset) => {
            feeds.get(&stream).into_iter().for_each(|(feed, _)| feed.handle_holds(offset));
        }
        ToLeader::Cleaned(offset) => {
            feeds.get(&stream).into_iter().for_each(|(feed, _)| feed.handle_cleaned(offset));
        }
        ToLeader::Leave { is_paused } => {
            if let Some((feed, _flow)) = feeds.remove(&stream)
                && let Some(leader) = feed.leader.get().filter(|_| is_paused)
            {
                probe!("follower pauses");
                leader.update_isr(|isr, _| isr.handle_paused(link.follower));
            }
        }
    };
    host.downlinks.borrow_mut().push(link.follower);
    link.outbox.exchange((&host.io, &socket, host.uplinks.timeout), handle).await;
    host.downlinks.borrow_mut().extract_if(.., |id| *id == link.follower).next();
    if host.is_out_of_touch.get() {
        link.replicas.wake_writers();
    }
}

/// How a follower's log stands to its leader's.
enum Verdict {
    MatchesUpTo(Offset),
    Diverged {
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// They agree below this offset, but on nothing that the leader still holds, or else the follower
    /// can no longer learn of every deletion.
    Strangers(Offset),
}

fn compare(leader: &Leader, ask: Ask) -> Verdict {
    let Some((last_epoch, followers_end)) = ask.tip else { return Verdict::Strangers(Offset(0)) };
    let log = leader.log();
    let (Some(epoch), next_start) = log.epochs().around(last_epoch) else {
        return Verdict::Strangers(Offset(0));
    };
    let end = next_start.unwrap_or(log.end());
    if end.min(followers_end) < log.start() {
        Verdict::Strangers(end)
    } else if epoch != last_epoch || followers_end > end {
        Verdict::Diverged { epoch, end }
    } else if followers_end.max(ask.purged) < log.purged() {
        // No tombstone waits for a replica that has been assigned away, and it may be assigned back.
        Verdict::Strangers(followers_end)
    } else {
        Verdict::MatchesUpTo(followers_end)
    }
}

impl Feed {
    async fn run(self: Rc<Self>, ask: Ask) {
        let host = &self.link.replicas.host;
        let leader = host.roles_changed.until(|| self.find_leader(ask)).await;
        let leader = self.leader.get_or_init(|| leader);
        let (mut next, lost_from) = match compare(leader, ask) {
            Verdict::MatchesUpTo(end) => (Some(end), Offset(i64::MAX)),
            Verdict::Strangers(end) => (None, end),
            Verdict::Diverged { epoch, end } => {
                probe!("follower has diverged");
                return self.send(ToFollower::Diverged { epoch, end });
            }
        };
        // It may have been wiped since it last spoke.
        self.handle_cleaned(Offset(0));
        let (mut told, mut all_cleaned) = (None, Offset(0));
        while !leader.is_deposed() {
            let (log, high_watermark) = (leader.log(), leader.high_watermark());
            if log.config().compaction.is_some() && log.cleaned_everywhere() > all_cleaned {
                all_cleaned = log.cleaned_everywhere();
                self.send(ToFollower::AllCleaned(all_cleaned));
            }
            let step = match next {
                None => self.restart(leader, lost_from).await.map(Some),
                Some(offset) if offset < log.end() => {
                    told = Some(high_watermark);
                    self.send_from(leader, offset).await
                }
                Some(_) => {
                    let records = ToFollower::Records { high_watermark };
                    match told.replace(high_watermark) {
                        None => self.send(records),
                        Some(told) if told == high_watermark => {}
                        Some(_) => self.link.outbox.send_lazily(self.stream, records),
                    }
                    log.changed_or_grew().await;
                    Ok(next)
                }
            };
            match step {
                Ok(following) => next = following,
                Err(LogError::OutOfRange) => next = None,
                Err(_) => host.io.sleep(FAILURE_PAUSE).await,
            }
            told = told.filter(|_| next.is_some());
        }
        self.shares.take();
    }

    /// The follower may have heard of the election, or of its own registration, before this shard.
    /// If it is behind instead, it ends the stream when it catches up.
    fn find_leader(&self, ask: Ask) -> Option<Rc<Leader>> {
        let Downlink { replicas, follower, run, .. } = &*self.link;
        let (leader, image) = (replicas.get(ask.partition)?.leader().ok()?, replicas.host.image());
        let is_known = image.broker(*follower)?.run == *run
            && image.partition(ask.partition)?.replicas.contains(follower);
        (is_known && leader.epoch() == ask.leader_epoch).then_some(leader)
    }

    /// Has the follower begin with the batch that holds the log's start, and gives that one's base.
    async fn restart(&self, leader: &Leader, lost_from: Offset) -> Result<Offset, LogError> {
        let (log, start) = (leader.log(), leader.log().start());
        let first = match start > Offset(0) && start < log.end() {
            true => read(leader, start, 0).await?,
            false => Records::default(),
        };
        // Accepted loss may have left offsets and no batch.
        let base = if first.len > 0 { first.offsets.start.min(start) } else { start };
        let previous_epoch = log.epochs().at(base + -1);
        let producers = log.ledger().below(base);
        let (purged, lost_from) = (log.purged(), lost_from.max(base));
        self.send(ToFollower::Restart { base, lost_from, previous_epoch, producers, purged });
        Ok(base)
    }

    /// Gives the offset that is next, or `None` if the follower's log ends before this one begins.
    async fn send_from(&self, leader: &Leader, offset: Offset) -> Result<Option<Offset>, LogError> {
        let (link, log) = (&self.link, leader.log());
        let throttle = &link.replicas.host.throttle;
        throttle.wait(leader, link.follower, &link.pace).await;
        // Paid before the read, or every feed of the shard would get through at once.
        throttle.charge(leader, link.follower, &link.pace, link.read_bytes as f64);
        let window = match leader.isr().is_awaited(link.follower) {
            true => &link.window,
            false => &link.catch_up_window,
        };
        // What must be read from the disk takes memory, so it has its share beforehand.
        let share = match log.is_in_memory(offset) {
            true => None,
            false => Some(window.take(link.read_bytes).await),
        };
        let first = offset.max(log.start());
        let Records { chunks, len, offsets, .. } = read(leader, first, link.read_bytes).await?;
        throttle.charge(leader, link.follower, &link.pace, len as f64 - link.read_bytes as f64);
        if len == 0 {
            return Ok((first == offset).then(|| log.end()));
        }
        if first > offset && offsets.start != offset {
            probe!("follower falls behind the log's start");
            return Ok(None);
        }
        let share = match share {
            Some(share) => share,
            None => window.take(len).await,
        };
        self.shares.borrow_mut().push_back((offsets.end, share));
        if !leader.is_deposed() {
            let records = ToFollower::Records { high_watermark: leader.high_watermark() };
            link.outbox.send(self.stream, records, chunks);
        }
        Ok(Some(offsets.end))
    }

    fn handle_holds(&self, offset: Offset) {
        let mut shares = self.shares.borrow_mut();
        while shares.pop_front_if(|(end, _)| *end <= offset).is_some() {}
        let Downlink { follower, run, .. } = *self.link;
        if let Some(leader) = self.leader.get() {
            leader.update_isr(|isr, marks| isr.handle_holds(follower, run, offset, marks));
        }
    }

    fn handle_cleaned(&self, offset: Offset) {
        if let Some(leader) = self.leader.get() {
            leader.update_isr(|isr, _| isr.handle_cleaned(self.link.follower, offset));
            leader.log().notify();
        }
    }

    fn send(&self, message: ToFollower) {
        if self.leader.get().is_some_and(|leader| !leader.is_deposed()) {
            self.link.outbox.send(self.stream, message, Vec::new());
        }
    }
}

async fn read(leader: &Leader, offset: Offset, max_bytes: usize) -> Result<Records, LogError> {
    let limits = ReadLimits { end: leader.log().end(), max_bytes, oversize_first: true };
    leader.log().read(offset, limits)?.finish().await
}
