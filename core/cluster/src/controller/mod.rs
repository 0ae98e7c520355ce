//! Turns operations into committed records.

mod brokers;
mod log_start;
mod operation;
mod placement;
mod producer_ids;
mod room;
mod settings;
mod topics;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use ottla_machine::sync::{Promise, Signal, promise};
use ottla_machine::{Io, probe};
use ottla_wire::ApiError;

pub use self::brokers::{RegisterBroker, ReplaceEndpoints};
pub use self::log_start::AdvanceLogStart;
pub use self::operation::{Decision, Operation};
pub use self::producer_ids::AllocateProducerIds;
pub use self::settings::{AlterSettings, Resource};
pub use self::topics::{
    CreatePartitions, CreateTopics, CreatedTopic, DeleteTopics, Layout, MAX_NEW_PARTITIONS,
    MorePartitions, NewTopic,
};
use crate::quorum::Quorum;
use crate::{Image, OpenError, OpenOptions, Record};

/// A batch takes no more operations once its records are this large.
const BATCH_BYTES: u64 = 256 << 10;

/// The one way to change the cluster's metadata. It lives on the control shard.
#[derive(Clone)]
pub struct Controller(Rc<State>);

struct State {
    io: Io,
    quorum: Quorum,
    /// Bounded by the requests in flight, each of which waits for its operation.
    queue: RefCell<VecDeque<Queued>>,
    submitted: Signal,
}

/// An operation of any type. It gives its records, and the way to answer when their fate is known.
type Queued = Box<dyn FnOnce(&Image, &Io) -> (Vec<Record>, Answer)>;
type Answer = Box<dyn FnOnce(Result<(), ApiError>)>;

impl Controller {
    /// Ends once [`Controller::image`] holds all that was ever committed.
    pub async fn open(io: &Io, options: OpenOptions) -> Result<Controller, OpenError> {
        let state = Rc::new(State {
            io: io.clone(),
            quorum: Quorum::open(io, &options).await?,
            queue: RefCell::default(),
            submitted: Signal::default(),
        });
        io.spawn(state.clone().run());
        Ok(Controller(state))
    }

    /// What is committed.
    pub fn image(&self) -> Arc<Image> {
        self.0.quorum.image()
    }

    /// Waits for an image that is newer than this version.
    pub async fn changed_since(&self, version: u64) -> Arc<Image> {
        self.0.quorum.changed_since(version).await
    }

    /// Ends once the operation's records are committed, and in [`Controller::image`]. The operation
    /// goes on if this is dropped.
    pub async fn submit<O: Operation>(&self, operation: O) -> Result<O::Reply, ApiError> {
        let (promise, reply) = promise();
        self.0.queue.borrow_mut().push_back(erase(operation, promise));
        self.0.submitted.notify();
        reply.await
    }

    /// Commits nothing more. Whatever was acknowledged is durable already.
    pub async fn stop(&self) {
        self.0.quorum.stop().await;
    }
}

impl State {
    /// One batch commits at a time, and the operations that arrive meanwhile make up the next.
    async fn run(self: Rc<State>) {
        loop {
            self.submitted.wait_while(|| self.queue.borrow().is_empty()).await;
            let (records, answers) = self.decide_batch().await;
            let fate = if records.is_empty() { Ok(()) } else { self.quorum.commit(records).await };
            answers.into_iter().for_each(|answer| answer(fate.clone()));
        }
    }

    async fn decide_batch(&self) -> (Vec<Record>, Vec<Answer>) {
        // Each operation must see those before it, and nobody else may until they commit.
        let mut draft = Image::clone(&self.quorum.image());
        let (mut batch, mut batch_bytes, mut answers) = (Vec::new(), 0, Vec::new());
        while batch_bytes < BATCH_BYTES
            && let Some(operation) = self.next_operation()
        {
            let (records, answer) = operation(&draft, &self.io);
            if !records.is_empty() {
                let bytes = batch_bytes + room::bytes_of(&records);
                if let Err(full) = room::check(&records, self.quorum.room_after(bytes).await) {
                    probe!("operation refused on a full disk");
                    answer(Err(full));
                    continue;
                }
                records.iter().for_each(|record| draft.replay(record));
                batch.extend(records);
                batch_bytes = bytes;
            }
            answers.push(answer);
        }
        (batch, answers)
    }

    fn next_operation(&self) -> Option<Queued> {
        self.queue.borrow_mut().pop_front()
    }
}

fn erase<O: Operation>(operation: O, promise: Promise<Result<O::Reply, ApiError>>) -> Queued {
    Box::new(|image, io| {
        let (records, reply) = match operation.decide(image, io) {
            Ok(Decision { records, reply }) => (records, Ok(reply)),
            Err(error) => (Vec::new(), Err(error)),
        };
        (records, Box::new(|fate| promise.keep(fate.and(reply))))
    })
}
