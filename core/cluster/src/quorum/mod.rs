//! Raft over the metadata log. Nothing outside this module knows of openraft.

mod committed;
mod log;
mod network;
mod runtime;
mod types;

use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{Fatal, RaftError};
use openraft::{Config, Raft, RaftMetrics, SnapshotPolicy, StepDownPolicy};
use ottla_machine::{Flow, Io};
use ottla_wire::{ApiError, ErrorCode};

use self::committed::Committed;
use self::log::Log;
use self::network::NoPeers;
use self::types::{Batch, Types};
use crate::store::Store;
use crate::{Image, OpenError, OpenOptions, Record};

pub(crate) struct Quorum {
    io: Io,
    raft: Raft<Types, Committed>,
    store: Store,
    committed: Committed,
    _snapshots: Flow,
}

impl Quorum {
    /// Ends once this voter leads, and its image holds all that was ever committed.
    pub(crate) async fn open(io: &Io, options: &OpenOptions) -> Result<Quorum, OpenError> {
        let store = Store::open(io, options).await?;
        let (voter, committed) = (store.contents().owner, Committed::new(&store));
        let raft = Raft::new(voter, config(), NoPeers, Log::new(io, &store), committed.clone());
        let raft = raft.await.map_err(|error| OpenError::Quorum(error.to_string()))?;

        let is_settled =
            |metrics: &RaftMetrics<Types>| metrics.running_state.is_err() || leads(metrics);
        let metrics = raft.metrics().wait_until(is_settled).await;
        let metrics = metrics.map_err(|error| OpenError::Quorum(error.to_string()))?;
        metrics.running_state.map_err(|error| OpenError::Quorum(error.to_string()))?;

        let _snapshots = io.spawn_owned(take_snapshots(raft.clone(), store.clone()));
        Ok(Quorum { io: io.clone(), raft, store, committed, _snapshots })
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.committed.image()
    }

    pub(crate) async fn changed_since(&self, version: u64) -> Arc<Image> {
        self.committed.changed_since(version).await
    }

    /// The allocated room that this voter's log would have left after so many more bytes.
    pub(crate) async fn room_after(&self, bytes: u64) -> Option<u64> {
        self.store.room_after(bytes).await
    }

    /// Ends once the records are in the image. After an error they may commit yet.
    pub(crate) async fn commit(&self, records: Vec<Record>) -> Result<(), ApiError> {
        let Err(error) = self.raft.client_write(Batch(records.into())).await else { return Ok(()) };
        if let RaftError::Fatal(fatal) = error
            && fatal != Fatal::Stopped
        {
            self.io.exit(Err(format!("the metadata quorum failed: {fatal}")));
        }
        let message = "The controller stopped, and the change may or may not have been made.";
        Err(ApiError::new(ErrorCode::RequestTimedOut, message))
    }

    pub(crate) async fn stop(&self) {
        self.raft.shutdown().await.expect("no flow of openraft's is dropped while the shard runs");
    }
}

fn config() -> Arc<Config> {
    let config = Config {
        // A lone voter elects itself at once, and has nobody to send heartbeats to.
        enable_tick: false,
        enable_pre_vote: Some(true),
        // The other policy sleeps in a loop until the clock says so, which would spin on the pause
        // that `FlowRuntime::sleep_until` skips.
        removed_leader_step_down: StepDownPolicy::Never,
        // openraft counts entries, and the store counts bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    Arc::new(config.validate().expect("these constants are valid"))
}

/// A new leader knows what is committed only once an entry of its own term is.
fn leads(metrics: &RaftMetrics<Types>) -> bool {
    metrics.state.is_leader()
        && metrics.last_applied.is_some_and(|last| last.leader_id.term == metrics.current_term)
}

async fn take_snapshots(raft: Raft<Types, Committed>, store: Store) {
    loop {
        store.snapshot_due().await;
        if raft.trigger().snapshot().await.is_err() {
            return;
        }
    }
}
