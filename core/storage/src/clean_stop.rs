//! The note that a run of the node left every log whole and synced.
//!
//! It names the run, so it need not be removed: it says nothing of any later one.

use ottla_config::NodeConfig;
use ottla_machine::format::Format;
use ottla_machine::{DiskError, Io};
use ottla_wire::RunId;

use crate::layout;

const CLEAN_STOP: Format = Format { magic: *b"OtSt", version: 1 };

/// For after every shard's [`Store::stop`](crate::Store::stop) has said that it was clean.
pub async fn note_clean_stop(io: &Io, config: &NodeConfig, run: RunId) -> Result<(), DiskError> {
    for directory in &config.log_dirs {
        io.disk().replace(&layout::clean_stop(directory), vec![CLEAN_STOP.encode(&run)]).await?;
    }
    Ok(())
}

/// The run that all directories name. A note that cannot be read is no note.
pub(crate) async fn read(io: &Io, config: &NodeConfig) -> Option<RunId> {
    let mut runs = Vec::new();
    for directory in &config.log_dirs {
        let note = io.disk().read(layout::clean_stop(directory)).await.ok()??;
        runs.push(CLEAN_STOP.decode(&note).ok()?.0);
    }
    runs.dedup();
    runs.pop().filter(|_| runs.is_empty())
}
