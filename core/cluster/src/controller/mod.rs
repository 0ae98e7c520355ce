//! Turns operations into committed records. It acts only on the node that leads the quorum.

mod brokers;
mod consequences;
mod election;
mod kafka_rules;
mod leaders;
mod log_start;
mod operation;
mod placement;
mod producer_ids;
mod reassignments;
mod rebuild;
mod replicas;
mod room;
mod settings;
mod topics;
mod watch;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use ottla_config::NodeConfig;
use ottla_machine::sync::{Promise, Signal, promise};
use ottla_machine::{Io, probe};
use serde::{Deserialize, Serialize};

pub use self::brokers::{ChangeStandings, RegisterBroker, ReplaceEndpoints, UnregisterBroker};
pub use self::leaders::{ElectLeaders, Election};
pub use self::log_start::AdvanceLogStart;
pub use self::operation::{AnyOperation, CatchUp, Decision, Operation};
pub use self::placement::automatic_replication_factor;
pub use self::producer_ids::AllocateProducerIds;
pub use self::reassignments::ReassignPartitions;
pub(crate) use self::rebuild::after_rebuild;
pub use self::replicas::{IsrChange, ReplicaReport, ReportReplicas};
pub use self::settings::{AlterSettings, Resource};
pub use self::topics::{
    CreatePartitions, CreateTopics, CreatedTopic, DeleteTopics, Layout, MAX_NEW_PARTITIONS,
    MorePartitions, NewTopic,
};
use crate::quorum::{NotCommitted, Quorum};
use crate::receipts::{Precedent, Ticket};
use crate::sessions::Sessions;
use crate::{Image, Receipt, Record};

/// A batch takes no more operations once its records are this large.
const BATCH_BYTES: u64 = 256 << 10;

pub(crate) struct Controller {
    io: Io,
    node: NodeConfig,
    pub(crate) quorum: Rc<Quorum>,
    sessions: Rc<Sessions>,
    /// Bounded by the requests in flight, each of which waits for its operation.
    queue: RefCell<VecDeque<(Submission, Promise<Outcome>)>>,
    submitted: Signal,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub(crate) operation: AnyOperation,
    pub(crate) ticket: Option<Ticket>,
    /// Another copy may be on its way.
    pub(crate) is_repeated: bool,
}

pub(crate) type Outcome = Result<Answer, NotCommitted>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    /// Of an image that shows the operation's effect.
    pub(crate) version: u64,
    /// The operation's reply or an `ApiError`, as a `Result` in postcard.
    pub(crate) reply: Arc<[u8]>,
}

type Decided = (Promise<Outcome>, Arc<[u8]>);

impl<O: Operation> From<O> for Submission {
    fn from(operation: O) -> Submission {
        Submission { operation: operation.into(), ticket: None, is_repeated: false }
    }
}

impl Controller {
    pub(crate) fn start(
        io: &Io,
        node: &NodeConfig,
        quorum: Rc<Quorum>,
        sessions: Rc<Sessions>,
    ) -> Rc<Controller> {
        let (io, node, (queue, submitted)) = (io.clone(), node.clone(), Default::default());
        let controller = Rc::new(Controller { io, node, quorum, sessions, queue, submitted });
        controller.io.spawn(controller.clone().run());
        controller.io.spawn(watch::brokers(controller.clone()));
        controller.io.spawn(watch::balance(controller.clone()));
        controller
    }

    /// The operation goes on if this is dropped.
    pub(crate) async fn submit(&self, submission: Submission) -> Outcome {
        let (is_admin, (promise, outcome)) = (submission.operation.is_admin(), promise());
        self.queue.borrow_mut().push_back((submission, promise));
        self.submitted.notify();
        let answer = outcome.await?;
        if is_admin {
            watch::until_spread(self, answer.version).await;
        }
        Ok(answer)
    }

    /// One batch commits at a time, and the operations that arrive meanwhile make up the next.
    async fn run(self: Rc<Self>) {
        loop {
            self.submitted.wait_while(|| self.queue.borrow().is_empty()).await;
            if !self.quorum.leads() {
                let refused = self.queue.take().into_iter();
                refused.for_each(|(_, promise)| promise.keep(Err(NotCommitted::Refused)));
                continue;
            }
            let image = self.quorum.image();
            let (records, decided) = self.decide_batch(&image).await;
            let version = self.quorum.commit(image.version(), records).await;
            for (promise, reply) in decided {
                promise.keep(version.map(|version| Answer { version, reply }));
            }
        }
    }

    async fn decide_batch(&self, committed: &Image) -> (Vec<Record>, Vec<Decided>) {
        // Each operation must see those before it, and nobody else may until they commit.
        let mut draft = committed.clone();
        let (mut batch, mut batch_bytes, mut decided) = (Vec::new(), 0, Vec::new());
        while batch_bytes < BATCH_BYTES
            && let Some((submission, promise)) = self.next_submission()
        {
            let is_repeated = submission.is_repeated;
            let Some(Decision { records, reply }) = self.decide(submission, &draft) else {
                promise.keep(Err(NotCommitted::Refused));
                continue;
            };
            let mut next = draft.clone();
            let records = consequences::draw(&mut next, &self.node, records);
            if !records.is_empty() {
                let bytes = batch_bytes + room::bytes_of(&records);
                if let Err(full) = room::check(&records, self.quorum.room_after(bytes).await) {
                    probe!("operation refused on a full disk");
                    // Without a receipt, nothing would keep a late copy from taking effect.
                    match is_repeated {
                        true => promise.keep(Err(NotCommitted::Refused)),
                        false => decided.push((promise, operation::encode(&Err::<(), _>(full)))),
                    }
                    continue;
                }
                (draft, batch_bytes) = (next, bytes);
                batch.extend(records);
            }
            decided.push((promise, reply));
        }
        (batch, decided)
    }

    /// `None` if there is no telling whether a copy has been carried out.
    fn decide(&self, submission: Submission, draft: &Image) -> Option<Decision<Arc<[u8]>>> {
        let Submission { operation, ticket, is_repeated } = submission;
        match ticket.map_or(Precedent::None, |ticket| draft.receipts().look_up(ticket)) {
            Precedent::None => {}
            Precedent::Unknown => return None,
            Precedent::Answered(reply) => {
                probe!("admin change recognised");
                return Some(Decision { records: Vec::new(), reply });
            }
        }
        let Decision { mut records, reply } = operation.decide(draft, &self.io);
        // A copy that arrives late must not do what this one has been refused.
        if let Some(Ticket { id, .. }) = ticket.filter(|_| is_repeated || !records.is_empty()) {
            records.push(Record::RequestAnswered(Receipt { ticket: id, reply: reply.clone() }));
        }
        Some(Decision { records, reply })
    }

    fn next_submission(&self) -> Option<(Submission, Promise<Outcome>)> {
        self.queue.borrow_mut().pop_front()
    }
}
