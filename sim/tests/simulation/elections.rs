//! Who may lead a partition, and what is given up when nobody may.

use std::path::Path;
use std::time::Duration;

use madsim::task::spawn_local;
use madsim::time::sleep;
use ottla_client::{Acks, ConsumerConfig, Error, Offset};
use ottla_cluster::Doubt;
use ottla_sim::{Reader, Shape, demand};

use crate::cluster::{
    LONG_SESSIONS, PARTITION, brokers, brokers_with, ids, play, wait_for, writer,
};

const UNCLEAN: (&str, &str) = ("unclean.leader.election.enable", "true");
const ONE_COPY: (&str, &str) = ("min.insync.replicas", "1");

#[test]
fn a_partition_stays_offline_rather_than_elect_a_stale_replica() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[ONE_COPY]).await;
        cluster.stop(&[b, c]).await;
        cluster.write(2).await;
        cluster.kill(&[a]).await;

        cluster.start(&[b, c]).await;
        sleep(Duration::from_secs(5)).await;
        assert_eq!((cluster.assigned().leader, cluster.assigned().reports.len()), (None, 2));

        cluster.start(&[a]).await;
        cluster.leads(a).await;
        assert_eq!(cluster.records().await, 5);
    });
}

#[test]
fn the_last_replica_standing_does_not_lead_again_after_losing_its_cache() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[("flush.messages", "1000")]).await;
        cluster.stop(&[c, b]).await;
        assert_eq!((cluster.assigned().isr, cluster.assigned().eligible), (ids(&[a]), ids(&[b])));

        a.cut_power();
        cluster.start(&[a]).await;
        sleep(Duration::from_secs(3)).await;
        assert_eq!(cluster.assigned().last_known[&a.id()], Doubt::StoppedUncleanly);
        assert_eq!(cluster.assigned().leader, None);

        cluster.start(&[b]).await;
        cluster.leads(b).await;
        cluster.heal().await;
        assert_eq!(cluster.records().await, 3);
    });
}

#[test]
fn after_a_blackout_logs_are_compared_and_the_last_leader_has_no_privilege() {
    play(brokers(), async |cluster| {
        let [a, b, _] = &cluster.begin(&[]).await;
        cluster.black_out().await;
        a.wipe();
        cluster.start(&[a]).await;
        sleep(Duration::from_secs(3)).await;
        assert_eq!(cluster.assigned().last_known[&a.id()], Doubt::Lost);
        assert_eq!(cluster.assigned().leader, None);

        cluster.start(&[b]).await;
        cluster.leads(b).await;
        assert!(cluster.has_reached("leader elected by comparing logs"));
        cluster.write(1).await;
        assert_eq!(cluster.records().await, 4);
    });
}

#[test]
fn a_deposed_leaders_later_epoch_does_not_win_a_comparison_of_logs() {
    play(brokers_with(LONG_SESSIONS, Shape::default()), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.stop(&[c]).await;
        cluster.cut(a, &[b]);
        cluster.write_to_leader(1).await;
        cluster.stop(&[a]).await;
        cluster.leads(b).await;
        cluster.write_to_leader(1).await;
        cluster.kill(&[b]).await;

        cluster.start(&[a, c]).await;
        wait_for("the first of the two records to commit", || cluster.marks(a) == (4, 4)).await;
        let committed = cluster.replica(a).epochs.latest();
        cluster.black_out().await;
        cluster.start(&[b]).await;
        assert!(cluster.replica(b).epochs.latest() > committed);
        cluster.heal().await;
        assert_ne!(cluster.assigned().leader, Some(b.id()));
        assert_eq!(cluster.records().await, 4);
    });
}

