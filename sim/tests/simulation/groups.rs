//! Consumer groups whose coordinators fail, and whose members change or fall silent.

use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{GroupId, LeaveGroupRequest};
use madsim::time::{Instant, sleep};
use ottla_client::{
    Acks, ErrorCode, GroupConfig, GroupConsumer, GroupProtocol, Offset, Seek, TopicPartition,
};
use ottla_sim::history::{Partition, Topic};
use ottla_sim::{GROUP_SESSION, Node, Shape, World, demand};

use crate::cluster::{self, brokers};
use crate::stage::{TOPIC, describe, partition, play};

const PROTOCOLS: [GroupProtocol; 2] = [GroupProtocol::Classic, GroupProtocol::Consumer];
const DAY_MS: i64 = 24 * 3600 * 1000;

/// Its partition of the offsets topic is the second of two.
const GROUP: &str = "a";

async fn member(world: &World, protocol: GroupProtocol) -> GroupConsumer {
    let config = GroupConfig::new(GROUP, [TOPIC.name()]);
    let config =
        GroupConfig { protocol, session_timeout: GROUP_SESSION, auto_commit: None, ..config };
    world.group_consumer(config, u32::MAX).await
}

/// The offsets of the next records that it is given.
async fn next_records(member: &mut GroupConsumer) -> Vec<Offset> {
    let read = async {
        loop {
            let records = member.poll(Duration::from_millis(100)).await.unwrap();
            if !records.is_empty() {
                return records.iter().map(|record| record.offset).collect();
            }
        }
    };
    demand("a member to be given records", read).await
}

async fn poll_for(members: &mut [&mut GroupConsumer], duration: Duration) {
    let end = Instant::now() + duration;
    let polls = members.iter_mut().map(async |member| {
        while Instant::now() < end {
            member.poll(Duration::from_millis(50)).await.unwrap();
        }
    });
    join_all(polls).await;
}

/// Where a new member begins.
async fn resumes_at(world: &World, protocol: GroupProtocol) -> Offset {
    let mut successor = member(world, protocol).await;
    let first = next_records(&mut successor).await[0];
    successor.close().await.unwrap();
    first
}

fn coordinator(cluster: &cluster::Cluster) -> Node {
    let image = cluster.world.image();
    cluster.node(image.topic(&Topic::OFFSETS.name()).unwrap().partitions[1].leader.unwrap())
}

#[test]
fn a_coordinator_that_takes_over_keeps_the_commits_and_causes_no_rebalance() {
    for protocol in PROTOCOLS {
        cluster::play(brokers(), async move |cluster| {
            cluster.begin(&[]).await;
            let (mut member, owned) =
                (member(&cluster.world, protocol).await, TopicPartition::new(TOPIC.name(), 0));
            assert_eq!(next_records(&mut member).await.len(), 3);
            member.commit().await.unwrap();
            cluster.world.at_rest().await;
            let tenure = member.tenure(&owned);

            coordinator(cluster).kill();
            poll_for(&mut [&mut member], 3 * GROUP_SESSION).await;
            assert_eq!(member.tenure(&owned), tenure);
            member.close().await.unwrap();
            cluster.write(1).await;
            assert_eq!(resumes_at(&cluster.world, protocol).await, Offset(3));
        });
    }
}

#[test]
fn a_member_that_has_been_replaced_cannot_commit() {
    for protocol in PROTOCOLS {
        play(Shape::default(), async move |stage| {
            stage.create_topic(1, &[]).await;
            stage.write(partition(0), 3).await;
            let config = GroupConfig::new(GROUP, [TOPIC.name()]);
            let config = GroupConfig {
                protocol,
                session_timeout: GROUP_SESSION,
                instance_id: Some("seat".to_owned()),
                auto_commit: None,
                ..config
            };
            let mut zombie = stage.world.group_consumer(config, u32::MAX).await;
            next_records(&mut zombie).await;
            let admin = stage.world.client().await.admin();
            admin.send_raw(Some(stage.node.id()), &expel("seat")).await.unwrap();

            let refusal = zombie.commit().await.unwrap_err();
            assert_eq!(refusal.code(), Some(ErrorCode::UnknownMemberId));
            drop(zombie);
            assert_eq!(resumes_at(&stage.world, protocol).await, Offset(0));
        });
    }
}

