//! Room kept aside, so that a full disk is a pause and not a failure.
//!
//! When the disk fills, the shard still holds records that are acknowledged but not in their
//! segments, and it cannot delete a segment before a checkpoint. Giving up the reserve makes room
//! for both. Writes resume when the reserve is whole again and as much again is free.

use std::rc::Rc;

use ottla_machine::{DiskErrorKind, FilePath, probe};

use crate::directory::{Condition, Directory, FULL_RETRY, Offline};
use crate::{Ledger, layout};

pub(crate) async fn run<L: Ledger>(directory: Rc<Directory<L>>) -> Result<(), Offline> {
    let path = layout::reserve(&directory.path, directory.io.shard()).into();
    let mut reserve = Reserve { directory: &directory, path, held_bytes: 0 };
    reserve.refill().await?;
    loop {
        let is_online = || directory.condition() == Condition::Online;
        directory.condition_changed.wait_while(is_online).await;
        directory.checkpoints.request();
        loop {
            if directory.is_starved.take() {
                reserve.release().await?;
            } else if reserve.refill().await? && !directory.is_starved.get() {
                break;
            }
            directory.io.sleep(3 * FULL_RETRY).await;
        }
        if directory.change_condition(Condition::Full, Condition::Online) {
            probe!("disk has room again");
            tracing::info!("{:?} has room again, and writes resume", directory.path);
        }
    }
}

struct Reserve<'a, L: Ledger> {
    directory: &'a Directory<L>,
    path: FilePath,
    held_bytes: u64,
}

impl<L: Ledger> Reserve<'_, L> {
    async fn release(&mut self) -> Result<(), Offline> {
        self.held_bytes = 0;
        self.directory
            .persist(async || self.directory.io.disk().remove(self.path.clone()).await)
            .await
    }

    /// Takes up to half of the room that there is, and says whether that made the reserve whole.
    async fn refill(&mut self) -> Result<bool, Offline> {
        let Reserve { directory, path, held_bytes } = self;
        let disk = directory.io.disk();
        let space = directory.persist(async || disk.space(&*directory.path).await).await?;
        let whole = directory.limits.reserve_bytes;
        let wanted = whole.min((space.usable_bytes + *held_bytes) / 2);
        if wanted > *held_bytes {
            let allocate = async || match disk.allocate(path.clone(), wanted).await {
                Err(error) if error.kind == DiskErrorKind::Full => {
                    disk.remove(path.clone()).await.map(|()| 0)
                }
                outcome => outcome.map(|()| wanted),
            };
            *held_bytes = directory.persist(allocate).await?;
        }
        Ok(wanted == whole && *held_bytes == whole)
    }
}
