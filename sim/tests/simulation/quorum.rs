//! The metadata quorum, on three nodes that are brokers too.

use std::time::Duration;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, RemoveRaftVoterRequest, TopicName};
use madsim::task::spawn_local;
use madsim::time::{sleep, timeout};
use ottla_client::{ErrorCode, Resource, SettingChange};
use ottla_sim::{Node, Status};
use ottla_wire::DirectoryId;

use crate::cluster::{Cluster, brokers, client, ip, play, voters, wait_for};
use crate::stage::{TOPIC, describe};

/// The controller comes first.
fn by_office(cluster: &Cluster) -> [Node; 3] {
    let mut nodes = cluster.nodes.clone();
    nodes.sort_by_key(|node| node.id() != cluster.controller().id());
    [0, 1, 2].map(|place| nodes[place].clone())
}

/// The disks under which a node has a vote.
fn votes_of(cluster: &Cluster, node: &Node) -> Vec<DirectoryId> {
    let members = cluster.quorum_on(&cluster.controller()).members.into_iter();
    members.filter(|it| it.node == node.id() && it.is_voter).map(|it| it.disk).collect()
}

#[test]
fn a_minority_keeps_no_write() {
    play(voters(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        cluster.cut(a, &[b, c]);
        let answer = cluster.produce_at(a, None, 12_000).await.unwrap();
        assert_eq!((answer, cluster.marks(a)), (Some(ErrorCode::NotLeaderOrFollower), (3, 4)));
        cluster.write(2).await;

        cluster.heal().await;
        cluster.make_leader(a).await;
        assert_eq!(cluster.records().await, 5);
    });
}

#[test]
fn a_wiped_voter_makes_no_majority_with_one_that_lags() {
    play(voters(), async |cluster| {
        cluster.begin(&[]).await;
        let [controller, wiped, lagging] = &by_office(cluster);
        cluster.kill(&[lagging]).await;
        cluster.write(2).await;
        controller.kill();
        wiped.wipe();

        [wiped, lagging].into_iter().for_each(|node| cluster.world.start(node));
        sleep(Duration::from_secs(10)).await;
        assert_eq!([wiped, lagging].map(Node::status), [Status::Starting, Status::Starting]);
        assert_eq!(cluster.controller().id(), controller.id());

        cluster.heal().await;
        assert_eq!(cluster.records().await, 5);
    });
}

#[test]
fn a_wiped_voter_is_replaced_by_its_new_self() {
    play(voters(), async |cluster| {
        cluster.begin(&[]).await;
        let [wiped, other, _] = &by_office(cluster);
        let old = votes_of(cluster, wiped);
        wiped.wipe();
        cluster.heal().await;
        let new = votes_of(cluster, wiped);
        assert!(cluster.has_reached("wiped voter replaced") && new.len() == 1 && new != old);

        // Neither the quorum nor the partition could go on without it now.
        cluster.kill(&[other]).await;
        cluster.write(1).await;
        assert_eq!(cluster.records().await, 4);
    });
}

#[test]
fn a_controller_without_a_majority_shows_nobody_what_it_has_logged() {
    play(voters(), async |cluster| {
        cluster.begin(&[]).await;
        let [old, one, other] = &by_office(cluster);
        let admin = client(&cluster.world, Duration::from_secs(30)).await.admin();
        let version = cluster.image_on(old).version();
        cluster.cut(old, &[one, other]);

        let change = [SettingChange::Set("leader.replication.throttled.rate".into(), "1".into())];
        let broker = Resource::Broker(old.id());
        let answer = timeout(Duration::from_millis(500), admin.alter_settings(&broker, &change));
        assert!(answer.await.is_err());
        let view = cluster.quorum_on(old);
        let logged = view.members.iter().find(|member| member.node == old.id()).unwrap().log_end;
        assert!(logged > Some(view.committed), "{view:?}");

        cluster.is_fenced(old).await;
        assert_eq!(cluster.image_on(old).version(), version);
        assert!(cluster.world.image().broker_settings(old.id()).is_empty());
    });
}

