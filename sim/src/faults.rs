//! The large faults: which of them a seed has, and how each is done.

use std::path::PathBuf;
use std::time::Duration;

use madsim::time::{Instant, sleep, timeout};
use tracing::info;

use crate::time::{demand, pause, until};
use crate::{Dice, Failure, Node, Shape, Status, Weather, World};

/// Less than `producer.id.expiration.ms`, past which a node may rightly forget a producer.
const MAX_CLOCK_SKEW_MS: u64 = 3 * 3600 * 1000;

/// Does harm to the nodes, one fault at a time, and in the end heals them.
pub(crate) struct Nemesis {
    world: World,
    dice: Dice,
    plan: Plan,
    /// When the operator gets round to a full disk.
    room_at: Instant,
}

#[derive(Debug)]
struct Plan {
    faults: Vec<Fault>,
    endings: Vec<Ending>,
    /// How likely a start is to be cut short in its turn.
    during_recovery: f64,
    /// How likely a start is to have another number of shards.
    reshard: f64,
    longest_quiet_ms: u64,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Restart,
    Io(Failure),
    FullDisk,
    /// Must do no harm, since an index can be done without.
    IndexRot,
    ClockJump,
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Stop,
    Kill,
    PowerCut,
}

impl Plan {
    /// A seed has only some kinds of fault, because one kind can undo the state that another needs.
    fn draw(dice: &mut Dice) -> Plan {
        let mut faults = vec![Fault::Restart; dice.pick(&[1, 2, 4])];
        let others = [
            (Fault::Io(Failure::Sync), 0.4),
            (Fault::Io(Failure::Write), 0.2),
            (Fault::Io(Failure::Read), 0.2),
            (Fault::FullDisk, 0.4),
            (Fault::IndexRot, 0.3),
            (Fault::ClockJump, 0.3),
        ];
        faults.extend(
            others.into_iter().filter_map(|(fault, odds)| dice.chance(odds).then_some(fault)),
        );
        let mut endings = vec![Ending::Stop, Ending::Kill, Ending::PowerCut, Ending::PowerCut];
        dice.shuffle(&mut endings);
        endings.truncate(dice.range(1..=4));
        Plan {
            faults,
            endings,
            during_recovery: dice.pick(&[0.0, 0.2, 0.5]),
            reshard: dice.pick(&[0.0, 0.5]),
            longest_quiet_ms: dice.pick(&[250, 500, 1500]),
        }
    }
}

impl Nemesis {
    pub(crate) fn new(world: &World) -> Nemesis {
        let mut dice = world.dice();
        let plan = Plan::draw(&mut dice);
        info!("{plan:?}");
        Nemesis { world: world.clone(), dice, plan, room_at: Instant::now() }
    }

    /// Starts the nodes, whose first start may be cut short like any other, and harms them.
    pub(crate) async fn rage(&mut self, duration: Duration) {
        for node in self.world.nodes() {
            let weather = Weather::draw(&mut self.dice);
            info!("{weather:.4?}");
            node.set_weather(weather);
            self.start(&node).await;
        }
        let end = Instant::now() + duration;
        while Instant::now() < end {
            let node = self.dice.pick(&self.world.nodes());
            sleep(Duration::from_millis(self.dice.range(20..self.plan.longest_quiet_ms))).await;
            if Instant::now() >= self.room_at {
                node.disk().make_room();
            }
            match self.dice.pick(&self.plan.faults) {
                Fault::Restart => self.restart(&node).await,
                Fault::Io(failure) => self.break_disk(&node, failure).await,
                Fault::FullDisk => self.fill_disk(&node),
                Fault::IndexRot => self.rot_index(&node),
                Fault::ClockJump => {
                    let skew_ms = self.dice.scale(100..=MAX_CLOCK_SKEW_MS) as i64;
                    node.skew_clock(self.dice.pick(&[-skew_ms, 0, skew_ms]));
                }
            }
        }
    }

    /// Does only what an operator would have to. A node that met no I/O error is not restarted.
    pub(crate) async fn heal(&mut self) {
        for node in self.world.nodes() {
            node.set_weather(Weather::CALM);
            node.skew_clock(0);
            node.disk().make_room();
            node.disk().spare();
            if node.disk().has_failed() || !node.is_running() {
                node.stop().await;
                self.world.start(&node);
            }
            node.serving().await;
        }
        self.world.declare_healed();
    }

    async fn restart(&mut self, node: &Node) {
        if self.dice.chance(0.6) {
            node.disk_changes(self.dice.range(1..6)).await;
        }
        self.end(node).await;
        self.start(node).await;
    }

    async fn end(&mut self, node: &Node) {
        let ending = self.dice.pick(&self.plan.endings);
        if !matches!(ending, Ending::Stop) && self.dice.chance(0.15) {
            node.ask_to_stop();
            node.disk_changes(self.dice.scale(1..=30)).await;
        }
        match ending {
            Ending::Stop => node.stop().await,
            Ending::Kill => node.kill(),
            Ending::PowerCut => node.cut_power(),
        }
        pause(self.dice.millis(0..=300)).await;
    }

    async fn start(&mut self, node: &Node) {
        loop {
            if self.dice.chance(self.plan.reshard) {
                node.set_shards(Shape::draw_shards(&mut self.dice));
            }
            self.world.start(node);
            if !self.dice.chance(self.plan.during_recovery) {
                break;
            }
            if let Fault::Io(failure) = self.dice.pick(&self.plan.faults) {
                node.disk().fail(failure, self.dice.scale(0..=20));
            }
            node.disk_changes(self.dice.scale(1..=100)).await;
            self.end(node).await;
        }
        // On a full disk a node may wait for room, and must then go on by itself.
        let has_started = || node.status() != Status::Starting;
        if node.disk().is_filled() {
            _ = timeout(self.dice.millis(256..=2000), until(has_started)).await;
            if !has_started() {
                node.disk().make_room();
            }
        }
        demand("the node to start", until(has_started)).await;
    }

    /// The directory is then offline, or the node gone, until a restart.
    async fn break_disk(&mut self, node: &Node, failure: Failure) {
        node.disk().fail(failure, self.dice.scale(0..=10));
        _ = timeout(Duration::from_secs(1), until(|| node.disk().has_failed())).await;
        sleep(self.dice.millis(1..=500)).await;
        self.restart(node).await;
    }

    fn rot_index(&mut self, node: &Node) {
        let mut disk = node.disk();
        let is_index = |path: &PathBuf| {
            path.extension().is_some_and(|end| end == "index" || end == "timeindex")
        };
        for path in disk.paths().into_iter().filter(is_index) {
            let len = disk.contents(&path).map_or(0, <[u8]>::len);
            if len > 0 && self.dice.chance(0.1) {
                disk.flip_bit(&path, self.dice.range(0..len));
            }
        }
    }

    fn fill_disk(&mut self, node: &Node) {
        let volume = self.dice.pick(&node.shape().volumes());
        let room_bytes = self.dice.scale(256..=32 << 10) as usize;
        node.disk().fill(&volume, self.dice.pick(&[0, room_bytes, room_bytes]));
        self.room_at = Instant::now() + self.dice.millis(128..=2000);
    }
}
