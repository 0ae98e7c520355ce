//! All of one shard's replicas.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ottla_cluster::{Hello, Image, ReportReplicas};
use ottla_config::NodeConfig;
use ottla_machine::sync::Notified;
use ottla_machine::{Io, Link};
use ottla_wire::{PartitionId, RunId};
use rustc_hash::FxHashMap;

use crate::host::Host;
use crate::{Log, Rates, Replica, feed};

pub struct Replicas {
    pub(crate) host: Rc<Host>,
    by_partition: RefCell<FxHashMap<PartitionId, Rc<Replica>>>,
}

impl Replicas {
    pub fn new(io: &Io, node: &NodeConfig, run: RunId, image: Arc<Image>) -> Rc<Replicas> {
        let host = Rc::new(Host::new(io, node, run, image));
        let replicas = Rc::new(Replicas { host, by_partition: RefCell::default() });
        io.spawn(replicas.clone().watch_lag(node.cluster.replica_lag));
        replicas
    }

    pub fn get(&self, partition: PartitionId) -> Option<Rc<Replica>> {
        self.by_partition.borrow().get(&partition).cloned()
    }

    /// In order of partition.
    pub fn all(&self) -> Vec<Rc<Replica>> {
        let mut all: Vec<_> = self.by_partition.borrow().values().cloned().collect();
        all.sort_by_key(|replica| replica.log().partition());
        all
    }

    pub fn image(&self) -> Arc<Image> {
        self.host.image()
    }

    /// Ends when a replica may have taken another role.
    pub fn roles_changed(&self) -> Notified {
        self.host.roles_changed.notified()
    }

    pub fn add(&self, logs: impl IntoIterator<Item = Rc<Log>>) {
        for log in logs {
            let (partition, replica) = (log.partition(), Replica::new(&self.host, log));
            self.by_partition.borrow_mut().insert(partition, replica.clone());
            replica.review();
        }
        self.host.roles_changed.notify();
    }

    /// Gives its log, which is then nobody's.
    pub fn remove(&self, partition: PartitionId) -> Option<Rc<Log>> {
        let replica = self.by_partition.borrow_mut().remove(&partition)?;
        replica.resign();
        Some(replica.log().clone())
    }

    /// Has these replicas take the roles that a new image gives them.
    pub fn handle_image(&self, image: Arc<Image>, changed: &[Rc<Replica>]) {
        self.host.image.replace(image);
        self.review(changed);
    }

    /// Has these replicas look again at their logs' health.
    pub fn review(&self, replicas: &[Rc<Replica>]) {
        replicas.iter().for_each(Replica::review);
        self.host.roles_changed.notify();
    }

    pub fn set_rates(&self, rates: Rates) {
        self.host.throttle.set_rates(rates);
    }

    pub fn set_out_of_touch(&self, is_out_of_touch: bool) {
        self.host.is_out_of_touch.set(is_out_of_touch);
        self.wake_writers();
    }

    /// Has waiting writes look at whether they can still commit.
    pub fn wake_writers(&self) {
        let has_writers = |log: &&Rc<Log>| log.watermark() < log.end();
        self.all().iter().map(|it| it.log()).filter(has_writers).for_each(|log| log.notify());
    }

    /// Ends every role for good.
    pub fn stop(&self) {
        self.host.is_stopping.set(true);
        self.review(&self.all());
    }

    /// Feeds the followers at the other end of a link whose hello has not been answered.
    pub async fn serve(self: Rc<Self>, link: Link, hello: Hello) {
        feed::serve(self, link, hello).await;
    }

    /// Waits until there is something to tell the controller. It comes again until an image shows
    /// that it has been heard.
    pub async fn next_reports(&self) -> ReportReplicas {
        let gather = || {
            let mut reports = Vec::new();
            self.host.reporting.borrow_mut().retain(|&partition| {
                let report = self.get(partition).and_then(|replica| replica.report());
                report.map(|report| reports.push((partition, report))).is_some()
            });
            (!reports.is_empty()).then_some(reports)
        };
        let reports = self.host.has_reports.until(gather).await;
        ReportReplicas { broker: self.host.id, run: self.host.run, reports }
    }

    /// One timer for the shard, so that an idle partition has none.
    async fn watch_lag(self: Rc<Self>, limit: Duration) {
        let Host { io, roles_changed, .. } = &*self.host;
        loop {
            roles_changed.wait_while(|| self.host.image().brokers().len() < 2).await;
            io.sleep(limit / 4).await;
            for leader in self.all().iter().filter_map(|replica| replica.leader().ok()) {
                leader.update_isr(|isr, _| isr.check_lag(leader.log().end(), io.now(), limit));
            }
        }
    }
}
