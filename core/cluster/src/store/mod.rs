//! A voter's vote, log and snapshot: all in memory, and durable when flushed.

mod contents;
mod files;
mod layout;
mod rebuild;

use std::cell::{Cell, Ref, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use ottla_config::NodeConfig;
use ottla_machine::sync::{Promised, Signal, promise};
use ottla_machine::{DiskError, DiskErrorKind, Instant, Io, probe};
use ottla_wire::{ClusterId, DirectoryId};
use tokio::sync::Mutex;

pub(crate) use self::contents::*;
use self::files::{Directory, Files};
use self::layout::Opening;
pub use self::rebuild::{Survivor, rebuild_quorum};
use crate::{OpenError, OpenOptions};

/// On a full disk, a snapshot is tried this often, since it may give room back.
const FULL_DISK_SNAPSHOT_BYTES: u64 = files::ROOM_BYTES / 16;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(500);

/// Any disk error but a lack of room ends the node, so nothing here returns one.
#[derive(Clone)]
pub(crate) struct Store(Rc<State>);

struct State {
    io: Io,
    contents: RefCell<Contents>,
    /// What `contents` holds and the files do not.
    unwritten: RefCell<Vec<Change>>,
    files: Mutex<Files>,
    snapshot_bytes: u64,
    /// How much more may be appended before a snapshot is due.
    bytes_to_snapshot: Cell<u64>,
    appended: Signal,
    /// When the job that has the files began.
    busy_since: Cell<Option<Instant>>,
    job_began: Signal,
}

impl Store {
    /// Recovers the store or makes a new one. All that it then holds is durable.
    pub(crate) async fn open(io: &Io, options: &OpenOptions) -> Result<Store, OpenError> {
        let mut has_warned = false;
        loop {
            match Store::try_open(io, options).await {
                Err(OpenError::Disk(error)) if error.kind == DiskErrorKind::Full => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("{error}; start-up goes on as soon as there is room");
                    }
                    io.sleep(FULL_DISK_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_open(io: &Io, options: &OpenOptions) -> Result<Store, OpenError> {
        let (path, node) = (&options.directory, options.node.node_id);
        let has_nowhere_to_go = !options.founds_alone && options.node.cluster.seeds.is_empty();
        let blank =
            || Contents::blank(VoterId { node, disk: DirectoryId::from_random(io.random()) });
        let (files, contents) = match Directory::read(io, path).await? {
            Some((_, Contents { owner, founding: Some(_), .. })) if owner.node != node => {
                let directory = path.clone();
                return Err(OpenError::OtherNode { directory, owner: owner.node, this: node });
            }
            Some((_, Contents { founding: Some(Founding { cluster: found, .. }), .. }))
                if let Some(data) = options.cluster.filter(|data| *data != found) =>
            {
                return Err(OpenError::OtherCluster { directory: path.clone(), found, data });
            }
            None | Some((_, Contents { founding: None, .. })) if has_nowhere_to_go => {
                return Err(OpenError::Blank);
            }
            // It was turned away under another id, and has promised nothing.
            Some((directory, contents)) if contents.owner.node != node => {
                directory.resume(blank()).await?
            }
            Some((directory, contents)) => directory.resume(contents).await?,
            None => {
                let mut contents = blank();
                if options.founds_alone {
                    contents.apply(found_alone(io, &options.node, contents.owner));
                }
                (Files::found(io, path, &contents).await?, contents)
            }
        };
        let snapshot_bytes = options.node.metadata_snapshot_bytes.max(1);
        let store = Store(Rc::new(State {
            io: io.clone(),
            contents: RefCell::new(contents),
            unwritten: RefCell::default(),
            files: Mutex::new(files),
            snapshot_bytes,
            bytes_to_snapshot: Cell::new(snapshot_bytes),
            appended: Signal::default(),
            busy_since: Cell::new(None),
            job_began: Signal::default(),
        }));
        // An earlier start was left waiting for other nodes.
        if options.founds_alone && store.contents().founding.is_none() {
            let owner = store.contents().owner;
            store.change(found_alone(io, &options.node, owner));
            store.flush().await;
        }
        Ok(store)
    }

    pub(crate) fn contents(&self) -> Ref<'_, Contents> {
        self.0.contents.borrow()
    }

    /// Takes effect in memory at once, and on the disk with the next flush.
    pub(crate) fn change(&self, change: Change) {
        self.0.unwritten.borrow_mut().push(change.clone());
        self.0.contents.borrow_mut().apply(change);
    }

    /// Ends once every change so far is durable.
    pub(crate) fn flush(&self) -> Promised<()> {
        self.in_turn(async |state, files| {
            let changes = state.unwritten.borrow().clone();
            if !changes.is_empty() {
                let bytes = files.append(&changes).await?;
                state.unwritten.borrow_mut().drain(..changes.len());
                state.bytes_to_snapshot.update(|left| left.saturating_sub(bytes));
                state.appended.notify();
            }
            Ok(())
        })
    }

    /// The room that would be left after so many more bytes, or `None` if they do not fit. Renews
    /// it first, if the disk allows.
    pub(crate) fn room_after(&self, bytes: u64) -> Promised<Option<u64>> {
        self.in_turn(async move |state, files| {
            if !files.renew_room(bytes).await? {
                probe!("metadata room not renewed");
                state.bytes_to_snapshot.update(|left| left.min(FULL_DISK_SNAPSHOT_BYTES));
            }
            Ok(files.room().checked_sub(bytes))
        })
    }

    /// Whether one job has had the files for this long.
    pub(crate) fn is_stalled(&self, limit: Duration) -> bool {
        self.0.busy_since.get().is_some_and(|since| self.0.io.now() >= since + limit)
    }

    pub(crate) async fn stalls(&self, limit: Duration) {
        while !self.is_stalled(limit) {
            let since = self.0.job_began.until(|| self.0.busy_since.get()).await;
            self.0.io.sleep_until(since + limit).await;
        }
    }

    /// Waits until the log has grown enough to be worth replacing with a snapshot.
    pub(crate) async fn snapshot_due(&self) {
        self.0.appended.wait_while(|| self.0.bytes_to_snapshot.get() > 0).await;
        self.0.bytes_to_snapshot.set(self.0.snapshot_bytes);
    }

    /// Keeps a snapshot of this voter's own log. If there is no room to write it, nothing is lost:
    /// the current generation still holds every entry.
    pub(crate) fn keep_snapshot(&self, snapshot: Snapshot) -> Promised<()> {
        self.adopt(snapshot);
        self.in_turn(async |state, files| {
            let (opening, covered) = state.opening();
            if files.can_afford(&opening).await? {
                probe!("metadata snapshot written");
                state.begin_generation(files, opening, covered).await
            } else {
                probe!("metadata snapshot put off for lack of room");
                Ok(())
            }
        })
    }

    /// Durably takes a leader's snapshot, in place of entries that this voter may never have had.
    pub(crate) fn install_snapshot(&self, snapshot: Snapshot) -> Promised<()> {
        self.adopt(snapshot);
        self.in_turn(async |state, files| {
            let (opening, covered) = state.opening();
            state.begin_generation(files, opening, covered).await
        })
    }

    /// Frees the memory of entries that the snapshot covers. The files drop them by themselves.
    pub(crate) fn forget_entries_through(&self, last: EntryId) {
        self.0.contents.borrow_mut().forget_entries_through(Some(last));
    }

    fn adopt(&self, snapshot: Snapshot) {
        let mut contents = self.0.contents.borrow_mut();
        if snapshot.last > contents.snapshot.last {
            contents.snapshot = snapshot;
        }
    }

    /// Runs a job on the files after all earlier ones. It has a flow of its own, so that it is
    /// never dropped half done.
    fn in_turn<T: 'static>(
        &self,
        job: impl AsyncFn(&State, &mut Files) -> Result<T, DiskError> + 'static,
    ) -> Promised<T> {
        let (state, (promise, result)) = (self.0.clone(), promise());
        self.0.io.spawn(async move {
            let mut files = state.files.lock().await;
            state.busy_since.set(Some(state.io.now()));
            state.job_began.notify();
            loop {
                match job(&state, &mut files).await {
                    Ok(value) => {
                        state.busy_since.set(None);
                        return promise.keep(value);
                    }
                    Err(error) if error.kind == DiskErrorKind::Full => {
                        probe!("metadata write waits for room");
                        tracing::warn!(%error, "the metadata log waits for room on its disk");
                        state.io.sleep(FULL_DISK_PAUSE).await;
                    }
                    Err(error) => {
                        probe!("metadata disk failed");
                        state.io.exit(Err(format!(
                            "the metadata log cannot be written: {error}; \
                             check the disk, then start the node again"
                        )));
                        // The lock stays held: a second sync could succeed and have written nothing.
                        return pending().await;
                    }
                }
            }
        });
        result
    }
}

fn found_alone(io: &Io, node: &NodeConfig, owner: VoterId) -> Change {
    let cluster = ClusterId::from_random(io.random());
    tracing::info!(%cluster, "founded a new cluster");
    let seating = Seating { address: node.quorum_address(), may_vote: true, seat: Seat::Automatic };
    Change::Found(Founding { cluster, lineage: 0, voters: [(owner, seating)].into() })
}

impl State {
    /// The start of a new generation, and how many of the unwritten changes it holds.
    fn opening(&self) -> (Opening, usize) {
        let opening = Opening::new(self.io.random(), &self.contents.borrow().trimmed());
        (opening, self.unwritten.borrow().len())
    }

    async fn begin_generation(
        &self,
        files: &mut Files,
        opening: Opening,
        covered: usize,
    ) -> Result<(), DiskError> {
        let checkpoint_bytes = opening.checkpoint_bytes();
        files.begin_generation(opening).await?;
        self.unwritten.borrow_mut().drain(..covered);
        // Waiting for as much log as the snapshot is long keeps the total work linear.
        self.bytes_to_snapshot.set(self.snapshot_bytes.max(checkpoint_bytes));
        Ok(())
    }
}
