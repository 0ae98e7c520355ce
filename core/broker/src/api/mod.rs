//! The table of Kafka APIs that are served, and what all of their handlers share.
//!
//! A handler is `async fn handle(call: &Call, request: XRequest) -> XResponse`, in a file of its own.

mod alter_configs;
mod alter_replica_log_dirs;
mod api_versions;
mod changes;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
mod fetch;
mod groups;
mod init_producer_id;
mod list_config_resources;
mod list_offsets;
mod listener_changes;
mod metadata;
mod offset_for_leader_epoch;
mod produce;
mod raft_voters;
mod reassignments;
mod redirects;
mod repeats;
mod unregister_broker;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request};
use ottla_machine::{Chunk, ShardId, Socket};
use ottla_wire::{
    ErrorCode, LeaderEpoch, WireError, decode_body, decode_request_header, encode_response,
};

pub(crate) use self::fetch::FetchSessions;
pub(crate) use self::init_producer_id::ProducerIds;
use crate::broker::Broker;
use crate::connection::Closing;
use crate::control::Control;
use crate::siblings;

/// The rest of a longer one is dropped.
const MAX_CLIENT_ID_BYTES: usize = 255;

struct Api {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    listeners: Listeners,
    start: fn(Call, Bytes) -> Result<Started, WireError>,
}

/// Where an API is served.
#[derive(PartialEq, Eq)]
enum Listeners {
    ForClients,
    /// Controller listeners too.
    All,
}

macro_rules! api {
    ($key:ident, $versions:expr, $listeners:ident, handle: $handle:path) => {
        api!($key, $versions, $listeners, start: |call, body| start_in_turn(call, body, $handle))
    };
    ($key:ident, $versions:expr, $listeners:ident, start: $start:expr) => {
        Api {
            key: ApiKey::$key,
            versions: $versions,
            listeners: Listeners::$listeners,
            start: $start,
        }
    };
}

/// In order of key, each in the versions that Kafka 4.4 serves.
const APIS: &[Api] = &[
    api!(Produce, 3..=13, ForClients, start: produce::start),
    api!(Fetch, 4..=18, ForClients, start: fetch::start),
    api!(ListOffsets, 1..=11, ForClients, handle: list_offsets::handle),
    api!(Metadata, 0..=13, ForClients, handle: metadata::handle),
    api!(OffsetCommit, 2..=10, ForClients, handle: groups::offset_commit::commit),
    api!(OffsetFetch, 1..=10, ForClients, handle: groups::offset_fetch::handle),
    api!(FindCoordinator, 0..=6, ForClients, handle: groups::find_coordinator::handle),
    api!(JoinGroup, 0..=9, ForClients, handle: groups::membership::join),
    api!(Heartbeat, 0..=4, ForClients, handle: groups::membership::heartbeat),
    api!(LeaveGroup, 0..=5, ForClients, handle: groups::membership::leave),
    api!(SyncGroup, 0..=5, ForClients, handle: groups::membership::sync),
    api!(DescribeGroups, 0..=6, ForClients, handle: groups::describe::classic),
    api!(ListGroups, 0..=5, ForClients, handle: groups::describe::list),
    api!(ApiVersions, 0..=5, All, handle: api_versions::handle),
    api!(CreateTopics, 2..=7, All, handle: create_topics::handle),
    api!(DeleteTopics, 1..=6, All, handle: delete_topics::handle),
    api!(DeleteRecords, 0..=2, ForClients, handle: delete_records::handle),
    api!(InitProducerId, 0..=5, ForClients, handle: init_producer_id::handle),
    api!(OffsetForLeaderEpoch, 2..=4, ForClients, handle: offset_for_leader_epoch::handle),
    api!(DescribeConfigs, 1..=4, All, handle: describe_configs::handle),
    api!(AlterConfigs, 0..=2, All, handle: alter_configs::replace),
    api!(AlterReplicaLogDirs, 1..=2, ForClients, handle: alter_replica_log_dirs::handle),
    api!(DescribeLogDirs, 1..=5, ForClients, handle: describe_log_dirs::handle),
    api!(CreatePartitions, 0..=3, All, handle: create_partitions::handle),
    api!(DeleteGroups, 0..=3, ForClients, handle: groups::describe::delete),
    api!(ElectLeaders, 0..=2, All, handle: elect_leaders::handle),
    api!(IncrementalAlterConfigs, 0..=1, All, handle: alter_configs::edit),
    api!(AlterPartitionReassignments, 0..=1, All, handle: reassignments::alter),
    api!(ListPartitionReassignments, 0..=0, All, handle: reassignments::list),
    api!(OffsetDelete, 0..=0, ForClients, handle: groups::offset_commit::delete),
    api!(DescribeQuorum, 0..=2, All, handle: describe_quorum::handle),
    api!(DescribeCluster, 0..=2, All, handle: describe_cluster::handle),
    api!(DescribeProducers, 0..=0, ForClients, handle: describe_producers::handle),
    api!(UnregisterBroker, 0..=0, All, handle: unregister_broker::handle),
    api!(ConsumerGroupHeartbeat, 0..=1, ForClients, handle: groups::membership::consumer_heartbeat),
    api!(ConsumerGroupDescribe, 0..=1, ForClients, handle: groups::describe::consumer),
    api!(ListConfigResources, 0..=1, ForClients, handle: list_config_resources::handle),
    api!(DescribeTopicPartitions, 0..=0, ForClients, handle: describe_topic_partitions::handle),
    api!(AddRaftVoter, 0..=1, All, handle: raft_voters::add),
    api!(RemoveRaftVoter, 0..=0, All, handle: raft_voters::remove),
];

