//! What a data shard does unasked.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use ottla_cluster::AdvanceLogStart;
use ottla_machine::{ShardId, probe};

use crate::broker::Broker;
use crate::control::Control;
use crate::siblings;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn start(broker: &Rc<Broker>) {
    broker.io.spawn(enforce_retention(broker.clone()));
    broker.io.spawn(report_replicas(broker.clone()));
    broker.io.spawn(repair_replicas(broker.clone()));
    broker.io.spawn(watch_disks(broker.clone()));
}

/// A log's new start is committed like a DeleteRecords, and takes effect by the same path.
async fn enforce_retention(broker: Rc<Broker>) {
    loop {
        broker.io.sleep(broker.node().retention_check_interval).await;
        let mut starts = Vec::new();
        for replica in broker.partitions.replicas.all() {
            let log = replica.log();
            replica.expire_producers(broker.config().producer_expiration);
            let Ok(leader) = replica.leader() else { continue };
            let start = log.expired_below(log.watermark());
            starts.extend(start.map(|start| (log.partition(), leader.epoch(), start)));
        }
        if !starts.is_empty() {
            probe!("retention moves a log's start");
            if let Err(error) = broker.submit(AdvanceLogStart(starts)).await {
                tracing::warn!("retention is put off: {error}");
            }
        }
    }
}

/// What comes up while one request is in flight goes together in the next.
async fn report_replicas(broker: Rc<Broker>) {
    loop {
        let (reports, version) =
            (broker.partitions.replicas.next_reports().await, broker.image().version());
        if broker.submit(reports).await.is_err() || broker.image().version() == version {
            broker.io.sleep(RETRY_PAUSE).await;
        }
    }
}

async fn repair_replicas(broker: Rc<Broker>) {
    let partitions = &broker.partitions;
    loop {
        let (broke, installed) = (partitions.store.broke(), broker.image_installed.notified());
        if partitions.repair(broker.node()).await {
            select(select(broke, installed), pin!(broker.io.sleep(10 * RETRY_PAUSE))).await;
        } else {
            broke.await;
        }
    }
}

async fn watch_disks(broker: Rc<Broker>) {
    let (io, cluster) = (&broker.io, &broker.node().cluster);
    let (shard, mut was_ailing) = (io.shard(), false);
    loop {
        broker
            .image_installed
            .wait_while(|| !was_ailing && broker.image().brokers().len() < 2)
            .await;
        io.sleep(cluster.heartbeat_interval).await;
        let is_ailing = broker.partitions.store.is_ailing(cluster.stall_limit());
        if is_ailing {
            broker.partitions.replicas.wake_writers();
        }
        if std::mem::replace(&mut was_ailing, is_ailing) != is_ailing {
            if is_ailing {
                probe!("ailing disk asks for relief");
                tracing::warn!(
                    "a disk is full or has stalled, so other brokers are asked to take over"
                );
            }
            let tell = move |_: &_, control: &Rc<Control>| control.handle_ailing(shard, is_ailing);
            siblings::tell(io, ShardId::CONTROL, tell);
        }
    }
}
