//! Groups of KIP-848's protocol.

use anyhow::Result;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, DescribeGroupsRequest, GroupId,
    ListGroupsRequest,
};

use super::commits::{commit, delete, delete_offsets, group, list};
use crate::requests::{GROUP, SET, Topic, alter_incrementally, message, text};
use crate::session::{Session, poll};

super::cases![
    ConsumerGroupHeartbeat: two_consumers,
    ConsumerGroupHeartbeat: bad_heartbeats,
    ConsumerGroupHeartbeat: a_static_consumer,
    ConsumerGroupHeartbeat since 1: a_pattern,
    ConsumerGroupDescribe: two_consumers,
];

type Heartbeat = ConsumerGroupHeartbeatRequest;

/// A group that is assigned at once, whenever it changes.
fn prompt_group(s: &mut Session) -> Result<GroupId> {
    let id = group(s, "group")?;
    let changes = [
        ("consumer.assignment.interval.ms", SET, Some("0")),
        ("consumer.assignor.offload.enable", SET, Some("false")),
    ];
    s.arrange(&alter_incrementally(GROUP, &id, &changes)).map(|_| id)
}

fn beat(group: &GroupId, member: &str, member_epoch: i32) -> Heartbeat {
    message!(Heartbeat { group_id: group.clone(), member_id: text(member), member_epoch })
}

fn join(group: &GroupId, member: &str, topic: &Topic) -> Heartbeat {
    beat(group, member, 0)
        .with_rebalance_timeout_ms(60_000)
        .with_server_assignor(Some(text("range")))
        .with_subscribed_topic_names(Some(vec![topic.name()]))
        .with_topic_partitions(Some(Vec::new()))
}

fn owning(request: Heartbeat, topic: &Topic, partitions: &[i32]) -> Heartbeat {
    let owned = message!(TopicPartitions { topic_id: topic.id, partitions: partitions.to_vec() });
    request.with_topic_partitions(Some(vec![owned]))
}

fn describe(s: &mut Session, step: &str, id: &GroupId) -> Result<()> {
    let request = message!(ConsumerGroupDescribeRequest {
        group_ids: vec![id.clone()],
        include_authorized_operations: true
    });
    s.ask(&format!("described {step}"), &request)?;
    list(s, &format!("listed {step}"), &ListGroupsRequest::default(), id)
}

fn two_consumers(s: &mut Session) -> Result<()> {
    let (id, topic) = (prompt_group(s)?, s.create("topic", 2, &[])?);
    describe(s, "before", &id)?;
    let old = s.learn("a joins", &join(&id, "a", &topic))?.member_epoch;
    s.ask("a takes all", &owning(beat(&id, "a", old), &topic, &[0, 1]))?;
    describe(s, "with a", &id)?;
    s.ask("as a classic group", &message!(DescribeGroupsRequest { groups: vec![id.clone()] }))?;

    let new = s.learn("b joins", &join(&id, "b", &topic))?.member_epoch;
    s.ask("a is told to give one up", &beat(&id, "a", old))?;
    s.ask("b waits", &beat(&id, "b", new))?;
    describe(s, "midway", &id)?;
    s.ask("a gives it up", &owning(beat(&id, "a", old), &topic, &[0]))?;
    s.ask("a has missed that reply", &owning(beat(&id, "a", old), &topic, &[0]))?;
    s.ask("b gets it", &beat(&id, "b", new))?;
    describe(s, "with both", &id)?;

    s.ask("an epoch that is ahead", &beat(&id, "b", new + 5))?;
    s.ask("an old epoch, owning too much", &owning(beat(&id, "a", old), &topic, &[0, 1]))?;
    for (step, member, epoch, partition) in [
        ("a commits", "a", new, 0),
        ("a commits what it has kept, in its old epoch", "a", old, 0),
        ("a commits what it gave up, in its old epoch", "a", old, 1),
        ("a stranger commits", "c", new, 0),
        ("an operator commits", "", -1, 0),
    ] {
        let request = commit(&id, &[(&topic, partition, 1)]).with_member_id(text(member));
        s.ask(step, &request.with_generation_id_or_member_epoch(epoch))?;
    }
    s.ask("an operator deletes offsets", &delete_offsets(&id, &[(&topic, 0, ())]))?;
    s.ask("an operator deletes it", &delete(&[&id]))?;
    s.ask("a leaves", &beat(&id, "a", -1))?;
    s.ask("b leaves", &beat(&id, "b", -1))?;
    s.ask("b again", &beat(&id, "b", new))?;
    s.ask("deleted when empty", &delete(&[&id]))
}

fn bad_heartbeats(s: &mut Session) -> Result<()> {
    let (id, topic) = (prompt_group(s)?, s.create("topic", 1, &[])?);
    let good = || join(&id, "a", &topic);
    for (step, request) in [
        ("no group id", good().with_group_id(GroupId::default())),
        ("no rebalance timeout", good().with_rebalance_timeout_ms(-1)),
        ("no topics", good().with_subscribed_topic_names(None)),
        ("owning something", owning(good(), &topic, &[0])),
        ("not saying what it owns", good().with_topic_partitions(None)),
        ("an empty instance", good().with_instance_id(Some(text("")))),
        ("an empty rack", good().with_rack_id(Some(text("")))),
        ("an unknown assignor", good().with_server_assignor(Some(text("lottery")))),
        ("of no group", beat(&id, "a", 3)),
        ("leaving no group", beat(&id, "a", -1)),
        ("away, and not static", beat(&id, "a", -2)),
        ("an odd epoch", beat(&id, "a", -3)),
    ] {
        s.ask(step, &request)?;
    }
    if s.version >= 1 {
        s.ask("a bad pattern", &good().with_subscribed_topic_regex(Some(text("("))))?;
    }
    s.ask("no member id", &good().with_member_id(text("")))
}

/// Kafka matches a pattern in the background, so only the outcome is compared.
fn a_pattern(s: &mut Session) -> Result<()> {
    let (id, wanted) = (prompt_group(s)?, s.create("wanted-1", 2, &[])?);
    s.create("wanted-1-not", 1, &[])?;
    let request = join(&id, "a", &wanted)
        .with_subscribed_topic_names(Some(Vec::new()))
        .with_subscribed_topic_regex(Some(text(&s.absent(r"wanted-\d").name)));
    let assignment = poll("an assignment", || {
        Ok(s.arrange(&request)?.assignment.filter(|it| !it.topic_partitions.is_empty()))
    })?;
    s.note("its assignment", assignment);
    Ok(())
}

fn a_static_consumer(s: &mut Session) -> Result<()> {
    let (id, topic) = (prompt_group(s)?, s.create("topic", 2, &[])?);
    let seated = |request: Heartbeat| request.with_instance_id(Some(text("seat")));
    let epoch = s.learn("a joins", &seated(join(&id, "a", &topic)))?.member_epoch;
    s.ask("b wants its seat", &seated(join(&id, "b", &topic)))?;
    s.ask("a is away", &seated(beat(&id, "a", -2)))?;
    describe(s, "while it is away", &id)?;
    s.ask("b takes over", &seated(join(&id, "b", &topic)))?;
    s.ask("a is back", &seated(beat(&id, "a", epoch)))?;
    describe(s, "with b", &id)
}