/// One request, but for its body.
pub(crate) struct Call {
    pub(crate) broker: Rc<Broker>,
    pub(crate) version: i16,
    listener: Rc<str>,
    peer: SocketAddr,
    client_id: Rc<str>,
    correlation_id: i32,
}

/// A request that has been read.
pub(crate) struct Started {
    /// Whether it has taken effect already, so that the next request need not wait for its reply.
    pub(crate) may_overlap: bool,
    pub(crate) reply: Pin<Box<dyn Future<Output = Reply>>>,
}

/// A whole frame, or nothing if the request wants no answer.
pub(crate) type Reply = Result<Vec<Chunk>, Closing>;

pub(crate) fn start(
    broker: &Rc<Broker>,
    socket: &Socket,
    mut frame: Bytes,
) -> Result<Started, Closing> {
    let header =
        decode_request_header(&mut frame).map_err(|error| Closing::Refused(error.to_string()))?;
    let (key, version) = (header.request_api_key, header.request_api_version);
    // A large batch keeps the frame's buffer only if nothing else refers to it.
    let client = header.client_id.as_deref().unwrap_or_default();
    let client = Rc::<str>::from(&client[..client.floor_char_boundary(MAX_CLIENT_ID_BYTES)]);
    let call = Call {
        broker: broker.clone(),
        version,
        listener: socket.listener.clone(),
        peer: socket.peer,
        client_id: client.clone(),
        correlation_id: header.correlation_id,
    };
    drop(header);
    let started = match APIS.iter().find(|api| api.key as i16 == key) {
        Some(api) if !call.serves(api) => Err(format!(
            "sent {:?} to {}, a controller listener; clients connect to a broker's",
            api.key, call.listener
        )),
        Some(api) if api.versions.contains(&version) => {
            (api.start)(call, frame).map_err(|error| format!("sent a bad {:?}: {error}", api.key))
        }
        Some(api) if api.key == ApiKey::ApiVersions => {
            Ok(api_versions::start_unknown_version(call))
        }
        Some(Api { key, versions, .. }) => {
            let (age, min, max) = (
                if version < *versions.start() { "old" } else { "new" },
                versions.start(),
                versions.end(),
            );
            Err(format!(
                "is too {age}: it sent {key:?} v{version}, and v{min} to v{max} are served"
            ))
        }
        None => Err(match ApiKey::try_from(key) {
            Ok(key) => format!("sent {key:?}, which Ottla does not serve"),
            Err(()) => "sent a request of no known API".to_owned(),
        }),
    };
    started.map_err(|reason| Closing::Refused(format!("client {client:?} {reason}")))
}

/// Decodes a request whose handler does nothing before the requests ahead of it have ended.
fn start_in_turn<R: Request + 'static>(
    call: Call,
    body: Bytes,
    handle: impl AsyncFnOnce(&Call, R) -> R::Response + 'static,
) -> Result<Started, WireError> {
    let request = decode_body(body, call.version)?;
    let reply = Box::pin(async move { call.reply(&handle(&call, request).await) });
    Ok(Started { may_overlap: false, reply })
}

/// An epoch in ListOffsets or OffsetForLeaderEpoch. Unlike in Fetch, only -1 stands for none.
fn named_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch != -1).then_some(LeaderEpoch(epoch))
}

/// Whether an isolation level is `read_committed`, if it is either of the two.
fn reads_committed(isolation_level: i8) -> Result<bool, ErrorCode> {
    match isolation_level {
        0 | 1 => Ok(isolation_level == 1),
        _ => Err(ErrorCode::InvalidRequest),
    }
}

impl Call {
    /// The name of the listener that the client connected to.
    pub(crate) fn listener(&self) -> &str {
        &self.listener
    }

    fn is_on_controller_listener(&self) -> bool {
        let listeners = &self.broker.node().listeners;
        listeners.iter().any(|listener| listener.is_controller && listener.name == *self.listener)
    }

    fn serves(&self, api: &Api) -> bool {
        api.listeners == Listeners::All || !self.is_on_controller_listener()
    }

    /// Runs a job on the control shard, to its end even if the client leaves.
    async fn ask_control<F: Future<Output: Send> + 'static>(
        &self,
        job: impl FnOnce(Rc<Control>) -> F + Send + 'static,
    ) -> F::Output {
        siblings::ask(&self.broker.io, ShardId::CONTROL, job).await
    }

    fn reply<R: Encodable + HeaderVersion>(&self, response: &R) -> Reply {
        match encode_response(self.correlation_id, self.version, response) {
            Ok(frame) => Ok(vec![Chunk::Bytes(frame)]),
            Err(error) => Err(Closing::Refused(format!("its reply cannot be sent: {error}"))),
        }
    }

    /// Clients from before KAFKA_STORAGE_ERROR get an error that they also retry.
    fn for_version(&self, error: ErrorCode, knows_storage_error_from: i16) -> ErrorCode {
        match error {
            ErrorCode::KafkaStorageError if self.version < knows_storage_error_from => {
                ErrorCode::NotLeaderOrFollower
            }
            error => error,
        }
    }
}
