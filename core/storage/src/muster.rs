//! Whether a round of the journal waits for the writers that the last one answered.
//!
//! Writers that each wait for their reply fall into two crowds, of which one is in a round while the
//! other waits for the next. Waiting for the first to return halves the syncs, and spares each
//! writer the other crowd's round. Writers that keep their own pace do not return, so a wait that
//! does not pay is not tried again for a while.

use std::cell::Cell;
use std::time::Duration;

use ottla_machine::sync::Signal;
use ottla_machine::{Io, probe};

/// Fewer appends than this are not worth waiting for.
const MIN_CROWD: usize = 4;

/// The shortest time that a driver's timer can tell.
const PATIENCE: Duration = Duration::from_millis(1);

const MAX_REST_ROUNDS: u32 = 1024;

#[derive(Default)]
pub(crate) struct Muster {
    /// Appends that want a sync, since the last round was gathered.
    present: Cell<usize>,
    expected: Cell<usize>,
    is_complete: Signal,
    rest_rounds: Cell<u32>,
    /// How long the next rest is. It falls with a wait that pays, and grows with one that does not.
    penalty_rounds: Cell<u32>,
}

impl Muster {
    pub(crate) fn handle_append(&self) {
        self.present.update(|present| present + 1);
        if self.present.get() == self.expected.get() {
            self.is_complete.notify();
        }
    }

    /// A round is gathered. Gives how many appends it has.
    pub(crate) fn dismiss(&self) -> usize {
        self.present.take()
    }

    /// After a round that answered so many, and took so long.
    pub(crate) async fn wait(&self, io: &Io, answered: usize, took: Duration) {
        if answered + self.present.get() < MIN_CROWD {
            return;
        }
        if let Some(rest) = self.rest_rounds.get().checked_sub(1) {
            return self.rest_rounds.set(rest);
        }
        probe!("round waits for writers to return");
        let (began, expected) = (io.now(), self.present.get() + answered - answered / 8);
        self.expected.set(expected);
        let returned = self.is_complete.wait_while(|| self.present.get() < expected);
        let has_paid =
            io.before(began + PATIENCE, returned).await.is_some() && io.now() - began <= 4 * took;
        if has_paid {
            self.penalty_rounds.update(|rounds| rounds / 2);
        } else {
            self.rest_rounds.set(self.penalty_rounds.get());
            self.penalty_rounds.update(|rounds| (4 * rounds + 1).min(MAX_REST_ROUNDS));
        }
    }
}
