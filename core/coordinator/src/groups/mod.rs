//! The groups of one partition of `__consumer_offsets`.

mod classic;
mod consumer;
mod group;
mod offsets;
mod record;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, SyncGroupRequest, SyncGroupResponse, consumer_group_describe_response,
    describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;
use ottla_config::GroupsConfig;
use ottla_machine::Instant;
use ottla_machine::sync::{Promised, promise};
use ottla_wire::{ApiError, ErrorCode, Record};

use self::classic::Classic;
pub use self::classic::{refuse_join, refuse_sync};
use self::group::{Group, Members};
pub use self::offsets::{Commit, Offsets};
use self::record::Change;
pub use self::record::Committed;
pub use self::turn::Client;
use self::turn::{Turn, check_lengths, millis, wire};
use crate::codec::{MAX_TEXT_BYTES, Text};
use crate::{Context, Machine};

/// The protocol type of Kafka's consumers. Connect and others have their own, which are opaque.
const CONSUMER: &str = "consumer";

/// How many a member may offer. To find one that all share takes the square of that.
const MAX_PROTOCOLS: usize = 32;

pub struct Groups {
    config: Rc<GroupsConfig>,
    by_id: BTreeMap<Text, Group>,
    alarms: BTreeSet<(Instant, Text)>,
    /// When offsets are next expired. A partition with no groups has no timer.
    sweep: Option<Instant>,
}

/// Who a request says that it is from.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    member: &'a str,
    instance: Option<&'a str>,
    /// Or the member's epoch.
    generation: i32,
}

pub struct Join {
    pub request: JoinGroupRequest,
    pub version: i16,
    pub client: Client,
}

/// An error for the whole request, or else one outcome for each of its parts.
type Outcomes = Result<Vec<Result<(), ErrorCode>>, ErrorCode>;

impl<'a> Claim<'a> {
    pub fn new(member: &'a str, instance: &'a Option<StrBytes>, generation: i32) -> Claim<'a> {
        Claim { member, instance: instance.as_deref(), generation }
    }
}

/// Refuses an id that a record could not hold.
pub fn check_group_id(id: &str) -> Result<(), ErrorCode> {
    (id.len() <= MAX_TEXT_BYTES).then_some(()).ok_or(ErrorCode::InvalidGroupId)
}

impl Machine for Groups {
    const TOPIC: &'static str = "__consumer_offsets";
    type Config = GroupsConfig;

    fn new(config: Rc<GroupsConfig>) -> Groups {
        Groups { config, by_id: BTreeMap::new(), alarms: BTreeSet::new(), sweep: None }
    }

    fn replay(&mut self, record: &Record) -> Option<()> {
        let (id, change) = Change::decode(record.key.as_deref()?, record.value.as_deref())?;
        let group = self.by_id.entry(id.clone()).or_default();
        group.replay(change);
        if !group.exists() {
            self.by_id.remove(&id);
        }
        Some(())
    }

    fn handle_resumed(&mut self, context: &mut Context<'_>) {
        self.on_each(context, Group::handle_resumed);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(alarm, _)| *alarm).into_iter().chain(self.sweep).min()
    }

    fn handle_deadline(&mut self, context: &mut Context<'_>) {
        let now = context.io.now();
        let due = self.alarms.iter().take_while(|(alarm, _)| *alarm <= now).cloned();
        for entry in Vec::from_iter(due) {
            self.alarms.remove(&entry);
            self.by_id.entry(entry.1.clone()).and_modify(|group| group.alarm = None);
            self.on(context, &entry.1, Group::handle_deadline);
        }
        if self.sweep.take_if(|sweep| *sweep <= now).is_some() {
            self.on_each(context, Group::expire_offsets);
        }
    }
}

/// Members.
impl Groups {
    pub fn join(&mut self, context: &mut Context<'_>, join: &Join) -> Promised<JoinGroupResponse> {
        let (request, (reply, response)) = (&join.request, promise());
        let texts = request.protocols.iter().map(|it| &it.name).chain(&request.group_instance_id);
        let session = millis(request.session_timeout_ms);
        let checked = match self.config.classic.session_timeouts.contains(&session) {
            true if request.protocols.len() > MAX_PROTOCOLS => Err(ErrorCode::InvalidRequest),
            true => check_lengths(texts.chain([&request.protocol_type, &request.member_id])),
            false => Err(ErrorCode::InvalidSessionTimeout),
        };
        match checked {
            Ok(()) => {
                self.on(context, &request.group_id, |group, turn| group.join(turn, join, reply))
            }
            Err(error) => reply.keep(refuse_join(&request.member_id, error)),
        }
        response
    }

    pub fn sync(
        &mut self,
        context: &mut Context<'_>,
        request: &SyncGroupRequest,
    ) -> Promised<SyncGroupResponse> {
        let (reply, response) = promise();
        self.on(context, &request.group_id, |group, turn| group.sync(turn, request, reply));
        response
    }

