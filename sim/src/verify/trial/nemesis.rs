//! Does what a plan says, and undoes it.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use madsim::task::{JoinHandle, spawn_local};
use madsim::time::{sleep, timeout};

use super::application::consume;
use super::diary::Event;
use super::plan::{Broker, Episode, Harm};
use super::scene::Scene;
use crate::network::apart;
use crate::time::{elapsed, pause};
use crate::verify::words;
use crate::{CLIENTS, Cuts, Node, Status};

pub(super) struct Nemesis {
    scene: Rc<Scene>,
    consumer: RefCell<JoinHandle<()>>,
    /// Those of each episode that is under way.
    cuts: RefCell<Vec<Cuts>>,
}

impl Nemesis {
    /// Starts the consumer, so as to be able to crash it.
    pub(super) fn new(scene: &Rc<Scene>) -> Nemesis {
        let consumer = RefCell::new(spawn_local(consume(scene.clone())));
        Nemesis { scene: scene.clone(), consumer, cuts: RefCell::default() }
    }

    pub(super) async fn rage(&self) {
        let Scene { plan, .. } = &*self.scene;
        let calm_at = elapsed() + self.scene.sessions(plan.calm_at());
        let troubles = plan.troubles.iter().map(|trouble| self.play(trouble, None));
        let fault = plan.fault.iter().map(|it| self.play(it, plan.probes.then_some(calm_at)));
        join(join_all(troubles), join_all(fault)).await;
    }

    async fn play(&self, episode: &Episode, probe_at: Option<Duration>) {
        let scene = &*self.scene;
        pause(scene.sessions(episode.begins)).await;
        let lasts = scene.sessions(episode.lasts);
        let hold = async {
            sleep(lasts).await;
            if let Some(at) = probe_at {
                pause(at.saturating_sub(elapsed())).await;
                scene.probe().await;
            }
        };
        let ips = |nodes: Vec<Node>| Vec::from_iter(nodes.iter().map(|node| node.address().ip()));
        let (brokers, nodes) = (ips(scene.world.brokers()), ips(scene.world.nodes()));
        match episode.harm {
            Harm::Lag(id) => self.cut_off(id, &brokers, "began to lag", hold).await,
            Harm::CutOff(id) => {
                self.cut_off(id, &nodes, "was cut off from the cluster", hold).await
            }
            Harm::Isolate(id) => {
                let all = [&nodes[..], &[CLIENTS]].concat();
                self.cut_off(id, &all, "was cut off from the cluster and its clients", hold).await;
            }
            Harm::CutOffClients => {
                self.tell("the clients were cut off from the cluster".into());
                self.cut(apart(&[CLIENTS], &nodes), hold).await;
                scene.diary.note(Event::Healed("the clients were reconnected".into()));
            }
            Harm::Crash(id) => self.take_down(&[id], "crashed", Node::kill, hold).await,
            Harm::PowerLoss(id) => self.take_down(&[id], "lost power", Node::cut_power, hold).await,
            Harm::Destroy(ref ids) => {
                let what =
                    if ids.len() > 1 { "were lost with their rack" } else { "lost its disk" };
                self.take_down(ids, what, Node::wipe, hold).await;
            }
            Harm::Restart(ref ids) => {
                let (last, others) = ids.split_last().expect("there is a broker");
                for id in others {
                    self.restart(*id, sleep(lasts / 2)).await;
                }
                self.restart(*last, hold).await;
            }
            Harm::PowerLossAll { right_after_send } => {
                self.aim(right_after_send, |event| matches!(event, Event::Acknowledged { .. }))
                    .await;
                self.black_out(hold).await;
            }
            Harm::ConsumerCrash { right_after_commit } => {
                self.aim(right_after_commit, |event| matches!(event, Event::Committed(_))).await;
                self.crash_consumer(hold).await;
            }
        }
    }

    async fn cut_off(&self, id: Broker, from: &[IpAddr], what: &str, hold: impl Future) {
        self.tell(format!("broker {id} {what}"));
        self.cut(apart(&[self.scene.broker(id).address().ip()], from), hold).await;
        self.scene.diary.note(Event::Healed(format!("broker {id} was in touch again")));
    }

    async fn cut(&self, own: Cuts, hold: impl Future) {
        let apply = || self.scene.world.cut(self.cuts.borrow().iter().flatten().copied().collect());
        self.cuts.borrow_mut().push(own.clone());
        apply();
        hold.await;
        self.cuts.borrow_mut().extract_if(.., |cuts| *cuts == own).next();
        apply();
    }

    async fn take_down(&self, ids: &[Broker], what: &str, end: fn(&Node), hold: impl Future) {
        self.tell(format!("{} {what}", words::brokers(ids)));
        ids.iter().for_each(|id| end(&self.scene.broker(*id)));
        hold.await;
        ids.iter().for_each(|id| self.scene.world.start(&self.scene.broker(*id)));
    }

    /// The operator moves on once the broker serves, without waiting for it to be in sync.
    async fn restart(&self, id: Broker, hold: impl Future) {
        let (scene, node) = (&self.scene, self.scene.broker(id));
        self.tell(format!("broker {id} was stopped for a restart"));
        node.stop().await;
        hold.await;
        scene.world.start(&node);
        scene.demand("a broker to serve", scene.until(|| node.status() == Status::Serving)).await;
    }

    async fn black_out(&self, hold: impl Future) {
        let (world, mut dice) = (&self.scene.world, self.scene.world.dice());
        self.tell("every node lost power".into());
        world.nodes().iter().for_each(Node::cut_power);
        hold.await;
        let starts = world.nodes().into_iter().map(|node| {
            let delay = self.scene.sessions(dice.range(0.0..0.6));
            async move {
                pause(delay).await;
                world.start(&node);
            }
        });
        join_all(starts).await;
    }

    /// Waits a while for the worst moment.
    async fn aim(&self, is_aimed: bool, is_it: fn(&Event) -> bool) {
        if is_aimed {
            _ = timeout(self.scene.sessions(4.0), self.scene.diary.next(is_it)).await;
        }
    }

    async fn crash_consumer(&self, hold: impl Future) {
        let scene = &self.scene;
        self.consumer.borrow().abort();
        scene.diary.note(Event::ConsumerCrashed);
        hold.await;
        self.consumer.replace(spawn_local(consume(scene.clone())));
    }

    fn tell(&self, what: String) {
        self.scene.diary.note(Event::Harm(what));
    }
}
