//! A simulated machine, and the Ottla process that comes and goes on it.

mod connection;
mod membership;
mod ports;
mod process;
mod recover;
mod shape;
mod weather;

use std::net::{IpAddr, SocketAddr};
use std::ops::DerefMut;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use madsim::runtime::Handle;
use madsim::task::NodeId;
use madsim::time::sleep;
use ottla_broker::Setup;
use ottla_machine::{Input, Instant, Now};
use ottla_wire::{BrokerId, Timestamp};
use tracing::info;

pub use self::membership::{Membership, Origin, Timing};
use self::process::Inbox;
pub use self::shape::{GROUP_SESSION, Shape};
pub use self::weather::Weather;
use crate::history::Partition;
use crate::invariants::Witness;
use crate::network::Network;
use crate::shared::Shared;
use crate::time::{demand, elapsed, until, wall_clock};
use crate::{Dice, Disk};

const PORT: u16 = 9092;

/// A handle on one machine. Its disk and its clock outlive its processes.
#[derive(Clone)]
pub struct Node {
    id: i32,
    host: NodeId,
    network: Network,
    witness: Witness,
    disk: Shared<Disk>,
    state: Shared<State>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Down,
    Starting,
    Serving,
    Stopping,
    /// The process ended itself with this line for the operator.
    Failed(String),
}

struct State {
    shape: Shape,
    weather: Weather,
    dice: Dice,
    status: Status,
    control: Option<Inbox>,
    has_served: bool,
    /// Whether its files have been damaged since it last served, so that it may refuse to start.
    is_damaged: bool,
    /// `--accept-loss`, which the operator gives until a start gets through.
    accepts_loss: bool,
    /// `--join`, beside whatever its settings say.
    joins: Option<SocketAddr>,
    /// Whether unsynced bytes may have been lost since the last start.
    lost_cache: bool,
    clock_skew_ms: i64,
    latest_clock: Timestamp,
    /// No disk operation takes effect before this.
    stalled_until: Duration,
    disk_changes: u64,
    /// The host whose every request is held up.
    held_up: Option<IpAddr>,
}

impl Node {
    pub(crate) fn new(
        id: i32,
        shape: Shape,
        network: &Network,
        witness: &Witness,
        mut dice: Dice,
    ) -> Node {
        let host = network.add_host(address_of(id).ip()).id();
        witness.add_node(BrokerId(id), shape.is_broker());
        let disk = Shared::new(Disk::new(&shape.volumes(), dice.fork()));
        let state = Shared::new(State {
            shape,
            weather: Weather::CALM,
            dice,
            status: Status::Down,
            control: None,
            has_served: false,
            is_damaged: false,
            accepts_loss: false,
            joins: None,
            lost_cache: false,
            clock_skew_ms: 0,
            latest_clock: wall_clock(),
            stalled_until: Duration::ZERO,
            disk_changes: 0,
            held_up: None,
        });
        Node { id, host, network: network.clone(), witness: witness.clone(), disk, state }
    }

    pub fn id(&self) -> BrokerId {
        BrokerId(self.id)
    }

    pub fn address(&self) -> SocketAddr {
        address_of(self.id)
    }

    pub fn disk(&self) -> impl DerefMut<Target = Disk> {
        self.disk.lock()
    }

