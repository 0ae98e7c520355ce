//! One simulation's nodes and client hosts, and the record of what the clients saw.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use madsim::runtime::{Handle, NodeHandle};
use madsim::task::NodeId;
use madsim::time::sleep;
use ottla_client::{Client, ClientConfig, GroupConfig, GroupConsumer};
use ottla_wire::{BrokerId, Offset};
use tracing::info;

use crate::client_runtime::ClientRuntime;
use crate::history::{Answer, Description, Event, History, Moment, Partition, Topic};
use crate::invariants::Witness;
use crate::network::{Cuts, Network, Stream};
use crate::node::Status;
use crate::recorder::Recorder;
use crate::shared::Shared;
use crate::workload::may_lose;
use crate::{Dice, Node, Shape};

/// The host on which a story itself runs, and with it the operator.
pub(crate) const STORY_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 1, 0, 1));

/// A handle on all that there is.
#[derive(Clone)]
pub struct World(Shared<State>);

struct State {
    dice: Dice,
    nodes: Vec<Node>,
    hosts: Vec<NodeId>,
    network: Network,
    recorder: Recorder,
    witness: Witness,
    /// Those that exist, or are being created.
    topics: BTreeMap<Topic, Description>,
    writers: u32,
    is_healed: bool,
    /// Whether a segment has been damaged, so that a read may fail for it.
    has_rot: bool,
}

impl World {
    pub(crate) fn new(seed: u64) -> World {
        let (mut dice, recorder) = (Dice::new(seed), Recorder::default());
        World(Shared::new(State {
            network: Network::new(dice.fork()),
            witness: Witness::new(&recorder),
            recorder,
            dice,
            nodes: Vec::new(),
            hosts: Vec::new(),
            topics: BTreeMap::new(),
            writers: 0,
            is_healed: false,
            has_rot: false,
        }))
    }

    pub fn dice(&self) -> Dice {
        self.0.lock().dice.fork()
    }

    /// A machine with blank disks, not yet started.
    pub fn add_node(&self, shape: Shape) -> Node {
        let mut state = self.0.lock();
        let id = state.nodes.len() as i32 + 1;
        info!("node {id} has {shape:?}");
        let dice = state.dice.fork();
        let node = Node::new(id, shape, &state.network, &state.witness, dice);
        state.nodes.push(node.clone());
        node
    }

    /// In a cluster, what is lost shows only at an election, where the witness sees it.
    pub fn start(&self, node: &Node) {
        if node.start() && !self.is_cluster() {
            for (topic, _) in self.topics().into_iter().filter(|(_, topic)| may_lose(topic)) {
                self.record(Event::LossAllowed { topic });
            }
        }
    }

    /// Gives a stopped node leave to drop what is damaged. Only these records may go.
    pub fn accept_loss(&self, node: &Node, partition: Partition, offsets: Range<Offset>) {
        info!("accepts the loss of offsets {offsets:?} of {partition:?}");
        node.accept_loss();
        self.witness().accept_loss(partition, offsets.clone());
        self.record(Event::Destroyed { partition, offsets });
    }

    /// A client of its own, once a node answers. Its timeouts are short, so that it gives up on
    /// requests that are only late.
    pub async fn client(&self) -> Client {
        self.client_retrying(u32::MAX).await
    }

    /// A client with these timeouts, of all the brokers unless it names some.
    pub async fn client_with(&self, config: ClientConfig) -> Client {
        self.connect_client(config, self.dice()).await
    }

    /// A member of a group, on a client of its own.
    pub async fn group_consumer(&self, config: GroupConfig, max_retries: u32) -> GroupConsumer {
        self.witness().expect_topic(Topic::OFFSETS);
        self.client_retrying(max_retries).await.group_consumer(config)
    }

    /// Replaces the network's cuts.
    pub fn cut(&self, cuts: Cuts) {
        info!("the network's cuts are now {cuts:?}");
        self.network().cut(cuts);
    }

