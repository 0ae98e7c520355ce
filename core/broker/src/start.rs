//! Start-up: from locked directories to a registered broker.
//!
//! It survives a crash at any step, so being told to stop meanwhile needs nothing more.

use std::path::PathBuf;
use std::time::Duration;

use ottla_cluster::{CatchUp, Doubt, Member, OpenError, OpenOptions, RegisterBroker, Standing};
use ottla_config::Founding;
use ottla_machine::Io;
use ottla_storage::{Claim, Findings, StartError, write_meta_properties};
use ottla_wire::{ApiError, ErrorCode, RunId};

use crate::broker::Handover;
use crate::control::{Control, data_shards};
use crate::listeners::Listeners;
use crate::{Setup, partitions};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CannotStart {
    #[error(transparent)]
    Storage(#[from] StartError),
    #[error(transparent)]
    Quorum(#[from] OpenError),
    #[error("cannot register this broker: {0}")]
    Register(#[from] ApiError),
    #[error(
        "{used:?} belongs to a cluster whose metadata is not in {metadata:?}; put that directory \
         back in log.dirs or restore it, start with --join if the cluster has other nodes, or start \
         with empty directories"
    )]
    MetadataGone { used: PathBuf, metadata: PathBuf },
    #[error(
        "{0:?} is blank, and this node is reachable from other hosts, so it may be a wiped member \
         of a cluster; to found a new one, start once with --new-cluster, and to join one, with --join"
    )]
    MustBeAsked(PathBuf),
    #[error("{0}")]
    Settings(String),
}

/// The steps that need no other node.
pub(crate) async fn open(io: &Io, setup: &Setup) -> Result<(Claim, Member), CannotStart> {
    let config = &setup.config;
    let claim = Claim::take(io, config).await?;
    let (metadata, used) = (claim.metadata_directory(), claim.used_directory());
    let may_found = match config.cluster.founding {
        Founding::Alone => true,
        Founding::IfAsked | Founding::WithSeeds => setup.new_cluster,
        Founding::Never => false,
    };
    let options = OpenOptions {
        directory: metadata.into(),
        node: config.clone(),
        founds_alone: may_found && used.is_none(),
        cluster: claim.cluster(),
    };
    let member = Member::open(io, options).await.map_err(|error| match (error, used) {
        (OpenError::Blank, None) => config.why_not_found().map_or_else(
            || CannotStart::MustBeAsked(metadata.parent().unwrap_or(metadata).into()),
            CannotStart::Settings,
        ),
        (OpenError::Blank, Some(used)) => {
            CannotStart::MetadataGone { used: used.into(), metadata: metadata.into() }
        }
        (error, _) => error.into(),
    })?;
    Ok((claim, member))
}

/// Recovers the logs and hands them to the data shards. Gives the run that left them whole, if any.
///
/// Recovery deletes what the metadata does not have, so that must be the newest there is.
pub(crate) async fn recover(control: &Control, claim: Claim) -> Result<Option<RunId>, CannotStart> {
    let Control { io, setup, member, .. } = control;
    while member.submit(CatchUp).await.is_err() {
        io.sleep(RETRY_PAUSE).await;
    }
    let (config, image) = (&setup.config, member.image());
    let catalog = partitions::catalog(config, &image);
    let Findings { shards, cleanly_stopped } =
        ottla_storage::recover(io, config, claim, &catalog, setup.accept_loss).await?;
    write_meta_properties(io.disk(), config, catalog.cluster, member.disk()).await?;
    for (shard, recovered) in data_shards(config).zip(shards) {
        io.cast(shard, Box::new(Handover { run: member.run(), image: image.clone(), recovered }));
    }
    control.published.replace(image);
    Ok(cleanly_stopped)
}

/// What a broker knows of its own logs when it registers.
pub(crate) struct Past {
    pub(crate) cleanly_stopped: Option<RunId>,
    pub(crate) has_lost_disk: bool,
}

pub(crate) async fn register(
    control: &Control,
    listeners: &Listeners,
    past: Past,
) -> Result<(), CannotStart> {
    let (config, member) = (&control.setup.config, &control.member);
    let broker = ottla_cluster::Broker {
        id: config.node_id,
        run: member.run(),
        disk: member.disk(),
        standing: Standing::Active,
        rack: config.rack.clone(),
        endpoints: listeners.endpoints(),
        peer_address: listeners.address_of(&config.cluster.inter_broker_listener),
        shards: config.shards,
    };
    loop {
        let replaces = member.image().broker(broker.id).map(|registered| registered.run);
        let doubt = match past.has_lost_disk {
            // Every log is as the last run left it, so the directory that is gone held none.
            _ if replaces.is_some() && past.cleanly_stopped == replaces => None,
            true => Some(Doubt::Lost),
            false => (past.cleanly_stopped != replaces).then_some(Doubt::StoppedUncleanly),
        };
        match control.submit(RegisterBroker { broker: broker.clone(), replaces, doubt }).await {
            Err(ApiError {
                code: ErrorCode::RequestTimedOut | ErrorCode::StaleBrokerEpoch,
                ..
            }) => {
                control.io.sleep(RETRY_PAUSE).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}