    pub fn status(&self) -> Status {
        self.state.lock().status.clone()
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.status(), Status::Down | Status::Failed(_))
    }

    pub fn shape(&self) -> Shape {
        self.state.lock().shape.clone()
    }

    /// Takes effect at the next start.
    pub fn set_shards(&self, shards: usize) {
        self.state.lock().shape.shards = shards;
    }

    pub fn set_weather(&self, weather: Weather) {
        self.state.lock().weather = weather;
    }

    /// Sets the wall clock this far from the true time.
    pub fn skew_clock(&self, skew_ms: i64) {
        if std::mem::replace(&mut self.state.lock().clock_skew_ms, skew_ms) != skew_ms {
            info!(target: "fault", "node {}'s wall clock jumps to {skew_ms:+} ms", self.id);
        }
    }

    pub async fn serving(&self) {
        demand("the node to serve", until(|| self.status() != Status::Starting)).await;
        assert_eq!(self.status(), Status::Serving, "node {} did not start", self.id);
    }

    /// Waits until the process has begun this many more operations that change its disk, which
    /// leaves the last of them in flight more often than not. An idle process is not waited for.
    pub async fn disk_changes(&self, count: u64) {
        let changes = || self.state.lock().disk_changes;
        let goal = changes() + count;
        let mut seen = changes();
        while seen < goal {
            let change = until(|| changes() > seen);
            if madsim::time::timeout(Duration::from_millis(200), change).await.is_err() {
                return;
            }
            seen = changes();
        }
    }

    /// Sends SIGTERM.
    pub fn ask_to_stop(&self) {
        let mut state = self.state.lock();
        if let Some(control) = state.control.take() {
            info!("node {} is asked to stop", self.id);
            state.status = Status::Stopping;
            _ = control.send(Input::Stop);
        }
    }

    pub async fn stop(&self) {
        self.ask_to_stop();
        demand("the node to stop", until(|| self.status() != Status::Stopping)).await;
    }

    pub fn kill(&self) {
        if self.is_running() {
            info!(target: "fault", "node {} is killed", self.id);
            self.end(Status::Down);
        }
    }

    pub fn cut_power(&self) {
        info!(target: "fault", "node {} loses power", self.id);
        self.network.power_off(self.address().ip());
        self.end(Status::Down);
        self.witness.handle_harm(self.id());
        self.disk().cut_power();
        self.state.lock().lost_cache = true;
    }

    /// Takes the machine away, and puts one with blank disks in its place.
    pub fn wipe(&self) {
        info!(target: "fault", "node {} loses its disks", self.id);
        self.handle_metadata_lost();
        self.network.power_off(self.address().ip());
        self.end(Status::Down);
        let mut state = self.state.lock();
        *self.disk.lock() = Disk::new(&state.shape.volumes(), state.dice.fork());
    }

    /// Puts a blank disk in the place of one of a stopped node's.
    pub fn wipe_volume(&self, volume: &Path) {
        self.witness.handle_harm(self.id());
        self.disk().remove(&volume.join("ottla"));
        if self.shape().metadata_directory().starts_with(volume) {
            self.handle_metadata_lost();
        }
    }

    /// Makes a stopped node a new member of the quorum, which keeps its logs.
    pub fn remove_metadata(&self) {
        self.disk().remove(&self.shape().metadata_directory());
        self.handle_metadata_lost();
    }

    /// The paths of a partition's segments, in order.
    pub fn segments(&self, partition: Partition) -> Vec<PathBuf> {
        let folder = format!("{}-{}", partition.topic.name(), partition.index);
        let mut paths = self.disk().paths();
        paths.retain(|path| {
            path.extension().is_some_and(|extension| extension == "log")
                && path.parent().is_some_and(|parent| parent.ends_with(&folder))
        });
        paths
    }

    /// Lets the node refuse to start, until it next serves.
    pub fn declare_damage(&self) {
        self.witness.handle_harm(self.id());
        self.state.lock().is_damaged = true;
    }

    /// Starts it with `--accept-loss`, until it next serves. That alone excuses no loss.
    pub fn accept_loss(&self) {
        self.state.lock().accepts_loss = true;
    }

    pub(crate) fn accepts_loss(&self) -> bool {
        self.state.lock().accepts_loss
    }

    /// Starts it with `--join` from now on.
    pub(crate) fn join(&self, other: &Node) {
        let address = other.shape().controller_address(other.id).unwrap_or(other.address());
        self.state.lock().joins = Some(address);
    }

    pub(crate) fn has_served(&self) -> bool {
        self.state.lock().has_served
    }

    /// Stops it, and says whether nothing got in its way, such as a disk that was full.
    pub(crate) async fn stop_cleanly(&self) -> bool {
        let path = Path::new(&Shape::directory(0)).join("journal/clean.stop");
        let note = || self.disk().contents(&path).map(<[u8]>::to_vec);
        let earlier = note();
        self.stop().await;
        self.status() == Status::Down && !self.state.lock().lost_cache && note() != earlier
    }

    fn handle_metadata_lost(&self) {
        self.witness.handle_wipe(self.id());
        let mut state = self.state.lock();
        // A node whose settings name no other would found a second cluster, unless told to join.
        let alone = [Origin::Founder, Origin::Static(1..=1), Origin::Dynamic(1..=1)];
        let membership = state.shape.membership.as_mut();
        if let Some(founder) = membership.filter(|it| self.id == 1 && alone.contains(&it.origin)) {
            founder.origin = Origin::Joins(self.id + 1);
        }
    }

    /// Sends SIGSTOP, and later SIGCONT. The host goes on taking connections meanwhile.
    pub async fn pause(&self, duration: Duration) {
        info!(target: "fault", "node {} is paused for {duration:?}", self.id);
        Handle::current().pause(self.host);
        sleep(duration).await;
        Handle::current().resume(self.host);
    }

    pub async fn stall_disk(&self, duration: Duration) {
        info!(target: "fault", "node {}'s disks stall for {duration:?}", self.id);
        self.state.lock().stalled_until = elapsed() + duration;
        sleep(duration).await;
    }

    /// Whatever the sender has to say in this time is late.
    pub(crate) async fn hold_up_requests(&self, sender: &Node, duration: Duration) {
        self.state.lock().held_up = Some(sender.address().ip());
        sleep(duration).await;
        self.state.lock().held_up = None;
    }

    /// `None` for a lone node.
    pub(crate) fn origin(&self) -> Option<Origin> {
        Some(self.state.lock().shape.membership.as_ref()?.origin.clone())
    }

    /// Starts a process, and says whether unsynced bytes may have been lost since the last start.
    pub(crate) fn start(&self) -> bool {
        assert!(!self.is_running(), "node {} is running already", self.id);
        self.network.power_on(self.address().ip());
        let founds = self.origin().is_none_or(|origin| origin == Origin::Founder);
        let mut state = self.state.lock();
        info!("node {} starts with {} data shards", self.id, state.shape.shards);
        let (mut config, accept_loss) = (state.shape.config(self.id), state.accepts_loss);
        let joins = Vec::from_iter(state.joins.map(|address| address.to_string()));
        config.join(&joins).expect("a node's address is valid");
        let setup =
            Arc::new(Setup { config, new_cluster: founds && !state.has_served, accept_loss });
        let runtime = Handle::current();
        runtime.restart(self.host);
        let host = runtime.get_node(self.host).expect("a node's host exists");
        state.control = Some(process::spawn(&host, self.clone(), setup, state.dice.fork()));
        state.status = Status::Starting;
        std::mem::take(&mut state.lost_cache)
    }

    /// The latest time that the node's wall clock has shown.
    pub(crate) fn latest_clock(&self) -> Timestamp {
        self.state.lock().latest_clock
    }

    pub(crate) fn end(&self, status: Status) {
        Handle::current().resume(self.host);
        Handle::current().kill(self.host);
        self.network.stop_listening(|address| address.ip() == self.address().ip());
        self.witness.handle_end(self.id());
        if self.disk().has_failed() {
            self.witness.handle_harm(self.id());
        }
        let mut state = self.state.lock();
        state.lost_cache |= self.disk().has_failed();
        state.status = status;
        state.control = None;
        self.disk().end_process();
    }

    fn handle_ready(&self) {
        info!("node {} serves", self.id);
        self.witness.handle_ready(self.id());
        let mut state = self.state.lock();
        (state.has_served, state.is_damaged, state.accepts_loss) = (true, false, false);
        if state.status == Status::Starting {
            state.status = Status::Serving;
        }
    }

    fn handle_exit(&self, outcome: Result<(), String>) {
        info!("node {} exits: {outcome:?}", self.id);
        let has_cause = match outcome {
            Ok(()) => self.status() == Status::Stopping,
            Err(_) => self.disk().has_failed() || self.state.lock().is_damaged,
        };
        assert!(has_cause, "node {} exited for no fault of its disk: {outcome:?}", self.id);
        self.end(outcome.map_or_else(Status::Failed, |()| Status::Down));
    }

    fn now(&self) -> Now {
        let mut state = self.state.lock();
        let wall_clock = Timestamp(wall_clock().0 + state.clock_skew_ms);
        state.latest_clock = state.latest_clock.max(wall_clock);
        Now { instant: Instant(elapsed()), wall_clock }
    }

    fn weather(&self) -> Weather {
        self.state.lock().weather
    }
}

fn is_node(address: SocketAddr) -> bool {
    matches!(address.ip(), IpAddr::V4(ip) if ip.octets()[..3] == [10, 0, 0])
}

fn address_of(id: i32) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, id as u8], PORT))
}
