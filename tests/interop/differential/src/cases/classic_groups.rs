//! Groups of the classic protocol. Both brokers run without an initial delay of rebalances.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DescribeGroupsRequest, GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, ListGroupsRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::commits::{commit, delete, delete_offsets, group, list};
use crate::requests::{message, text};
use crate::session::{Session, poll};

super::cases![
    JoinGroup: a_members_life,
    JoinGroup: bad_joins,
    JoinGroup: a_second_member,
    JoinGroup since 5: a_static_member,
    SyncGroup: a_members_life,
    Heartbeat: a_members_life,
    LeaveGroup: a_members_life,
    DescribeGroups: a_members_life,
    OffsetCommit: a_members_life,
    ListGroups: listing_groups,
];

const MEMBER_ID_REQUIRED: i16 = 79;

fn join(group: &GroupId, protocols: &[&'static str]) -> JoinGroupRequest {
    let protocol = |name: &&'static str| {
        message!(JoinGroupRequestProtocol { name: text(name), metadata: Bytes::from(*name) })
    };
    message!(JoinGroupRequest {
        group_id: group.clone(),
        session_timeout_ms: 30_000,
        rebalance_timeout_ms: 30_000,
        protocol_type: text("connect"),
        protocols: protocols.iter().map(protocol).collect(),
    })
}

/// Gets the member its id, in the versions that give it beforehand.
fn invite(s: &mut Session, step: &str, request: JoinGroupRequest) -> Result<JoinGroupRequest> {
    if s.version_of::<JoinGroupRequest>() < 4 {
        return Ok(request);
    }
    let reply = s.learn(&format!("{step} asks for an id"), &request)?;
    anyhow::ensure!(reply.error_code == MEMBER_ID_REQUIRED, "{reply:?}");
    Ok(request.with_member_id(reply.member_id))
}

fn sync(group: &GroupId, joined: &JoinGroupResponse) -> SyncGroupRequest {
    let assignments = joined.members.iter().map(|member| {
        let member_id = member.member_id.clone();
        message!(SyncGroupRequestAssignment { member_id, assignment: Bytes::from("a share") })
    });
    message!(SyncGroupRequest {
        group_id: group.clone(),
        generation_id: joined.generation_id,
        member_id: joined.member_id.clone(),
        protocol_type: Some(text("connect")),
        protocol_name: joined.protocol_name.clone(),
        assignments: assignments.collect(),
    })
}

fn heartbeat(group: &GroupId, joined: &JoinGroupResponse) -> HeartbeatRequest {
    let (generation_id, member_id) = (joined.generation_id, joined.member_id.clone());
    message!(HeartbeatRequest { group_id: group.clone(), generation_id, member_id })
}

fn leave(s: &Session, group: &GroupId, member_id: StrBytes) -> LeaveGroupRequest {
    let request = message!(LeaveGroupRequest { group_id: group.clone() });
    match s.version_of::<LeaveGroupRequest>() {
        ..3 => request.with_member_id(member_id),
        3.. => request.with_members(vec![message!(MemberIdentity { member_id })]),
    }
}

fn describe(s: &Session, group: &GroupId) -> DescribeGroupsRequest {
    let include_authorized_operations = s.version_of::<DescribeGroupsRequest>() >= 3;
    message!(DescribeGroupsRequest { groups: vec![group.clone()], include_authorized_operations })
}

fn a_members_life(s: &mut Session) -> Result<()> {
    let (id, topic) = (group(s, "group")?, s.create("topic", 1, &[])?);
    let look = |s: &mut Session, when: &str, member: &JoinGroupResponse| {
        let stranger = member.clone().with_member_id(text("stranger"));
        let stale = member.clone().with_generation_id(7);
        for (who, claim) in [("it", member), ("a stranger", &stranger), ("a stale one", &stale)] {
            s.ask(&format!("{when}, {who} beats"), &heartbeat(&id, claim))?;
            let commit = commit(&id, &[(&topic, 0, 1)])
                .with_member_id(claim.member_id.clone())
                .with_generation_id_or_member_epoch(claim.generation_id);
            s.ask(&format!("{when}, {who} commits"), &commit)?;
        }
        s.ask(&format!("{when}, a stranger syncs"), &sync(&id, &stranger))?;
        s.ask(&format!("{when}, a stale one syncs"), &sync(&id, &stale))?;
        s.ask(&format!("{when}, a stranger leaves"), &leave(s, &id, text("stranger")))?;
        s.ask(&format!("{when}, described"), &describe(s, &id))
    };
    look(
        s,
        "before",
        &message!(JoinGroupResponse {
            generation_id: 1,
            member_id: text("x"),
            protocol_name: Some(text("one"))
        }),
    )?;
    let request = invite(s, "it", join(&id, &["one", "two"]))?;
    let joined = s.learn("joining", &request)?;
    look(s, "joined", &joined)?;
    s.ask("syncing", &sync(&id, &joined))?;
    look(s, "stable", &joined)?;
    s.ask("syncing again", &sync(&id, &joined).with_assignments(Vec::new()))?;
    s.ask("an operator commits", &commit(&id, &[(&topic, 0, 2)]))?;
    s.ask("an operator deletes offsets", &delete_offsets(&id, &[(&topic, 0, ())]))?;
    s.ask("an operator deletes it", &delete(&[&id]))?;
    s.ask("leaving", &leave(s, &id, joined.member_id.clone()))?;
    look(s, "left", &joined)
}