#[test]
fn an_admin_change_whose_answer_dies_with_the_controller_is_answered_by_the_next() {
    play(voters(), async |cluster| {
        cluster.begin(&[]).await;
        let [controller, asked, _] = &by_office(cluster);
        let topic = CreatePartitionsTopic::default()
            .with_name(TopicName(TOPIC.name().into()))
            .with_count(2)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        let (admin, id) =
            (client(&cluster.world, Duration::from_secs(30)).await.admin(), asked.id());
        cluster.mute(ip(controller), ip(asked));
        let reply = spawn_local(async move { admin.send_raw(Some(id), &request).await });
        wait_for("the change", || cluster.world.image().partitions().count() == 2).await;
        controller.kill();

        assert_eq!(reply.await.unwrap().unwrap().results[0].error_code, 0);
        assert!(cluster.has_reached("admin change recognised"));
        cluster.operator.conclude(TOPIC, Some(describe(2, &[])));
    });
}

async fn remove_voter(cluster: &Cluster, through: &Node, node: &Node) -> Option<ErrorCode> {
    let admin = client(&cluster.world, Duration::from_secs(30)).await.admin();
    let request = RemoveRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_voter_id(node.id().0)
        .with_voter_directory_id(votes_of(cluster, node)[0].0);
    let reply = admin.send_raw(Some(through.id()), &request).await.unwrap();
    ErrorCode::try_from_code(reply.error_code)
}

#[test]
fn a_voter_that_was_removed_does_not_vote_again_by_being_wiped() {
    play(voters(), async |cluster| {
        cluster.begin(&[]).await;
        let [controller, _, removed] = &by_office(cluster);
        assert_eq!(remove_voter(cluster, controller, removed).await, None);
        removed.kill();
        removed.wipe();
        cluster.start(&[removed]).await;
        sleep(Duration::from_secs(5)).await;
        assert_eq!(votes_of(cluster, removed), []);
    });
}

#[test]
fn a_voter_is_not_removed_while_the_majority_needs_it() {
    play(voters(), async |cluster| {
        cluster.begin(&[]).await;
        let [controller, needed, dead] = &by_office(cluster);
        cluster.kill(&[dead]).await;
        let remove = async |node| remove_voter(cluster, controller, node).await;
        assert_eq!(remove(needed).await, Some(ErrorCode::InvalidRequest));
        assert_eq!(remove(dead).await, None);
        assert_eq!(remove(needed).await, None);
        cluster.write(1).await;
    });
}

#[test]
fn a_voter_that_cannot_reach_the_controller_causes_no_election() {
    play(voters(), async |cluster| {
        cluster.begin(&[]).await;
        let [controller, stray, _] = &by_office(cluster);
        let term = cluster.quorum_on(controller).term;
        cluster.cut(stray, &[controller]);
        cluster.is_fenced(stray).await;
        sleep(Duration::from_secs(8)).await;
        cluster.write(1).await;

        cluster.heal().await;
        assert!(cluster.nodes.iter().all(|node| cluster.quorum_on(node).term == term));
    });
}

#[test]
fn a_controller_that_holds_no_replica_steps_down_when_its_disk_stalls() {
    play(voters(), async |cluster| {
        let [stalled, other, _] = by_office(cluster);
        let id = stalled.id();
        let stall =
            madsim::task::spawn_local(
                async move { stalled.stall_disk(Duration::from_secs(20)).await },
            );
        // Fencing it gives the controller something to write.
        other.kill();
        cluster.world.start(&other);
        wait_for("another controller", || cluster.controller().id() != id).await;
        assert!(!stall.is_finished());
    });
}

#[test]
fn an_idle_broker_that_cannot_store_metadata_is_not_left_to_lead() {
    play(brokers(), async |cluster| {
        let [a, b, c] = &cluster.begin(&[]).await;
        // Any checkpoint that is due is taken first, so that no data shard notices the stall.
        sleep(Duration::from_secs(40)).await;
        let stalled = b.clone();
        let stall = spawn_local(async move { stalled.stall_disk(Duration::from_secs(20)).await });
        a.kill();
        cluster.leads(c).await;
        assert!(!stall.is_finished());
    });
}

#[test]
fn a_controller_that_is_heard_and_hears_nobody_is_replaced() {
    play(voters(), async |cluster| {
        cluster.begin(&[]).await;
        let [deaf, one, other] = &by_office(cluster);
        cluster.mute(ip(one), ip(deaf));
        cluster.mute(ip(other), ip(deaf));
        wait_for("another controller", || cluster.controller().id() != deaf.id()).await;
        cluster.write(1).await;
        assert!(!cluster.is_in_isr(deaf));
    });
}
