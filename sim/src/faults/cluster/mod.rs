//! Faults in a cluster. They overlap, and each undoes itself after a while.

mod losses;
mod themes;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join};
use madsim::task::spawn_local;
use madsim::time::{Instant, sleep, timeout};
use ottla_wire::BrokerId;
use tracing::info;

use super::cuts::Split;
use super::damage::Damage;
use super::harms::{self, Ending};
use crate::network::Cuts;
use crate::theme::Theme;
use crate::time::{pause, until};
use crate::{Dice, Failure, Node, Origin, Status, Timing, Weather, World};

/// How long a fault that does damage waits for the cluster to be able to take it.
const DAMAGE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct ClusterNemesis {
    world: World,
    plan: Plan,
    /// The nodes that a fault is at work on, and as `None` the network.
    busy: RefCell<BTreeSet<Option<BrokerId>>>,
    damage: RefCell<Damage>,
    /// The node whose fault stays. No other fault touches it, or the network.
    besieged: Cell<Option<BrokerId>>,
}

/// Keeps other faults off a node or the network.
struct Hold<'a>(&'a ClusterNemesis, Option<BrokerId>);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.busy.borrow_mut().remove(&self.1);
    }
}

#[derive(Debug)]
struct Plan {
    theme: Option<Theme>,
    faults: Vec<Fault>,
    endings: Vec<Ending>,
    /// Whether disks are wiped and segments rot. A failed directory then counts as damage too.
    damages: bool,
    /// Whether the faults wait until the cluster has been founded.
    starts_calmly: bool,
    most_at_once: usize,
    during_recovery: f64,
    reshard: f64,
    longest_quiet_ms: u64,
    longest_outage_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Restart,
    /// Every node loses power.
    Blackout,
    Pause,
    Split(Split),
    Flap,
    /// What a follower last sent reaches its leader after the follower's next run has registered.
    Echo,
    /// A broker's registration reaches the controller after that of its next run.
    LateRegistration,
    DiskStall,
    FullDisk,
    Io(Failure),
    Wipe,
    WipeVolume,
    DamagedFile,
    Unregister,
    SegmentRot,
    IndexRot,
    ClockJump,
}

impl Plan {
    fn draw(timing: Timing, damages: bool, theme: Option<Theme>, dice: &mut Dice) -> Plan {
        let mut faults = vec![Fault::Restart; dice.pick(&[1, 2, 4])];
        let others = [
            (Fault::Blackout, 0.25),
            (Fault::Pause, 0.5),
            (Fault::Flap, 0.25),
            (Fault::Echo, 0.2),
            (Fault::LateRegistration, 0.15),
            (Fault::DiskStall, 0.3),
            (Fault::FullDisk, 0.2),
            (Fault::Io(Failure::Sync), 0.25),
            (Fault::Io(Failure::Write), 0.1),
            (Fault::Io(Failure::Read), 0.1),
            (Fault::IndexRot, 0.1),
            (Fault::ClockJump, 0.15),
        ];
        faults.extend(harms::draw_some(&others, dice));
        faults.extend(harms::draw_some(&Split::ALL.map(|split| (Fault::Split(split), 0.3)), dice));
        if damages {
            use Fault::*;
            let kinds = [
                Wipe,
                Wipe,
                SegmentRot,
                SegmentRot,
                DamagedFile,
                DamagedFile,
                WipeVolume,
                Unregister,
            ];
            faults.extend([(); 3].map(|()| dice.pick(&kinds)));
        }
        faults.retain(|fault| *fault != Fault::Blackout || theme != Some(Theme::Siege));
        Plan {
            theme,
            faults,
            endings: Ending::draw_some(dice),
            damages,
            starts_calmly: dice.chance(0.8),
            most_at_once: dice.pick(&[1, 2, 2, 4]),
            during_recovery: dice.pick(&[0.0, 0.0, 0.3]),
            reshard: dice.pick(&[0.0, 0.5]),
            longest_quiet_ms: dice.pick(&[400, 800, 1500]),
            longest_outage_ms: 3 * timing.session_ms,
        }
    }
}

impl ClusterNemesis {
    /// With `damages`, every topic must keep a minimum ISR of two.
    pub(crate) fn new(
        world: &World,
        timing: Timing,
        damages: bool,
        theme: Option<Theme>,
    ) -> Rc<ClusterNemesis> {
        let plan = Plan::draw(timing, damages, theme, &mut world.dice());
        info!("{plan:?}");
        let (busy, damage, besieged) = Default::default();
        Rc::new(ClusterNemesis { world: world.clone(), plan, busy, damage, besieged })
    }

