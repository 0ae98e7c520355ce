//! One partition's machine, for one leader epoch.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};
use ottla_machine::sync::{Signal, yield_now};
use ottla_machine::{Instant, probe};
use ottla_replication::{Acks, Leader};
use ottla_wire::{BatchBuilder, Compression, ErrorCode, Records};

use super::{Context, Machine};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Coordinator<M> {
    leader: Rc<Leader>,
    commit_timeout: Duration,
    /// `None` until the log has been replayed.
    machine: RefCell<Option<M>>,
    /// The machine's next deadline, as last seen by the flow that sleeps until it.
    alarm: Cell<Option<Instant>>,
    alarm_moved: Signal,
    /// Notified when it is loaded, and when it is deposed.
    changed: Signal,
}

impl<M: Machine> Coordinator<M> {
    pub(super) fn new(leader: Rc<Leader>, commit_timeout: Duration) -> Rc<Coordinator<M>> {
        let (machine, alarm, alarm_moved, changed) = Default::default();
        Rc::new(Coordinator { leader, commit_timeout, machine, alarm, alarm_moved, changed })
    }

    /// Runs an operation that may yield records. After an error they may commit yet.
    pub async fn write<T>(
        &self,
        operation: impl FnOnce(&mut M, &mut Context<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        self.write_and_wait(|machine, context| std::future::ready(operation(machine, context)))
            .await
    }

    /// Runs an operation whose reply depends on later ones, as that of a join does.
    pub async fn write_and_wait<F: Future>(
        &self,
        operation: impl FnOnce(&mut M, &mut Context<'_>) -> F,
    ) -> Result<F::Output, ErrorCode> {
        self.loaded().await?;
        self.leader.check_takes_own().map_err(explain)?;
        let reply = pin!(self.operate(operation));
        match select(reply, pin!(self.changed.wait_while(|| !self.is_deposed()))).await {
            Either::Left((reply, _)) => self.settled().await.map(|()| reply),
            Either::Right(_) => Err(ErrorCode::NotCoordinator),
        }
    }

    /// Runs an operation that yields no records, and so works while the log takes none.
    pub async fn read<T>(
        &self,
        operation: impl FnOnce(&mut M, &mut Context<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        self.loaded().await?;
        let end = self.leader.log().end();
        let reply = self.operate(operation);
        assert_eq!(self.leader.log().end(), end, "a read yields no records");
        self.settled().await.map(|()| reply)
    }

    pub(super) fn is_deposed(&self) -> bool {
        self.leader.is_deposed()
    }

    pub(super) fn wake_if_deposed(&self) {
        if self.is_deposed() {
            self.changed.notify();
        }
    }

    pub(super) async fn run(self: Rc<Self>, config: Rc<M::Config>) {
        let io = self.leader.io();
        let mut machine = M::new(config);
        if self.load(&mut machine).await.is_none() {
            return;
        }
        self.machine.replace(Some(machine));
        self.operate(M::handle_resumed);
        self.changed.notify();
        loop {
            let (moved, Some(deadline)) = (self.alarm_moved.notified(), self.alarm.get()) else {
                self.alarm_moved.notified().await;
                continue;
            };
            if io.before(deadline, moved).await.is_some() {
                continue;
            }
            if self.leader.check_takes_own().is_ok() {
                self.alarm.set(None);
                self.operate(M::handle_deadline);
            } else {
                probe!("coordinator's timers wait for its log");
                while self.leader.check_takes_own().is_err() {
                    io.sleep(RETRY_PAUSE).await;
                }
                self.operate(M::handle_resumed);
            }
        }
    }

    /// Replays all of the log. What is above the high watermark commits under this leader, or else
    /// nothing is answered from it.
    async fn load(&self, machine: &mut M) -> Option<()> {
        let log = self.leader.log();
        let mut next = log.start();
        while next < log.end() {
            let Ok(mut batches) = log.copy_from(next.max(log.start())).await else {
                self.leader.io().sleep(RETRY_PAUSE).await;
                continue;
            };
            while !batches.is_empty() {
                let records = Records::new(&batches).expect("a batch is checked as it is read");
                let header = *records.header();
                for record in records {
                    if record.ok().and_then(|record| machine.replay(&record)).is_none() {
                        tracing::error!(
                            "{}-{} has a record that this version cannot read, in the batch at \
                             offset {}, so its groups are not served; run a newer version",
                            M::TOPIC,
                            log.partition().index,
                            header.base_offset,
                        );
                        return None;
                    }
                }
                next = header.next_offset();
                batches = batches.slice(header.len..);
            }
            yield_now().await;
        }
        Some(())
    }

    /// Some clients do not retry `COORDINATOR_LOAD_IN_PROGRESS`, so a request is held instead.
    async fn loaded(&self) -> Result<(), ErrorCode> {
        let is_loading = || !self.is_deposed() && self.machine.borrow().is_none();
        if is_loading() {
            probe!("request waits for a coordinator to load");
            let (io, wait) = (self.leader.io(), self.changed.wait_while(is_loading));
            let loaded = io.before(io.now() + self.commit_timeout, wait).await;
            loaded.ok_or(ErrorCode::CoordinatorLoadInProgress)?;
        }
        self.leader.check(None).map_err(explain)
    }

    fn operate<T>(&self, operation: impl FnOnce(&mut M, &mut Context<'_>) -> T) -> T {
        let (io, batch) = (self.leader.io(), BatchBuilder::new(Compression::None));
        let mut context = Context { io, image: self.leader.image(), batch, leader: &self.leader };
        let mut machine = self.machine.borrow_mut();
        let machine = machine.as_mut().expect("it has been loaded");
        let reply = operation(machine, &mut context);
        context.append();
        if let Some(next) = machine.next_deadline()
            && self.alarm.get().is_none_or(|alarm| next < alarm)
        {
            self.alarm.set(Some(next));
            self.alarm_moved.notify();
        }
        reply
    }

    async fn settled(&self) -> Result<(), ErrorCode> {
        let (end, deadline) =
            (self.leader.log().end(), self.leader.io().now() + self.commit_timeout);
        self.leader.committed(end, Acks::All, deadline).await.map_err(|error| explain(error.code))
    }
}

/// What a client of a coordinator is told of its partition's error.
fn explain(error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::NotLeaderOrFollower | ErrorCode::KafkaStorageError => ErrorCode::NotCoordinator,
        _ => ErrorCode::CoordinatorNotAvailable,
    }
}
