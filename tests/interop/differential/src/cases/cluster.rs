//! Elections, reassignments and the quorum, as far as one node can show them.

use anyhow::Result;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::{
    AddRaftVoterRequest, AlterPartitionReassignmentsRequest, BrokerId, DescribeQuorumRequest,
    DescribeQuorumResponse, ElectLeadersRequest, ListPartitionReassignmentsRequest,
    RemoveRaftVoterRequest, UnregisterBrokerRequest, add_raft_voter_request,
};
use uuid::Uuid;

use crate::requests::{
    TIMEOUT_MS, Topic, UNKNOWN_ID, by_topic, message, metadata, text, topic_name,
};
use crate::session::Session;

super::cases![
    ElectLeaders: elections,
    AlterPartitionReassignments: reassignments,
    ListPartitionReassignments: ongoing_reassignments,
    UnregisterBroker: unregistering,
    DescribeQuorum: quorum,
    AddRaftVoter: adding_voters,
    RemoveRaftVoter: removing_voters,
];

const METADATA_LOG: &str = "__cluster_metadata";

fn elections(s: &mut Session) -> Result<()> {
    let (topic, absent) = (s.create("topic", 2, &[])?, s.absent("absent"));
    let types: &[i8] = if s.version == 0 { &[0] } else { &[0, 1, 2] };
    for &election_type in types {
        let step = |what: &str| format!("{what}, in election type {election_type}");
        let elect = |topics: Option<&[(&Topic, &[i32])]>| {
            let entry = |(topic, partitions): &(&Topic, &[i32])| {
                message!(TopicPartitions { topic: topic.name(), partitions: partitions.to_vec() })
            };
            let topic_partitions = topics.map(|topics| topics.iter().map(entry).collect());
            message!(ElectLeadersRequest {
                election_type,
                topic_partitions,
                timeout_ms: TIMEOUT_MS
            })
        };
        s.ask(&step("two partitions"), &elect(Some(&[(&topic, &[0, 1])])))?;
        let odd: &[(_, &[i32])] = &[(&topic, &[1, 1, 7, -1]), (&absent, &[0]), (&topic, &[0])];
        s.ask(&step("duplicates and unknowns"), &elect(Some(odd)))?;
        s.ask(&step("no partitions"), &elect(Some(&[(&topic, &[])])))?;
        s.ask(&step("no topics"), &elect(Some(&[])))?;
        s.ask_for(&step("everything"), &elect(None), |mut reply| {
            reply.replica_election_results.retain(|found| found.topic == topic.name());
            reply
        })?;
    }
    Ok(())
}

fn reassign(targets: &[(&Topic, i32, Option<&[i32]>)]) -> AlterPartitionReassignmentsRequest {
    let topics = by_topic(
        targets,
        |partition_index, target| {
            let replicas = target.map(|ids| ids.iter().copied().map(BrokerId).collect());
            message!(ReassignablePartition { partition_index, replicas })
        },
        |topic, partitions| message!(ReassignableTopic { name: topic.name(), partitions }),
    );
    message!(AlterPartitionReassignmentsRequest { topics, timeout_ms: TIMEOUT_MS })
}

fn reassignments(s: &mut Session) -> Result<()> {
    let (topic, absent) = (s.create("topic", 2, &[])?, s.absent("absent"));
    let targets: [(_, Option<&[i32]>); _] = [
        ("to where it is", Some(&[1])),
        ("to no broker", Some(&[])),
        ("to an unknown broker", Some(&[2])),
        ("to a negative broker", Some(&[-1])),
        ("to a broker twice", Some(&[1, 1])),
        ("cancelling", None),
    ];
    for (step, target) in targets {
        let request = reassign(&[(&topic, 0, target)]);
        s.ask(step, &request)?;
        if s.version >= 1 {
            let request = request.with_allow_replication_factor_change(false);
            s.ask(&format!("{step}, with the same replication factor"), &request)?;
        }
    }
    let here: Option<&[i32]> = Some(&[1]);
    let mixed = [(&topic, 1, here), (&topic, 7, here), (&topic, -1, None), (&absent, 0, here)];
    s.ask("known and unknown partitions", &reassign(&mixed))?;
    s.ask("no topics", &reassign(&[]))?;
    s.settle()?;
    s.ask("afterwards", &metadata(&[&topic.name]))
}

