//! Creating, growing and deleting topics.

use anyhow::Result;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{BrokerId, CreatePartitionsRequest, DeleteTopicsRequest};
use uuid::Uuid;

use crate::requests::{
    TIMEOUT_MS, Topic, UNKNOWN_ID, create_topics, delete_topics, fetch, message, metadata,
    new_topic, produce,
};
use crate::session::Session;

super::cases![
    CreateTopics: creation,
    CreateTopics: bad_topics,
    CreateTopics: manual_assignment,
    CreateTopics: creation_with_settings,
    CreatePartitions: more_partitions,
    DeleteTopics: deletion,
    DeleteTopics since 6: deletion_by_id,
];

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn describe(s: &mut Session, names: &[&str]) -> Result<()> {
    s.ask("the topics afterwards", &metadata(names).with_allow_auto_topic_creation(false))
}

/// Validates and then creates the topics in one request, and records what became of them.
fn create_all(s: &mut Session, topics: Vec<CreatableTopic>) -> Result<()> {
    let names: Vec<_> = topics.iter().map(|topic| topic.name.to_string()).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    s.ask("validating", &create_topics(topics.clone()).with_validate_only(true))?;
    describe(s, &names)?;
    s.ask("creating", &create_topics(topics))?;
    describe(s, &names)
}

fn creation(s: &mut Session) -> Result<()> {
    s.create("exists", 1, &[])?;
    s.create("a.b", 1, &[])?;
    let longest = "x".repeat(249 - s.absent("").name.len());
    let shapes = [
        ("plain", 2, 1),
        ("defaults", -1, -1),
        ("exists", 1, 1),
        ("a_b", 1, 1),
        ("twice", 1, 1),
        ("twice", 2, 1),
        (&longest, 1, 1),
    ];
    let topics = shapes.map(|(name, partitions, replicas)| {
        new_topic(&s.absent(name).name, partitions, replicas, &[])
    });
    create_all(s, topics.into())?;
    s.ask("no topics", &create_topics([]))
}

fn bad_topics(s: &mut Session) -> Result<()> {
    let names = [
        "",
        ".",
        "..",
        "../up",
        "/root",
        "a b",
        "a\0b",
        "é",
        &"x".repeat(250),
        "__cluster_metadata",
    ];
    let mut topics = Vec::from(names.map(|name| new_topic(name, 1, 1, &[])));
    for (partitions, replicas) in [(0, 1), (-2, 1), (1, 0), (1, -2), (1, 2), (0, 0)] {
        topics.push(new_topic(
            &s.absent(&format!("{partitions}x{replicas}")).name,
            partitions,
            replicas,
            &[],
        ));
    }
    create_all(s, topics)?;
    let [small, huge] = [("small", 1), ("huge", i32::MAX)]
        .map(|(name, count)| new_topic(&s.absent(name).name, count, 1, &[]));
    s.ask("too many partitions", &create_topics([small, huge]))
}

fn manual_assignment(s: &mut Session) -> Result<()> {
    let assigned = |name: &str, partitions: &[(i32, &[i32])]| {
        let assignments = partitions.iter().map(|&(partition_index, ids)| {
            message!(CreatableReplicaAssignment { partition_index, broker_ids: brokers(ids) })
        });
        new_topic(&s.absent(name).name, -1, -1, &[]).with_assignments(assignments.collect())
    };
    let topics = vec![
        assigned("good", &[(1, &[1]), (0, &[1])]),
        assigned("gap", &[(0, &[1]), (2, &[1])]),
        assigned("from-one", &[(1, &[1])]),
        assigned("negative", &[(-1, &[1])]),
        assigned("partition-twice", &[(0, &[1]), (0, &[1])]),
        assigned("broker-twice", &[(0, &[1, 1])]),
        assigned("unknown-broker", &[(0, &[2])]),
        assigned("no-broker", &[(0, &[])]),
        assigned("with-count", &[(0, &[1])]).with_num_partitions(1),
        assigned("with-factor", &[(0, &[1])]).with_replication_factor(1),
    ];
    create_all(s, topics)
}

