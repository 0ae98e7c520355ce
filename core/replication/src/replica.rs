//! One partition on this broker, in whichever role the metadata gives it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use ottla_cluster::{Doubt, Image, LogReport, Partition, ReplicaReport};
use ottla_machine::{Flow, probe};
use ottla_storage::{Cut, LogError};
use ottla_wire::{AdmittedBatch, ApiError, BrokerId, ErrorCode, LeaderEpoch, Offset};

use crate::first_batches::FirstBatches;
use crate::follower::Follower;
use crate::host::Host;
use crate::leader::{check_epoch, error_code};
use crate::{Acks, Appended, Leader, Leadership, Log, ReplicaView};

pub struct Replica {
    host: Rc<Host>,
    log: Rc<Log>,
    role: RefCell<Role>,
    /// The last epoch in which it led or followed, or else that in which it was opened.
    served: Cell<Option<LeaderEpoch>>,
    first_batches: RefCell<FirstBatches>,
}

/// A role ends when it is dropped.
#[derive(Default)]
enum Role {
    #[default]
    None,
    /// The log is being cut, after which a role is looked for again.
    Waiting {
        _flow: Flow,
    },
    Leading(Rc<Leader>),
    Following {
        epoch: LeaderEpoch,
        _flow: Flow,
    },
}

impl Drop for Role {
    fn drop(&mut self) {
        if let Role::Leading(leader) = self {
            leader.depose();
        }
    }
}

