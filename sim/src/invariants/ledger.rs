//! One partition: its committed log, its replicas as they are, and the invariants between them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ottla_cluster::{Doubt, Partition as Assigned};
use ottla_config::Overrides;
use ottla_replication::ReplicaView;
use ottla_wire::{BrokerId, LeaderEpoch, Offset};
use tracing::{debug, info};

use super::Receipt;
use super::committed::CommittedLog;
use super::offices::Offices;
use crate::history::{Event, Moment, Partition};
use crate::recorder::Recorder;

pub(super) struct Ledger {
    pub(super) name: Partition,
    /// As the newest metadata has it.
    pub(super) assigned: Assigned,
    pub(super) is_deleted: bool,
    /// Of the running nodes.
    pub(super) views: BTreeMap<BrokerId, ReplicaView>,
    pub(super) offices: Offices,
    log: CommittedLog,
    /// Those that have lost their cache or been damaged, and have not been seen whole since.
    harmed: BTreeSet<BrokerId>,
    /// The fewest replicas that a committed record may have had before any of those was harmed.
    fewest_copies: usize,
    /// The elections that the settings let lose records, until a leader as new has taken office.
    risky_epochs: BTreeSet<LeaderEpoch>,
    /// The leader after the last of those. What older ones go on to commit does not count.
    refounded: LeaderEpoch,
    /// What a leader alone has acknowledged, and is not committed yet.
    tentative: Vec<(LeaderEpoch, Receipt)>,
    recorder: Recorder,
    announces_loss: bool,
}

impl Ledger {
    pub(super) fn new(
        name: Partition,
        assigned: &Assigned,
        recorder: &Recorder,
        announces_loss: bool,
    ) -> Ledger {
        Ledger {
            name,
            assigned: assigned.clone(),
            is_deleted: false,
            views: BTreeMap::new(),
            offices: Offices::default(),
            log: CommittedLog::default(),
            harmed: BTreeSet::new(),
            fewest_copies: assigned.min_isr,
            risky_epochs: BTreeSet::new(),
            refounded: LeaderEpoch(0),
            tentative: Vec::new(),
            recorder: recorder.clone(),
            announces_loss,
        }
    }

    pub(super) fn handle_metadata(&mut self, new: &Assigned, settings: &Overrides) {
        let (name, old) = (self.name, std::mem::replace(&mut self.assigned, new.clone()));
        if old.version != new.version || new.version == 0 {
            debug!("{name:?} is {new:?}");
        }
        let is_in_order = new.log_start >= old.log_start
            && new.leader_epoch.0 >= old.leader_epoch.0 + i32::from(new.leader != old.leader);
        assert!(
            is_in_order,
            "an epoch or a start has not risen: {name:?} went from {old:?} to {new:?}"
        );

        self.harmed.retain(|replica| new.replicas.contains(replica));
        let is_safe = self.harmed.is_empty() && new.isr.len() >= new.min_isr;
        self.fewest_copies =
            if is_safe { new.min_isr } else { self.fewest_copies.min(new.min_isr) };
        if let Some(leader) = new.leader.filter(|_| new.leader_epoch != old.leader_epoch) {
            let is_outsider = old.electable().all(|replica| replica != leader);
            let is_unclean = is_outsider && settings.contains_key("unclean.leader.election.enable");
            // No election waits for a wiped replica, even if it has been refilled meanwhile.
            let wiped = old.last_known.iter().filter(|(_, doubt)| **doubt == Doubt::Lost);
            let harmed = BTreeSet::from_iter(wiped.map(|(id, _)| id).chain(&self.harmed));
            let is_unsynced = settings.contains_key("flush.messages")
                && harmed.len() >= self.fewest_copies
                && (is_outsider || self.harmed.contains(&leader));
            self.risky_epochs.extend((is_unclean || is_unsynced).then_some(new.leader_epoch));
        }
    }

    pub(super) fn handle_deletion(&mut self) {
        self.is_deleted = true;
    }

    pub(super) fn handle_harm(&mut self, node: BrokerId) {
        self.harmed.extend(self.assigned.replicas.contains(&node).then_some(node));
    }

    pub(super) fn accept_loss(&mut self, offsets: Range<Offset>) {
        self.log.gap = offsets;
    }

    pub(super) fn handle_view(&mut self, node: BrokerId, view: Option<&ReplicaView>) {
        let old = self.views.remove(&node);
        let [led, leads] = [old.as_ref(), view].map(|view| Some(view?.leadership.as_ref()?.epoch));
        if let Some(epoch) = led.filter(|_| led != leads) {
            self.offices.end(epoch, self.recorder.now());
        }
        let Some(view) = view else { return };
        if let Some(epoch) = leads.filter(|_| led != leads) {
            self.handle_office(node, epoch, view);
        }
        if !view.is_broken {
            self.check_replica(node, old.as_ref(), view);
        }
        // A leader with a rotten batch, and nobody to take over, goes on committing.
        if (!view.is_broken || leads.is_some()) && self.is_of_this_history(view) {
            self.log.extend(view);
            self.confirm_receipts();
        }
        if view.is_broken {
            self.handle_harm(node);
        } else if self.log.is_held_by(view, self.assigned.log_start) {
            self.harmed.remove(&node);
        }
        self.views.insert(node, view.clone());
    }

