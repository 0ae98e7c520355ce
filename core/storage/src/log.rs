//! One partition's log on one shard.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_config::TopicConfig;
use ottla_machine::sync::{Notified, Signal};
use ottla_machine::{DiskError, FilePath, Io, probe};
use ottla_wire::{BatchHeader, Offset, PartitionId};

use crate::checkpoint::{CheckpointState, Saved};
use crate::commit::CommitState;
use crate::compaction::CompactionState;
use crate::contents::Contents;
use crate::directory::{Condition, Directory, Offline};
use crate::folder::LogId;
use crate::read::Readers;
use crate::relocation::MoveState;
use crate::tail::{Tail, TailBatch};
use crate::write_behind::WriteState;
use crate::{Epochs, Ledger, LogSpec, cache, checkpoint, commit, write_behind};

/// An append-only sequence of batches. Each flow that works on logs keeps its own state here.
pub struct Log<L: Ledger> {
    io: Io,
    partition: PartitionId,
    home: RefCell<Rc<Home<L>>>,
    pub(crate) contents: RefCell<Contents<L>>,
    pub(crate) tail: RefCell<Tail>,
    pub(crate) commit: CommitState,
    pub(crate) write: WriteState,
    pub(crate) checkpoint: CheckpointState,
    pub(crate) readers: Readers,
    pub(crate) relocation: MoveState<L>,
    pub(crate) compaction: CompactionState,
    pub(crate) is_cutting: Cell<bool>,
    config: RefCell<Arc<TopicConfig>>,
    start: Cell<Offset>,
    watermark: Cell<Offset>,
    ceiling: Cell<Offset>,
    is_rotten: Cell<bool>,
    stage: Cell<Stage>,
    roll_jitter: Cell<u64>,
    /// Notified when the watermark or the start moves, or the log stops serving.
    visible_change: Signal,
    /// Notified of an append, too.
    any_change: Signal,
    /// Notified when a write or a sync ends, or the log stops serving.
    pub(crate) progress: Signal,
}

/// Where a log's files are.
pub(crate) struct Home<L: Ledger> {
    pub(crate) id: LogId,
    pub(crate) folder: FilePath,
    pub(crate) directory: Rc<Directory<L>>,
    /// Disk operations that name the folder. Its removal waits for them, because a new topic may
    /// take its name.
    operations: Cell<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Its folder is not durable yet, so the journal could not replay into it.
    Creating,
    Open,
    /// Recovery found less than was durable.
    Damaged,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("the partition has been deleted")]
    Deleted,
    #[error("the partition's disk is full; writes resume when there is room")]
    Full,
    #[error("the partition's storage is offline; the broker's log says why")]
    Offline,
    #[error("the partition is being brought into line with its leader")]
    Cutting,
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the stored batch is damaged")]
    Damaged,
}

/// Counts as one of a log's operations for as long as it lives.
pub(crate) struct InUse<L: Ledger>(pub(crate) Rc<Log<L>>, Rc<Home<L>>);

impl<L: Ledger> Home<L> {
    pub(crate) fn new(id: LogId, folder: FilePath, directory: &Rc<Directory<L>>) -> Rc<Home<L>> {
        Rc::new(Home { id, folder, directory: directory.clone(), operations: Cell::new(0) })
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.operations.get() > 0
    }
}

impl<L: Ledger> Log<L> {
    pub(crate) fn new(
        directory: &Rc<Directory<L>>,
        spec: &LogSpec,
        saved: Saved<L>,
        stage: Stage,
    ) -> Rc<Log<L>> {
        let end = saved.contents.end();
        let folder = directory.path.join(spec.folder_name()).into();
        let log = Rc::new(Log {
            io: directory.io.clone(),
            partition: spec.partition,
            home: RefCell::new(Home::new(saved.id, folder, directory)),
            tail: RefCell::new(Tail::new(end)),
            commit: CommitState::new(end),
            write: WriteState::new(end),
            checkpoint: CheckpointState::new(&saved),
            contents: RefCell::new(saved.contents),
            readers: Readers::default(),
            relocation: MoveState::default(),
            compaction: CompactionState::default(),
            config: RefCell::new(spec.config.clone()),
            is_cutting: Cell::new(false),
            start: Cell::new(spec.start),
            watermark: Cell::new(saved.watermark.max(spec.start).min(end)),
            ceiling: Cell::new(Offset(0)),
            is_rotten: Cell::new(false),
            stage: Cell::new(stage),
            roll_jitter: Cell::new(directory.io.random()),
            visible_change: Signal::default(),
            any_change: Signal::default(),
            progress: Signal::default(),
        });
        directory.add(&log);
        log
    }

    pub fn partition(&self) -> PartitionId {
        self.partition
    }

