//! Logs that differ across a change of leader, and answers that cross one.

use std::time::Duration;

use futures_util::join;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, TopicName};
use madsim::time::sleep;
use ottla_client::{ErrorCode, LeaderEpoch, Offset};
use ottla_sim::{Node, Shape};

use crate::cluster::{Cluster, LONG_SESSIONS, brokers, brokers_with, ip, play, wait_for};
use crate::stage::TOPIC;

async fn latest_at(cluster: &Cluster, node: &Node, epoch: LeaderEpoch) -> Result<i64, ErrorCode> {
    let partition =
        ListOffsetsPartition::default().with_timestamp(-1).with_current_leader_epoch(epoch.0);
    let topic = ListOffsetsTopic::default()
        .with_name(TopicName(TOPIC.name().into()))
        .with_partitions(vec![partition]);
    let request =
        ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let admin = cluster.world.client().await.admin();
    let answer = &admin.send_raw(Some(node.id()), &request).await.unwrap().topics[0].partitions[0];
    ErrorCode::try_from_code(answer.error_code).map_or(Ok(answer.offset), Err)
}

async fn fetch_error_at(cluster: &Cluster, node: &Node, epoch: LeaderEpoch) -> Option<ErrorCode> {
    let partition =
        FetchPartition::default().with_current_leader_epoch(epoch.0).with_partition_max_bytes(1);
    let topic = FetchTopic::default()
        .with_topic_id(cluster.world.image().topic(&TOPIC.name()).unwrap().id.0)
        .with_partitions(vec![partition]);
    let request = FetchRequest::default().with_topics(vec![topic]);
    let admin = cluster.world.client().await.admin();
    let reply = admin.send_raw(Some(node.id()), &request).await.unwrap();
    ErrorCode::try_from_code(reply.responses[0].partitions[0].error_code)
}

#[test]
fn followers_that_restart_keep_the_committed_records_above_their_high_watermarks() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.commit_unannounced(a, &[b, c]).await;
        cluster.black_out().await;

        cluster.start(&[b, c]).await;
        cluster.write(1).await;
        assert!(!cluster.has_reached("log truncated"));
        assert_eq!(cluster.records().await, 6);
    });
}

#[test]
fn a_follower_drops_an_epoch_that_its_leader_never_saw() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.cut(a, &[b, c]);
        cluster.cut(b, &[c]);
        cluster.write_to_leader(2).await;
        cluster.make_leader(b).await;
        cluster.write_to_leader(1).await;
        cluster.make_leader(a).await;
        cluster.write_to_leader(1).await;
        // B's log ends before A's first epoch does, so that end alone would cut nothing.
        assert_eq!([a, b].map(|node| cluster.marks(node)), [(3, 6), (3, 4)]);
        assert_eq!(cluster.replica(b).epochs.at(Offset(3)), Some(LeaderEpoch(1)));

        cluster.heal().await;
        assert_eq!(cluster.replica(b).epochs, cluster.replica(a).epochs);
        cluster.make_leader(b).await;
        assert_eq!(cluster.records().await, 6);
    });
}

#[test]
fn a_lost_checkpoint_does_not_bring_back_what_a_follower_has_cut() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.cut(a, &[b, c]);
        cluster.write_to_leader(1).await;
        cluster.kill(&[a]).await;
        wait_for("a successor", || cluster.assigned().leader.is_some_and(|it| it != a.id())).await;
        cluster.write_to_leader(1).await;
        // A starts with its own record, and gets one of the same size in its place.
        cluster.heal().await;
        assert!(cluster.has_reached("log truncated"));

        cluster.stop(&[a]).await;
        let paths = a.disk().paths().into_iter();
        let checkpoints =
            paths.filter(|it| it.ends_with("1.checkpoint") || it.ends_with("2.checkpoint"));
        checkpoints.for_each(|path| a.disk().remove(&path));
        a.declare_damage();
        a.accept_loss();
        cluster.heal().await;
        assert_eq!(cluster.replica(a).epochs, cluster.replica(b).epochs);
    });
}