fn expel(instance: &'static str) -> LeaveGroupRequest {
    LeaveGroupRequest::default()
        .with_group_id(GroupId(GROUP.into()))
        .with_members(vec![MemberIdentity::default().with_group_instance_id(Some(instance.into()))])
}

#[test]
fn a_live_group_moves_to_the_consumer_protocol_and_back() {
    play(Shape::default(), async |stage| {
        stage.create_topic(4, &[]).await;
        let mut old = member(&stage.world, GroupProtocol::Classic).await;
        poll_for(&mut [&mut old], GROUP_SESSION).await;
        assert_eq!(old.assignment().len(), 4);

        let mut new = member(&stage.world, GroupProtocol::Consumer).await;
        poll_for(&mut [&mut old, &mut new], 2 * GROUP_SESSION).await;
        assert_eq!(stage.world.times_reached("group upgraded"), 1);
        assert_eq!([old.assignment().len(), new.assignment().len()], [2, 2]);
        assert!(old.assignment().iter().all(|it| !new.assignment().contains(it)));

        new.close().await.unwrap();
        poll_for(&mut [&mut old], GROUP_SESSION).await;
        assert_eq!(stage.world.times_reached("group downgraded"), 1);
        assert_eq!(old.assignment().len(), 4);
    });
}

#[test]
fn a_group_that_began_at_the_latest_record_misses_none_between_two_members() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        stage.write(partition(0), 3).await;
        let config = GroupConfig::new(GROUP, [TOPIC.name()]);
        let config = GroupConfig { reset: Some(Seek::Latest), ..config };
        let mut first = stage.world.group_consumer(config.clone(), u32::MAX).await;
        poll_for(&mut [&mut first], GROUP_SESSION).await;
        first.close().await.unwrap();

        stage.write(partition(0), 1).await;
        let mut second = stage.world.group_consumer(config, u32::MAX).await;
        assert_eq!(next_records(&mut second).await, [Offset(3)]);
    });
}

#[test]
fn offsets_expire_only_once_their_group_has_been_empty_for_the_retention_time() {
    for protocol in PROTOCOLS {
        play(Shape { retention_check_ms: 100, ..Shape::default() }, async move |stage| {
            stage.create_topic(1, &[]).await;
            stage.write(partition(0), 3).await;
            let mut idle = member(&stage.world, protocol).await;
            next_records(&mut idle).await;
            idle.commit().await.unwrap();
            stage.node.skew_clock(8 * DAY_MS);
            poll_for(&mut [&mut idle], GROUP_SESSION).await;
            idle.close().await.unwrap();
            stage.write(partition(0), 1).await;

            // A reload must not take the commit's time for that of the last member's leaving.
            stage.node.stop().await;
            stage.start().await;
            sleep(GROUP_SESSION).await;
            assert_eq!(resumes_at(&stage.world, protocol).await, Offset(3));

            stage.node.skew_clock(16 * DAY_MS);
            sleep(GROUP_SESSION).await;
            assert_eq!(resumes_at(&stage.world, protocol).await, Offset(0));
        });
    }
}

#[test]
fn a_topic_that_is_made_again_under_its_name_has_no_committed_offsets() {
    play(Shape::default(), async |stage| {
        stage.create_topic(1, &[]).await;
        stage.write(partition(0), 3).await;
        let mut first = member(&stage.world, GroupProtocol::Consumer).await;
        next_records(&mut first).await;
        first.commit().await.unwrap();
        first.close().await.unwrap();

        let topic = Topic { generation: 1, ..TOPIC };
        stage.operator.delete(TOPIC).await;
        stage.operator.create(topic, describe(1, &[])).await;
        let mut writer = cluster::writer(&stage.world, Acks::All, GROUP_SESSION).await;
        for _ in 0..4 {
            writer.write(Partition { topic, index: 0 }, 10).await.unwrap();
        }
        assert_eq!(resumes_at(&stage.world, GroupProtocol::Consumer).await, Offset(0));
    });
}