    pub fn config(&self) -> Ref<'_, TopicConfig> {
        Ref::map(self.config.borrow(), |config| &**config)
    }

    pub fn set_config(self: &Rc<Self>, config: Arc<TopicConfig>) {
        if *self.config.replace(config) != *self.config() {
            commit::handle_new_config(self);
        }
    }

    /// The first offset that may be read.
    pub fn start(&self) -> Offset {
        self.start.get()
    }

    /// The offset that the next record will get.
    pub fn end(&self) -> Offset {
        self.tail.borrow().end()
    }

    /// Records below this are synced, or only written if their topic asks for no more.
    pub fn committed(&self) -> Offset {
        self.tail.borrow().committed()
    }

    /// Rises to what is committed, but not above the ceiling. Only a cut lowers it.
    pub fn watermark(&self) -> Offset {
        self.watermark.get()
    }

    /// Says how far the watermark may rise from now on.
    pub fn set_ceiling(&self, ceiling: Offset) {
        self.ceiling.set(ceiling);
        self.raise_watermark();
    }

    /// Whether it has lost records, or its directory has failed.
    pub fn is_broken(&self) -> bool {
        self.is_rotten.get() || self.check_readable() == Err(LogError::Offline)
    }

    /// Whether its directory has committed nothing of what waits for this long.
    pub fn is_stalled(&self, patience: Duration) -> bool {
        self.directory().is_stalled(patience)
    }

    pub fn epochs(&self) -> Ref<'_, Epochs> {
        Ref::map(self.contents.borrow(), |contents| &contents.epochs)
    }

    /// Changes that do not follow from a batch may be undone by a restart.
    pub fn ledger(&self) -> RefMut<'_, L> {
        RefMut::map(self.contents.borrow_mut(), |contents| &mut contents.ledger)
    }

    pub fn size_bytes(&self) -> u64 {
        self.contents.borrow().segments_from(self.start()).map(|segment| segment.len).sum()
    }

    /// Ends when the watermark or the start moves, or the log stops serving.
    pub fn changed(&self) -> Notified {
        self.visible_change.notified()
    }

    /// Ends at an append, too.
    pub fn changed_or_grew(&self) -> Notified {
        self.any_change.notified()
    }

    /// Ends when the committed offset may have moved, or the log's condition has changed.
    pub fn progressed(&self) -> Notified {
        self.progress.notified()
    }

    /// Wakes all who wait on the log, for an owner whose own state they also watch.
    pub fn notify(&self) {
        self.visible_change.notify();
        self.any_change.notify();
        self.progress.notify();
    }

    pub fn check_readable(&self) -> Result<(), LogError> {
        match (self.stage.get(), self.directory().condition()) {
            (Stage::Deleted, _) => Err(LogError::Deleted),
            (Stage::Damaged, _) | (_, Condition::Offline) => Err(LogError::Offline),
            _ => Ok(()),
        }
    }

    pub fn check_writable(&self) -> Result<(), LogError> {
        self.check_readable()?;
        match (self.stage.get(), self.directory().condition()) {
            _ if self.is_cutting.get() => Err(LogError::Cutting),
            (Stage::Open, Condition::Online) => Ok(()),
            _ => Err(LogError::Full),
        }
    }

    /// Takes a batch whose base offset is the log's end, and sets it on its way to the disk.
    pub fn append(self: &Rc<Self>, header: &BatchHeader, bytes: Bytes) {
        assert_eq!(self.check_writable(), Ok(()), "the caller checks before it appends");
        assert_eq!(header.len, bytes.len(), "the header describes the batch");
        let now = self.io().wall_clock();
        let config = self.config();
        let mut contents = self.contents.borrow_mut();
        if contents.active().should_roll(header, &config, self.roll_jitter.get(), now) {
            probe!("segment rolled");
            contents.roll(header.base_offset);
            self.roll_jitter.set(self.io().random());
        }
        let (segment, position) = (contents.active().base, contents.active().len);
        contents.append(header, config.index_interval_bytes, now, self.watermark());
        drop(contents);

        let (base, end) = (header.base_offset, header.next_offset());
        let needs_sync = self.commit.is_due(end, config.flush_messages);
        let batch = TailBatch { base, end, segment, position, needs_sync, bytes };
        let weight = self.tail.borrow_mut().push(batch);
        commit::handle_append(self, needs_sync);
        write_behind::handle_append(self, weight, needs_sync);
        checkpoint::handle_append(self, weight);
        self.directory().waiting_since.update(|since| since.or(Some(self.io().now())));
        self.any_change.notify();
    }

    /// Where retention would have the log start, if that is later than it does.
    pub fn expired_below(&self, limit: Offset) -> Option<Offset> {
        self.check_readable().ok()?;
        let now = self.io().wall_clock();
        let start = self.contents.borrow().retained_start(self.start(), limit, &self.config(), now);
        (start > self.start()).then_some(start)
    }

    /// Gives up the records below this offset. The caller has stored that decision durably, and
    /// gives the same start to recovery.
    pub fn advance_start(self: &Rc<Self>, start: Offset) {
        if start <= self.start() || self.is_cutting.get() {
            return;
        }
        self.start.set(start);
        self.watermark.update(|watermark| watermark.max(start));
        self.notify();
        if self.is_open() {
            assert!(start <= self.committed(), "only committed records are deleted");
            if start == self.end() {
                probe!("log emptied");
                self.contents.borrow_mut().roll(start);
            }
            checkpoint::handle_new_start(self);
        }
    }

    pub(crate) fn io(&self) -> &Io {
        &self.io
    }

    pub(crate) fn home(&self) -> Rc<Home<L>> {
        self.home.borrow().clone()
    }

    pub(crate) fn set_home(&self, home: Rc<Home<L>>) {
        self.home.replace(home);
    }

    pub(crate) fn id(&self) -> LogId {
        self.home.borrow().id
    }

    pub(crate) fn folder(&self) -> FilePath {
        self.home.borrow().folder.clone()
    }

    pub(crate) fn directory(&self) -> Rc<Directory<L>> {
        self.home.borrow().directory.clone()
    }

    pub(crate) fn stage(&self) -> Stage {
        self.stage.get()
    }

    pub(crate) fn set_stage(&self, stage: Stage) {
        self.stage.set(stage);
        self.notify();
    }

    pub(crate) fn is_open(&self) -> bool {
        self.stage.get() == Stage::Open
    }

    /// A read has met damage.
    pub(crate) fn handle_rot(&self) {
        if !self.is_rotten.replace(true) {
            self.directory().broke.notify();
            self.notify();
        }
    }

    /// Takes the result of a cut. All of the log is written, and nothing is in flight.
    pub(crate) fn replace_contents(&self, contents: Contents<L>, keeps_start: bool) {
        let (first_base, end) = (contents.segments[0].base, contents.end());
        self.contents.replace(contents);
        self.tail.replace(Tail::new(end));
        self.commit.handle_cut(end, first_base);
        self.write.handle_cut(end);
        self.readers.forget_bookmarks();
        if !keeps_start {
            self.start.update(|start| start.clamp(first_base, end));
        }
        self.watermark.update(|watermark| watermark.clamp(self.start(), end));
        self.ceiling.set(Offset(0));
    }

    fn raise_watermark(&self) {
        let reached = self.committed().min(self.ceiling.get());
        if reached > self.watermark.get() {
            self.watermark.set(reached);
            checkpoint::handle_change(self);
            if reached == self.ceiling.get() {
                commit::handle_ceiling_reached(self);
            }
            self.visible_change.notify();
            self.any_change.notify();
        }
    }

    /// Moves one of the tail's positions, and tells whoever waits on what follows from it.
    pub(crate) fn advance(self: &Rc<Self>, change: impl FnOnce(&mut Tail)) {
        let mut tail = self.tail.borrow_mut();
        let (committed, settled) = (tail.committed(), tail.settled());
        change(&mut tail);
        let (newly_committed, newly_settled) =
            (tail.committed() > committed, tail.settled() > settled);
        drop(tail);
        if newly_committed {
            self.directory().waiting_since.set(None);
            self.raise_watermark();
        }
        if newly_settled {
            cache::handle_settled(self, settled);
        }
        self.progress.notify();
    }

    /// `None` once the log is deleted, when its folder's name may be another's.
    pub(crate) fn hold(self: &Rc<Self>) -> Option<InUse<L>> {
        (self.stage.get() != Stage::Deleted).then(|| {
            let home = self.home();
            home.operations.update(|count| count + 1);
            InUse(self.clone(), home)
        })
    }

    pub(crate) async fn wait_unused(&self) {
        self.progress.wait_while(|| self.home().is_in_use()).await;
    }

    /// Changes the log's files, for as long as it takes on a full disk. `None` if the log is
    /// deleted or its directory fails.
    pub(crate) async fn change_files<T>(
        self: &Rc<Self>,
        change: impl AsyncFn() -> Result<T, DiskError>,
    ) -> Option<T> {
        let held = async || match self.hold() {
            Some(_in_use) => change().await.map(Some),
            None => Ok(None),
        };
        self.directory().persist(held).await.unwrap_or_else(|Offline| None)
    }
}

impl<L: Ledger> Drop for InUse<L> {
    fn drop(&mut self) {
        self.1.operations.update(|count| count - 1);
        self.0.progress.notify();
    }
}
