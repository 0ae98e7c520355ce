//! Which nodes this one hears from.
//!
//! Every node sends its heartbeats to every voter. So a new controller knows at once who is gone,
//! and does not spend a second timeout on its predecessor.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use ottla_machine::sync::{Notified, Signal};
use ottla_machine::{Instant, Io};
use ottla_wire::{BrokerId, RunId};
use serde::{Deserialize, Serialize};

use crate::peers::Identity;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) from: Identity,
    pub(crate) may_vote: bool,
    /// The version of the image that its shards serve.
    pub(crate) published: u64,
    /// It is about to stop, or its disk is full or stalled.
    pub(crate) wants_relief: bool,
    pub(crate) is_blank: bool,
}

pub(crate) struct Sessions {
    io: Io,
    own: RunId,
    timeout: Duration,
    by_node: RefCell<BTreeMap<BrokerId, Session>>,
    changed: Signal,
}

struct Session {
    latest: Heartbeat,
    heard_at: Instant,
    is_gone: bool,
}

/// What is known of one run of a node.
pub(crate) enum Sighting {
    Present(Heartbeat),
    Silent,
    /// Its port refuses connections, or another run has taken its place.
    Gone,
}

impl Sessions {
    pub(crate) fn new(io: &Io, own: RunId, timeout: Duration) -> Sessions {
        Sessions {
            io: io.clone(),
            own,
            timeout,
            by_node: RefCell::default(),
            changed: Signal::default(),
        }
    }

    /// Fails with the other run, if one of the same node is present and this one has no priority.
    pub(crate) fn handle_heartbeat(
        &self,
        heartbeat: Heartbeat,
        has_priority: bool,
    ) -> Result<(), Identity> {
        let node = heartbeat.from.id.node;
        let present = self.present(node);
        match present {
            Some(other) if other.from.run != heartbeat.from.run && !has_priority => {
                return Err(other.from);
            }
            Some(same) if same == heartbeat => {}
            _ => self.changed.notify(),
        }
        let session = Session { latest: heartbeat, heard_at: self.io.now(), is_gone: false };
        self.by_node.borrow_mut().insert(node, session);
        Ok(())
    }

    pub(crate) fn handle_gone(&self, gone: &Identity) {
        let mut sessions = self.by_node.borrow_mut();
        let session = sessions.get_mut(&gone.id.node).filter(|it| it.latest.from.run == gone.run);
        session.into_iter().for_each(|session| session.is_gone = true);
        self.changed.notify();
    }

    pub(crate) fn sighting(&self, node: BrokerId, run: RunId) -> Sighting {
        match self.by_node.borrow().get(&node) {
            Some(session) if session.is_gone || session.latest.from.run != run => Sighting::Gone,
            _ => self.present(node).map_or(Sighting::Silent, Sighting::Present),
        }
    }

    /// The latest heartbeat of a node that is not silent or gone.
    pub(crate) fn present(&self, node: BrokerId) -> Option<Heartbeat> {
        let sessions = self.by_node.borrow();
        sessions.get(&node).filter(|it| self.is_present(it)).map(|it| it.latest.clone())
    }

    pub(crate) fn all_present(&self) -> Vec<Heartbeat> {
        let sessions = self.by_node.borrow();
        sessions.values().filter(|it| self.is_present(it)).map(|it| it.latest.clone()).collect()
    }

    /// Where the node last said that it is, which may be news to the metadata.
    pub(crate) fn address(&self, node: BrokerId) -> Option<String> {
        self.present(node).map(|heartbeat| heartbeat.from.address)
    }

    /// Ends when a node comes, goes or says something new. Falling silent is no event.
    pub(crate) fn changed(&self) -> Notified {
        self.changed.notified()
    }

    /// This node needs no word that it is there, and while it is alone sends itself none.
    fn is_present(&self, session: &Session) -> bool {
        session.latest.from.run == self.own
            || (!session.is_gone && self.io.now() - session.heard_at < self.timeout)
    }
}
