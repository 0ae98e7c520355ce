//! A control shard, run on a clock that stands still.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use ottla_cluster::{
    Controller, CreateTopics, Image, Layout, NewTopic, OpenError, OpenOptions, Operation,
    RegisterBroker,
};
use ottla_machine::{Effect, Executor, Input, Now, ShardId};
use ottla_wire::{ApiError, BrokerId, TopicId};

use crate::disk::{DIRECTORY, Disk};

pub(crate) fn options() -> OpenOptions {
    OpenOptions {
        directory: DIRECTORY.into(),
        node_id: BrokerId(1),
        may_found: true,
        snapshot_bytes: 1 << 20,
    }
}

pub(crate) fn register(id: i32) -> RegisterBroker {
    RegisterBroker { id: BrokerId(id), rack: None, endpoints: Vec::new() }
}

pub(crate) fn topic(name: &str, partitions: i32) -> NewTopic {
    let layout = Layout::Counted { partitions, replication_factor: None };
    NewTopic { name: name.to_owned(), layout, settings: Default::default() }
}

pub(crate) fn create(topic: NewTopic) -> CreateTopics {
    CreateTopics { topics: vec![topic], validate_only: false }
}

/// A process, which may be told to die after so many disk operations.
pub(crate) struct Process {
    pub(crate) executor: Executor,
    pub(crate) disk: Disk,
    pub(crate) operations_left: usize,
    pub(crate) exit: Option<Result<(), String>>,
    effects: VecDeque<Effect>,
}

impl Process {
    pub(crate) fn new(disk: Disk) -> Process {
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&(disk.bytes_written as u64).to_le_bytes());
        let executor = Executor::new(ShardId::CONTROL, seed, Now::default());
        Process { executor, disk, operations_left: usize::MAX, exit: None, effects: [].into() }
    }

    /// Runs until nothing is left to do, and gives the future's value if it has one by then.
    pub(crate) fn run<T: 'static>(&mut self, flow: impl Future<Output = T> + 'static) -> Option<T> {
        let value = Rc::new(Cell::new(None));
        let slot = value.clone();
        self.executor.io().spawn(async move { slot.set(Some(flow.await)) });
        loop {
            let mut effects = Vec::new();
            self.executor.drain(Now::default(), &mut effects);
            self.effects.extend(effects);
            match self.effects.pop_front() {
                Some(Effect::Disk { ticket, op }) if self.operations_left > 0 => {
                    self.operations_left -= 1;
                    self.executor.handle(Input::Disk { ticket, result: self.disk.run(op) });
                }
                Some(Effect::Exit(outcome)) => self.exit = Some(outcome),
                _ => return value.take(),
            }
        }
    }

    pub(crate) fn open(&mut self, options: OpenOptions) -> Option<Result<Controller, OpenError>> {
        let io = self.executor.io().clone();
        self.run(async move { Controller::open(&io, options).await })
    }

    pub(crate) fn submit<O: Operation>(
        &mut self,
        controller: &Controller,
        operation: O,
    ) -> Option<Result<O::Reply, ApiError>> {
        let controller = controller.clone();
        self.run(async move { controller.submit(operation).await })
    }
}

/// A process that has opened its controller and registered as broker 1.
pub(crate) struct Node {
    pub(crate) controller: Controller,
    pub(crate) process: Process,
}

impl Node {
    pub(crate) fn found() -> Node {
        Node::start(Disk::default(), options())
    }

    pub(crate) fn start(disk: Disk, options: OpenOptions) -> Node {
        let mut process = Process::new(disk);
        let controller = process.open(options).expect("opening needs no time to pass").unwrap();
        let mut node = Node { controller, process };
        node.submit(register(1)).unwrap();
        node
    }

    pub(crate) fn kill(self) -> Disk {
        self.process.disk
    }

    pub(crate) fn restart(self) -> Node {
        Node::start(self.kill(), options())
    }

    pub(crate) fn submit<O: Operation>(&mut self, operation: O) -> Result<O::Reply, ApiError> {
        self.process.submit(&self.controller, operation).expect("an answer")
    }

    pub(crate) fn create(&mut self, topic: NewTopic) -> Result<TopicId, ApiError> {
        Ok(self.submit(create(topic))?.remove(0)?.id)
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.controller.image()
    }

    pub(crate) fn topic_names(&self) -> Vec<String> {
        self.image().topics().map(|topic| topic.name.to_string()).collect()
    }
}
