//! Finding a group's coordinator, and the offsets of groups that have no members.

use anyhow::Result;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest, GroupId, ListGroupsRequest,
    OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
};

use crate::requests::{Topic, by_topic, message, produce, text};
use crate::session::{Session, poll};

super::cases![
    FindCoordinator: finding_coordinators,
    OffsetCommit: committing,
    OffsetFetch: fetching_offsets,
    OffsetDelete: deleting_offsets,
    DeleteGroups: deleting_groups,
    Produce since 13: producing_to_the_offsets_topic,
];

/// A group that does not exist yet, once its coordinator answers.
pub(super) fn group(s: &mut Session, name: &str) -> Result<GroupId> {
    let id = GroupId(text(&s.absent(name).name));
    poll("a coordinator", || {
        s.arrange(&find(s, 0, &[&id]))?;
        let described = s.arrange(&message!(DescribeGroupsRequest { groups: vec![id.clone()] }))?;
        let listed = s.arrange(&ListGroupsRequest::default())?;
        Ok((*described.groups[0].group_state == *"Dead" && listed.error_code == 0).then_some(()))
    })?;
    Ok(id)
}

fn find(s: &Session, key_type: i8, keys: &[&str]) -> FindCoordinatorRequest {
    let request = message!(FindCoordinatorRequest { key_type });
    match s.version_of::<FindCoordinatorRequest>() {
        ..4 => request.with_key(text(keys[0])),
        4.. => request.with_coordinator_keys(keys.iter().map(|key| text(key)).collect()),
    }
}

pub(super) fn commit(group: &GroupId, offsets: &[(&Topic, i32, i64)]) -> OffsetCommitRequest {
    let partition = |partition_index, committed_offset| {
        message!(OffsetCommitRequestPartition { partition_index, committed_offset })
    };
    let topic = |topic: &Topic, partitions| {
        message!(OffsetCommitRequestTopic { name: topic.name(), topic_id: topic.id, partitions })
    };
    message!(OffsetCommitRequest {
        group_id: group.clone(),
        topics: by_topic(offsets, partition, topic)
    })
}

pub(super) fn fetch(
    s: &Session,
    group: &GroupId,
    asked: Option<&[(&Topic, &[i32])]>,
) -> OffsetFetchRequest {
    let older = |(topic, indexes): &(&Topic, &[i32])| {
        message!(OffsetFetchRequestTopic {
            name: topic.name(),
            partition_indexes: indexes.to_vec()
        })
    };
    let newer = |(topic, indexes): &(&Topic, &[i32])| {
        message!(OffsetFetchRequestTopics {
            name: topic.name(),
            topic_id: topic.id,
            partition_indexes: indexes.to_vec(),
        })
    };
    let group_id = group.clone();
    if s.version_of::<OffsetFetchRequest>() < 8 {
        return message!(OffsetFetchRequest {
            group_id,
            topics: asked.map(|all| all.iter().map(older).collect())
        });
    }
    let topics = asked.map(|all| all.iter().map(newer).collect());
    message!(OffsetFetchRequest {
        groups: vec![message!(OffsetFetchRequestGroup { group_id, topics })]
    })
}

pub(super) fn delete_offsets(group: &GroupId, places: &[(&Topic, i32, ())]) -> OffsetDeleteRequest {
    let partition =
        |partition_index, ()| message!(OffsetDeleteRequestPartition { partition_index });
    let topic = |topic: &Topic, partitions| {
        message!(OffsetDeleteRequestTopic { name: topic.name(), partitions })
    };
    message!(OffsetDeleteRequest {
        group_id: group.clone(),
        topics: by_topic(places, partition, topic)
    })
}

pub(super) fn delete(groups: &[&GroupId]) -> DeleteGroupsRequest {
    message!(DeleteGroupsRequest { groups_names: groups.iter().copied().cloned().collect() })
}

/// Records what ListGroups has of this one group.
pub(super) fn list(
    s: &mut Session,
    step: &str,
    request: &ListGroupsRequest,
    id: &GroupId,
) -> Result<()> {
    s.ask_for(step, request, |mut reply| {
        reply.groups.retain(|group| group.group_id == *id);
        reply
    })
}

