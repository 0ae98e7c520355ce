//! What every scenario of several nodes begins with: a cluster at rest, and clients of it.
//!
//! Most stories are about one partition, whose replicas they call `a`, `b` and `c`. At first `a`
//! leads, and `b` is the next in line.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use madsim::task::{JoinHandle, spawn_local};
use ottla_client::{Acks, Client, ClientConfig, Election, ProducerConfig, Resource, SettingChange};
use ottla_cluster::{Image, Partition as Assigned, QuorumView};
use ottla_replication::ReplicaView;
use ottla_sim::history::Partition;
use ottla_sim::{
    Cuts, Membership, Node, Operator, Origin, Reader, Shape, Timing, World, Writer, demand, until,
};
use ottla_wire::{BatchBuilder, BrokerId, Compression, ErrorCode, ProducerStamp, Timestamp};

use crate::stage::{TOPIC, describe, judge};

pub(crate) const PARTITION: Partition = Partition { topic: TOPIC, index: 0 };

pub(crate) const TIMING: Timing = Timing::DEFAULT;

/// A story can keep a broker from the controller for a while, and it is not fenced.
pub(crate) const LONG_SESSIONS: Timing = Timing { session_ms: 10_000, ..TIMING };

/// A record this long is a batch of its own, and all that a leader sends in one step.
pub(crate) const LARGE: usize = 9000;

pub(crate) struct Cluster {
    pub(crate) world: World,
    pub(crate) nodes: Vec<Node>,
    pub(crate) operator: Operator,
    pub(crate) writer: Writer,
    cuts: Cuts,
}

/// A controller and three brokers, so that what befalls a replica does not befall the quorum.
pub(crate) fn brokers() -> Vec<Shape> {
    brokers_with(TIMING, Shape::default())
}

pub(crate) fn brokers_with(timing: Timing, shape: Shape) -> Vec<Shape> {
    let node = |id| {
        let (is_controller, is_broker) = (id == 1, id > 1);
        let membership = member(Origin::Static(1..=1));
        let membership =
            Membership { is_controller, is_broker, quorum_apart: true, timing, ..membership };
        Shape { shards: 1, membership: Some(membership), ..shape.clone() }
    };
    (1..=4).map(node).collect()
}

/// Three nodes with both roles.
pub(crate) fn voters() -> Vec<Shape> {
    vec![voter(Origin::Static(1..=3)); 3]
}

pub(crate) fn voter(origin: Origin) -> Shape {
    Shape { membership: Some(member(origin)), ..Shape::default() }
}

fn member(origin: Origin) -> Membership {
    Membership { origin, ..Membership::one_of_three() }
}

/// Plays a story under one seed. Nodes that join others are left for the story to start.
///
/// The invariants are checked throughout. Each run ends with everything healed and a full read, and
/// its history is judged.
pub(crate) fn play(shapes: Vec<Shape>, story: impl AsyncFn(&mut Cluster) + Copy + Send + 'static) {
    play_seeds(0..1, shapes, story);
}

pub(crate) fn play_seeds(
    seeds: Range<u64>,
    shapes: Vec<Shape>,
    story: impl AsyncFn(&mut Cluster) + Copy + Send + 'static,
) {
    for seed in seeds {
        let shapes = shapes.clone();
        judge(seed, async move |world| {
            let mut cluster = Cluster::set(world, shapes).await;
            story(&mut cluster).await;
            cluster.heal().await;
            cluster.operator.settle().await;
        });
    }
}

pub(crate) async fn wait_for(what: &str, condition: impl FnMut() -> bool) {
    demand(what, until(condition)).await;
}

pub(crate) fn ids(nodes: &[&Node]) -> Vec<BrokerId> {
    nodes.iter().map(|node| node.id()).collect()
}

pub(crate) fn ip(node: &Node) -> IpAddr {
    node.address().ip()
}

/// A client that gives up on a request after this long.
pub(crate) async fn client(world: &World, patience: Duration) -> Client {
    let config = ClientConfig {
        connect_timeout: patience.min(Duration::from_secs(1)),
        request_timeout: patience,
        retry_backoff: Duration::from_millis(10),
        ..ClientConfig::default()
    };
    world.client_with(config).await
}

pub(crate) async fn writer(world: &World, acks: Acks, patience: Duration) -> Writer {
    let config = ProducerConfig {
        acks,
        idempotent: acks == Acks::All,
        create_topics: false,
        ..ProducerConfig::default()
    };
    Writer::on(world, &client(world, patience).await, config)
}

/// Setting the stage.
impl Cluster {
    async fn set(world: World, shapes: Vec<Shape>) -> Cluster {
        let joins = |node: &&Node| {
            node.shape().membership.is_some_and(|it| matches!(it.origin, Origin::Joins(_)))
        };
        let nodes = Vec::from_iter(shapes.into_iter().map(|shape| world.add_node(shape)));
        nodes.iter().filter(|node| !joins(node)).for_each(|node| world.start(node));
        if !nodes.iter().any(|node| joins(&node)) {
            world.at_rest().await;
        }
        let writer = writer(&world, Acks::All, Duration::from_secs(2)).await;
        Cluster { operator: Operator::new(&world), writer, world, nodes, cuts: Cuts::new() }
    }

