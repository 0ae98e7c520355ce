//! A member of a classic group.

use bytes::Bytes;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupResponse};
use ottla_machine::Instant;
use ottla_machine::sync::Promise;
use ottla_wire::ErrorCode;

use crate::codec::Text;
use crate::groups::record::{ClassicTerms, MemberId, Protocol, Seat};
use crate::groups::turn::{Client, Turn, millis, own, wire};

pub(super) struct Member {
    pub(super) instance: Option<Text>,
    pub(super) client: Client,
    pub(super) rebalance_ms: i32,
    pub(super) terms: ClassicTerms,
    pub(super) assignment: Bytes,
    pub(super) expires: Instant,
    /// Its parked requests. It does not expire while it has one.
    pub(super) joining: Option<Promise<JoinGroupResponse>>,
    pub(super) syncing: Option<Promise<SyncGroupResponse>>,
    pub(super) has_synced: bool,
}

impl Member {
    pub(super) fn new(request: &JoinGroupRequest, client: Client) -> Member {
        Member {
            instance: request.group_instance_id.as_ref().map(own),
            client,
            rebalance_ms: request.rebalance_timeout_ms,
            terms: ClassicTerms::of(request),
            assignment: Bytes::new(),
            expires: Instant::default(),
            joining: None,
            syncing: None,
            has_synced: false,
        }
    }

    /// A generation's record has only the protocol that was chosen.
    pub(super) fn from_seat(seat: Seat, protocol: Option<Text>) -> Member {
        let protocol = protocol.map(|name| Protocol { name, metadata: seat.subscription });
        Member {
            instance: seat.instance,
            client: Client { id: seat.client_id, host: seat.client_host },
            rebalance_ms: seat.rebalance_ms,
            terms: ClassicTerms {
                session_ms: seat.session_ms,
                protocols: Vec::from_iter(protocol),
            },
            assignment: seat.assignment,
            expires: Instant::default(),
            joining: None,
            syncing: None,
            has_synced: true,
        }
    }

    pub(super) fn seat(&self, id: &MemberId, protocol: Option<&str>) -> Seat {
        Seat {
            id: id.clone(),
            instance: self.instance.clone(),
            client_id: self.client.id.clone(),
            client_host: self.client.host.clone(),
            rebalance_ms: self.rebalance_ms,
            session_ms: self.terms.session_ms,
            subscription: self.terms.metadata(protocol),
            assignment: self.assignment.clone(),
        }
    }

    pub(super) fn renew(&mut self, turn: &mut Turn) {
        self.expires = turn.deadline_in(millis(self.terms.session_ms));
    }

    /// Answers its parked requests.
    pub(super) fn dismiss(&mut self, id: &str, error: ErrorCode) {
        if let Some(reply) = self.joining.take() {
            reply.keep(refuse_join(id, error));
        }
        if let Some(reply) = self.syncing.take() {
            reply.keep(refuse_sync(error));
        }
    }
}

impl ClassicTerms {
    pub(in crate::groups) fn of(request: &JoinGroupRequest) -> ClassicTerms {
        let protocols = request.protocols.iter().map(|protocol| Protocol {
            name: own(&protocol.name),
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        });
        ClassicTerms { session_ms: request.session_timeout_ms, protocols: protocols.collect() }
    }

    pub(in crate::groups) fn supports(&self, name: &str) -> bool {
        self.protocols.iter().any(|protocol| *protocol.name == *name)
    }

    pub(in crate::groups) fn metadata(&self, name: Option<&str>) -> Bytes {
        let found = self.protocols.iter().find(|protocol| Some(&*protocol.name) == name);
        found.map(|protocol| protocol.metadata.clone()).unwrap_or_default()
    }
}

/// The protocol that most members like best, of those that all support.
pub(in crate::groups) fn elect_protocol(members: &[&ClassicTerms]) -> Option<Text> {
    let mut candidates = members.first()?.protocols.clone();
    candidates.retain(|candidate| members.iter().all(|terms| terms.supports(&candidate.name)));
    let mut votes = vec![0; candidates.len()];
    for terms in members {
        let place = |liked: &Protocol| candidates.iter().position(|it| it.name == liked.name);
        votes[terms.protocols.iter().find_map(place)?] += 1;
    }
    let winner = candidates.into_iter().zip(votes).rev().max_by_key(|(_, votes)| *votes);
    winner.map(|(protocol, _)| protocol.name)
}

pub fn refuse_join(member: &str, error: ErrorCode) -> JoinGroupResponse {
    JoinGroupResponse::default().with_error_code(error.code()).with_member_id(wire(member))
}

pub fn refuse_sync(error: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}