fn creation_with_settings(s: &mut Session) -> Result<()> {
    let with = |name, settings| new_topic(&s.absent(name).name, 1, 1, settings);
    let streams = [
        ("cleanup.policy", "compact,delete"),
        ("segment.bytes", "52428800"),
        ("retention.ms", "-1"),
        ("message.timestamp.type", "CreateTime"),
    ];
    let mut null = with("null", &[("retention.ms", "")]);
    null.configs[0].value = None;
    let topics = vec![
        with("streams", &streams),
        with("unknown", &[("no.such.setting", "1")]),
        with("broker-setting", &[("log.retention.ms", "1")]),
        with("not-a-number", &[("retention.ms", "soon")]),
        with("out-of-range", &[("segment.bytes", "1")]),
        with("twice", &[("retention.ms", "1000000"), ("retention.ms", "2000000")]),
        null,
    ];
    create_all(s, topics)
}

fn more_partitions(s: &mut Session) -> Result<()> {
    let (topic, other, absent) =
        (s.create("topic", 2, &[])?, s.create("other", 1, &[])?, s.absent("absent"));
    let to = |topic: &Topic, count| {
        message!(CreatePartitionsTopic { name: topic.name(), count, assignments: None })
    };
    let on = |count, assignments: &[&[i32]]| {
        let assignments = assignments
            .iter()
            .map(|ids| message!(CreatePartitionsAssignment { broker_ids: brokers(ids) }));
        to(&topic, count).with_assignments(Some(assignments.collect()))
    };
    let request = |topics| message!(CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS });
    s.ask("validating", &request(vec![to(&topic, 9), to(&other, 1)]).with_validate_only(true))?;
    for (step, topics) in [
        ("more", vec![to(&topic, 3)]),
        ("as many", vec![to(&topic, 3)]),
        ("fewer", vec![to(&topic, 1), to(&other, -1)]),
        ("good and bad", vec![to(&absent, 2), to(&other, 2), to(&Topic::named("a b"), 2)]),
        ("a topic twice", vec![to(&topic, 4), to(&topic, 5), to(&other, 3)]),
        ("no topics", vec![]),
        ("assigned", vec![on(4, &[&[1]])]),
        ("too few assignments", vec![on(6, &[&[1]])]),
        ("an empty list of assignments", vec![on(5, &[])]),
        ("an unknown broker", vec![on(5, &[&[2]])]),
        ("a broker twice", vec![on(5, &[&[1, 1]])]),
        ("no broker", vec![on(5, &[&[]])]),
    ] {
        s.ask(step, &request(topics))?;
    }
    describe(s, &[&topic.name, &other.name])?;
    s.ask("producing to a new partition", &produce(&[(&topic, 3, s.batch(1).encode())]))
}

fn deletion(s: &mut Session) -> Result<()> {
    let (old, kept) = (s.create("topic", 2, &[("retention.ms", "-1")])?, s.create("kept", 1, &[])?);
    s.append(&old, 0, &s.batch(3))?;
    let names = [
        &old.name,
        &kept.name,
        &kept.name,
        &s.absent("absent").name,
        "a b",
        "",
        "__cluster_metadata",
    ];
    s.ask("duplicates and unknowns", &delete_topics(&names, s.version))?;
    s.ask("again", &delete_topics(&[&old.name], s.version))?;
    s.ask("no topics", &delete_topics(&[], s.version))?;
    describe(s, &[&old.name, &kept.name])?;

    let new = s.create("topic", 1, &[])?;
    describe(s, &[&new.name])?;
    s.ask("producing to the old id", &produce(&[(&old, 0, s.batch(1).encode())]))?;
    s.fetch("fetching from the old id", &fetch(&[(&old, 0, 0)]))?;
    s.read_back(&new, 0)
}

fn deletion_by_id(s: &mut Session) -> Result<()> {
    let (one, two) = (s.create("one", 1, &[])?, s.create("two", 1, &[])?);
    let entry = |topic_id, name: Option<&Topic>| {
        message!(DeleteTopicState { topic_id, name: name.map(Topic::name) })
    };
    for (step, topics) in [
        ("both id and name", vec![entry(one.id, Some(&one))]),
        ("neither id nor name", vec![entry(Uuid::nil(), None)]),
        ("an id twice", vec![entry(one.id, None), entry(one.id, None)]),
        ("one topic by id and by name", vec![entry(one.id, None), entry(Uuid::nil(), Some(&one))]),
        ("a known and an unknown id", vec![entry(two.id, None), entry(UNKNOWN_ID, None)]),
    ] {
        s.ask(step, &message!(DeleteTopicsRequest { topics, timeout_ms: TIMEOUT_MS }))?;
    }
    describe(s, &[&one.name, &two.name])
}