#[test]
fn a_lone_survivor_serves_the_last_records_that_were_committed() {
    play(brokers(), async |cluster| {
        let [_, b, _] = &cluster.begin(&[]).await;
        sleep(Duration::from_secs(2)).await;
        cluster.write_of(20, 1).await;
        sleep(Duration::from_millis(200)).await;
        cluster.black_out().await;
        cluster.start(&[b]).await;
        assert_eq!(cluster.marks(b), (4, 4));
    });
}

#[test]
fn a_leader_whose_disk_stalls_gives_way_to_an_eligible_replica() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.stop(&[c]).await;
        cluster.stop(&[b]).await;
        assert_eq!((cluster.assigned().isr, cluster.assigned().eligible), (ids(&[a]), ids(&[b])));
        let stalled = a.clone();
        let stall = spawn_local(async move { stalled.stall_disk(Duration::from_secs(30)).await });
        let mut writer = writer(&cluster.world, Acks::Leader, Duration::from_secs(1)).await;
        drop(writer.send(PARTITION, 100).await);
        wait_for("it to ask for relief", || !cluster.world.image().is_active(a.id())).await;

        cluster.start(&[b, c]).await;
        cluster.leads(b).await;
        cluster.write(1).await;
        assert!(!stall.is_finished());
    });
}

#[test]
fn an_unclean_leader_on_a_full_disk_takes_no_write_below_the_log_start() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[UNCLEAN, ONE_COPY]).await;
        c.disk().fill(Path::new("/disk0"), 0);
        while !cluster.has_reached("disk full") {
            cluster.write_of(10_000, 1).await;
        }
        cluster.write(5).await;
        let start = Offset(cluster.marks(a).1);
        cluster.operator.delete_records(PARTITION, start).await.unwrap();
        cluster.kill(&[b, a]).await;
        cluster.reaches("leader elected with a log that ends before its start").await;

        c.disk().make_room();
        cluster.leads(c).await;
        assert_eq!(cluster.writer.write(PARTITION, 100).await.unwrap().offset, Some(start));
    });
}

#[test]
fn an_unclean_leader_whose_log_ends_before_the_log_start_goes_on_from_the_start() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[UNCLEAN, ONE_COPY]).await;
        let controller = &cluster.controller();
        // It keeps running, since recovery would move its log up to the start.
        cluster.cut(c, &[a, b, controller]);
        cluster.write(5).await;
        cluster.operator.delete_records(PARTITION, Offset(6)).await.unwrap();
        cluster.kill(&[b, a]).await;
        assert_eq!(cluster.marks(c), (3, 3));

        cluster.mend(c, controller);
        cluster.leads(c).await;
        assert!(cluster.has_reached("leader elected with a log that ends before its start"));
        assert_eq!(cluster.writer.write(PARTITION, 100).await.unwrap().offset, Some(Offset(6)));

        cluster.heal().await;
        assert_eq!([a, b].map(|node| cluster.marks(node)), [(7, 7); 2]);
        assert_eq!(cluster.records().await, 1);
    });
}

#[test]
fn a_consumer_is_told_of_a_truncation_though_the_log_has_regrown_past_its_position() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[UNCLEAN, ONE_COPY]).await;
        cluster.stop(&[c]).await;
        cluster.write(3).await;
        let reader = Reader::connect(&cluster.world).await;
        let mut consumer = reader.consume(ConsumerConfig::default(), &[(PARTITION, Offset(0))]);
        let mut read = 0;
        while read < 6 {
            read += consumer.poll().await.unwrap();
        }

        cluster.kill(&[b, a]).await;
        cluster.start(&[c]).await;
        cluster.write(5).await;
        assert!(cluster.has_reached("unclean election"));
        assert_eq!(cluster.marks(c), (8, 8));

        let news = demand("the consumer to hear of it", async {
            loop {
                match consumer.poll().await {
                    Ok(0) => {}
                    news => return news,
                }
            }
        });
        let news = news.await;
        let is_told = matches!(news, Err(Error::Truncated { diverges_at: Some(Offset(3)), .. }));
        assert!(is_told, "{news:?}");
    });
}
