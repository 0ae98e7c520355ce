//! A control shard, run on a clock that stands still unless it is moved.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ottla_cluster::{
    Broker, CatchUp, CreateTopics, Image, Layout, Member, NewTopic, OpenError, OpenOptions,
    Operation, RegisterBroker, Standing,
};
use ottla_config::{Host, NodeConfig};
use ottla_machine::{Effect, Executor, Input, Now, ShardId};
use ottla_wire::{ApiError, BrokerId, DirectoryId, RunId, TopicId};

use crate::disk::{DIRECTORY, Disk};

pub(crate) fn options() -> OpenOptions {
    let host = Host { cores: 2, memory_bytes: 1 << 30, name: "host".to_owned() };
    let (node, _) = NodeConfig::load(None, &["node.id=1".to_owned()], &host).unwrap();
    let node_options =
        OpenOptions { directory: DIRECTORY.into(), node, founds_alone: true, cluster: None };
    snapshots(node_options, 1 << 20)
}

/// The same options, with a snapshot after every so many bytes of log.
pub(crate) fn snapshots(mut options: OpenOptions, bytes: u64) -> OpenOptions {
    options.node.metadata_snapshot_bytes = bytes;
    options
}

/// A broker that exists only in the metadata. A lone node fences nobody, so it stays as it is told.
pub(crate) fn broker(id: i32) -> Broker {
    Broker {
        id: BrokerId(id),
        run: RunId::from_random(0),
        disk: DirectoryId::from_random(0),
        standing: Standing::Active,
        rack: None,
        endpoints: Vec::new(),
        peer_address: String::new(),
        shards: 1,
    }
}

/// Makes the broker a new run, which follows a clean stop of the one in the image.
pub(crate) fn registration(image: &Image, broker: Broker) -> RegisterBroker {
    let replaces = image.broker(broker.id).map(|registered| registered.run);
    let run = RunId::from_random(image.version().into());
    RegisterBroker { broker: Broker { run, ..broker }, replaces, doubt: None }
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
    now: Now,
    effects: VecDeque<Effect>,
}

impl Process {
    pub(crate) fn new(disk: Disk) -> Process {
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&(disk.bytes_written as u64).to_le_bytes());
        let now = Now::default();
        let executor = Executor::new(ShardId::CONTROL, seed, now);
        Process { executor, disk, operations_left: usize::MAX, exit: None, now, effects: [].into() }
    }

    /// Runs until nothing is left to do, and gives the future's value if it has one by then.
    pub(crate) fn run<T: 'static>(&mut self, flow: impl Future<Output = T> + 'static) -> Option<T> {
        self.run_for(Duration::ZERO, flow)
    }

    /// As [`Process::run`], but lets up to so much time pass.
    pub(crate) fn run_for<T: 'static>(
        &mut self,
        time: Duration,
        flow: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        let end = self.now.instant + time;
        let value = Rc::new(Cell::new(None));
        let slot = value.clone();
        self.executor.io().spawn(async move { slot.set(Some(flow.await)) });
        loop {
            let mut effects = Vec::new();
            self.executor.drain(self.now, &mut effects);
            self.effects.extend(effects);
            match self.effects.pop_front() {
                Some(Effect::Disk { ticket, op }) if self.operations_left > 0 => {
                    self.operations_left -= 1;
                    self.executor.handle(Input::Disk { ticket, result: self.disk.run(op) });
                }
                Some(Effect::Exit(outcome)) => self.exit = Some(outcome),
                None if let Some(next) = self.executor.next_deadline().filter(|it| *it <= end) => {
                    self.now.instant = next;
                }
                _ => return value.take(),
            }
        }
    }

    pub(crate) fn open(&mut self, options: OpenOptions) -> Option<Result<Member, OpenError>> {
        let io = self.executor.io().clone();
        self.run(async move {
            let member = Member::open(&io, options).await?;
            member.submit(CatchUp).await.expect("a lone node leads");
            Ok(member)
        })
    }

    pub(crate) fn submit<O: Operation>(
        &mut self,
        member: &Member,
        operation: O,
    ) -> Option<Result<O::Reply, ApiError>> {
        let member = member.clone();
        self.run(async move { member.submit(operation).await })
    }
}

/// A process that has opened its metadata and registered as broker 1.
pub(crate) struct Node {
    pub(crate) member: Member,
    pub(crate) process: Process,
}

impl Node {
    pub(crate) fn found() -> Node {
        Node::start(Disk::default(), options())
    }

    pub(crate) fn start(disk: Disk, options: OpenOptions) -> Node {
        let mut process = Process::new(disk);
        let member = process.open(options).expect("opening needs no time to pass").unwrap();
        let mut node = Node { member, process };
        node.register(broker(1));
        node
    }

    pub(crate) fn register(&mut self, broker: Broker) {
        self.submit(registration(&self.image(), broker)).unwrap();
    }

    pub(crate) fn kill(self) -> Disk {
        self.process.disk
    }

    pub(crate) fn restart(self) -> Node {
        Node::start(self.kill(), options())
    }

    pub(crate) fn submit<O: Operation>(&mut self, operation: O) -> Result<O::Reply, ApiError> {
        self.process.submit(&self.member, operation).expect("an answer")
    }

    pub(crate) fn create(&mut self, topic: NewTopic) -> Result<TopicId, ApiError> {
        Ok(self.submit(create(topic))?.remove(0)?.id)
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.member.image()
    }

    pub(crate) fn topic_names(&self) -> Vec<String> {
        self.image().topics().map(|topic| topic.name.to_string()).collect()
    }
}
