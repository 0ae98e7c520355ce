//! Waits for any of some partitions to change, on whichever shards they are.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::{select, select_all};
use ottla_machine::ShardId;
use ottla_machine::sync::{Promise, promise};
use ottla_wire::{Offset, PartitionId};
use rustc_hash::FxHashMap;

use crate::broker::Broker;
use crate::routing::Route;
use crate::siblings;

type WatchId = (ShardId, u64);

/// The watches that siblings have on this shard's partitions, each with the way to end it.
#[derive(Default)]
pub(crate) struct Watches {
    started: Cell<u64>,
    for_siblings: RefCell<FxHashMap<WatchId, Promise<()>>>,
}

/// Ends a watch on other shards when its owner no longer waits.
struct Cancellation {
    broker: Rc<Broker>,
    id: WatchId,
    shards: Vec<ShardId>,
}

/// Ends when one of the partitions has left the high watermark given with it, or has changed in
/// some other way that a reader would see. With no partitions it never ends.
pub(crate) async fn any_change(broker: &Rc<Broker>, seen: impl Iterator<Item = (Route, Offset)>) {
    let mut by_shard = BTreeMap::<ShardId, Vec<_>>::new();
    for (Route { partition, shard }, high_watermark) in seen {
        by_shard.entry(shard).or_default().push((partition, high_watermark));
    }
    let here = broker.io.shard();
    let id = (here, broker.watches.started.replace(broker.watches.started.get() + 1));
    let local = by_shard.remove(&here).unwrap_or_default();
    let _cancellation =
        Cancellation { broker: broker.clone(), id, shards: by_shard.keys().copied().collect() };
    let watch = |(shard, seen)| {
        let job = move |owner: Rc<Broker>| watch_for_sibling(owner, id, seen);
        Box::pin(siblings::ask(&broker.io, shard, job))
    };
    let remote = first_of(by_shard.into_iter().map(watch).collect());
    select(std::pin::pin!(change_here(broker, local)), std::pin::pin!(remote)).await;
}

fn watch_for_sibling(
    broker: Rc<Broker>,
    id: WatchId,
    seen: Vec<(PartitionId, Offset)>,
) -> impl Future<Output = ()> {
    let (cancel, cancelled) = promise();
    broker.watches.for_siblings.borrow_mut().insert(id, cancel);
    async move {
        select(std::pin::pin!(change_here(&broker, seen)), cancelled).await;
    }
}

async fn change_here(broker: &Broker, seen: Vec<(PartitionId, Offset)>) {
    let unchanged = |(partition, high_watermark)| {
        let replica = broker.partitions.replicas.get(partition)?;
        (replica.log().watermark() == high_watermark).then(|| replica.log().changed())
    };
    if let Some(changes) = seen.into_iter().map(unchanged).collect() {
        first_of(changes).await;
    }
}

async fn first_of<F: Future + Unpin>(futures: Vec<F>) {
    if futures.is_empty() {
        return std::future::pending().await;
    }
    select_all(futures).await;
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        let id = self.id;
        for &shard in &self.shards {
            siblings::tell(&self.broker.io, shard, move |_, owner: &Rc<Broker>| {
                let cancel = owner.watches.for_siblings.borrow_mut().remove(&id);
                cancel.expect("a watch starts before it is cancelled").keep(());
            });
        }
    }
}
