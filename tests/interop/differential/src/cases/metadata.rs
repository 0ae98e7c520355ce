//! What a broker tells of its cluster, topics and directories.

use anyhow::Result;
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, DescribeClusterRequest, DescribeLogDirsRequest,
    DescribeTopicPartitionsRequest, MetadataRequest,
};
use uuid::Uuid;

use crate::requests::{Topic, UNKNOWN_ID, message, metadata, text, topic_name};
use crate::session::Session;

super::cases![
    Metadata: topics_by_name,
    Metadata since 4: unknown_topics,
    Metadata: auto_creation,
    Metadata since 10: topics_by_id,
    DescribeCluster: cluster,
    DescribeTopicPartitions: topic_partitions,
    DescribeLogDirs: log_directories,
    AlterReplicaLogDirs: moves_between_directories,
];

fn topics_by_name(s: &mut Session) -> Result<()> {
    let (one, three) = (s.create("one", 1, &[])?, s.create("three", 3, &[])?);
    s.ask("two topics", &metadata(&[&three.name, &one.name]))?;
    s.ask("a topic twice", &metadata(&[&one.name, &one.name]))?;
    for (step, topics) in [("an empty list", Some(Vec::new())), ("a null list", None)] {
        if topics.is_some() || s.version >= 1 {
            let prefix = s.absent("").name;
            s.ask_for(step, &message!(MetadataRequest { topics }), |mut reply| {
                reply.topics.retain(|topic| {
                    topic.name.as_ref().is_none_or(|name| name.starts_with(&prefix))
                });
                reply
            })?;
        }
    }
    if s.version >= 8 {
        let request = metadata(&[&one.name, &s.absent("absent").name, "a/b"])
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(s.version <= 10);
        s.ask("authorized operations", &request)?;
    }
    Ok(())
}

fn unknown_topics(s: &mut Session) -> Result<()> {
    let absent = s.absent("absent").name;
    let request = metadata(&[
        &absent,
        "",
        "..",
        "a b",
        "__consumer_offsets",
        "__transaction_state",
        "__cluster_metadata",
    ]);
    let request = request.with_allow_auto_topic_creation(false);
    s.ask("without auto-creation", &request)?;
    s.settle()?;
    s.ask("again", &request)
}

fn auto_creation(s: &mut Session) -> Result<()> {
    s.create("a.b", 1, &[])?;
    let new = s.absent("new").name;
    s.ask("a new topic", &metadata(&[&new]))?;
    s.await_topic(new.clone())?;
    s.ask("once it exists", &metadata(&[&new]))?;
    s.ask("bad names", &metadata(&["", ".", "..", "../up", "a b", "é", &"x".repeat(250)]))?;
    s.ask("a name that collides", &metadata(&[&s.absent("a_b").name]))
}

fn topics_by_id(s: &mut Session) -> Result<()> {
    let (one, two) = (s.create("one", 1, &[])?, s.create("two", 2, &[])?);
    let entry = |topic_id, name: Option<&Topic>| {
        message!(MetadataRequestTopic { topic_id, name: name.map(Topic::name) })
    };
    for (step, topics) in [
        ("an id", vec![entry(one.id, None)]),
        ("an id twice", vec![entry(one.id, None), entry(one.id, None)]),
        ("a known and an unknown id", vec![entry(one.id, None), entry(UNKNOWN_ID, None)]),
        ("an id with another topic's name", vec![entry(one.id, Some(&two))]),
        ("an id and a name", vec![entry(one.id, None), entry(Uuid::nil(), Some(&two))]),
        ("neither id nor name", vec![entry(Uuid::nil(), None)]),
    ] {
        s.ask(step, &message!(MetadataRequest { topics: Some(topics) }))?;
    }
    Ok(())
}

fn cluster(s: &mut Session) -> Result<()> {
    let request = DescribeClusterRequest::default;
    s.ask("the brokers", &request())?;
    s.ask("authorized operations", &request().with_include_cluster_authorized_operations(true))?;
    if s.version >= 1 {
        for endpoint_type in [0, 2, 3] {
            s.ask(
                &format!("endpoint type {endpoint_type}"),
                &request().with_endpoint_type(endpoint_type),
            )?;
        }
    }
    if s.version >= 2 {
        s.ask("fenced brokers too", &request().with_include_fenced_brokers(true))?;
    }
    Ok(())
}