impl Replica {
    pub(crate) fn new(host: &Rc<Host>, log: Rc<Log>) -> Rc<Replica> {
        let (role, first_batches) = Default::default();
        let served = Cell::new(host.image().partition(log.partition()).map(|it| it.leader_epoch));
        Rc::new(Replica { host: host.clone(), log, role, served, first_batches })
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn leader(&self) -> Result<Rc<Leader>, ErrorCode> {
        match &*self.role.borrow() {
            Role::Leading(leader) => Ok(leader.clone()),
            _ => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    /// Checks that it follows, so that a consumer may read below its high watermark.
    pub fn check_following(&self, known_epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        let Role::Following { epoch, .. } = *self.role.borrow() else {
            return Err(ErrorCode::NotLeaderOrFollower);
        };
        check_epoch(known_epoch, epoch)?;
        // One that is out of sync may be far behind, or hold what an unclean election gave up.
        let image = self.host.image();
        let is_in_sync =
            image.partition(self.log.partition()).is_some_and(|it| it.isr.contains(&self.host.id));
        is_in_sync.then_some(()).ok_or(ErrorCode::NotLeaderOrFollower)?;
        self.log.check_readable().map_err(error_code)
    }

    /// Appends a batch, unless it is a retry of one that is there.
    pub fn append(
        &self,
        batch: AdmittedBatch,
        acks: Acks,
    ) -> Result<(Rc<Leader>, Appended), ApiError> {
        let (stamp, first_batches) =
            (batch.header().producer, &mut *self.first_batches.borrow_mut());
        let append = |leader: Rc<Leader>| {
            leader.append(batch, acks, first_batches).map(|appended| (leader, appended))
        };
        let outcome = self.leader().map_err(ApiError::from).and_then(append);
        match (stamp, &outcome) {
            (Some(stamp), Ok(_)) => first_batches.handle_taken(stamp.id),
            (Some(stamp), Err(error)) if error.code.is_retriable() => {
                first_batches.handle_turned_away(stamp);
            }
            _ => {}
        }
        outcome
    }

    pub fn expire_producers(&self, after: Duration) {
        let producers = &mut *self.log.ledger();
        self.first_batches.borrow_mut().forget_known(producers);
        producers.expire(self.host.io.wall_clock(), after, self.log.watermark());
    }

    /// Whether it is broken, nothing counts on it any more, and a leader can fill it again.
    pub fn may_be_made_anew(&self, image: &Image) -> bool {
        let is_led_elsewhere = |it: &Partition| it.leader.is_some_and(|id| id != self.host.id);
        let partition = image.partition(self.log.partition());
        self.log.is_broken()
            && self.host.has_roles()
            && self.host.image().version() == image.version()
            && partition.is_some_and(|it| self.is_retired(it) && is_led_elsewhere(it))
    }

    pub fn view(&self) -> ReplicaView {
        let leadership = self.leader().ok().map(|leader| {
            let isr = leader.isr();
            let awaited = (!isr.is_too_small()).then(|| isr.awaited().map(|(id, _)| id).collect());
            Leadership { epoch: leader.epoch(), awaited }
        });
        let log = &self.log;
        ReplicaView {
            partition: log.partition(),
            start: log.start(),
            high_watermark: log.watermark(),
            committed: log.committed(),
            end: log.end(),
            epochs: log.epochs().clone(),
            is_broken: log.is_broken(),
            is_compacted: log.config().compaction.is_some(),
            leadership,
        }
    }

    /// Takes the role that the host's image gives it.
    pub(crate) fn review(self: &Rc<Self>) {
        let image = self.host.image();
        let partition = image.partition(self.log.partition());
        let partition = partition.filter(|it| it.replicas.contains(&self.host.id));
        let Some(partition) = partition.filter(|_| self.host.has_roles()) else {
            return self.resign();
        };
        match partition.leader {
            _ if self.log.is_being_cut() && !self.follows_in(partition.leader_epoch) => {
                self.wait(None)
            }
            Some(id) if id == self.host.id => self.lead(partition, &image),
            Some(id) if !self.log.is_broken() => self.follow(id, partition),
            _ => self.resign(),
        }
        if self.report().is_some() {
            self.host.ask_for_report(self.log.partition());
        }
    }

    pub(crate) fn resign(&self) {
        self.take_role(|| Role::None);
    }

    /// What the controller has yet to hear.
    pub(crate) fn report(&self) -> Option<ReplicaReport> {
        let (image, own) = (self.host.image(), self.host.id);
        let partition = image.partition(self.log.partition())?;
        if !self.host.has_roles() || !partition.replicas.contains(&own) || self.log.is_being_cut() {
            return None;
        }
        if partition.leader.is_none() {
            let whole =
                LogReport::Whole { last_epoch: self.log.epochs().latest(), end: self.log.end() };
            let log = if self.log.is_broken() { LogReport::Damaged } else { whole };
            let is_news = image.is_up(own) && partition.reports.get(&own) != Some(&log);
            return is_news.then_some(ReplicaReport::Log(partition.leader_epoch, log));
        }
        if self.log.is_broken()
            && !self.is_retired(partition)
            && self.can_be_spared(partition, &image)
        {
            return Some(ReplicaReport::Broken(partition.leader_epoch));
        }
        self.leader().ok()?.isr().proposal().cloned().map(ReplicaReport::Isr)
    }

    fn is_retired(&self, partition: &Partition) -> bool {
        let own = self.host.id;
        self.served.get() < Some(partition.leader_epoch)
            && partition.electable().all(|id| id != own)
            && partition.last_known.get(&own) != Some(&Doubt::StoppedUncleanly)
    }

    /// With one rotten batch and nobody to take over, it goes on serving the others.
    fn can_be_spared(&self, partition: &Partition, image: &Image) -> bool {
        match self.log.check_readable() {
            Ok(()) => partition.electable().any(|id| id != self.host.id && image.is_up(id)),
            Err(_) => partition.replicas.len() > 1,
        }
    }

    fn lead(self: &Rc<Self>, partition: &Partition, image: &Image) {
        let (log, epoch) = (&self.log, partition.leader_epoch);
        if self.leader().ok().is_none_or(|leader| leader.epoch() != epoch) {
            if partition.log_start > log.end() && log.check_readable().is_ok() {
                probe!("leader elected with a log that ends before its start");
                return self.wait(Some(Cut::Skip(partition.log_start)));
            }
            // The start cannot pass what is not durable, and a cut makes all of the log so.
            if partition.log_start > log.committed() && log.check_readable().is_ok() {
                return self.wait(Some(Cut::Skip(log.end())));
            }
            self.take_role(|| Role::Leading(Rc::new(Leader::new(&self.host, log, epoch))));
            self.served.set(Some(epoch));
        }
        let leader = self.leader().expect("it has just been given the role");
        leader.update_isr(|isr, _| isr.handle_image(self.host.id, partition, image));
        log.advance_start(partition.log_start.min(log.committed()));
    }

    fn follow(&self, leader: BrokerId, partition: &Partition) {
        let epoch = partition.leader_epoch;
        self.log.advance_start(partition.log_start.min(self.log.watermark()));
        if !self.follows_in(epoch) {
            self.take_role(|| {
                let follower = Follower::new(&self.host, &self.log, leader, epoch);
                Role::Following { epoch, _flow: self.host.io.spawn_owned(follower.run()) }
            });
            self.served.set(Some(epoch));
        }
    }

    fn follows_in(&self, epoch: LeaderEpoch) -> bool {
        matches!(*self.role.borrow(), Role::Following { epoch: known, .. } if known == epoch)
    }

    fn wait(self: &Rc<Self>, cut: Option<Cut<crate::Producers>>) {
        let replica = self.clone();
        let wait = async move {
            if let Some(cut) = cut {
                while replica.log.check_writable() == Err(LogError::Full) {
                    replica.log.progressed().await;
                }
                _ = replica.log.cut(cut).await;
            }
            replica.log.wait_for_cut().await;
            replica.review();
            replica.host.roles_changed.notify();
        };
        self.take_role(|| Role::Waiting { _flow: self.host.io.spawn_owned(wait) });
    }

    /// The old role ends before the new one begins.
    fn take_role(&self, new: impl FnOnce() -> Role) {
        drop(self.role.take());
        self.log.set_ceiling(Offset(0));
        self.log.set_peers_cleaned(Offset(0));
        self.role.replace(new());
        self.log.notify();
    }
}
