//! Who joins and leaves the ISR, and whom the high watermark waits for meanwhile.

use std::time::Duration;

use futures_util::join;
use madsim::time::sleep;
use ottla_client::{ErrorCode, Offset};
use ottla_sim::{Node, Shape, Timing};

use crate::cluster::{
    Cluster, LONG_SESSIONS, PARTITION, brokers, brokers_with, ids, ip, play, wait_for,
};

/// Leaves the follower active and out of the ISR, with a cut that keeps it from catching up.
async fn leave_behind(cluster: &mut Cluster, leader: &Node, follower: &Node) {
    cluster.stop(&[follower]).await;
    cluster.write(1).await;
    cluster.cut(leader, &[follower]);
    cluster.start(&[follower]).await;
    wait_for("the leader to hear of it", || cluster.image_on(leader).is_active(follower.id()))
        .await;
}

#[test]
fn nothing_is_committed_below_the_minimum_isr_whatever_the_acks() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.stop(&[b, c]).await;
        cluster.write_to_leader(1).await;
        let refusal = cluster.produce_at(a, None, 1000).await.unwrap();
        assert_eq!(refusal, Some(ErrorCode::NotEnoughReplicas));
        assert_eq!((cluster.marks(a), cluster.records().await), ((3, 4), 3));

        cluster.heal().await;
        assert_eq!(cluster.records().await, 4);
    });
}

#[test]
fn a_write_is_not_acknowledged_if_the_isr_shrinks_to_the_leader_under_it() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.cut(a, &[b, c]);
        let outcome = cluster.writer.send(PARTITION, 100).await;
        wait_for("the append", || cluster.marks(a) == (3, 4)).await;
        cluster.kill(&[b, c]).await;
        cluster.reaches("ISR shrinks under a write").await;
        sleep(Duration::from_secs(1)).await;
        assert!(!outcome.is_finished());

        cluster.heal().await;
        assert_eq!(outcome.await.unwrap().unwrap().offset, Some(Offset(3)));
    });
}

#[test]
fn reaching_a_new_leaders_lagging_high_watermark_is_not_enough_to_join_the_isr() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.stop(&[c]).await;
        cluster.throttle(1).await;
        cluster.commit_unannounced(a, &[b]).await;
        cluster.kill(&[a]).await;
        cluster.leads(b).await;

        cluster.start(&[c]).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!([b, c].map(|node| cluster.marks(node)), [(3, 5), (3, 4)]);
        assert!(!cluster.is_in_isr(c));

        cluster.throttle(1 << 30).await;
        wait_for("it to join", || cluster.is_in_isr(c)).await;
    });
}

#[test]
fn a_leader_waits_for_a_follower_that_has_joined_the_isr_without_its_hearing_of_it() {
    play(brokers_with(LONG_SESSIONS, Shape::default()), async |cluster| {
        let [a, _, c] = &cluster.begin(&[]).await;
        leave_behind(cluster, a, c).await;
        cluster.mute(ip(&cluster.controller()), ip(a));
        cluster.mend(a, c);
        wait_for("the ISR to grow", || cluster.is_in_isr(c)).await;

        cluster.cut(a, &[c]);
        let outcome = cluster.writer.send(PARTITION, 100).await;
        sleep(Duration::from_secs(1)).await;
        assert!(cluster.image_on(a).version() < cluster.world.image().version());
        assert_eq!(cluster.marks(a), (4, 5));

        cluster.mend_all();
        outcome.await.unwrap().unwrap();
    });
}

#[test]
fn a_leader_waits_for_a_lagging_follower_until_the_controller_has_dropped_it() {
    let timing = Timing { replica_lag_ms: 500, ..LONG_SESSIONS };
    play(brokers_with(timing, Shape::default()), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        let controller = &cluster.controller();
        cluster.cut(a, &[c, controller]);
        let outcome = cluster.writer.send(PARTITION, 100).await;
        sleep(Duration::from_secs(3)).await;
        assert_eq!([a, b].map(|node| cluster.marks(node)), [(3, 4); 2]);

        cluster.mend(a, controller);
        outcome.await.unwrap().unwrap();
        assert_eq!(cluster.assigned().isr, ids(&[a, b]));
    });
}

#[test]
fn a_fenced_follower_that_keeps_up_is_neither_waited_for_nor_taken_back() {
    play(brokers(), async |cluster| {
        let [a, _, c] = &cluster.begin(&[]).await;
        cluster.cut(c, &[&cluster.controller()]);
        cluster.is_fenced(c).await;
        cluster.write(3).await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(cluster.marks(c), (6, 6));
        assert!(!cluster.is_in_isr(c) && !cluster.awaits(a, c));
    });
}

#[test]
fn a_late_request_does_not_bring_a_follower_that_has_since_been_wiped_into_the_isr() {
    play(brokers_with(LONG_SESSIONS, Shape::default()), async |cluster| {
        let [a, _, c] = &cluster.begin(&[]).await;
        let controller = &cluster.controller();
        leave_behind(cluster, a, c).await;
        cluster.mute(ip(a), ip(controller));
        cluster.mend(a, c);
        wait_for("the leader to ask for it", || cluster.awaits(a, c)).await;

        cluster.kill(&[c]).await;
        c.wipe();
        cluster.cut(a, &[c]);
        cluster.start(&[c]).await;
        cluster.mend(a, controller);
        cluster.reaches("ineligible replica kept from the ISR").await;
        cluster.write(1).await;
        assert_eq!((cluster.marks(c), cluster.is_in_isr(c)), ((0, 0), false));
    });
}

#[test]
fn a_leader_that_was_paused_beyond_its_session_returns_to_the_isr_unaided() {
    play(brokers(), async |cluster| {
        let [a, b, _] = &cluster.begin(&[]).await;
        let run = cluster.world.image().broker(a.id()).unwrap().run;
        join!(a.pause(Duration::from_secs(8)), async {
            cluster.is_fenced(a).await;
            cluster.leads(b).await;
            cluster.write(1).await;
        });

        wait_for("it to rejoin", || cluster.is_in_isr(a)).await;
        assert_eq!(cluster.world.image().broker(a.id()).unwrap().run, run);
        cluster.make_leader(a).await;
        cluster.write(1).await;
    });
}
