//! The control shard: starts the node, spreads the metadata, and stops the node.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join_all, select};
use ottla_cluster::{
    Controller, Image, OpenError, OpenOptions, Operation, RegisterBroker, ReplaceEndpoints,
};
use ottla_config::NodeConfig;
use ottla_machine::sync::Signal;
use ottla_machine::{Event, Instant, Io, ShardId};
use ottla_storage::{Claim, StartError};
use ottla_wire::ApiError;

use crate::broker::{Broker, Handover};
use crate::listeners::Listeners;
use crate::{Setup, cautions, partitions, siblings};

/// How many different lines [`Control::warn_once`] remembers, and so how many it logs in a period.
const MAX_WARNINGS: usize = 1000;
const WARNING_PERIOD: Duration = Duration::from_secs(3600);

pub(crate) struct Control {
    io: Io,
    setup: Arc<Setup>,
    controller: Controller,
    /// The image that every data shard serves.
    published: RefCell<Arc<Image>>,
    image_published: Signal,
    warnings: RefCell<Warnings>,
}

/// The lines that have been logged in this period.
#[derive(Default)]
struct Warnings {
    since: Instant,
    lines: BTreeSet<String>,
}

impl Warnings {
    /// Says whether to log a line.
    fn admit(&mut self, now: Instant, line: &str) -> bool {
        if now - self.since >= WARNING_PERIOD {
            *self = Warnings { since: now, lines: BTreeSet::new() };
        }
        self.lines.len() < MAX_WARNINGS && self.lines.insert(line.to_owned())
    }
}

#[derive(Debug, thiserror::Error)]
enum CannotStart {
    #[error(transparent)]
    Storage(#[from] StartError),
    #[error(transparent)]
    Quorum(#[from] OpenError),
    #[error("cannot register this broker: {0}")]
    Register(#[from] ApiError),
    #[error(
        "{used:?} belongs to a cluster whose metadata is not in {metadata:?}; put that directory \
         back in log.dirs or restore it, or start with empty directories"
    )]
    MetadataGone { used: PathBuf, metadata: PathBuf },
    #[error(
        "{0:?} is blank, and this node is reachable from other hosts, so it may be a wiped member \
         of a cluster; to found a new one, start once with --new-cluster"
    )]
    MustBeAsked(PathBuf),
}

pub(crate) async fn run(io: Io, setup: Arc<Setup>) {
    let mut listeners = Listeners::new(&io, &setup.config);
    // Start-up survives a crash at any step, so being told to stop needs nothing more.
    let control = match select(pin!(start(&io, setup, &mut listeners)), pin!(io.next_event())).await
    {
        Either::Left((Ok(control), _)) => control,
        Either::Left((Err(error), _)) => return io.exit(Err(error.to_string())),
        Either::Right((Event::Stop, _)) => return io.exit(Ok(())),
        Either::Right(_) => panic!("no shard has a request before its handover"),
    };
    io.spawn(control.clone().publish_changes());
    io.spawn(control.clone().serve(listeners));
    loop {
        match io.next_event().await {
            Event::Message(job) => siblings::serve(&io, &control, job),
            Event::Stop => io.spawn(control.clone().stop()),
            Event::Accepted(_) => panic!("clients connect to data shards"),
        }
    }
}

async fn start(
    io: &Io,
    setup: Arc<Setup>,
    listeners: &mut Listeners,
) -> Result<Rc<Control>, CannotStart> {
    let config = &setup.config;
    let claim = Claim::take(io, config).await?;
    let controller = open_quorum(io, &setup, &claim).await?;
    let catalog = partitions::catalog(config, &controller.image());
    let recovered = ottla_storage::recover(io, config, claim, &catalog, setup.accept_loss).await?;
    listeners.follow(config, &controller.image()).await;
    let (id, rack, endpoints) = (config.node_id, config.rack.clone(), listeners.endpoints());
    controller.submit(RegisterBroker { id, rack, endpoints }).await?;

    let image = controller.image();
    for (shard, recovered) in data_shards(config).zip(recovered) {
        io.cast(shard, Box::new(Handover { image: image.clone(), recovered }));
    }
    Ok(Rc::new(Control {
        io: io.clone(),
        setup: setup.clone(),
        controller,
        published: RefCell::new(image),
        image_published: Signal::default(),
        warnings: RefCell::default(),
    }))
}

