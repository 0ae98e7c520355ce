//! `ottla quorum recover`, which runs on the control shard in place of a node.

use ottla_cluster::{OpenOptions, rebuild_quorum};
use ottla_config::NodeConfig;
use ottla_machine::Io;
use ottla_storage::Claim;
use tracing::{info, warn};

const RISKS: &str = "changes that this node never received are lost: replicas that they created or moved \
    may be deleted, deleted topics return, and a replica that had fallen out of sync may be \
    elected, which loses the records that it lacks";

const NEXT_STEPS: &str = "this node is now the only voter. Start it. On every other node that is to \
    return, remove the directory `metadata` and start it with --join. Unregister the brokers that \
    are gone";

pub(crate) async fn run(io: &Io, config: &NodeConfig, is_confirmed: bool) -> Result<(), String> {
    let claim = Claim::take(io, config).await.map_err(|error| error.to_string())?;
    let directory = claim.metadata_directory().into();
    let cluster = Some(claim.cluster().ok_or("this node has never been part of a cluster")?);
    let options = OpenOptions { directory, node: config.clone(), founds_alone: false, cluster };
    let survivor = rebuild_quorum(io, &options, is_confirmed).await;
    info!("{}", survivor.map_err(|error| error.to_string())?);
    warn!("{RISKS}");
    if !is_confirmed {
        return Err("nothing was changed; stop every node, and add --yes on the one with the \
                    greatest term and then the most entries"
            .to_owned());
    }
    info!("{NEXT_STEPS}");
    Ok(())
}