fn bad_joins(s: &mut Session) -> Result<()> {
    let id = group(s, "group")?;
    let good = join(&id, &["one"]);
    let bad = [
        ("no group id", good.clone().with_group_id(GroupId::default())),
        ("a short session", good.clone().with_session_timeout_ms(5999)),
        ("a long session", good.clone().with_session_timeout_ms(1_800_001)),
        ("an unknown member", good.clone().with_member_id(text("stranger"))),
        ("no protocols", join(&id, &[])),
        ("no protocol type", good.clone().with_protocol_type(text(""))),
    ];
    for (step, request) in &bad {
        s.ask(step, request)?;
    }
    let request = invite(s, "the first", good.clone())?;
    s.ask("the first", &request)?;
    s.ask("another protocol", &join(&id, &["two"]))?;
    s.ask("another type", &good.with_protocol_type(text("consumer")))?;
    bad.iter().try_for_each(|(step, request)| s.ask(&format!("{step}, beside a member"), request))
}

fn a_second_member(s: &mut Session) -> Result<()> {
    let id = group(s, "group")?;
    let request = invite(s, "the first", join(&id, &["one", "two"]))?;
    let first = s.learn("the first", &request)?;
    s.arrange(&sync(&id, &first))?;

    let newcomer = invite(s, "the second", join(&id, &["two"]))?;
    let pending = s.begin(&newcomer)?;
    poll(
        "a rebalance",
        || Ok((s.arrange(&heartbeat(&id, &first))?.error_code != 0).then_some(())),
    )?;
    s.ask("the first beats", &heartbeat(&id, &first))?;
    s.ask("the first syncs", &sync(&id, &first))?;
    let first = s.learn("the first again", &request.with_member_id(first.member_id))?;
    let second = s.end::<JoinGroupRequest>(pending)?;
    s.note("the second", &second);

    let pending = s.begin(&sync(&id, &second))?;
    s.ask("the leader syncs", &sync(&id, &first))?;
    let synced = s.end::<SyncGroupRequest>(pending)?;
    s.note("the second syncs", synced);
    s.ask("the second, unchanged", &newcomer.with_member_id(second.member_id))?;
    s.ask("described", &describe(s, &id))
}

fn a_static_member(s: &mut Session) -> Result<()> {
    let (id, seat) = (group(s, "group")?, Some(text("seat")));
    let request = join(&id, &["one"]).with_group_instance_id(seat.clone());
    let old = s.learn("joining", &request)?;
    s.arrange(&sync(&id, &old).with_group_instance_id(seat.clone()))?;
    let new = s.learn("returning", &request)?;
    s.note("its id", new.member_id.starts_with("seat-"));
    for (who, joined) in [("the old", &old), ("the new", &new)] {
        let beat = heartbeat(&id, joined).with_group_instance_id(seat.clone());
        s.ask(&format!("{who} beats"), &beat)?;
        s.ask(&format!("{who} syncs"), &sync(&id, joined).with_group_instance_id(seat.clone()))?;
    }
    s.ask("the old joins", &request.with_member_id(old.member_id))?;
    let members = vec![message!(MemberIdentity { group_instance_id: seat })];
    s.ask(
        "an operator removes it",
        &message!(LeaveGroupRequest { group_id: id.clone(), members }),
    )?;
    s.ask("described", &describe(s, &id))
}

fn listing_groups(s: &mut Session) -> Result<()> {
    let id = group(s, "group")?;
    let request = invite(s, "it", join(&id, &["one"]))?;
    let joined = s.arrange(&request)?;
    s.arrange(&sync(&id, &joined))?;
    list(s, "all", &ListGroupsRequest::default(), &id)?;
    if s.version >= 4 {
        for state in ["Stable", "stable", "Empty", "none"] {
            list(s, state, &message!(ListGroupsRequest { states_filter: vec![text(state)] }), &id)?;
        }
    }
    if s.version >= 5 {
        for kind in ["classic", "Classic", "consumer", "none"] {
            let request = message!(ListGroupsRequest { types_filter: vec![text(kind)] });
            list(s, &format!("type {kind}"), &request, &id)?;
        }
    }
    Ok(())
}
