//! A compacted partition whose replicas are away, behind or crashing.

use std::time::Duration;

use madsim::time::sleep;
use ottla_client::{Acks, ProducerConfig};
use ottla_sim::{Node, Shape, TABLE, TableWriter, World, audit_table, stored_rows};

use crate::cluster::TIMING;
use crate::cluster::{self, Cluster, brokers_with, ids, wait_for};
use crate::stage::play_seeds;

/// Long enough for a few passes.
const A_WHILE: Duration = Duration::from_secs(3);

fn eager() -> Shape {
    Shape { retention_check_ms: 100, ..Shape::default() }
}

async fn create(world: &World, acks: Acks) -> TableWriter {
    create_with(world, acks, false).await
}

async fn create_with(world: &World, acks: Acks, elects_uncleanly: bool) -> TableWriter {
    let settings = [
        ("unclean.leader.election.enable", if elects_uncleanly { "true" } else { "false" }),
        ("internal.segment.bytes", "1024"),
        ("delete.retention.ms", "0"),
        ("max.compaction.lag.ms", "200"),
    ];
    let config = ProducerConfig { acks, idempotent: acks == Acks::All, ..Default::default() };
    TableWriter::create(world, &settings.map(|(name, value)| (name, value.into())), config).await
}

async fn write(table: &mut TableWriter, key: u8, is_tombstone: bool) {
    assert!(table.send(key, is_tombstone).await.await.unwrap());
}

/// Whether each record in the node's files is a tombstone. `None` while they are being changed.
fn tombstones(node: &Node) -> Option<Vec<bool>> {
    Some(stored_rows(node).ok()?.0.iter().map(|row| row.value.is_none()).collect())
}

/// The leader comes first.
async fn replicas(cluster: &Cluster) -> [Node; 3] {
    cluster.world.at_rest().await;
    let image = cluster.world.image();
    let replicas = &image.topic(&TABLE.topic.name()).unwrap().partitions[0].replicas;
    [0, 1, 2].map(|place| cluster.node(replicas[place]))
}

#[test]
fn a_tombstone_stays_until_a_replica_that_was_away_has_compacted_past_it() {
    cluster::play(brokers_with(TIMING, eager()), async |cluster| {
        let mut table = create(&cluster.world, Acks::All).await;
        let [a, b, c] = &replicas(cluster).await;
        write(&mut table, 7, false).await;
        cluster.stop(&[c]).await;
        write(&mut table, 7, true).await;
        sleep(A_WHILE).await;
        assert_eq!([a, b, c].map(|it| tombstones(it).unwrap()), [[true], [true], [false]]);

        cluster.start(&[c]).await;
        for node in [a, b, c] {
            wait_for("the tombstone to go", || tombstones(node) == Some(Vec::new())).await;
        }
        audit_table(&cluster.world).await;
    });
}

#[test]
fn a_replica_that_was_assigned_away_and_back_while_down_brings_no_deleted_key_back() {
    cluster::play(brokers_with(TIMING, eager()), async |cluster| {
        let mut table = create(&cluster.world, Acks::All).await;
        let [a, b, c] = &replicas(cluster).await;
        write(&mut table, 7, false).await;
        cluster.stop(&[c]).await;
        write(&mut table, 7, true).await;
        cluster.operator.reassign(TABLE, Some(&ids(&[a, b]))).await.unwrap();
        wait_for("the tombstone to go", || tombstones(a) == Some(Vec::new())).await;

        cluster.operator.reassign(TABLE, Some(&ids(&[a, b, c]))).await.unwrap();
        cluster.start(&[c]).await;
        cluster.world.at_rest().await;
        audit_table(&cluster.world).await;
    });
}

#[test]
fn a_replica_that_gives_up_committed_records_gets_back_what_they_superseded() {
    cluster::play(brokers_with(TIMING, eager()), async |cluster| {
        let mut table = create_with(&cluster.world, Acks::All, true).await;
        let [a, b, c] = &replicas(cluster).await;
        write(&mut table, 7, false).await;
        cluster.stop(&[c]).await;
        write(&mut table, 7, true).await;
        wait_for("the value to go", || tombstones(a) == Some(vec![true])).await;

        cluster.stop(&[b, a]).await;
        cluster.start(&[c]).await;
        let leader = || cluster.world.image().topic(&TABLE.topic.name())?.partitions[0].leader;
        wait_for("an unclean election", || leader() == Some(c.id())).await;
        cluster.start(&[a, b]).await;
        wait_for("the value to return", || tombstones(a) == Some(vec![false])).await;
    });
}

#[test]
fn a_record_that_is_not_committed_supersedes_nothing() {
    cluster::play(brokers_with(TIMING, eager()), async |cluster| {
        let mut table = create(&cluster.world, Acks::Leader).await;
        let [a, b, c] = &replicas(cluster).await;
        write(&mut table, 7, false).await;
        cluster.world.at_rest().await;
        cluster.stop(&[b, c]).await;
        write(&mut table, 7, false).await;
        sleep(A_WHILE).await;
        assert_eq!(tombstones(a), Some(vec![false, false]));

        cluster.start(&[b, c]).await;
        audit_table(&cluster.world).await;
    });
}

#[test]
fn a_crash_at_any_step_of_a_pass_leaves_the_old_segments_or_the_new() {
    play_seeds(0..2, eager(), async |stage| {
        let mut table = create(&stage.world, Acks::All).await;
        for step in 0..60 {
            for key in 0..20 {
                write(&mut table, key % 8, key == step % 20).await;
            }
            let passes = stage.world.times_reached("compaction begins");
            wait_for("a pass", || stage.world.times_reached("compaction begins") > passes).await;
            stage.node.disk_changes(step.into()).await;
            if step % 3 == 0 {
                stage.node.kill()
            } else {
                stage.node.cut_power()
            }
            stage.start().await;
        }
        assert!(stage.world.times_reached("swap of segments finished at start-up") > 0);
        audit_table(&stage.world).await;
    });
}
