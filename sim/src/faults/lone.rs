//! Faults on a node that has no peers.

use std::time::Duration;

use futures_util::future::join_all;
use madsim::task::{JoinHandle, spawn_local};
use madsim::time::{Instant, sleep, timeout};
use ottla_client::ProducerConfig;
use tracing::info;

use super::harms::{self, Ending};
use super::{ballast, salvage};
use crate::history::Partition;
use crate::theme::Theme;
use crate::time::{demand, pause, until};
use crate::workload::FIRST_TOPIC;
use crate::{Dice, Failure, Node, Shape, Status, Weather, World, Writer};

/// Does harm to the nodes, one fault at a time, and in the end heals them.
pub(crate) struct LoneNemesis {
    world: World,
    dice: Dice,
    plan: Plan,
    /// Until it has been played.
    theme: Option<Theme>,
    /// The producers of a surge, which must end before the final read.
    surging: Vec<JoinHandle<()>>,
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
    IndexRot,
    ClockJump,
}

impl Plan {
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
        faults.extend(harms::draw_some(&others, dice));
        Plan {
            faults,
            endings: Ending::draw_some(dice),
            during_recovery: dice.pick(&[0.0, 0.2, 0.5]),
            reshard: dice.pick(&[0.0, 0.5]),
            longest_quiet_ms: dice.pick(&[250, 500, 1500]),
        }
    }
}

impl LoneNemesis {
    pub(crate) fn new(world: &World, theme: Option<Theme>) -> LoneNemesis {
        let mut dice = world.dice();
        let mut plan = Plan::draw(&mut dice);
        if theme == Some(Theme::Surge) {
            plan.reshard = 0.0;
        }
        info!("{plan:?}");
        LoneNemesis {
            world: world.clone(),
            dice,
            plan,
            theme,
            surging: Vec::new(),
            room_at: Instant::now(),
        }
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
            if let Some(theme) = self.theme.take_if(|_| Instant::now() + duration / 2 >= end) {
                self.play(theme, &node).await;
            }
            match self.dice.pick(&self.plan.faults) {
                Fault::Restart => self.restart(&node).await,
                Fault::Io(failure) => self.break_disk(&node, failure).await,
                Fault::FullDisk => {
                    harms::fill_disk(&node, &mut self.dice);
                    self.room_at = Instant::now() + self.dice.millis(128..=2000);
                }
                Fault::IndexRot => harms::rot_indexes(&node, &mut self.dice),
                Fault::ClockJump => harms::jump_clock(&node, &mut self.dice),
            }
        }
    }

    /// Does only what an operator would have to. A node that met no I/O error is not restarted.
    pub(crate) async fn heal(&mut self) {
        for node in self.world.nodes() {
            harms::calm(&node);
            if node.disk().has_failed() || !node.is_running() {
                node.stop().await;
                self.world.start(&node);
            }
            node.serving().await;
        }
        demand("a surge to end", join_all(self.surging.drain(..))).await;
        self.world.declare_healed();
    }

    async fn play(&mut self, theme: Theme, node: &Node) {
        let first = Partition { topic: FIRST_TOPIC, index: 0 };
        let is_ready = until(|| self.world.replica(node, first).is_some());
        if timeout(Duration::from_secs(2), is_ready).await.is_err() {
            return;
        }
        let partitions =
            self.world.topic(FIRST_TOPIC, |it| it.partitions).expect("it has a replica");
        match theme {
            Theme::Surge => self.surge(node, partitions).await,
            Theme::Ballast => {
                node.disk().spare();
                let creations = ballast::load(&self.world, node, &mut self.dice).await;
                self.restart(node).await;
                node.disk().make_room();
                demand("room to let topics be created", creations)
                    .await
                    .expect("nothing cancels it");
            }
            Theme::Salvage => {
                let index = self.dice.range(0..partitions);
                let partition = Partition { topic: FIRST_TOPIC, index };
                salvage::maim(&self.world, node, partition, &mut self.dice).await;
                if !node.is_running() {
                    self.start(node).await;
                }
            }
            _ => unreachable!("{theme:?} takes a cluster"),
        }
    }

    /// Each record is a little too small to skip the journal.
    async fn surge(&mut self, node: &Node, partitions: i32) {
        harms::calm(node);
        for index in 0..partitions {
            // A producer id could not be had from a disk that stalls.
            let config = ProducerConfig {
                create_topics: false,
                idempotent: false,
                delivery_timeout: Duration::from_secs(2),
                ..ProducerConfig::default()
            };
            let (world, len) = (self.world.clone(), self.dice.range(180_000..220_000));
            self.surging.push(spawn_local(async move {
                let mut writer = Writer::on(&world, &world.client_retrying(0).await, config);
                _ = writer.write(Partition { topic: FIRST_TOPIC, index }, len).await;
            }));
        }
        node.stall_disk(Duration::from_millis(500)).await;
        node.disk_changes(self.dice.scale(1..=30)).await;
    }

    async fn restart(&mut self, node: &Node) {
        if self.dice.chance(0.6) {
            node.disk_changes(self.dice.range(1..6)).await;
        }
        self.end(node).await;
        self.start(node).await;
    }

    async fn end(&mut self, node: &Node) {
        self.dice.pick(&self.plan.endings).befall(node, &mut self.dice).await;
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
}