    /// Starts the nodes, of which those that join come late, and harms them.
    pub(crate) async fn rage(self: &Rc<Self>, duration: Duration) {
        let mut dice = self.world.dice();
        let joins = |node: &Node| matches!(node.origin(), Some(Origin::Joins(_)));
        let (late, first): (Vec<_>, Vec<_>) = self.world.nodes().into_iter().partition(joins);
        first.iter().for_each(|node| self.world.start(node));
        for node in first.iter().filter(|_| self.plan.starts_calmly) {
            node.serving().await;
        }
        for node in self.world.nodes() {
            let weather = if dice.chance(0.5) { Weather::draw(&mut dice) } else { Weather::CALM };
            info!("node {} has {weather:.4?}", node.id());
            node.set_weather(weather);
        }
        for node in late {
            let delay = dice.millis(16..=2000);
            self.occupy(Some(node.id()), async move |nemesis, dice| {
                sleep(delay).await;
                nemesis.start(&node, dice).await;
            });
        }
        let theme = OptionFuture::from(self.plan.theme.map(|theme| self.play(theme, &mut dice)));
        if let ((), Some(Some(siege))) = join(self.harass(duration), theme).await {
            let mut core = self.world.nodes();
            core.retain(|node| node.id() != siege.outcast.id());
            self.mend(&core).await;
            siege.demand_progress().await;
            siege.lift().await;
        }
    }

    pub(crate) async fn heal(&self) {
        self.mend(&self.world.nodes()).await;
        self.world.declare_healed();
        if self.plan.theme == Some(Theme::Rebuild) {
            _ = timeout(Duration::from_mins(1), self.give_up_on_damaged_logs()).await;
        }
    }

    async fn harass(self: &Rc<Self>, duration: Duration) {
        let (end, mut dice) = (Instant::now() + duration, self.world.dice());
        while Instant::now() < end {
            sleep(Duration::from_millis(dice.range(20..self.plan.longest_quiet_ms))).await;
            let (fault, node) = (dice.pick(&self.plan.faults), self.aim(&mut dice));
            let is_of_network = matches!(fault, Fault::Split(_) | Fault::Flap | Fault::Echo);
            let subject = (!is_of_network).then(|| node.id());
            let busy = self.busy.borrow().clone();
            let is_spared = self.besieged.get().is_some_and(|id| subject.is_none_or(|it| it == id));
            if busy.len() < self.plan.most_at_once && !busy.contains(&subject) && !is_spared {
                self.occupy(subject, async move |it, dice| it.inflict(fault, &node, dice).await);
            }
        }
    }

    /// Does only what an operator would have to. A node that met no I/O error is not restarted.
    async fn mend(&self, nodes: &[Node]) {
        nodes.iter().for_each(harms::calm);
        until(|| self.busy.borrow().is_empty()).await;
        for node in nodes {
            harms::calm(node);
            if node.disk().has_failed() || !node.is_running() {
                node.stop().await;
                self.world.start(node);
            }
        }
    }

