//! The store, as openraft's log.

use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use ottla_machine::Io;

use super::types::{RaftEntry, RaftEntryId, RaftVote, Types};
use crate::store::{Change, EntryId, Store, index_after};

pub(super) struct Log {
    io: Io,
    store: Store,
    purged: Option<EntryId>,
}

impl Log {
    pub(super) fn new(io: &Io, store: &Store) -> Log {
        Log { io: io.clone(), store: store.clone(), purged: store.contents().snapshot.last }
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Store;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.purged.map(Into::into),
            last_log_id: self.store.contents().last().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Store {
        self.store.clone()
    }

    /// A vote is a promise to the other members. Where there are none, it can wait for the term's
    /// first entry, which saves four syncs at every start.
    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        self.store.change(Change::Vote(vote.into()));
        if !self.store.contents().is_alone() {
            self.store.flush().await;
        }
        Ok(())
    }

    /// Goes to the disk with whatever is flushed next. If it is lost, the next leader's first
    /// entry commits as much again.
    async fn save_committed(&mut self, committed: Option<RaftEntryId>) -> io::Result<()> {
        self.store.change(Change::Committed(committed.map(Into::into)));
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<RaftEntryId>> {
        Ok(self.store.contents().committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, durable: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry>,
    {
        for entry in entries {
            self.store.change(Change::Append(entry.into()));
        }
        let flushed = self.store.flush();
        self.io.spawn(async move {
            flushed.await;
            durable.io_completed(Ok(()));
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<RaftEntryId>) -> io::Result<()> {
        self.store.change(Change::TruncateFrom { index: index_after(last.map(Into::into)) });
        self.store.flush().await;
        Ok(())
    }

    async fn purge(&mut self, last: RaftEntryId) -> io::Result<()> {
        self.purged = Some(last.into());
        self.store.forget_entries_through(last.into());
        Ok(())
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, indexes: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64>,
    {
        let first = match indexes.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        let contents = self.contents();
        let entries = contents.entries_from(first);
        Ok(entries.take_while(|entry| indexes.contains(&entry.id.index)).map(Into::into).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(Some(self.contents().vote.into()))
    }
}
