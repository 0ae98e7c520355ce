//! Faults that take part of what one node holds, and what the operator then does. Each stays
//! within the promise, so nothing is excused for it.

use std::path::PathBuf;
use std::time::Duration;

use kafka_protocol::messages::UnregisterBrokerRequest;
use madsim::time::{sleep, timeout};
use ottla_client::ClientConfig;
use ottla_wire::ErrorCode;
use tracing::info;

use super::ClusterNemesis;
use crate::time::{demand, until};
use crate::{Dice, Node, Status};

impl ClusterNemesis {
    pub(super) async fn wipe_volume(&self, node: &Node, dice: &mut Dice) {
        dice.pick(&self.plan.endings).befall(node, dice).await;
        // A blackout may have started it again.
        node.kill();
        node.wipe_volume(&dice.pick(&node.shape().volumes()));
        sleep(self.outage(dice)).await;
        self.revive(node, dice).await;
    }

    /// While the node is down, one of its files rots, is cut short or goes missing.
    pub(super) async fn damage_file(&self, node: &Node, dice: &mut Dice) {
        dice.pick(&self.plan.endings).befall(node, dice).await;
        node.kill();
        let kinds =
            ["/quorum-", "/quorum-", ".checkpoint", ".even", ".odd", ".log", "partition.id"];
        let (kind, mut paths) = (dice.pick(&kinds), node.disk().paths());
        let len = |path: &PathBuf| node.disk().len_at_rest(path);
        paths.retain(|path| path.to_string_lossy().contains(kind) && len(path) > 0);
        if !paths.is_empty() {
            let path = dice.pick(&paths);
            node.declare_damage();
            let (len, mut disk) = (len(&path), node.disk());
            // Some files are allocated far beyond what they hold.
            let bytes = &disk.contents(&path).expect("it was just listed")[..len];
            let position = dice.range(0..=bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0));
            match dice.range(0..4) {
                0 => disk.remove(&path),
                // Rot in a segment may go unnoticed for long, and is a fault of its own.
                harm if harm == 1 || kind == ".log" => disk.shorten(&path, position),
                _ => disk.flip_bit(&path, position),
            }
        }
        self.revive(node, dice).await;
    }

    /// The broker is given up, and yet returns, with its disks or with blank ones. Says whether
    /// the request is known to be over.
    pub(super) async fn unregister(&self, node: &Node, dice: &mut Dice) -> bool {
        dice.pick(&self.plan.endings).befall(node, dice).await;
        let patience = Duration::from_millis(self.plan.longest_outage_ms);
        let is_fenced = || !self.world.image().is_up(node.id());
        let mut is_over = true;
        if node.shape().is_broker() && timeout(patience, until(is_fenced)).await.is_ok() {
            info!(target: "fault", "broker {} is unregistered", node.id());
            self.world.witness().handle_harm(node.id());
            let request = UnregisterBrokerRequest::default().with_broker_id(node.id().0.into());
            let admin = self.world.client_with(ClientConfig::default()).await.admin();
            let reply = admin.send_raw(None, &request).await;
            is_over = reply.is_ok_and(|it| it.error_code != ErrorCode::RequestTimedOut.code());
        }
        if is_over && self.world.image().broker(node.id()).is_none() && dice.chance(0.5) {
            node.wipe();
        }
        self.start(node, dice).await;
        is_over
    }

    /// Starts the node until it serves, and does as it says each time that it refuses.
    async fn revive(&self, node: &Node, dice: &mut Dice) {
        demand("a damaged node to serve", async {
            while node.status() != Status::Serving {
                if let Status::Failed(why) = node.status() {
                    if why.contains("--accept-loss") {
                        node.accept_loss();
                    } else if why.contains("remove the directory `metadata`") {
                        node.remove_metadata();
                    } else {
                        panic!("node {} does not start, and offers no way out: {why}", node.id());
                    }
                }
                self.start(node, dice).await;
                until(|| !matches!(node.status(), Status::Starting | Status::Stopping)).await;
            }
        })
        .await;
    }
}
