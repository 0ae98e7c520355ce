//! A data shard: the state that its connections and handlers share.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::Either;
use ottla_cluster::{AdvanceLogStart, Image, Operation};
use ottla_config::{BrokerConfig, NodeConfig};
use ottla_machine::{Event, Io, ShardId, probe};
use ottla_replication::Producers;
use ottla_storage::Recovered;
use ottla_wire::ApiError;

use crate::api::{FetchSessions, ProducerIds};
use crate::connection::{self, Connections};
use crate::control::Control;
use crate::partitions::{self, Partitions};
use crate::watch::Watches;
use crate::{Setup, siblings};

pub(crate) struct Broker {
    pub(crate) io: Io,
    pub(crate) partitions: Partitions,
    pub(crate) connections: Connections,
    pub(crate) fetch_sessions: FetchSessions,
    pub(crate) watches: Watches,
    pub(crate) producer_ids: ProducerIds,
    setup: Arc<Setup>,
    image: RefCell<Arc<Image>>,
    config: RefCell<Rc<BrokerConfig>>,
}

/// The first message that a data shard gets.
pub(crate) struct Handover {
    pub(crate) image: Arc<Image>,
    pub(crate) recovered: Recovered<Producers>,
}

pub(crate) async fn run(io: Io, setup: Arc<Setup>) {
    let Event::Message(handover) = io.next_event().await else {
        panic!("the handover comes first")
    };
    let Handover { image, recovered } = *handover.downcast().expect("the handover comes first");
    let node = &setup.config;
    let broker = Rc::new(Broker {
        partitions: Partitions::open(&io, node, &image, recovered).await,
        connections: Connections::new(node),
        fetch_sessions: FetchSessions::new(node),
        watches: Watches::default(),
        producer_ids: ProducerIds::default(),
        config: RefCell::new(Rc::new(partitions::broker_config(node, &image))),
        image: RefCell::new(image),
        io: io.clone(),
        setup,
    });
    io.spawn(broker.clone().enforce_retention());
    loop {
        match io.next_event().await {
            Event::Accepted(socket) => io.spawn(connection::serve(broker.clone(), socket)),
            Event::Message(job) => siblings::serve(&io, &broker, job),
            Event::Stop => panic!("the control shard stops the node"),
        }
    }
}

impl Broker {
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
    pub(crate) async fn prepare(&self, image: &Image) {
        self.partitions.follow(self.node(), &self.image(), image).await;
    }

    pub(crate) fn install(&self, image: Arc<Image>) {
        if !partitions::have_same_settings(self.node(), &self.image(), &image) {
            self.config.replace(Rc::new(partitions::broker_config(self.node(), &image)));
        }
        let id = self.node().node_id;
        if self.image.replace(image.clone()).broker(id) != image.broker(id) {
            self.connections.review();
        }
    }

    pub(crate) fn has_listener(&self, name: &str) -> bool {
        self.image().broker(self.node().node_id).is_some_and(|own| own.endpoint(name).is_some())
    }

    /// A log's new start is committed like a DeleteRecords, and takes effect by the same path.
    async fn enforce_retention(self: Rc<Self>) {
        loop {
            self.io.sleep(self.node().retention_check_interval).await;
            let (now, expiration) = (self.io.wall_clock(), self.config().producer_expiration);
            let mut starts = Vec::new();
            for (partition, leader) in self.partitions.leaders() {
                leader.expire_producers(now, expiration);
                let start = leader.log().expired_below(leader.high_watermark());
                starts.extend(start.map(|start| (partition, start)));
            }
            if !starts.is_empty() {
                probe!("retention moves a log's start");
                if let Err(error) = self.submit(AdvanceLogStart(starts)).await {
                    tracing::warn!("retention is put off: {error}");
                }
            }
        }
    }
}
