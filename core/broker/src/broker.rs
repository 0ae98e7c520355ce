//! A data shard: the state that its connections and handlers share.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{Either, select};
use ottla_cluster::{Image, Operation};
use ottla_config::{BrokerConfig, NodeConfig};
use ottla_coordinator::Coordinators;
use ottla_coordinator::groups::Groups;
use ottla_machine::sync::{Signal, promise};
use ottla_machine::{Event, Io, ShardId};
use ottla_replication::Producers;
use ottla_storage::Recovered;
use ottla_wire::{ApiError, RunId};

use crate::api::{FetchSessions, ProducerIds};
use crate::connection::Connections;
use crate::control::Control;
use crate::door::{self, Door};
use crate::partitions::{self, Partitions};
use crate::survey::Parts;
use crate::watch::Watches;
use crate::{Setup, siblings, upkeep};

pub(crate) struct Broker {
    pub(crate) io: Io,
    pub(crate) partitions: Partitions,
    pub(crate) groups: Rc<Coordinators<Groups>>,
    pub(crate) door: Rc<Door>,
    pub(crate) connections: Connections,
    pub(crate) fetch_sessions: FetchSessions,
    pub(crate) watches: Watches,
    pub(crate) producer_ids: ProducerIds,
    pub(crate) image_installed: Signal,
    setup: Arc<Setup>,
    image: RefCell<Arc<Image>>,
    config: RefCell<Rc<BrokerConfig>>,
}

/// The first message that a data shard gets.
pub(crate) struct Handover {
    pub(crate) run: RunId,
    pub(crate) image: Arc<Image>,
    pub(crate) recovered: Recovered<Producers>,
}

pub(crate) async fn run(io: Io, setup: Arc<Setup>, parts: Rc<Parts>) {
    let (door, (promise, opening)) = (Door::new(&io, setup.clone()), promise());
    let (mut promise, mut opening, mut jobs) = (Some(promise), opening, Vec::new());
    // Other nodes must be let through meanwhile, or the handover might never come.
    let broker: Rc<Broker> = loop {
        match select(&mut opening, pin!(io.next_event())).await {
            Either::Left((broker, _)) => break broker,
            Either::Right((Event::Accepted(socket), _)) => io.spawn(door.clone().admit(socket)),
            Either::Right((Event::Message(message), _)) => match promise.take() {
                Some(promise) => {
                    let handover = *message.downcast().expect("the handover comes first");
                    let open = Broker::open(io.clone(), setup.clone(), door.clone(), handover);
                    io.spawn(async { promise.keep(open.await) });
                }
                None => jobs.push(message),
            },
            Either::Right(_) => {}
        }
    };
    _ = parts.broker.set(broker.clone());
    upkeep::start(&broker);
    jobs.into_iter().for_each(|job| siblings::serve(&io, &broker, job));
    loop {
        match io.next_event().await {
            Event::Accepted(socket) => io.spawn(door.clone().admit(socket)),
            Event::Passed(socket, note) => {
                let (link, hello) = door::take_over(socket, note);
                io.spawn(broker.partitions.replicas.clone().serve(link, hello));
            }
            Event::Message(job) => siblings::serve(&io, &broker, job),
            Event::Stop => panic!("the control shard stops the node"),
        }
    }
}

impl Broker {
    async fn open(io: Io, setup: Arc<Setup>, door: Rc<Door>, handover: Handover) -> Rc<Broker> {
        let (node, image) = (&setup.config, handover.image.clone());
        let (partitions, groups) = (Partitions::open(&io, node, handover).await, &node.groups);
        Rc::new(Broker {
            groups: Coordinators::start(
                &io,
                &partitions.replicas,
                groups.clone(),
                groups.commit_timeout,
            ),
            partitions,
            door,
            connections: Connections::new(node),
            fetch_sessions: FetchSessions::new(node),
            watches: Watches::default(),
            producer_ids: ProducerIds::default(),
            image_installed: Signal::default(),
            config: RefCell::new(Rc::new(partitions::broker_config(node, &image))),
            image: RefCell::new(image),
            io,
            setup,
        })
    }

    pub(crate) fn node(&self) -> &NodeConfig {
        &self.setup.config
    }

    /// The committed metadata, as far as every shard has acted on it.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// The broker's settings as of [`Broker::image`].
    pub(crate) fn config(&self) -> Rc<BrokerConfig> {
        self.config.borrow().clone()
    }

    /// Has the controller run an operation. When this ends, [`Broker::image`] shows its effect.
    pub(crate) async fn submit<O: Operation>(&self, operation: O) -> Result<O::Reply, ApiError> {
        let submit = async move |control: Rc<Control>| control.submit(operation).await;
        siblings::ask(&self.io, ShardId::CONTROL, submit).await
    }

    /// Logs a line unless this node has logged the same one before.
    pub(crate) fn warn_once(&self, line: String) {
        siblings::tell(&self.io, ShardId::CONTROL, |_, control: &Rc<Control>| {
            control.warn_once(line)
        });
    }

    /// Starts a job on a data shard, at once if that is this one, and gives its result.
    pub(crate) fn ask<J, F>(
        self: &Rc<Self>,
        shard: ShardId,
        job: J,
    ) -> impl Future<Output = F::Output> + use<J, F>
    where
        J: FnOnce(Rc<Broker>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        match shard == self.io.shard() {
            true => Either::Left(job(self.clone())),
            false => Either::Right(siblings::ask(&self.io, shard, job)),
        }
    }

    /// Makes this shard's partitions what the image says.
    pub(crate) async fn prepare(&self, image: &Arc<Image>) {
        self.partitions.follow(self.node(), image).await;
    }

    pub(crate) fn install(&self, image: Arc<Image>) {
        if !partitions::have_same_settings(self.node(), &self.image(), &image) {
            self.config.replace(Rc::new(partitions::broker_config(self.node(), &image)));
        }
        let id = self.node().node_id;
        if self.image.replace(image.clone()).broker(id) != image.broker(id) {
            self.connections.review();
        }
        self.image_installed.notify();
    }

    pub(crate) fn has_listener(&self, name: &str) -> bool {
        let (node, image) = (self.node(), self.image());
        node.listeners.iter().any(|listener| listener.is_controller && listener.name == name)
            || image.broker(node.node_id).is_some_and(|own| own.endpoint(name).is_some())
    }
}
