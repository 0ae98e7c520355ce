//! Clusters that grow, and replicas that move.

use std::time::Duration;

use kafka_protocol::messages::UnregisterBrokerRequest;
use madsim::time::{Instant, sleep};
use ottla_sim::Origin;

use crate::cluster::{LARGE, PARTITION, brokers, ids, play, voter, wait_for};
use crate::stage::{TOPIC, describe};

#[test]
fn a_lone_node_grows_to_three_and_its_topic_gains_replicas() {
    let shapes = [Origin::Founder, Origin::Joins(1), Origin::Joins(1)].map(voter);
    play(shapes.into(), async |cluster| {
        let founder = &cluster.nodes[0].clone();
        cluster.operator.create(TOPIC, describe(1, &[])).await;
        cluster.write(3).await;
        assert_eq!((cluster.assigned().replicas, cluster.assigned().min_isr), (ids(&[founder]), 1));

        cluster.heal().await;
        assert_eq!((cluster.assigned().isr.len(), cluster.assigned().min_isr), (3, 2));
        assert!(cluster.quorum_on(founder).members.iter().all(|member| member.is_voter));

        cluster.kill(&[founder]).await;
        cluster.write(1).await;
        assert_eq!(cluster.records().await, 4);
    });
}

#[test]
fn brokers_that_join_take_their_share_of_the_leaders() {
    let shapes = [Origin::Founder, Origin::Joins(1), Origin::Joins(1)].map(voter);
    play(shapes.into(), async |cluster| {
        cluster.operator.create(TOPIC, describe(6, &[])).await;
        cluster.heal().await;
        let image = cluster.world.image();
        for node in &cluster.nodes {
            assert_eq!(image.partitions().filter(|(_, it)| it.replicas[0] == node.id()).count(), 2);
        }
    });
}

#[test]
fn a_throttle_that_is_raised_applies_at_once() {
    play(brokers(), async |cluster| {
        let [_, b, _] = &cluster.begin_unreplicated(&[]).await;
        cluster.write_of(LARGE, 2).await;
        cluster.throttle(1).await;
        cluster.operator.reassign(PARTITION, Some(&ids(&[b]))).await.unwrap();
        cluster.reaches("replica throttled").await;

        let began = Instant::now();
        cluster.throttle(1 << 20).await;
        cluster.leads(b).await;
        assert!(began.elapsed().as_secs() < 2);
    });
}

#[test]
fn a_throttled_reassignment_takes_as_long_as_its_rate_says() {
    play(brokers(), async |cluster| {
        let [_, b, _] = &cluster.begin_unreplicated(&[]).await;
        cluster.write_of(LARGE, 20).await;
        cluster.throttle(2 * LARGE as u64).await;

        let began = Instant::now();
        cluster.operator.reassign(PARTITION, Some(&ids(&[b]))).await.unwrap();
        cluster.leads(b).await;
        let seconds = began.elapsed().as_secs_f64();
        assert!((9.0..11.0).contains(&seconds), "ten seconds' worth took {seconds}");
        assert_eq!(cluster.assigned().replicas, ids(&[b]));
    });
}

#[test]
fn a_cluster_that_shrinks_to_one_node_does_not_fence_it() {
    let mut shapes = [Origin::Founder, Origin::Joins(1)].map(voter);
    shapes[1].membership.as_mut().unwrap().is_controller = false;
    play(shapes.into(), async |cluster| {
        let [founder, joiner] = &[0, 1].map(|place| cluster.nodes[place].clone());
        cluster.operator.create_replicated(TOPIC, describe(1, &[]), Some(1)).await;
        cluster.start(&[joiner]).await;
        cluster.stop(&[joiner]).await;
        cluster.is_fenced(joiner).await;

        let unregister = UnregisterBrokerRequest::default().with_broker_id(joiner.id().0.into());
        let admin = cluster.world.client().await.admin();
        assert_eq!(admin.send_raw(Some(founder.id()), &unregister).await.unwrap().error_code, 0);
        wait_for("one member", || cluster.quorum_on(founder).members.len() == 1).await;

        let version = cluster.world.image().version();
        sleep(Duration::from_secs(10)).await;
        assert_eq!(cluster.world.image().version(), version);
    });
}

#[test]
fn a_reassignment_that_waits_only_for_an_election_ends_with_it() {
    play(brokers(), async |cluster| {
        let [only, ..] = &cluster.begin_unreplicated(&[]).await;
        cluster.kill(&[only]).await;
        cluster.operator.reassign(PARTITION, Some(&ids(&[only]))).await.unwrap();
        assert!(cluster.assigned().reassignment.is_some());

        cluster.start(&[only]).await;
        cluster.leads(only).await;
        assert_eq!(cluster.assigned().reassignment, None);
    });
}