#[test]
fn a_request_in_another_epoch_than_the_leaders_is_refused() {
    play(brokers(), async |cluster| {
        let [a, b, _] = &cluster.begin(&[]).await;
        cluster.make_leader(b).await;
        cluster.make_leader(a).await;
        cluster.world.at_rest().await;
        let verdicts =
            [Some(ErrorCode::FencedLeaderEpoch), None, Some(ErrorCode::UnknownLeaderEpoch)];
        for (epoch, verdict) in [0, 2, 3].map(LeaderEpoch).into_iter().zip(verdicts) {
            assert_eq!(latest_at(cluster, a, epoch).await.err(), verdict);
            assert_eq!(fetch_error_at(cluster, a, epoch).await, verdict);
        }
    });
}

#[test]
fn records_that_were_on_their_way_when_their_sender_truncated_them_are_not_copied() {
    // The link's window is then larger than the socket's, so some of the sends are left waiting.
    let shape = Shape { memory_bytes: 4 << 20, ..Shape::default() };
    play(brokers_with(LONG_SESSIONS, shape), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.mute(ip(a), ip(b));
        cluster.mute(ip(a), ip(c));
        cluster.write_to_leader(20).await;
        assert_eq!([a, c].map(|node| cluster.marks(node)), [(3, 23), (3, 3)]);

        cluster.make_leader(b).await;
        cluster.unmute(ip(a), ip(b));
        cluster.write(2).await;
        assert_eq!(cluster.marks(a).1, 5);

        cluster.heal().await;
        sleep(Duration::from_secs(1)).await;
        cluster.make_leader(c).await;
        assert_eq!(cluster.records().await, 5);
    });
}

#[test]
fn a_diverged_follower_moves_no_high_watermark_until_it_has_truncated() {
    play(brokers_with(LONG_SESSIONS, Shape::default()), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.cut(a, &[b, c]);
        cluster.write_to_leader(2).await;
        cluster.make_leader(b).await;
        cluster.write_to_leader(2).await;

        // A's log is as long as its leader's, and its disk keeps it from finishing the cut.
        join!(a.stall_disk(Duration::from_secs(4)), async {
            cluster.mend_all();
            cluster.reaches("follower has diverged").await;
            sleep(Duration::from_millis(500)).await;
            assert_eq!([b, c].map(|node| cluster.marks(node)), [(3, 5); 2]);
            assert_eq!(cluster.marks(a).0, 3);
        });
        cluster.heal().await;
        assert_eq!(cluster.replica(a).epochs, cluster.replica(b).epochs);
        assert_eq!(cluster.records().await, 5);
    });
}

#[test]
fn a_new_leader_withholds_the_latest_offset_until_it_knows_what_was_committed() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.commit_unannounced(a, &[b, c]).await;
        assert_eq!(latest_at(cluster, a, LeaderEpoch(0)).await, Ok(5));

        cluster.cut(b, &[c]);
        cluster.kill(&[a]).await;
        cluster.leads(b).await;
        assert_eq!(cluster.marks(b), (3, 5));
        assert_eq!(latest_at(cluster, b, LeaderEpoch(1)).await, Err(ErrorCode::OffsetNotAvailable));

        cluster.heal().await;
        assert_eq!(latest_at(cluster, b, LeaderEpoch(1)).await, Ok(5));
    });
}

#[test]
fn a_deposed_leader_fails_a_waiting_write_whose_offset_another_record_has_taken() {
    // The brokers wait longer than the controller, so `a` does not yet take itself to be cut off.
    let mut shapes = brokers_with(LONG_SESSIONS, Shape::default());
    shapes[0] = brokers().remove(0);
    play(shapes, async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.cut(a, &[b, c, &cluster.controller()]);
        let answer = cluster.produce_at(a, None, 50_000);
        wait_for("the append", || cluster.marks(a) == (3, 4)).await;
        cluster.leads(b).await;
        cluster.write(2).await;
        assert!(!answer.is_finished());

        cluster.heal().await;
        assert_eq!(cluster.marks(a), (5, 5));
        assert_eq!(answer.await.unwrap(), Some(ErrorCode::NotLeaderOrFollower));
    });
}

#[test]
fn a_follower_sends_a_consumer_that_names_no_rack_to_the_leader() {
    play(brokers(), async |cluster| {
        let [leader, follower, _] = &cluster.begin(&[]).await;
        let epoch = cluster.assigned().leader_epoch;

        assert_eq!(fetch_error_at(cluster, leader, epoch).await, None);
        let refusal = fetch_error_at(cluster, follower, epoch).await;
        assert_eq!(refusal, Some(ErrorCode::NotLeaderOrFollower));
    });
}