async fn open_quorum(io: &Io, setup: &Setup, claim: &Claim) -> Result<Controller, CannotStart> {
    let (config, metadata) = (&setup.config, claim.metadata_directory());
    let used = claim.used_directory();
    let options = OpenOptions {
        directory: metadata.into(),
        node_id: config.node_id,
        may_found: used.is_none() && (config.founds_unasked || setup.new_cluster),
        snapshot_bytes: config.metadata_snapshot_bytes,
    };
    Controller::open(io, options).await.map_err(|error| match (error, used) {
        (OpenError::Blank, None) => {
            CannotStart::MustBeAsked(metadata.parent().unwrap_or(metadata).into())
        }
        (OpenError::Blank, Some(used)) => {
            CannotStart::MetadataGone { used: used.into(), metadata: metadata.into() }
        }
        (error, _) => error.into(),
    })
}

pub(crate) fn data_shards(config: &NodeConfig) -> impl Iterator<Item = ShardId> + use<> {
    (1..=config.shards).map(ShardId)
}

impl Control {
    /// Ends once every data shard has acted on the operation, so a topic is usable when its
    /// creation is answered.
    pub(crate) async fn submit<O: Operation>(&self, operation: O) -> Result<O::Reply, ApiError> {
        let reply = self.controller.submit(operation).await;
        let version = self.controller.image().version();
        self.image_published.wait_while(|| self.published_version() < version).await;
        reply
    }

    /// For what clients do wrong again and again.
    pub(crate) fn warn_once(&self, line: String) {
        if self.warnings.borrow_mut().admit(self.io.now(), &line) {
            tracing::warn!("{line}");
        }
    }

    fn published_version(&self) -> u64 {
        self.published.borrow().version()
    }

    /// Lets clients in, on each listener once it is advertised.
    async fn serve(self: Rc<Self>, mut listeners: Listeners) {
        // A shard that opens early may have a request, such as retention's, before the last has.
        self.on_every_shard(async |_| ()).await;
        self.io.ready();
        let (node, id) = (&self.setup.config, self.setup.config.node_id);
        loop {
            let image = self.published.borrow().clone();
            let has_changed = listeners.follow(node, &image).await;
            let endpoints = listeners.endpoints();
            if image.broker(id).is_some_and(|broker| broker.endpoints != endpoints)
                && let Err(error) = self.submit(ReplaceEndpoints { id, endpoints }).await
            {
                tracing::warn!("advertising the new listeners is put off: {error}");
            }
            if has_changed {
                self.io.ready();
            }
            self.image_published.wait_while(|| self.published_version() == image.version()).await;
        }
    }

    /// No shard routes by an image before all of them have the logs that it names.
    async fn publish_changes(self: Rc<Self>) {
        loop {
            let image: Arc<Image> = self.controller.changed_since(self.published_version()).await;
            let (prepared, installed) = (image.clone(), image.clone());
            self.on_every_shard(async move |broker| broker.prepare(&prepared).await).await;
            self.on_every_shard(async move |broker| broker.install(installed)).await;
            let old = self.published.replace(image.clone());
            cautions::warn_of_changes(self.setup.config.node_id, &old, &image);
            self.image_published.notify();
        }
    }

    async fn stop(self: Rc<Self>) {
        tracing::info!("stopping");
        self.on_every_shard(async |broker| broker.connections.close_all(&broker.io).await).await;
        self.on_every_shard(async |broker| broker.partitions.store.stop().await).await;
        self.controller.stop().await;
        self.io.exit(Ok(()));
    }

    async fn on_every_shard(&self, job: impl AsyncFnOnce(Rc<Broker>) + Clone + Send + 'static) {
        let ask = |shard| {
            let job = job.clone();
            siblings::ask(&self.io, shard, |broker| job(broker))
        };
        join_all(data_shards(&self.setup.config).map(ask)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_that_have_fallen_silent_start_afresh_in_the_next_period() {
        let (mut warnings, start) = (Warnings::default(), Instant::default());
        assert!(warnings.admit(start, "again") && !warnings.admit(start, "again"));
        assert!((1..MAX_WARNINGS).all(|line| warnings.admit(start, &line.to_string())));
        assert!(!warnings.admit(start + WARNING_PERIOD / 2, "new"));
        let later = start + WARNING_PERIOD;
        assert!(warnings.admit(later, "new") && !warnings.admit(later, "new"));
    }
}
