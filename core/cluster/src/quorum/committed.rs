//! The committed image, as openraft's state machine.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::StoredMembershipOf;
use ottla_machine::sync::Signal;

use super::types::{RaftEntryId, RaftSnapshot, RaftSnapshotMeta, Types};
use crate::Image;
use crate::store::{Snapshot, Store};

/// What the committed entries add up to. openraft hands over no others.
#[derive(Clone)]
pub(super) struct Committed(Rc<State>);

struct State {
    store: Store,
    replayed: RefCell<Snapshot>,
    changed: Signal,
}

pub(super) struct SnapshotBuilder {
    store: Store,
    snapshot: Snapshot,
}

impl Committed {
    pub(super) fn new(store: &Store) -> Committed {
        let replayed = RefCell::new(store.contents().snapshot.clone());
        Committed(Rc::new(State { store: store.clone(), replayed, changed: Signal::default() }))
    }

    pub(super) fn image(&self) -> Arc<Image> {
        self.0.replayed.borrow().image.clone()
    }

    pub(super) async fn changed_since(&self, version: u64) -> Arc<Image> {
        self.0.changed.until(|| Some(self.image()).filter(|image| image.version() > version)).await
    }
}

impl RaftStateMachine<Types> for Committed {
    type SnapshotData = Arc<Image>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<RaftEntryId>, StoredMembershipOf<Types>)> {
        let meta = RaftSnapshot::from(&*self.0.replayed.borrow()).meta;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let index = entry.log_id.index;
            self.0.replayed.borrow_mut().replay(&entry.into());
            self.0.changed.notify();
            if let Some(responder) = responder {
                responder.send(self.image().version() == index);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { store: self.0.store.clone(), snapshot: self.0.replayed.borrow().clone() }
    }

    async fn install_snapshot(
        &mut self,
        meta: &RaftSnapshotMeta,
        image: Arc<Image>,
    ) -> io::Result<()> {
        let snapshot = Snapshot::from(RaftSnapshot { meta: meta.clone(), snapshot: image });
        self.0.store.install_snapshot(snapshot.clone()).await;
        self.0.replayed.replace(snapshot);
        self.0.changed.notify();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        let snapshot = &self.0.store.contents().snapshot;
        Ok(snapshot.last.map(|_| snapshot.into()))
    }
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Arc<Image>;

    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        self.store.keep_snapshot(self.snapshot.clone()).await;
        Ok((&self.snapshot).into())
    }
}