    /// With `acks=1` a record is promised only if its leader's log is committed that far. Which
    /// leader that was is known only if no other has been in office since the send.
    pub(super) fn handle_receipt(&mut self, receipt: Receipt) {
        let Receipt { value, offset, sent, is_committed } = receipt;
        match self.offices.since(sent)[..] {
            [oldest, ..] if oldest < self.refounded => {}
            _ if is_committed => self.recorder.record(Event::Acknowledged { value, offset }),
            [epoch] => {
                self.tentative.push((epoch, receipt));
                self.confirm_receipts();
            }
            _ => {}
        }
    }

    pub(super) fn is_undisputed(&self, since: Moment) -> bool {
        self.offices.since(since) == [self.assigned.leader_epoch]
    }

    /// A node that is not serving may have lost records without the metadata saying so yet.
    pub(super) fn check(&self, serving: &BTreeSet<BrokerId>) {
        let Ledger { assigned, log, .. } = self;
        for (node, view) in self.views.iter().filter(|(_, view)| !view.is_broken) {
            let is_whole =
                || !self.risky_epochs.is_empty() || log.is_held_by(view, assigned.log_start);
            let leadership =
                view.leadership.as_ref().filter(|it| it.epoch == assigned.leader_epoch);
            if let Some(leadership) = leadership {
                self.require(is_whole(), "the leader lacks a committed record", *node, view);
                let mut others = assigned.electable().filter(|replica| replica != node);
                let awaited = leadership.awaited.as_ref();
                let waits = awaited.is_none_or(|awaited| others.all(|it| awaited.contains(&it)));
                self.require(
                    waits,
                    "the leader does not wait for an electable replica",
                    *node,
                    view,
                );
            } else if serving.contains(node) && assigned.electable().any(|it| it == *node) {
                self.require(
                    is_whole(),
                    "an electable replica lacks a committed record",
                    *node,
                    view,
                );
            }
        }
    }

    fn handle_office(&mut self, node: BrokerId, epoch: LeaderEpoch, view: &ReplicaView) {
        let is_newest = self.offices.latest() < Some(epoch);
        let holder = self.offices.begin(epoch, node, self.recorder.now());
        self.require(holder == node, "an epoch has two leaders", node, view);
        let is_risky = self.risky_epochs.extract_if(..=epoch, |_| true).count() > 0;
        if is_newest && is_risky {
            let (partition, end) = (self.name, self.log.end);
            // What the new leader has not made durable is at risk too.
            let start = self.assigned.log_start;
            self.log.cut(self.log.shared_with(view, start).min(view.committed.max(start)));
            self.refounded = epoch;
            let from = self.log.end;
            info!(
                "{partition:?} loses {} records from {from} on, as its settings allow",
                end - from
            );
            if self.announces_loss {
                // A log that ended before the start lacks deleted records too, and so may store
                // their retries.
                let from = if from > start { from } else { Offset(0) };
                self.recorder.record(Event::TailLost { partition, from });
            }
        }
    }

    fn check_replica(&self, node: BrokerId, old: Option<&ReplicaView>, view: &ReplicaView) {
        let is_in_order = view.start <= view.high_watermark && view.high_watermark <= view.end;
        self.require(is_in_order, "the high watermark is outside the log", node, view);
        let shared = |view| self.log.shared_with(view, self.assigned.log_start);
        if self.is_of_this_history(view) {
            let agrees = shared(view) >= view.high_watermark.min(self.log.end);
            self.require(agrees, "a replica differs below its high watermark", node, view);
        }
        // A compacted log cannot always be mended from its end, and is then copied afresh.
        let is_electable = self.assigned.electable().any(|it| it == node);
        let starts_afresh = view.is_compacted && view.start == view.end && !is_electable;
        if let Some(old) = old.filter(|old| !old.is_broken && !starts_afresh) {
            let keeps = shared(view) >= shared(old).min(old.high_watermark);
            self.require(keeps, "a committed record was truncated", node, view);
        }
    }

    /// After an allowed loss, a replica's high watermark means nothing until it has followed suit.
    fn is_of_this_history(&self, view: &ReplicaView) -> bool {
        let led = view.leadership.as_ref().map(|leadership| leadership.epoch);
        view.epochs.latest().max(led) >= Some(self.refounded)
    }

    fn confirm_receipts(&mut self) {
        let decided = self.tentative.extract_if(.., |(_, receipt)| receipt.offset < self.log.end);
        for (epoch, Receipt { value, offset, .. }) in decided {
            if self.log.epoch_at(offset) == Some(epoch) {
                self.recorder.record(Event::Acknowledged { value, offset });
            }
        }
    }

    #[track_caller]
    fn require(&self, holds: bool, flaw: &str, node: BrokerId, view: &ReplicaView) {
        let Ledger { name, assigned, log, .. } = self;
        assert!(
            holds || self.is_deleted,
            "{flaw}: {name:?} on node {node}\n  {view:?}\n  {log:?}\n  {assigned:?}"
        );
    }
}
