//! The control shard: runs the node's part in the cluster, and spreads the metadata.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{Either, join, join_all, select};
use ottla_cluster::{Image, Member, Operation, ReplaceEndpoints};
use ottla_config::NodeConfig;
use ottla_machine::sync::Signal;
use ottla_machine::{Event, Io, ShardId};
use ottla_storage::Claim;
use ottla_wire::ApiError;

use crate::broker::Broker;
use crate::listeners::Listeners;
use crate::start::{CannotStart, Past};
use crate::survey::Parts;
use crate::warnings::Warnings;
use crate::{Setup, door, news, siblings, start, stop};

pub(crate) struct Control {
    pub(crate) io: Io,
    pub(crate) setup: Arc<Setup>,
    pub(crate) member: Member,
    /// The image that every data shard serves. It is empty until they have their logs.
    pub(crate) published: RefCell<Arc<Image>>,
    pub(crate) image_published: Signal,
    pub(crate) is_leaving: Cell<bool>,
    ailing: RefCell<BTreeSet<ShardId>>,
    warnings: RefCell<Warnings>,
}

pub(crate) async fn run(io: Io, setup: Arc<Setup>, parts: Rc<Parts>) {
    let (claim, member) = match select(pin!(start::open(&io, &setup)), pin!(io.next_event())).await
    {
        Either::Left((Ok(opened), _)) => opened,
        Either::Left((Err(error), _)) => return io.exit(Err(error.to_string())),
        Either::Right((Event::Stop, _)) => return io.exit(Ok(())),
        Either::Right(_) => panic!("nothing is accepted yet"),
    };
    _ = parts.member.set(member.clone());
    let (published, image_published, is_leaving, ailing, warnings) = Default::default();
    let control = Rc::new(Control {
        io: io.clone(),
        setup,
        member,
        published,
        image_published,
        is_leaving,
        ailing,
        warnings,
    });
    io.accept();
    let own = control.clone();
    io.spawn(async move {
        let Err(error) = own.serve(claim).await;
        own.io.exit(Err(error.to_string()));
    });
    loop {
        match io.next_event().await {
            Event::Message(job) => siblings::serve(&io, &control, job),
            Event::Passed(socket, note) => {
                let (link, hello) = door::take_over(socket, note);
                io.spawn(control.member.clone().serve(link, hello));
            }
            Event::Stop if control.published_version() == 0 => return io.exit(Ok(())),
            Event::Stop => io.spawn(stop::run(control.clone())),
            Event::Accepted(_) => panic!("connections begin on data shards"),
        }
    }
}

pub(crate) fn data_shards(config: &NodeConfig) -> impl Iterator<Item = ShardId> + use<> {
    (1..=config.shards).map(ShardId)
}

impl Control {
    /// Ends once every data shard has acted on the operation, so a topic is usable when its
    /// creation is answered.
    pub(crate) async fn submit<O: Operation>(&self, operation: O) -> Result<O::Reply, ApiError> {
        let reply = self.member.submit(operation).await;
        let version = self.member.image().version();
        self.image_published.wait_while(|| self.published_version() < version).await;
        reply
    }

    /// For what clients do wrong again and again.
    pub(crate) fn warn_once(&self, line: String) {
        if self.warnings.borrow_mut().admit(self.io.now(), &line) {
            tracing::warn!("{line}");
        }
    }

    /// A shard's disk has become full or stalled, or has got over that.
    pub(crate) fn handle_ailing(&self, shard: ShardId, is_ailing: bool) {
        let mut ailing = self.ailing.borrow_mut();
        if is_ailing {
            ailing.insert(shard)
        } else {
            ailing.remove(&shard)
        };
        self.member.set_wants_relief(!ailing.is_empty() || self.is_leaving.get());
        if is_ailing {
            let member = self.member.clone();
            self.io.spawn(async move { member.step_down().await });
        }
    }

    pub(crate) async fn on_every_shard<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(Rc<Broker>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let ask = |shard| {
            let job = job.clone();
            siblings::ask(&self.io, shard, |broker| job(broker))
        };
        join_all(data_shards(&self.setup.config).map(ask)).await
    }

    fn published_version(&self) -> u64 {
        self.published.borrow().version()
    }

    /// Finishes start-up, and then keeps the listeners as the metadata has them.
    async fn serve(self: &Rc<Self>, claim: Claim) -> Result<std::convert::Infallible, CannotStart> {
        let (node, id) = (&self.setup.config, self.setup.config.node_id);
        let has_lost_disk = claim.cluster().is_none() || claim.misses_a_directory();
        let cleanly_stopped = start::recover(self, claim).await?;
        self.io.spawn(self.clone().publish_changes());
        self.io.spawn(self.clone().publish_touch());
        let mut listeners = Listeners::new(&self.io, node);
        listeners.follow(node, &self.member.image()).await;
        if node.cluster.is_broker {
            start::register(self, &listeners, Past { cleanly_stopped, has_lost_disk }).await?;
        }
        self.on_every_shard(async |broker| broker.door.open(&broker)).await;
        let mut has_changed = true;
        loop {
            if has_changed {
                self.io.accept();
                self.io.ready();
            }
            let image = self.published.borrow().clone();
            has_changed = listeners.follow(node, &image).await;
            let (run, endpoints) = (self.member.run(), listeners.endpoints());
            if image.broker(id).is_some_and(|broker| broker.endpoints != endpoints)
                && let Err(error) = self.submit(ReplaceEndpoints { id, run, endpoints }).await
            {
                tracing::warn!("advertising the new listeners is put off: {error}");
            }
            let is_settled = || !has_changed && self.published_version() == image.version();
            self.image_published.wait_while(is_settled).await;
        }
    }

    async fn publish_touch(self: Rc<Self>) {
        let tell = |is_out: bool| {
            let set = async move |it: Rc<Broker>| it.partitions.replicas.set_out_of_touch(is_out);
            self.on_every_shard(set)
        };
        loop {
            self.member.loses_touch().await;
            join(tell(true), self.member.regains_touch()).await;
            tell(false).await;
        }
    }

    /// No shard routes by an image before all of them have the logs that it names.
    async fn publish_changes(self: Rc<Self>) {
        let (id, run) = (self.setup.config.node_id, self.member.run());
        let is_registered = |image: &Image| image.broker(id).is_some_and(|own| own.run == run);
        loop {
            self.member.handle_published(self.published_version());
            let image = self.member.changed_since(self.published_version()).await;
            if is_registered(&self.published.borrow()) && !is_registered(&image) {
                return self.io.exit(Err(format!(
                    "while this node was out of touch, broker {id} was unregistered or another node \
                     took its id; start it again to bring it back"
                )));
            }
            let (prepared, installed) = (image.clone(), image.clone());
            self.on_every_shard(async move |broker| broker.prepare(&prepared).await).await;
            self.on_every_shard(async move |broker| broker.install(installed)).await;
            let old = self.published.replace(image.clone());
            news::tell(id, &old, &image);
            self.image_published.notify();
        }
    }
}
