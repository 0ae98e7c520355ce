//! Changes to brokers and to the quorum. None may show in the history, so none is recorded, and
//! each is asked for once whatever comes of it.

use kafka_protocol::messages::add_raft_voter_request::Listener;
use kafka_protocol::messages::{AddRaftVoterRequest, RemoveRaftVoterRequest};
use ottla_client::{Admin, Resource, SettingChange};
use tracing::info;

use crate::{Dice, World};

const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];

pub(super) struct Steward {
    world: World,
    dice: Dice,
}

impl Steward {
    pub(super) fn new(world: &World) -> Steward {
        Steward { world: world.clone(), dice: world.dice() }
    }

    /// Listeners that nobody uses come, move and go. Some are on an address that cannot be bound.
    pub(super) async fn change_listeners(&mut self) {
        let node = self.dice.pick(&self.world.brokers());
        let (mut listeners, mut ports) = (node.shape().listeners(node.id().0), [7001, 7002, 7003]);
        self.dice.shuffle(&mut ports);
        for (name, port) in ["A", "B"].into_iter().zip(ports) {
            let host = self.dice.pick(&[None, Some(""), Some(""), Some("10.9.9.9")]);
            listeners.extend(host.map(|host| format!("{name}://{host}:{port}")));
        }
        let protocols = ["PLAINTEXT", "CONTROLLER", "A", "B"].map(|it| format!("{it}:PLAINTEXT"));
        let changes = [
            SettingChange::Set("listeners".into(), listeners.join(",")),
            SettingChange::Set("listener.security.protocol.map".into(), protocols.join(",")),
        ];
        self.alter(Resource::Broker(node.id()), &changes).await;
    }

    /// No rate is so low that a request which lands late could stall the cluster for long.
    pub(super) async fn throttle(&mut self) {
        let (name, rate) = (self.dice.pick(&RATES), self.dice.scale(32 << 10..=512 << 10));
        self.alter(Resource::Cluster, &[SettingChange::Set(name.into(), rate.to_string())]).await;
    }

    pub(super) async fn lift_throttles(&self) {
        if !self.world.image().cluster_settings().is_empty() {
            let changes = RATES.map(|name| SettingChange::Delete(name.into()));
            self.alter(Resource::Cluster, &changes).await;
        }
    }

    /// Gives a node a vote, or takes its vote. With `must_spare_one`, the quorum has to outlive the
    /// loss of a node's disk whenever the request lands.
    pub(super) async fn change_voters(&mut self, must_spare_one: bool) {
        let controller = self.world.controller();
        let Some((_, view)) = controller.and_then(|it| self.world.metadata_on(&it)) else { return };
        if view.members.is_empty() {
            return;
        }
        let member = self.dice.pick(&view.members);
        let voters = view.members.iter().filter(|member| member.is_voter).count();
        if must_spare_one && (member.is_voter || voters < 3) {
            return;
        }
        info!(
            "asks that node {} {}",
            member.node,
            if member.is_voter { "not vote" } else { "vote" }
        );
        let admin = self.admin().await;
        if member.is_voter {
            let request = RemoveRaftVoterRequest::default()
                .with_cluster_id(None)
                .with_voter_id(member.node.0)
                .with_voter_directory_id(member.disk.0);
            _ = admin.send_raw(None, &request).await;
        } else {
            let request = AddRaftVoterRequest::default()
                .with_cluster_id(None)
                .with_timeout_ms(1000)
                .with_voter_id(member.node.0)
                .with_voter_directory_id(member.disk.0)
                .with_listeners(vec![Listener::default()]);
            _ = admin.send_raw(None, &request).await;
        }
    }

    async fn alter(&self, resource: Resource, changes: &[SettingChange]) {
        let outcome = self.admin().await.alter_settings(&resource, changes).await;
        info!("asked of {resource} {changes:?}: {outcome:?}");
    }

    async fn admin(&self) -> Admin {
        self.world.client_retrying(0).await.admin()
    }
}
