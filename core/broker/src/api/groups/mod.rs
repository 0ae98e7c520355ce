//! The APIs of consumer groups, and the way from a group's id to its coordinator.

pub(super) mod describe;
pub(super) mod find_coordinator;
pub(super) mod membership;
pub(super) mod offset_commit;
pub(super) mod offset_fetch;

use std::rc::Rc;

use ottla_cluster::Image;
use ottla_coordinator::groups::{Client, Groups, check_group_id};
use ottla_coordinator::{Coordinator, Machine, partition_of};
use ottla_wire::{ErrorCode, PartitionId};

use super::Call;
use crate::broker::Broker;

/// Without access control, all that can be done to a group, as a bit for each of Kafka's operation
/// codes: read, delete, describe, describe configs and alter configs.
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

/// The partition that holds a group, once their topic exists.
fn home_of(image: &Image, group: &str) -> Option<PartitionId> {
    let topic = image.topic(Groups::TOPIC)?;
    Some(PartitionId { topic: topic.id, index: partition_of(group, topic.partitions.len()) })
}

impl Call {
    /// Runs a job on the shard of the group's coordinator, if this broker is that.
    async fn ask_group<T, E>(
        &self,
        group: &str,
        job: impl AsyncFnOnce(Rc<Coordinator<Groups>>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<ErrorCode> + Send + 'static,
    {
        check_group_id(group)?;
        let image = self.broker.image();
        let home = home_of(&image, group).ok_or(ErrorCode::NotCoordinator)?;
        let route =
            self.broker.route(Ok(image.topic(Groups::TOPIC).expect("it is the home")), home.index);
        let shard = route.map_err(|_| ErrorCode::NotCoordinator)?.shard;
        self.broker
            .ask(shard, async move |owner: Rc<Broker>| job(owner.groups.get(home)?).await)
            .await
    }

    fn client(&self) -> Client {
        Client { id: (*self.client_id).into(), host: format!("/{}", self.peer.ip()).into() }
    }
}

/// Only offsets may be kept under an empty id.
fn check_named(group: &str) -> Result<(), ErrorCode> {
    (!group.is_empty()).then_some(()).ok_or(ErrorCode::InvalidGroupId)
}

fn code<T>(outcome: &Result<T, ErrorCode>) -> i16 {
    outcome.as_ref().err().map_or(0, |error| error.code())
}
