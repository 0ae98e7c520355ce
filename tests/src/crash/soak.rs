//! Keeps a healthy cluster at full load, which must cause no election and no ISR change.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::cluster::{add_producers, under_load};
use super::{PARTITIONS, Tally};
use crate::{Cluster, wait};

const TOPIC: &str = "soak";

/// No producer ever pauses for this.
const UNLIMITED: u64 = 1 << 40;

/// What a node logs of an election, of the quorum's or a partition's, and of an ISR change.
const CHANGES: [&str; 3] = ["leads the metadata quorum", "is led by", "has a new ISR"];

pub fn run(duration: Duration) -> Result<()> {
    let mut cluster =
        Cluster::of_three(|_, launch| launch.quiet().set("log.retention.check.interval.ms", 1000))?;
    let bounded = [("segment.bytes", "33554432"), ("retention.bytes", "67108864")];
    cluster.connect(1)?.create_topic(TOPIC, PARTITIONS, &bounded)?;
    cluster.wait_until_in_sync(TOPIC)?;
    let (router, before) = (cluster.router(), count_changes(&cluster));
    let mut producers = add_producers(&router, UNLIMITED)?;
    let longest_wait = under_load(&router, TOPIC, UNLIMITED, &mut producers, |flow| {
        wait::sleep(duration)?;
        flow()
    })?;
    let is_quiet = count_changes(&cluster) == before;
    ensure!(is_quiet, "there was an election or an ISR change:\n{}", cluster.logs());
    let mut tally = Tally::default();
    tally.add(&producers);
    ensure!(tally.retried == 0, "{} batches had to be sent again", tally.retried);

    // Or a change to the log's wording would leave nothing to find.
    cluster.kill(&[cluster.quorum()?.leader])?;
    wait::until("a kill to be logged as each kind of change", || {
        Ok(count_changes(&cluster).iter().zip(&before).all(|(now, before)| now > before))
    })?;
    println!(
        "{duration:?} with no election and no ISR change: {} records acknowledged; the slowest \
         send took {longest_wait:.2?}",
        tally.acknowledged
    );
    Ok(())
}

fn count_changes(cluster: &Cluster) -> [usize; 3] {
    let logs = cluster.logs();
    CHANGES.map(|change| logs.matches(change).count())
}