fn ongoing_reassignments(s: &mut Session) -> Result<()> {
    let (topic, absent) = (s.create("topic", 2, &[])?, s.absent("absent"));
    s.arrange(&reassign(&[(&topic, 0, Some(&[1]))]))?;
    let entry = |topic: &Topic| {
        message!(ListPartitionReassignmentsTopics {
            name: topic.name(),
            partition_indexes: vec![0, 1, 7]
        })
    };
    for (step, topics) in [
        ("everything", None),
        ("no topics", Some(Vec::new())),
        ("known and unknown partitions", Some(vec![entry(&topic), entry(&absent)])),
    ] {
        s.ask(
            step,
            &message!(ListPartitionReassignmentsRequest { topics, timeout_ms: TIMEOUT_MS }),
        )?;
    }
    Ok(())
}

/// Kafka would unregister the one broker that runs, after which no case could.
fn unregistering(s: &mut Session) -> Result<()> {
    for id in [2, -1] {
        s.ask(
            &format!("broker {id}"),
            &message!(UnregisterBrokerRequest { broker_id: id.into() }),
        )?;
    }
    Ok(())
}

fn quorum(s: &mut Session) -> Result<()> {
    let describe = |topics: &[(&str, &[i32])]| {
        let topics = topics.iter().map(|(name, indexes)| {
            let partitions =
                indexes.iter().map(|&partition_index| message!(PartitionData { partition_index }));
            message!(TopicData { topic_name: topic_name(name), partitions: partitions.collect() })
        });
        message!(DescribeQuorumRequest { topics: topics.collect() })
    };
    s.ask_for("the metadata log", &describe(&[(METADATA_LOG, &[0])]), comparable)?;
    s.ask("another partition", &describe(&[(METADATA_LOG, &[1])]))?;
    s.ask("another topic", &describe(&[("other", &[0])]))?;
    s.ask("the partition twice", &describe(&[(METADATA_LOG, &[0, 0])]))?;
    s.ask("two topics", &describe(&[(METADATA_LOG, &[0]), ("other", &[0])]))?;
    s.ask("no partitions", &describe(&[(METADATA_LOG, &[])]))?;
    s.ask("no topics", &describe(&[]))
}

/// Keeps only the sign of positions and times, and whether there is a directory id. Kafka's node
/// has a listener for the quorum alone, and Ottla's does not.
fn comparable(mut reply: DescribeQuorumResponse) -> DescribeQuorumResponse {
    for partition in reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.leader_epoch = partition.leader_epoch.min(0);
        partition.high_watermark = partition.high_watermark.signum();
        for voter in &mut partition.current_voters {
            voter.log_end_offset = voter.log_end_offset.signum();
            voter.last_fetch_timestamp = voter.last_fetch_timestamp.signum();
            voter.last_caught_up_timestamp = voter.last_caught_up_timestamp.signum();
            if !voter.replica_directory_id.is_nil() {
                voter.replica_directory_id = UNKNOWN_ID;
            }
        }
    }
    for listener in reply.nodes.iter_mut().flat_map(|node| &mut node.listeners) {
        (listener.name, listener.port) = (text("its own"), listener.port.min(1));
    }
    reply
}

/// A step, and the cluster, node and directory that it names.
const VOTERS: [(&str, Option<&str>, i32, Uuid); 4] = [
    ("another cluster", Some("another"), 2, UNKNOWN_ID),
    ("a negative node", None, -1, UNKNOWN_ID),
    ("no directory", None, 2, Uuid::nil()),
    ("an unknown node", None, 2, UNKNOWN_ID),
];

fn adding_voters(s: &mut Session) -> Result<()> {
    let listener = message!(add_raft_voter_request::Listener {
        name: text("CONTROLLER"),
        host: text("127.0.0.1"),
        port: s.port()
    });
    let add = |cluster: Option<&str>, voter_id, voter_directory_id, listeners| {
        let (cluster_id, timeout_ms) = (cluster.map(text), TIMEOUT_MS);
        message!(AddRaftVoterRequest {
            cluster_id,
            timeout_ms,
            voter_id,
            voter_directory_id,
            listeners
        })
    };
    for (step, cluster, node, directory) in VOTERS {
        s.ask(step, &add(cluster, node, directory, vec![listener.clone()]))?;
    }
    s.ask("no listener", &add(None, 2, UNKNOWN_ID, Vec::new()))
}

fn removing_voters(s: &mut Session) -> Result<()> {
    for (step, cluster, voter_id, voter_directory_id) in VOTERS {
        let cluster_id = cluster.map(text);
        s.ask(
            step,
            &message!(RemoveRaftVoterRequest { cluster_id, voter_id, voter_directory_id }),
        )?;
    }
    Ok(())
}
