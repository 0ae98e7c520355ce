//! Takes hold of the data directories, and makes sure that they are this node's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ottla_config::NodeConfig;
use ottla_machine::format::Format;
use ottla_machine::{DirectoryEntry, Disk, DiskErrorKind, Io};
use ottla_wire::{BrokerId, ClusterId, DirectoryId};
use serde::{Deserialize, Serialize};

use crate::recovery::with_room;
use crate::{StartError, layout, meta_properties};

const IDENTITY: Format = Format { magic: *b"OtId", version: 1 };

const KAFKAS_TRACES: [&str; 3] =
    ["__cluster_metadata-0", "bootstrap.checkpoint", "recovery-point-offset-checkpoint"];

/// The node's data directories, each of them locked.
pub struct Claim {
    node: BrokerId,
    directories: Vec<(PathBuf, Option<Identity>)>,
    metadata: PathBuf,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    cluster: ClusterId,
    node: BrokerId,
    directory: DirectoryId,
    /// All of the node's directories, so that one that is gone is not taken for a new, empty disk.
    all: BTreeSet<DirectoryId>,
}

impl Claim {
    /// Touches no directory unless all of them are blank or Ottla's.
    pub async fn take(io: &Io, config: &NodeConfig) -> Result<Claim, StartError> {
        let separate =
            config.metadata_log_dir.iter().filter(|path| !config.log_dirs.contains(path));
        let paths: Vec<_> = config.log_dirs.iter().chain(separate).collect();
        let mut holding_metadata = None;
        for path in &paths {
            let entries = list_if_there(io.disk(), path).await?.unwrap_or_default();
            check_not_foreign(io.disk(), path, &entries).await?;
            if entries.iter().any(|entry| entry.name == layout::METADATA) {
                holding_metadata.get_or_insert(*path);
            }
        }
        let home = holding_metadata.or(config.metadata_log_dir.as_ref()).unwrap_or(paths[0]);
        let metadata = home.join(layout::METADATA);
        let mut directories = Vec::new();
        for path in paths {
            directories.push((path.clone(), lock(io, path, config.node_id).await?));
        }
        Ok(Claim { node: config.node_id, directories, metadata })
    }

    /// Where the quorum keeps its log. It is found even if `log.dirs` has been reordered.
    pub fn metadata_directory(&self) -> &Path {
        &self.metadata
    }

    /// A directory that already belongs to a cluster.
    pub fn used_directory(&self) -> Option<&Path> {
        self.identities().next().map(|(path, _)| path)
    }

    /// The cluster that such a directory names.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.identities().next().map(|(_, found)| found.cluster)
    }

    pub(crate) fn is_used(&self, path: &Path) -> bool {
        self.identities().any(|(used, _)| used == path)
    }

    pub fn misses_a_directory(&self) -> bool {
        let present: BTreeSet<_> = self.identities().map(|(_, found)| found.directory).collect();
        self.identities().any(|(_, found)| !found.all.is_subset(&present))
    }

    pub(crate) fn check_cluster(&self, cluster: ClusterId) -> Result<(), StartError> {
        match self.identities().find(|(_, found)| found.cluster != cluster) {
            None => Ok(()),
            Some((path, found)) => Err(StartError::OtherCluster {
                path: path.into(),
                found: found.cluster,
                expected: cluster,
            }),
        }
    }

    /// Marks the directories as this node's. No directory names another before that one has its id.
    pub(crate) async fn stamp(mut self, io: &Io, cluster: ClusterId) -> Result<(), StartError> {
        let store = async |path: &Path, identity: &Identity| {
            let (path, file) = (path.join(layout::IDENTITY), IDENTITY.encode(identity));
            with_room(io, async || io.disk().replace(&path, vec![file.clone()]).await).await
        };
        for (path, blank) in self.directories.iter_mut().filter(|(_, found)| found.is_none()) {
            let directory = DirectoryId::from_random(io.random());
            let identity =
                Identity { cluster, node: self.node, directory, all: [directory].into() };
            store(path, blank.insert(identity)).await?;
        }
        let all: BTreeSet<_> = self.identities().map(|(_, found)| found.directory).collect();
        for (path, identity) in self.identities().filter(|(_, found)| found.all != all) {
            store(path, &Identity { all: all.clone(), ..identity.clone() }).await?;
        }
        Ok(())
    }

    fn identities(&self) -> impl Iterator<Item = (&Path, &Identity)> {
        self.directories.iter().filter_map(|(path, found)| Some((path.as_path(), found.as_ref()?)))
    }
}

async fn check_not_foreign(
    disk: Disk<'_>,
    path: &Path,
    entries: &[DirectoryEntry],
) -> Result<(), StartError> {
    let has = |name| entries.iter().any(|entry| entry.name == name);
    let has_partitions =
        entries.iter().any(|entry| entry.is_directory && layout::is_partition_folder(&entry.name));
    // In a directory of Ottla's that Kafka has left no other trace in, the file is only damaged.
    let is_kafkas = has(meta_properties::NAME)
        && !meta_properties::is_ottlas(disk, path).await?
        && (!has(layout::IDENTITY) || KAFKAS_TRACES.into_iter().any(has));
    if is_kafkas || (has_partitions && !has(layout::IDENTITY) && !has(layout::JOURNAL)) {
        return Err(StartError::Foreign { path: path.into() });
    }
    Ok(())
}

async fn lock(io: &Io, path: &Path, node: BrokerId) -> Result<Option<Identity>, StartError> {
    let (disk, mut created) = (io.disk(), 0);
    for ancestor in path.ancestors().filter(|ancestor| !ancestor.as_os_str().is_empty()) {
        match list_if_there(disk, ancestor).await {
            Ok(None) => created += 1,
            _ => break,
        }
    }
    with_room(io, async || disk.create_directory(path).await).await?;
    with_room(io, async || disk.lock(path.join(layout::LOCK)).await).await.map_err(|error| {
        match error.kind {
            DiskErrorKind::Locked => StartError::Locked { path: path.into() },
            _ => error.into(),
        }
    })?;
    let file = path.join(layout::IDENTITY);
    let Some(bytes) = disk.read(file.as_path()).await? else {
        sync_ancestors(disk, path, created).await?;
        return Ok(None);
    };
    let (identity, _) = IDENTITY
        .decode::<Identity>(&bytes)
        .map_err(|cause| StartError::Identity { file, cause })?;
    if identity.node != node {
        return Err(StartError::OtherNode { path: path.into(), found: identity.node, node });
    }
    Ok(Some(identity))
}

/// Makes a new directory's name durable. Above what was just created, an earlier start may have
/// been killed before it did the same, but there may also be no right to sync.
async fn sync_ancestors(disk: Disk<'_>, path: &Path, created: usize) -> Result<(), StartError> {
    for (height, ancestor) in path.ancestors().skip(1).enumerate() {
        let ancestor = if ancestor.as_os_str().is_empty() { Path::new(".") } else { ancestor };
        match disk.sync([ancestor]).await {
            Err(error) if height < created => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

async fn list_if_there(
    disk: Disk<'_>,
    path: &Path,
) -> Result<Option<Vec<DirectoryEntry>>, StartError> {
    match disk.list(path).await {
        Err(error) if error.kind == DiskErrorKind::NotFound => Ok(None),
        entries => Ok(Some(entries?)),
    }
}