    /// It yields no records.
    pub fn heartbeat(
        &mut self,
        context: &mut Context<'_>,
        id: &str,
        claim: Claim<'_>,
    ) -> Result<(), ErrorCode> {
        self.on(context, id, |group, turn| group.heartbeat(turn, claim))
    }

    /// Each member is named by its id and its instance.
    pub fn leave(
        &mut self,
        context: &mut Context<'_>,
        id: &str,
        leaving: &[(&str, Option<&str>)],
    ) -> Vec<Result<(), ErrorCode>> {
        self.on(context, id, |group, turn| group.leave(turn, leaving))
    }

    pub fn consumer_heartbeat(
        &mut self,
        context: &mut Context<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        (version, client): (i16, Client),
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        consumer::check_heartbeat(request, version, &self.config)?;
        self.on(context, &request.group_id, |group, turn| {
            group.consumer_heartbeat(turn, request, client)
        })
    }
}

/// Offsets.
impl Groups {
    /// A client that knows of members' epochs can be told more exactly what is wrong.
    pub fn commit(
        &mut self,
        context: &mut Context<'_>,
        id: &str,
        (claim, knows_epochs): (Claim<'_>, bool),
        commits: &[Commit],
    ) -> Outcomes {
        self.on(context, id, |group, turn| {
            group.commit_offsets(turn, (claim, knows_epochs), commits)
        })
    }

    pub fn offsets<'a>(
        &'a self,
        context: &'a Context<'_>,
        id: &str,
        member: Option<(&str, i32)>,
    ) -> Result<Offsets<'a>, ErrorCode> {
        let group = self.by_id.get(id);
        if let Some((Members::Consumer(consumer), (member, epoch))) =
            group.map(|it| &it.members).zip(member)
        {
            consumer.check_fetch(member, epoch)?;
        }
        Ok(Offsets { image: &context.image, group })
    }

    pub fn delete_offsets(
        &mut self,
        context: &mut Context<'_>,
        id: &str,
        places: &[(Text, i32)],
    ) -> Outcomes {
        self.on(context, id, |group, turn| group.delete_offsets(turn, places))
    }
}

/// Operators.
impl Groups {
    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.by_id.iter().map(|(id, group)| {
            let (kind, protocol_type, state) = match &group.members {
                Members::None => ("classic", "", "Empty"),
                Members::Classic(classic) => ("classic", classic.protocol_type(), classic.state()),
                Members::Consumer(consumer) => ("consumer", CONSUMER, consumer.state()),
            };
            ListedGroup::default()
                .with_group_id(wire(id).into())
                .with_protocol_type(wire(protocol_type))
                .with_group_state(state.into())
                .with_group_type(kind.into())
        })
    }

    pub fn describe_classic(&self, id: &str) -> Option<describe_groups_response::DescribedGroup> {
        match &self.by_id.get(id)?.members {
            Members::None => Some(Classic::default().describe()),
            Members::Classic(classic) => Some(classic.describe()),
            Members::Consumer(_) => None,
        }
    }

    pub fn describe_consumer(
        &mut self,
        context: &mut Context<'_>,
        id: &str,
    ) -> Option<consumer_group_describe_response::DescribedGroup> {
        self.on(context, id, |group, turn| match &group.members {
            Members::Consumer(consumer) => Some(consumer.describe(turn)),
            Members::None | Members::Classic(_) => None,
        })
    }

    pub fn delete(&mut self, context: &mut Context<'_>, id: &str) -> Result<(), ErrorCode> {
        self.on(context, id, Group::delete)
    }
}

impl Groups {
    /// A group that does not exist is a blank one, and is kept if the operation makes it exist.
    fn on<T>(
        &mut self,
        context: &mut Context<'_>,
        id: &str,
        operation: impl FnOnce(&mut Group, &mut Turn) -> T,
    ) -> T {
        let id = self.by_id.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        let group = self.by_id.entry(id.clone()).or_default();
        let mut turn = Turn { group: &id, config: &self.config, context, alarm: None };
        let outcome = operation(group, &mut turn);
        let sooner = turn.alarm.filter(|new| group.alarm.is_none_or(|old| *new < old));
        if let Some(old) = group.alarm.filter(|_| sooner.is_some()) {
            self.alarms.remove(&(old, id.clone()));
        }
        group.alarm = sooner.or(group.alarm);
        self.alarms.extend(sooner.map(|alarm| (alarm, id.clone())));
        if group.exists() {
            self.sweep.get_or_insert(turn.now() + self.config.retention_check_interval);
        } else {
            self.by_id.remove(&id);
        }
        context.allow_a_break();
        outcome
    }

    fn on_each(&mut self, context: &mut Context<'_>, operation: fn(&mut Group, &mut Turn)) {
        for id in Vec::from_iter(self.by_id.keys().cloned()) {
            self.on(context, &id, operation);
        }
    }
}
