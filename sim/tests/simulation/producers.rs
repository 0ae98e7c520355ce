//! Idempotence across failover.

use std::time::Duration;

use madsim::time::sleep;
use ottla_client::{Acks, ErrorCode, Offset};
use ottla_sim::{CLIENTS, Node, Outcome};
use ottla_wire::{ProducerEpoch, ProducerId, ProducerStamp};

use crate::cluster::{Cluster, PARTITION, brokers, ip, play, wait_for, writer};

/// Commits offsets 3 and 4, and loses the reply to the second. Its producer tries again only when
/// the network is mended.
async fn lose_a_reply(cluster: &mut Cluster, leader: &Node) -> Outcome {
    let mut writer = writer(&cluster.world, Acks::All, Duration::from_secs(60)).await;
    writer.write(PARTITION, 100).await.unwrap();
    cluster.mute(ip(leader), CLIENTS);
    let outcome = writer.send(PARTITION, 100).await;
    wait_for("the commit", || cluster.marks(leader) == (5, 5)).await;
    outcome
}

#[test]
fn a_retry_at_a_new_leader_gets_the_offset_of_the_copy_that_was_stored() {
    play(brokers(), async |cluster| {
        let [a, b, _] = &cluster.begin(&[]).await;
        let outcome = lose_a_reply(cluster, a).await;
        a.cut_power();
        cluster.leads(b).await;

        cluster.heal().await;
        assert_eq!(outcome.await.unwrap().unwrap().offset, Some(Offset(4)));
        assert!(cluster.has_reached("retry recognised"));
        assert_eq!(cluster.records().await, 5);
    });
}

#[test]
fn a_retry_is_not_acknowledged_before_its_original_is_committed() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.cut(a, &[b, c]);
        let outcome = cluster.writer.send(PARTITION, 100).await;
        cluster.reaches("retry recognised").await;
        sleep(Duration::from_millis(500)).await;
        assert_eq!((cluster.marks(a), outcome.is_finished()), ((3, 4), false));

        cluster.mend_all();
        assert_eq!(outcome.await.unwrap().unwrap().offset, Some(Offset(3)));
    });
}

#[test]
fn a_retry_is_recognised_by_a_leader_that_never_held_the_deleted_original() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.stop(&[c]).await;
        let outcome = lose_a_reply(cluster, a).await;
        wait_for("word of the commit", || cluster.marks(b) == (5, 5)).await;
        a.cut_power();
        cluster.leads(b).await;
        cluster.operator.delete_records(PARTITION, Offset(5)).await.unwrap();
        cluster.start(&[c]).await;
        wait_for("it to catch up", || cluster.is_in_isr(c)).await;
        assert!(cluster.has_reached("log restarted"));
        cluster.make_leader(c).await;
        assert!(!outcome.is_finished());

        cluster.heal().await;
        assert_eq!(outcome.await.unwrap().unwrap().offset, Some(Offset(4)));
        assert_eq!(cluster.marks(c), (5, 5));
    });
}

#[test]
fn a_second_batch_does_not_overtake_a_first_that_was_refused_for_want_of_replicas() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        let (id, epoch) = (ProducerId(777), ProducerEpoch(0));
        let batch = |base_sequence| Some(ProducerStamp { id, epoch, base_sequence });
        cluster.stop(&[b, c]).await;
        let first = cluster.produce_at(a, batch(0), 1000).await.unwrap();
        assert_eq!(first, Some(ErrorCode::NotEnoughReplicas));

        cluster.heal().await;
        let second = cluster.produce_at(a, batch(1), 1000).await.unwrap();
        assert_eq!(second, Some(ErrorCode::OutOfOrderSequenceNumber));
    });
}
