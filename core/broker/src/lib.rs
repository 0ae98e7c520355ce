//! The shard: connections and one handler per Kafka API.
//!
//! A node is one control shard and some data shards. The control shard starts the node, runs the
//! controller, and hands each new metadata image to the data shards. A data shard owns some
//! connections and some partitions; a request for a partition of another shard goes there as a
//! message.

#![forbid(unsafe_code)]

mod api;
mod broker;
mod cautions;
mod connection;
mod control;
mod intake;
mod listeners;
mod partitions;
mod routing;
mod siblings;
mod watch;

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
pub struct Shard(Executor);

impl Shard {
    /// A node needs [`ShardId::CONTROL`] and the shards from 1 to [`NodeConfig::shards`].
    pub fn new(id: ShardId, setup: Arc<Setup>, seed: [u8; 32], now: Now) -> Shard {
        let executor = Executor::new(id, seed, now);
        let io = executor.io();
        match id {
            ShardId::CONTROL => io.spawn(control::run(io.clone(), setup)),
            _ => io.spawn(broker::run(io.clone(), setup)),
        }
        Shard(executor)
    }

    /// See [`Executor::handle`].
    pub fn handle(&mut self, input: Input) {
        self.0.handle(input);
    }

    /// See [`Executor::drain`].
    pub fn drain(&mut self, now: Now, effects: &mut Vec<Effect>) {
        self.0.drain(now, effects);
    }

    /// See [`Executor::next_deadline`].
    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.next_deadline()
    }
}
