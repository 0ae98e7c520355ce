//! Reads every stored batch now and then, so that rot is found while a peer still has a good copy.

use std::rc::Rc;
use std::time::Duration;

use ottla_machine::probe;

use crate::directory::{Directory, Offline};
use crate::{Ledger, Log, Read, ReadLimits};

const STEP_BYTES: usize = 1 << 20;

/// For each shard and directory.
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;

pub(crate) async fn run<L: Ledger>(
    directory: Rc<Directory<L>>,
    interval: Duration,
) -> Result<(), Offline> {
    loop {
        directory.io.sleep(interval).await;
        for log in directory.logs() {
            directory.check_online()?;
            scrub(&log).await;
        }
    }
}

/// A read that meets damage reports it, so the outcome is of no interest here.
async fn scrub<L: Ledger>(log: &Rc<Log<L>>) {
    // A quiet log's batches could stay cached for ever, and its files would never be read.
    let settled = log.tail.borrow().settled();
    log.tail.borrow_mut().evict_below(settled);
    let limits = ReadLimits { end: log.watermark(), max_bytes: STEP_BYTES, oversize_first: true };
    let mut offset = log.start();
    while offset < limits.end
        && !log.is_in_memory(offset)
        && let Ok(Read::Started { records, .. }) = log.read(offset, limits)
        && let Ok(records) = records.await
        && records.len > 0
    {
        probe!("scrub reads");
        let pause = Duration::from_secs_f64(records.len as f64 / BYTES_PER_SECOND);
        let next = records.offsets.end;
        drop(records);
        log.io().sleep(pause).await;
        offset = next.max(log.start());
    }
}