fn topic_partitions(s: &mut Session) -> Result<()> {
    let (a, b, c) =
        (s.create("a", 3, &[])?.name, s.create("b", 2, &[])?.name, s.create("c", 1, &[])?.name);
    let absent = s.absent("absent").name;
    let page = |names: &[&str], response_partition_limit, cursor: Option<(&str, i32)>| {
        let topics =
            names.iter().map(|name| message!(TopicRequest { name: topic_name(name) })).collect();
        let cursor = cursor.map(|(name, partition_index)| {
            message!(Cursor { topic_name: topic_name(name), partition_index })
        });
        message!(DescribeTopicPartitionsRequest { topics, response_partition_limit, cursor })
    };
    s.ask_for("the order", &page(&[&c, &a, &b], 100, None), |reply| {
        format!("{:?}", reply.topics.iter().map(|topic| &topic.name).collect::<Vec<_>>())
    })?;
    s.ask("duplicates and unknowns", &page(&[&c, &absent, &c], 100, None))?;
    s.ask("bad names", &page(&[&c, "a b", ""], 100, None))?;
    for limit in [-1, 0, 1, 3, 4, 5, 6] {
        s.ask(&format!("a limit of {limit}"), &page(&[&c, &a, &absent, &b], limit, None))?;
    }
    for partition in [-1, 0, 1, 2, 9] {
        s.ask(&format!("from b-{partition}"), &page(&[&a, &b, &c], 2, Some((&b, partition))))?;
    }
    s.ask("from a topic that was not asked for", &page(&[&a, &c], 100, Some((&b, 0))))?;
    s.ask("all topics, from a-1", &page(&[], 3, Some((&a, 1))))?;
    s.ask("all topics, from one that is absent", &page(&[], 1, Some((&absent, 1))))
}

fn log_directories(s: &mut Session) -> Result<()> {
    let (topic, absent) = (s.create("topic", 3, &[])?, s.absent("absent"));
    s.append(&topic, 1, &s.batch(5))?;
    let describe = |topics: &[(&Topic, &[i32])]| {
        let topics = topics.iter().map(|(topic, partitions)| {
            message!(DescribableLogDirTopic {
                topic: topic.name(),
                partitions: partitions.to_vec()
            })
        });
        message!(DescribeLogDirsRequest { topics: Some(topics.collect()) })
    };
    s.ask("two partitions", &describe(&[(&topic, &[0, 1])]))?;
    s.ask(
        "duplicates and unknowns",
        &describe(&[(&topic, &[1, 1, 7, -1]), (&absent, &[0]), (&topic, &[2])]),
    )?;
    s.ask("no partitions", &describe(&[(&topic, &[])]))?;
    s.ask("no topics", &describe(&[]))?;
    s.ask_for("everything", &message!(DescribeLogDirsRequest { topics: None }), |mut reply| {
        for directory in &mut reply.results {
            directory.topics.retain(|found| found.name == topic.name());
        }
        reply
    })
}

/// Each broker has one directory, so nothing moves.
fn moves_between_directories(s: &mut Session) -> Result<()> {
    let (topic, absent) = (s.create("topic", 2, &[])?, s.absent("absent"));
    s.append(&topic, 0, &s.batch(1))?;
    s.append(&topic, 1, &s.batch(1))?;
    let described = s.arrange(&message!(DescribeLogDirsRequest { topics: Some(Vec::new()) }))?;
    let (own, other) = (described.results[0].log_dir.as_str(), "/no/such/directory");
    let alter = |moves: &[(&str, &Topic, &[i32])]| {
        let dirs = moves.iter().map(|(path, topic, partitions)| {
            let topic = message!(AlterReplicaLogDirTopic {
                name: topic.name(),
                partitions: partitions.to_vec()
            });
            message!(AlterReplicaLogDir { path: text(path), topics: vec![topic] })
        });
        message!(AlterReplicaLogDirsRequest { dirs: dirs.collect() })
    };
    s.ask("to where they are", &alter(&[(own, &topic, &[0, 1])]))?;
    s.ask("to an unknown directory", &alter(&[(other, &topic, &[0, 7]), ("", &absent, &[0])]))?;
    s.ask("to a relative path", &alter(&[("data", &topic, &[0])]))?;
    s.ask("unknown partitions", &alter(&[(own, &topic, &[7, -1]), (own, &absent, &[0])]))?;
    s.ask("a partition twice", &alter(&[(own, &topic, &[0, 0]), (other, &topic, &[0])]))?;
    s.ask("no partitions", &alter(&[(own, &topic, &[])]))?;
    s.ask("no directories", &alter(&[]))
}