    /// Waits until no other fault is at work on it. Whoever holds both takes the network first.
    async fn hold(&self, subject: Option<BrokerId>) -> Hold<'_> {
        until(|| self.busy.borrow_mut().insert(subject)).await;
        Hold(self, subject)
    }

    fn occupy(
        self: &Rc<Self>,
        subject: Option<BrokerId>,
        work: impl AsyncFnOnce(&ClusterNemesis, &mut Dice) + 'static,
    ) {
        let (nemesis, mut dice) = (self.clone(), self.world.dice());
        self.busy.borrow_mut().insert(subject);
        spawn_local(async move {
            work(&nemesis, &mut dice).await;
            nemesis.busy.borrow_mut().remove(&subject);
        });
    }

    /// Favours the controller, and the leaders of partitions that are short of replicas.
    fn aim(&self, dice: &mut Dice) -> Node {
        let (nodes, image) = (self.world.nodes(), self.world.witness().image());
        let mut targets = Vec::from_iter(nodes.iter().map(Node::id));
        targets.extend(self.world.witness().controller());
        let weak = image.partitions().filter(|(_, it)| it.isr.len() < it.replicas.len());
        targets.extend(weak.filter_map(|(_, partition)| partition.leader).take(2));
        self.world.node(dice.pick(&targets))
    }

    async fn inflict(&self, fault: Fault, node: &Node, dice: &mut Dice) {
        let is_damage = self.plan.damages && {
            use Fault::*;
            matches!(fault, Io(_) | Wipe | WipeVolume | DamagedFile | Unregister | SegmentRot)
        };
        let claimed = until(|| self.damage.borrow_mut().claim(&self.world, node));
        if is_damage && timeout(DAMAGE_PATIENCE, claimed).await.is_err() {
            return;
        }
        match fault {
            Fault::Restart => self.restart(node, dice).await,
            Fault::Blackout => self.black_out(dice).await,
            Fault::Pause => node.pause(self.outage(dice)).await,
            Fault::Split(split) => self.split(split, node, 1, dice).await,
            Fault::Flap => self.split(dice.pick(&Split::ALL), node, dice.range(2..6), dice).await,
            Fault::Echo => self.echo(dice).await,
            Fault::LateRegistration => self.register_late(node, dice).await,
            Fault::DiskStall => node.stall_disk(self.outage(dice)).await,
            Fault::FullDisk => {
                harms::fill_disk(node, dice);
                sleep(self.outage(dice)).await;
                node.disk().make_room();
            }
            Fault::Io(failure) => {
                node.disk().fail(failure, dice.scale(0..=10));
                _ = timeout(Duration::from_secs(1), until(|| node.disk().has_failed())).await;
                sleep(self.outage(dice)).await;
                self.restart(node, dice).await;
            }
            Fault::Wipe => {
                node.wipe();
                sleep(self.outage(dice)).await;
                self.start(node, dice).await;
            }
            Fault::WipeVolume => self.wipe_volume(node, dice).await,
            Fault::DamagedFile => self.damage_file(node, dice).await,
            // A request that may yet land would be a second loss, so no more damage is done.
            Fault::Unregister if !self.unregister(node, dice).await => return,
            Fault::Unregister => {}
            Fault::SegmentRot => {
                self.world.declare_rot();
                self.damage.borrow_mut().rot_segments(node, dice);
            }
            Fault::IndexRot => harms::rot_indexes(node, dice),
            Fault::ClockJump => harms::jump_clock(node, dice),
        }
        if is_damage {
            self.damage.borrow_mut().release();
        }
    }

    /// Half of them may outlast the timeouts.
    fn outage(&self, dice: &mut Dice) -> Duration {
        let (short, long) = (dice.scale(1..=300), dice.range(1..=self.plan.longest_outage_ms));
        Duration::from_millis(dice.pick(&[short, long]))
    }

    async fn restart(&self, node: &Node, dice: &mut Dice) {
        if dice.chance(0.6) {
            node.disk_changes(dice.range(1..6)).await;
        }
        dice.pick(&self.plan.endings).befall(node, dice).await;
        sleep(self.outage(dice)).await;
        self.start(node, dice).await;
    }

    /// It does not wait for the node to serve, since that may take others.
    async fn start(&self, node: &Node, dice: &mut Dice) {
        while !node.is_running() {
            if dice.chance(self.plan.reshard) {
                node.set_shards(dice.range(1..=3));
            }
            self.world.start(node);
            if dice.chance(self.plan.during_recovery) {
                node.disk_changes(dice.scale(1..=100)).await;
                dice.pick(&self.plan.endings).befall(node, dice).await;
            }
        }
    }

    /// The nodes come back one by one. One that another fault has taken down is left to that.
    async fn black_out(&self, dice: &mut Dice) {
        let mut nodes = self.world.nodes();
        dice.shuffle(&mut nodes);
        let running = Vec::from_iter(nodes.iter().filter(|node| node.is_running()));
        nodes.iter().for_each(Node::cut_power);
        for node in running {
            pause(self.outage(dice) / nodes.len() as u32).await;
            self.start(node, dice).await;
        }
    }

    /// It spares the link to the controller, which the follower needs to register.
    async fn echo(&self, dice: &mut Dice) {
        let (image, controller) = (self.world.image(), self.world.witness().controller());
        let links = image.partitions().flat_map(|(_, partition)| {
            partition.isr.iter().filter_map(|follower| Some((*follower, partition.leader?)))
        });
        let mut links =
            Vec::from_iter(links.filter(|(from, to)| from != to && Some(*to) != controller));
        links.retain(|(follower, _)| !self.busy.borrow().contains(&Some(*follower)));
        if links.is_empty() {
            return;
        }
        let [follower, leader] = <[_; 2]>::from(dice.pick(&links)).map(|id| self.world.node(id));
        let _held = self.hold(Some(follower.id())).await;
        self.world.cut([(follower.address().ip(), leader.address().ip())].into());
        sleep(dice.millis(64..=200)).await;
        follower.kill();
        self.world.start(&follower);
        _ = timeout(Duration::from_secs(1), until(|| follower.status() != Status::Starting)).await;
        sleep(dice.millis(1..=50)).await;
        self.world.cut(Cuts::new());
    }

    async fn register_late(&self, node: &Node, dice: &mut Dice) {
        let Some(controller) = self.world.controller() else { return };
        // Recovery ends by writing this.
        let path = node.shape().volumes()[0].join("ottla/journal/start.checkpoint");
        let checkpoint = || node.disk().contents(&path).map(<[u8]>::to_vec);
        node.kill();
        let old = checkpoint();
        self.world.start(node);
        if timeout(Duration::from_secs(1), until(|| checkpoint() != old)).await.is_ok() {
            controller.hold_up_requests(node, Duration::from_millis(100)).await;
            node.kill();
        }
        self.start(node, dice).await;
    }

    async fn split(&self, split: Split, victim: &Node, times: u32, dice: &mut Dice) {
        let controller = self.world.node(self.world.witness().controller().unwrap_or(victim.id()));
        let cuts = split.cuts(victim, &self.world.nodes(), &controller, dice);
        for _ in 0..times {
            info!(target: "fault", "the network splits ({split:?}) around node {}: {cuts:?}", victim.id());
            self.world.network().cut(cuts.clone());
            sleep(self.outage(dice) / times.min(2)).await;
            info!("the network is whole");
            self.world.network().cut(Cuts::new());
            sleep(dice.millis(16..=300)).await;
        }
    }
}
