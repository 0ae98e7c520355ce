//! How soon every partition takes `acks=all` writes again, at the default timeouts.

use std::time::Duration;

use madsim::task::spawn_local;
use madsim::time::Instant;
use ottla_client::Acks;
use ottla_sim::{CLIENTS, Node, Writer};

use crate::cluster::{Cluster, ip, play_seeds, voters, writer};
use crate::stage::{TOPIC, describe, partition};

/// Longer than any failover may take.
const OUTAGE: Duration = Duration::from_secs(6);

/// A client's timeout, where a broker is silent. The wait is then the cluster's and not its own.
const HASTY: Duration = Duration::from_millis(150);

/// Where a broker can still answer, no client should have to time out.
const PATIENT: Duration = Duration::from_secs(30);

/// The fault befalls each of three nodes, in a run of its own. Each of them leads a partition, and
/// one is the controller.
fn writes_resume_within(seconds: u64, patience: Duration, fault: fn(&mut Cluster, Node)) {
    for place in 0..3 {
        play_seeds(0..2, voters(), async move |cluster| {
            cluster.operator.create(TOPIC, describe(3, &[])).await;
            let mut writer = writer(&cluster.world, Acks::All, patience).await;
            write_everywhere(&mut writer).await;
            let (victim, controller) = (cluster.nodes[place].clone(), cluster.controller().id());
            let id = victim.id();
            let leads = |cluster: &Cluster| {
                cluster.world.image().partitions().any(|(_, it)| it.leader == Some(id))
            };
            assert!(leads(cluster));

            let began = Instant::now();
            fault(cluster, victim);
            write_everywhere(&mut writer).await;
            let took = began.elapsed();
            let limit = Duration::from_secs(seconds);
            assert!(took < limit, "node {id} cost {took:?}, under controller {controller}");
            assert!(!leads(cluster));
        });
    }
}

async fn write_everywhere(writer: &mut Writer) {
    let mut outcomes = Vec::new();
    for index in 0..3 {
        outcomes.push(writer.send(partition(index), 100).await);
    }
    for outcome in outcomes {
        outcome.await.unwrap().unwrap();
    }
}

fn cut_from_peers(cluster: &mut Cluster, victim: Node) {
    let mut peers = cluster.nodes.clone();
    peers.retain(|node| node.id() != victim.id());
    cluster.cut(&victim, &[&peers[0], &peers[1]]);
}

#[test]
fn writes_resume_within_a_second_of_a_kill() {
    writes_resume_within(1, PATIENT, |_, victim| victim.kill());
}

#[test]
fn writes_resume_within_three_seconds_of_a_pause() {
    writes_resume_within(3, HASTY, |_, victim| {
        _ = spawn_local(async move { victim.pause(OUTAGE).await })
    });
}

#[test]
fn writes_resume_within_three_seconds_of_a_disk_stall() {
    writes_resume_within(3, PATIENT, |_, victim| {
        spawn_local(async move { victim.stall_disk(OUTAGE).await });
    });
}

#[test]
fn writes_resume_within_three_seconds_of_a_cut_from_everyone() {
    writes_resume_within(3, HASTY, |cluster, victim| {
        cluster.mute(ip(&victim), CLIENTS);
        cluster.mute(CLIENTS, ip(&victim));
        cut_from_peers(cluster, victim);
    });
}

#[test]
fn writes_resume_within_three_seconds_of_a_cut_that_clients_still_cross() {
    writes_resume_within(3, PATIENT, cut_from_peers);
}