    /// Creates the partition, commits three records to it, and gives its replicas.
    pub(crate) async fn begin(&mut self, settings: &[(&str, &str)]) -> [Node; 3] {
        self.operator.create(TOPIC, describe(1, settings)).await;
        self.write(3).await;
        self.world.at_rest().await;
        let replicas = self.assigned().replicas;
        assert_eq!((replicas.len(), self.assigned().leader), (3, Some(replicas[0])));
        [0, 1, 2].map(|place| self.node(replicas[place]))
    }

    /// Creates the partition with one replica, and gives that and then the other brokers.
    pub(crate) async fn begin_unreplicated(&self, settings: &[(&str, &str)]) -> [Node; 3] {
        self.operator.create_replicated(TOPIC, describe(1, settings), Some(1)).await;
        let mut brokers = Vec::from_iter(self.world.image().brokers().map(|broker| broker.id));
        brokers.sort_by_key(|id| Some(*id) != self.assigned().leader);
        [0, 1, 2].map(|place| self.node(brokers[place]))
    }
}

/// Looking.
impl Cluster {
    pub(crate) fn node(&self, id: BrokerId) -> Node {
        self.nodes[id.0 as usize - 1].clone()
    }

    pub(crate) fn controller(&self) -> Node {
        self.world.controller().unwrap()
    }

    /// The partition as the committed metadata has it.
    pub(crate) fn assigned(&self) -> Assigned {
        self.world.image().topic(&TOPIC.name()).unwrap().partitions[0].clone()
    }

    pub(crate) fn is_in_isr(&self, node: &Node) -> bool {
        self.assigned().isr.contains(&node.id())
    }

    pub(crate) fn replica(&self, node: &Node) -> ReplicaView {
        self.world.replica(node, PARTITION).unwrap()
    }

    /// A replica's high watermark and log end.
    pub(crate) fn marks(&self, node: &Node) -> (i64, i64) {
        let ReplicaView { high_watermark, end, .. } = self.replica(node);
        (high_watermark.0, end.0)
    }

    /// Whether the leader's high watermark waits for this follower.
    pub(crate) fn awaits(&self, leader: &Node, follower: &Node) -> bool {
        self.replica(leader).leadership.unwrap().awaited.unwrap().contains(&follower.id())
    }

    pub(crate) fn image_on(&self, node: &Node) -> Arc<Image> {
        self.world.metadata_on(node).unwrap().0
    }

    pub(crate) fn quorum_on(&self, node: &Node) -> QuorumView {
        self.world.metadata_on(node).unwrap().1
    }

    pub(crate) fn has_reached(&self, probe: &str) -> bool {
        self.world.times_reached(probe) > 0
    }

    pub(crate) async fn reaches(&self, probe: &str) {
        wait_for(probe, || self.has_reached(probe)).await;
    }

    pub(crate) async fn leads(&self, node: &Node) {
        let leadership = || self.world.replica(node, PARTITION)?.leadership;
        let leads = || leadership().is_some_and(|it| it.epoch == self.assigned().leader_epoch);
        wait_for(&format!("node {} to lead", node.id()), leads).await;
    }

    pub(crate) async fn is_fenced(&self, node: &Node) {
        let what = format!("node {} to be fenced", node.id());
        wait_for(&what, || !self.world.image().is_up(node.id())).await;
    }

    /// How many records a consumer gets.
    pub(crate) async fn records(&self) -> i64 {
        Reader::connect(&self.world).await.read_all(PARTITION).await.unwrap()
    }
}

/// Writing.
impl Cluster {
    /// Writes records of 300 bytes, a batch each. All of them must be acknowledged.
    pub(crate) async fn write(&mut self, records: usize) {
        self.write_of(300, records).await;
    }

    pub(crate) async fn write_of(&mut self, len: usize, records: usize) {
        for _ in 0..records {
            self.writer.write(PARTITION, len).await.unwrap();
        }
    }

    /// Writes with `acks=1`.
    pub(crate) async fn write_to_leader(&self, records: usize) {
        let mut writer = writer(&self.world, Acks::Leader, Duration::from_secs(2)).await;
        for _ in 0..records {
            writer.write(PARTITION, LARGE).await.unwrap();
        }
    }