fn finding_coordinators(s: &mut Session) -> Result<()> {
    let id = group(s, "group")?;
    s.ask("groups", &find(s, 0, &[&id, "other"]))?;
    s.ask("an empty id", &find(s, 0, &[""]))?;
    s.ask("the topic", &crate::requests::metadata(&["__consumer_offsets"]))
}

fn committing(s: &mut Session) -> Result<()> {
    let (id, topic, absent) = (group(s, "group")?, s.create("topic", 3, &[])?, s.absent("absent"));
    let one = |offset| commit(&id, &[(&topic, 0, offset)]);
    let with_metadata = |metadata: Option<&str>| {
        let mut request = commit(&id, &[(&topic, 1, 5), (&topic, 2, 6)]);
        request.topics[0].partitions[0].committed_metadata = metadata.map(text);
        request.topics[0].partitions[0].committed_leader_epoch = 7;
        request
    };
    for (step, request) in [
        ("a generation of no group", one(1).with_generation_id_or_member_epoch(1)),
        ("the first", one(2)),
        ("going back", one(1)),
        ("a negative offset", one(-5)),
        ("a generation of no members", one(3).with_generation_id_or_member_epoch(1)),
        ("a member that is not there", one(4).with_member_id(text("stranger"))),
        ("unknown places", commit(&id, &[(&topic, 9, 1), (&topic, 0, 8), (&absent, 0, 1)])),
        ("a partition twice", commit(&id, &[(&topic, 0, 9), (&topic, 0, 10)])),
        ("metadata", with_metadata(Some("päivää"))),
        ("too much metadata", with_metadata(Some(&"x".repeat(4097)))),
        ("null metadata", with_metadata(None)),
        ("nothing", commit(&id, &[])),
    ] {
        s.ask(step, &request)?;
        s.ask(&format!("after {step}"), &fetch(s, &id, None))?;
    }
    Ok(())
}

fn fetching_offsets(s: &mut Session) -> Result<()> {
    let (id, topic, absent) = (group(s, "group")?, s.create("topic", 3, &[])?, s.absent("absent"));
    let asked: &[(_, &[i32])] = &[(&topic, &[0, 1, 9]), (&absent, &[0])];
    s.ask("of no group", &fetch(s, &id, Some(asked)))?;
    s.arrange(&commit(&id, &[(&topic, 0, 4), (&topic, 2, 6)]))?;
    s.ask("some", &fetch(s, &id, Some(asked)))?;
    s.ask("none", &fetch(s, &id, Some(&[])))?;
    if s.version >= 2 {
        s.ask("all", &fetch(s, &id, None))?;
    }
    Ok(())
}

fn deleting_offsets(s: &mut Session) -> Result<()> {
    let (id, topic, absent) = (group(s, "group")?, s.create("topic", 3, &[])?, s.absent("absent"));
    let some =
        delete_offsets(&id, &[(&topic, 0, ()), (&topic, 1, ()), (&topic, 9, ()), (&absent, 0, ())]);
    s.ask("of no group", &some)?;
    s.arrange(&commit(&id, &[(&topic, 0, 4), (&topic, 2, 6)]))?;
    s.ask("some", &some)?;
    s.ask("an empty id", &delete_offsets(&GroupId::default(), &[(&topic, 0, ())]))?;
    s.ask("what is left", &fetch(s, &id, None))
}

fn deleting_groups(s: &mut Session) -> Result<()> {
    let (id, other, topic) = (group(s, "group")?, group(s, "other")?, s.create("topic", 1, &[])?);
    s.arrange(&commit(&id, &[(&topic, 0, 4)]))?;
    list(s, "before", &ListGroupsRequest::default(), &id)?;
    s.ask("one that there is, and one not", &delete(&[&id, &other]))?;
    s.ask("again", &delete(&[&id]))?;
    list(s, "afterwards", &ListGroupsRequest::default(), &id)?;
    s.ask("its offsets", &fetch(s, &id, None))
}

fn producing_to_the_offsets_topic(s: &mut Session) -> Result<()> {
    group(s, "group")?;
    let topic = s.await_topic("__consumer_offsets".to_owned())?;
    s.ask("a batch", &produce(&[(&topic, 0, s.batch(1).encode())]))
}
