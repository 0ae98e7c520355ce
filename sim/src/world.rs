//! One simulation's nodes and client hosts, and the record of what the clients saw.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use madsim::runtime::{Handle, NodeHandle};
use madsim::task::NodeId;
use madsim::time::sleep;
use ottla_client::{Client, ClientConfig};
use tracing::{debug, info};

use crate::client_runtime::ClientRuntime;
use crate::history::{Answer, Description, Event, History, Moment, Topic};
use crate::node::Status;
use crate::shared::Shared;
use crate::workload::may_lose;
use crate::{Dice, Node, Shape, trace};

/// The host on which a story itself runs, and with it the operator.
pub(crate) const STORY_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 1, 0, 1));

/// A handle on all that there is.
#[derive(Clone)]
pub struct World(Shared<State>);

struct State {
    dice: Dice,
    nodes: Vec<Node>,
    hosts: Vec<NodeId>,
    history: History,
    /// Those that exist, or are being created.
    topics: BTreeMap<Topic, Description>,
    writers: u32,
    is_healed: bool,
}

impl World {
    pub(crate) fn new(seed: u64) -> World {
        let (nodes, hosts, history, topics, writers) = Default::default();
        let dice = Dice::new(seed);
        World(Shared::new(State { dice, nodes, hosts, history, topics, writers, is_healed: false }))
    }

    pub fn dice(&self) -> Dice {
        self.0.lock().dice.fork()
    }

    /// A machine with blank disks, not yet started.
    pub fn add_node(&self, shape: Shape) -> Node {
        let mut state = self.0.lock();
        let id = state.nodes.len() as i32 + 1;
        info!("node {id} has {shape:?}");
        let node = Node::new(id, shape, state.dice.fork());
        state.nodes.push(node.clone());
        node
    }

    pub fn start(&self, node: &Node) {
        if node.start(false) {
            for (topic, _) in self.topics().into_iter().filter(|(_, topic)| may_lose(topic)) {
                self.record(Event::LossAllowed { topic, leaves_gaps: false });
            }
        }
    }

    /// Starts a node with the operator's leave to drop what is damaged, which only this topic is.
    pub fn start_accepting_loss(&self, node: &Node, topic: Topic) {
        node.start(true);
        self.record(Event::LossAllowed { topic, leaves_gaps: true });
    }

    /// A client of its own, once a node answers. Its timeouts are short, so that it gives up on
    /// requests that are only late.
    pub async fn client(&self) -> Client {
        let mut dice = self.dice();
        let request_timeout = dice.millis(256..=2000);
        let config = ClientConfig {
            bootstrap_servers: self.nodes().iter().map(|node| node.address().to_string()).collect(),
            connect_timeout: request_timeout,
            request_timeout,
            call_timeout: 2 * request_timeout,
            retry_backoff: dice.millis(16..=100),
            ..ClientConfig::default()
        };
        let runtime = Arc::new(ClientRuntime(Shared::new(dice)));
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

    /// A machine for clients. The first has [`STORY_ADDRESS`].
    pub(crate) fn add_host(&self) -> NodeHandle {
        let mut state = self.0.lock();
        let [high, low] = (state.hosts.len() as u16 + 1).to_be_bytes();
        let host = Handle::current().create_node().ip([10, 1, high, low].into()).build();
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

    pub(crate) fn now(&self) -> Moment {
        self.history(History::now)
    }

    pub(crate) fn record(&self, event: Event) {
        trace::digest(&event);
        match &event {
            Event::Observed { partition, answer: Answer::Records { from, entries }, .. } => {
                let values = || entries.iter().filter_map(|entry| entry.value).collect::<Vec<_>>();
                debug!("{partition:?} from {from} holds {:?}", values());
            }
            Event::Observed { partition, answer, .. } => debug!("{partition:?}: {answer:?}"),
            event => debug!("{event:?}"),
        }
        self.0.lock().history.push(event);
    }

    pub(crate) fn history<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        look(&self.0.lock().history)
    }

    /// Drops every task. A sleeping task and its timer hold each other, and would leak.
    pub(crate) async fn dismantle(&self) {
        self.nodes().iter().for_each(|node| node.end(Status::Down));
        let hosts = std::mem::take(&mut self.0.lock().hosts);
        hosts.into_iter().for_each(|host| Handle::current().kill(host));
        sleep(Duration::from_millis(1)).await;
    }
}