    /// Has two records acknowledged, and keeps the followers from hearing that they are committed.
    pub(crate) async fn commit_unannounced(&mut self, leader: &Node, followers: &[&Node]) {
        let (start, _) = self.marks(leader);
        followers.iter().for_each(|follower| self.mute(ip(follower), ip(leader)));
        let first = self.writer.send(PARTITION, LARGE).await;
        let second = self.writer.send(PARTITION, LARGE).await;
        for follower in followers {
            wait_for("a copy", || self.replica(follower).committed.0 == start + 2).await;
        }
        for follower in followers {
            self.mute(ip(leader), ip(follower));
            self.unmute(ip(follower), ip(leader));
        }
        for outcome in [first, second] {
            outcome.await.unwrap().unwrap();
        }
        followers.iter().for_each(|it| assert_eq!(self.marks(it), (start, start + 2)));
    }

    /// Sends one `acks=all` request to this broker, and gives its error. The history knows nothing
    /// of the record, so it is an anomaly if anyone reads it.
    pub(crate) fn produce_at(
        &self,
        node: &Node,
        stamp: Option<ProducerStamp>,
        timeout_ms: i32,
    ) -> JoinHandle<Option<ErrorCode>> {
        let mut batch = BatchBuilder::new(Compression::None);
        batch.push(Timestamp(1), None, None, &[]);
        let data = PartitionProduceData::default().with_records(Some(batch.finish(stamp)));
        let topic = TopicProduceData::default()
            .with_topic_id(self.world.image().topic(&TOPIC.name()).unwrap().id.0)
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(timeout_ms)
            .with_topic_data(vec![topic]);
        let (world, id) = (self.world.clone(), node.id());
        spawn_local(async move {
            let admin = client(&world, Duration::from_secs(60)).await.admin();
            let reply = admin.send_raw(Some(id), &request).await.unwrap();
            ErrorCode::try_from_code(reply.responses[0].partition_responses[0].error_code)
        })
    }
}

/// What the operator does, and what goes wrong.
impl Cluster {
    pub(crate) async fn start(&self, nodes: &[&Node]) {
        nodes.iter().for_each(|node| self.world.start(node));
        for node in nodes {
            node.serving().await;
        }
    }

    /// Stops one after the other, cleanly.
    pub(crate) async fn stop(&self, nodes: &[&Node]) {
        for node in nodes {
            node.stop().await;
            self.is_fenced(node).await;
        }
    }

    /// Kills one after the other.
    pub(crate) async fn kill(&self, nodes: &[&Node]) {
        for node in nodes {
            node.kill();
            self.is_fenced(node).await;
        }
    }

    /// Every node loses power at once, and only the controller returns.
    pub(crate) async fn black_out(&mut self) {
        self.nodes.iter().for_each(Node::cut_power);
        self.mend_all();
        self.start(&[&self.controller()]).await;
        wait_for("the ISR to empty", || self.assigned().isr.is_empty()).await;
    }

    /// Elects a member of the ISR, and leaves the ISR as it is.
    pub(crate) async fn make_leader(&self, node: &Node) {
        let mut replicas = self.assigned().replicas;
        replicas.sort_by_key(|id| *id != node.id());
        self.operator.reassign(PARTITION, Some(&replicas)).await.unwrap();
        if self.assigned().leader != Some(node.id()) {
            self.operator.elect(PARTITION, Election::Preferred).await.unwrap();
        }
        self.leads(node).await;
    }

    /// Limits what each replica outside the ISR is sent in a second.
    pub(crate) async fn throttle(&self, bytes: u64) {
        let replicas = Some("*".to_owned());
        self.operator.alter(TOPIC, "follower.replication.throttled.replicas", replicas).await;
        let rate =
            SettingChange::Set("follower.replication.throttled.rate".into(), bytes.to_string());
        let admin = client(&self.world, Duration::from_secs(2)).await.admin();
        admin.alter_settings(&Resource::Cluster, &[rate]).await.unwrap();
    }

    /// Holds up whatever one host sends to another.
    pub(crate) fn mute(&mut self, from: IpAddr, to: IpAddr) {
        self.cuts.insert((from, to));
        self.world.cut(self.cuts.clone());
    }

    pub(crate) fn unmute(&mut self, from: IpAddr, to: IpAddr) {
        self.cuts.remove(&(from, to));
        self.world.cut(self.cuts.clone());
    }

    pub(crate) fn cut(&mut self, node: &Node, others: &[&Node]) {
        for other in others {
            self.mute(ip(node), ip(other));
            self.mute(ip(other), ip(node));
        }
    }

    pub(crate) fn mend(&mut self, one: &Node, other: &Node) {
        self.unmute(ip(one), ip(other));
        self.unmute(ip(other), ip(one));
    }

    pub(crate) fn mend_all(&mut self) {
        self.cuts.clear();
        self.world.cut(Cuts::new());
    }

    /// Mends the network, starts what is down, and waits until every replica is in sync.
    pub(crate) async fn heal(&mut self) {
        self.mend_all();
        self.nodes.iter().filter(|node| !node.is_running()).for_each(|node| self.world.start(node));
        self.world.at_rest().await;
    }
}
