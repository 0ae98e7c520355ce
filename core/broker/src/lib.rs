//! The shard: connections and one handler per Kafka API.
//!
//! A node is one control shard and some data shards. The control shard starts the node, runs its
//! part in the quorum, and hands each new metadata image to the data shards. A data shard owns some
//! connections and some partitions; a request for a partition of another shard goes there as a
//! message.

#![forbid(unsafe_code)]

mod api;
mod broker;
mod connection;
mod control;
mod door;
mod intake;
mod listeners;
mod news;
mod partitions;
mod rebuild;
mod routing;
mod siblings;
mod start;
mod stop;
mod survey;
mod upkeep;
mod warnings;
mod watch;

use std::rc::{Rc, Weak};
use std::sync::Arc;

use ottla_config::NodeConfig;
use ottla_machine::{Effect, Executor, Input, Instant, Now, ShardId};

/// What a node is started with.
#[derive(Clone, Debug)]
pub struct Setup {
    pub config: NodeConfig,
    /// A blank node may found a cluster, even though it could be a wiped member of one.
    pub new_cluster: bool,
    /// Give up what is found damaged or missing, instead of keeping it offline.
    pub accept_loss: bool,
}

/// All that a driver sees of the core. [`ottla_machine`] states the contract.
pub struct Shard {
    executor: Executor,
    parts: Weak<survey::Parts>,
}

impl Shard {
    /// A node needs [`ShardId::CONTROL`] and the shards from 1 to [`NodeConfig::shards`].
    pub fn new(id: ShardId, setup: Arc<Setup>, seed: [u8; 32], now: Now) -> Shard {
        let executor = Executor::new(id, seed, now);
        let (io, parts) = (executor.io(), Rc::<survey::Parts>::default());
        match id {
            ShardId::CONTROL => io.spawn(control::run(io.clone(), setup, parts.clone())),
            _ => io.spawn(broker::run(io.clone(), setup, parts.clone())),
        }
        Shard { executor, parts: Rc::downgrade(&parts) }
    }

    /// A control shard that needs no others. It describes a stopped node's metadata log, makes that
    /// node the whole quorum if that `is_confirmed`, and exits.
    pub fn rebuilding_quorum(
        config: NodeConfig,
        is_confirmed: bool,
        seed: [u8; 32],
        now: Now,
    ) -> Shard {
        let executor = Executor::new(ShardId::CONTROL, seed, now);
        let io = executor.io().clone();
        executor.io().spawn(async move { io.exit(rebuild::run(&io, &config, is_confirmed).await) });
        Shard { executor, parts: Weak::new() }
    }

    /// See [`Executor::handle`].
    pub fn handle(&mut self, input: Input) {
        self.executor.handle(input);
    }

    /// See [`Executor::drain`].
    pub fn drain(&mut self, now: Now, effects: &mut Vec<Effect>) {
        self.executor.drain(now, effects);
    }

    /// See [`Executor::next_deadline`].
    pub fn next_deadline(&self) -> Option<Instant> {
        self.executor.next_deadline()
    }
}
