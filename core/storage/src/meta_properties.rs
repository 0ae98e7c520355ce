//! `meta.properties`, the file by which Kafka knows its data directories.
//!
//! Ottla writes one for Kafka's `add-controller` tool, which reads a voter's directory id there. It
//! takes nothing from the file but who wrote it.

use std::path::Path;

use bytes::Bytes;
use ottla_config::NodeConfig;
use ottla_machine::{Disk, DiskError, DiskErrorKind};
use ottla_wire::{ClusterId, DirectoryId};

use crate::StartError;

pub(crate) const NAME: &str = "meta.properties";

/// Kafka keeps no comment when it writes the file again.
const FIRST_LINE: &str = "# Written by Ottla, for Apache Kafka's tools.\n";

/// Puts the file where that tool looks, which need not be where the metadata log is by now.
///
/// No start depends on it, so a full disk leaves it to the next.
pub async fn write_meta_properties(
    disk: Disk<'_>,
    config: &NodeConfig,
    cluster: ClusterId,
    voter: DirectoryId,
) -> Result<(), StartError> {
    let file = config.metadata_log_dir.as_ref().unwrap_or(&config.log_dirs[0]).join(NAME);
    let node = config.node_id;
    let text = Bytes::from(format!(
        "{FIRST_LINE}version=1\ncluster.id={cluster}\nnode.id={node}\ndirectory.id={voter}\n"
    ));
    if disk.read(file.as_path()).await?.as_ref() == Some(&text) {
        return Ok(());
    }
    match disk.replace(&file, vec![text]).await {
        Err(error) if error.kind == DiskErrorKind::Full => {
            tracing::warn!(
                "{error}; Kafka's add-controller needs it, and the next start writes it"
            );
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}

pub(crate) async fn is_ottlas(disk: Disk<'_>, directory: &Path) -> Result<bool, DiskError> {
    let file = disk.read(directory.join(NAME)).await?;
    Ok(file.is_some_and(|file| file.starts_with(FIRST_LINE.as_bytes())))
}
