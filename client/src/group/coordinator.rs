//! The way to a group's coordinator.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kafka_protocol::messages::{FindCoordinatorRequest, GroupId};
use kafka_protocol::protocol::{Request, StrBytes};
use ottla_wire::{BrokerId, ErrorCode};

use crate::Error;
use crate::cluster::{Cluster, Pool};
use crate::error::check;

/// It has a connection of its own, since a join holds up the requests behind it.
pub(super) struct Coordinator {
    pub(super) cluster: Arc<Cluster>,
    pub(super) group: GroupId,
    pool: Arc<Pool>,
    broker: Mutex<Option<BrokerId>>,
}

impl Coordinator {
    pub(super) fn new(cluster: &Arc<Cluster>, group: &str) -> Self {
        let (pool, group) = (Pool::new(cluster.clone()), GroupId(group.to_owned().into()));
        Self { cluster: cluster.clone(), group, pool, broker: Mutex::default() }
    }

    /// One try. After a failure that may pass, the coordinator is looked for again.
    pub(super) async fn call<R: Request>(
        &self,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response, Error> {
        let known = self.broker.lock().unwrap().take();
        let broker = match known {
            Some(broker) => broker,
            None => self.find().await?,
        };
        let response = self.pool.get_or_open(broker).await?.call_waiting(request, wait).await?;
        *self.broker.lock().unwrap() = Some(broker);
        Ok(response)
    }

    pub(super) fn check(&self, code: i16, message: Option<&StrBytes>) -> Result<(), Error> {
        check(format_args!("group {:?}", self.group.as_str()), code, message).inspect_err(|error| {
            if matches!(
                error.code(),
                Some(ErrorCode::NotCoordinator | ErrorCode::CoordinatorNotAvailable)
            ) {
                self.broker.lock().unwrap().take();
            }
        })
    }

    async fn find(&self) -> Result<BrokerId, Error> {
        let request =
            FindCoordinatorRequest::default().with_coordinator_keys(vec![self.group.0.clone()]);
        let response = self.cluster.any_broker().await?.call(&request).await?;
        let found =
            response.coordinators.first().ok_or_else(|| Error::unanswered("the coordinator"))?;
        self.check(found.error_code, found.error_message.as_ref())?;
        Ok(BrokerId(found.node_id.0))
    }
}