    /// A bare connection, from the caller's host.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<Stream> {
        self.network().connect(address).await
    }

    pub(crate) async fn client_retrying(&self, max_retries: u32) -> Client {
        let mut dice = self.dice();
        let request_timeout = dice.millis(256..=2000);
        let config = ClientConfig {
            connect_timeout: request_timeout,
            request_timeout,
            call_timeout: 2 * request_timeout,
            retry_backoff: dice.millis(16..=100),
            max_retries,
            ..ClientConfig::default()
        };
        self.connect_client(config, dice).await
    }

    async fn connect_client(&self, mut config: ClientConfig, dice: Dice) -> Client {
        if config.bootstrap_servers == ClientConfig::default().bootstrap_servers {
            config.bootstrap_servers =
                self.brokers().iter().map(|node| node.address().to_string()).collect();
        }
        let runtime = Arc::new(ClientRuntime { network: self.network(), dice: Shared::new(dice) });
        loop {
            match Client::connect_on(runtime.clone(), config.clone()).await {
                Ok(client) => return client,
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    }

    pub(crate) fn nodes(&self) -> Vec<Node> {
        self.0.lock().nodes.clone()
    }

    pub(crate) fn node(&self, id: BrokerId) -> Node {
        self.0.lock().nodes[id.0 as usize - 1].clone()
    }

    pub(crate) fn brokers(&self) -> Vec<Node> {
        self.nodes().into_iter().filter(|node| node.shape().is_broker()).collect()
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.0.lock().nodes.len() > 1
    }

    pub(crate) fn network(&self) -> Network {
        self.0.lock().network.clone()
    }

    pub(crate) fn witness(&self) -> Witness {
        self.0.lock().witness.clone()
    }

    /// A machine for clients. The first has [`STORY_ADDRESS`].
    pub(crate) fn add_host(&self) -> NodeHandle {
        let mut state = self.0.lock();
        let [high, low] = (state.hosts.len() as u16 + 1).to_be_bytes();
        let host = state.network.add_host([10, 1, high, low].into());
        state.hosts.push(host.id());
        host
    }

    pub(crate) fn topics(&self) -> BTreeMap<Topic, Description> {
        self.0.lock().topics.clone()
    }

    /// Looks at a topic, unless it has been deleted.
    pub(crate) fn topic<T>(&self, topic: Topic, look: impl FnOnce(&Description) -> T) -> Option<T> {
        self.0.lock().topics.get(&topic).map(look)
    }

    pub(crate) fn set_topic(&self, topic: Topic, description: Option<Description>) {
        let topics = &mut self.0.lock().topics;
        match description {
            Some(description) => topics.insert(topic, description),
            None => topics.remove(&topic),
        };
    }

    pub(crate) fn next_writer_id(&self) -> u32 {
        let mut state = self.0.lock();
        state.writers += 1;
        state.writers
    }

    pub(crate) fn is_healed(&self) -> bool {
        self.0.lock().is_healed
    }

    pub(crate) fn declare_healed(&self) {
        info!("the faults are over");
        self.0.lock().is_healed = true;
    }

    pub(crate) fn has_rot(&self) -> bool {
        self.0.lock().has_rot
    }

    pub(crate) fn declare_rot(&self) {
        self.0.lock().has_rot = true;
    }

    pub(crate) fn now(&self) -> Moment {
        self.0.lock().recorder.now()
    }

    pub(crate) fn record(&self, event: Event) {
        self.0.lock().recorder.record(event);
    }

    pub(crate) fn record_answer(&self, partition: Partition, asked: Moment, answer: Answer) {
        let began = self.witness().as_of(partition, asked);
        self.record(Event::Observed { partition, began, answer });
    }

    pub(crate) fn history<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        self.0.lock().recorder.history(look)
    }

    /// Drops every task. A sleeping task and its timer hold each other, and would leak.
    pub(crate) async fn dismantle(&self) {
        self.nodes().iter().for_each(|node| node.end(Status::Down));
        let hosts = std::mem::take(&mut self.0.lock().hosts);
        hosts.into_iter().for_each(|host| Handle::current().kill(host));
        sleep(Duration::from_millis(1)).await;
    }
}
