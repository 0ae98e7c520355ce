//! A shard's disk operations, run on threads that may block.

mod error;
mod file_system;
mod inspect;
mod open_files;
mod scratch;
mod sync;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use ottla_machine::{DiskOp, DiskTicket, Input, ShardId, WriteMode};

use super::Mail;
use super::handoff::{Mailbox, Queue};
pub(super) use file_system::FileSystem;
use scratch::Scratch;

const MAX_WORKERS_PER_QUEUE: usize = 8;
const WORKER_PATIENCE: Duration = Duration::from_secs(10);

/// Operations that one worker runs in turn, and whose results come back together.
type Job = Vec<(DiskTicket, DiskOp)>;

/// Each shard has workers of its own, so that no load on the others delays the metadata log.
pub(super) struct Disk {
    shard: ShardId,
    file_system: Arc<FileSystem>,
    mailbox: Arc<Mailbox<Mail>>,
    /// Writes and syncs. Acknowledgements wait for these, so they never queue behind cold reads.
    commits: Arc<Queue<Job>>,
    others: Arc<Queue<Job>>,
    /// These do not wait for the device, and each takes less time than waking a thread for it.
    cached_writes: Job,
}

impl Disk {
    pub(super) fn new(
        shard: ShardId,
        file_system: Arc<FileSystem>,
        mailbox: Arc<Mailbox<Mail>>,
    ) -> Disk {
        let queue = || Arc::new(Queue::new(MAX_WORKERS_PER_QUEUE, WORKER_PATIENCE));
        let (commits, others) = (queue(), queue());
        Disk { shard, file_system, mailbox, commits, others, cached_writes: Job::new() }
    }

    /// Starts an operation, but keeps a cached write for [`Disk::start_cached_writes`].
    pub(super) fn start(&mut self, ticket: DiskTicket, op: DiskOp) {
        match op {
            DiskOp::Write { mode: WriteMode::Cached, .. } => self.cached_writes.push((ticket, op)),
            DiskOp::Write { .. } | DiskOp::Sync { .. } => {
                self.submit(&self.commits, vec![(ticket, op)]);
            }
            _ => self.submit(&self.others, vec![(ticket, op)]),
        }
    }

    pub(super) fn start_cached_writes(&mut self) {
        if !self.cached_writes.is_empty() {
            let job = mem::take(&mut self.cached_writes);
            self.submit(&self.commits, job);
        }
    }

    fn submit(&self, queue: &Arc<Queue<Job>>, job: Job) {
        if queue.push(job) {
            let (queue, file_system, mailbox) =
                (queue.clone(), self.file_system.clone(), self.mailbox.clone());
            thread::Builder::new()
                .name(format!("disk-{}", self.shard.0))
                .spawn(move || work(&queue, &file_system, &mailbox))
                .expect("cannot start a disk thread; raise the limit on processes (ulimit -u)");
        }
    }
}

fn work(queue: &Queue<Job>, file_system: &FileSystem, mailbox: &Mailbox<Mail>) {
    let mut scratch = Scratch::default();
    let mut results = Vec::new();
    queue.work(|job| {
        for (ticket, op) in job {
            let result = file_system.run(op, &mut scratch);
            results.push(Mail::Input(Input::Disk { ticket, result }));
        }
        mailbox.post(results.drain(..));
    });
}
