//! Brokers coming, going and changing.

use ottla_machine::{Io, probe};
use ottla_wire::{ApiError, BrokerId, ErrorCode, RunId};
use serde::{Deserialize, Serialize};

use super::consequences::Edits;
use crate::{Broker, Decision, Doubt, Endpoint, Image, Operation, Partition, Record, Standing};

/// Submitted at every start, once the broker's logs are recovered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegisterBroker {
    pub broker: Broker,
    /// The run that the broker found registered. A request that is held up until after a later
    /// run's has the wrong one, and fails.
    pub replaces: Option<RunId>,
    /// Why its logs may not be as that run left them.
    pub doubt: Option<Doubt>,
}

/// Submitted when the listeners of a registered broker change while it runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplaceEndpoints {
    pub id: BrokerId,
    pub run: RunId,
    pub endpoints: Vec<Endpoint>,
}

/// What the controller makes of heartbeats.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeStandings(pub Vec<(BrokerId, RunId, Standing)>);

/// Says that a broker is gone for good. Its replicas stay assigned to it until they are moved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnregisterBroker(pub BrokerId);

impl Operation for RegisterBroker {
    type Reply = ();

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let RegisterBroker { broker, replaces, mut doubt } = self;
        let (id, registered) = (broker.id, image.broker(broker.id));
        match registered.map(|registered| registered.run) {
            Some(run) if run == broker.run => return Ok(Decision::new(Vec::new())),
            run if run == replaces => {}
            _ => {
                probe!("registration overtaken");
                return Err(ErrorCode::StaleBrokerEpoch.into());
            }
        }
        if registered.is_some_and(|registered| registered.disk != broker.disk) {
            doubt = Some(Doubt::Lost);
        }
        // With no other replica, only a lost disk calls for more than a new epoch.
        let is_lost = doubt == Some(Doubt::Lost);
        let is_meant =
            |it: &Partition| it.replicas.contains(&id) && (is_lost || !it.has_sole_leader(id));
        let mut records = edit_partitions(image, is_meant, |partition| {
            // A leader that restarts may have lost records that it had not synced. Under a new
            // epoch, what it writes at their offsets cannot be taken for them.
            if partition.leader == Some(id) {
                partition.raise_leader_epoch();
            }
            partition.leave_isr(|replica| replica == id);
            partition.reports.remove(&id);
            doubt.into_iter().for_each(|doubt| partition.doubt(id, doubt));
        });
        records.extend((!is_lost).then_some(Record::SoleLeaderEpochsRaised(id)));
        records.push(Record::BrokerChanged(broker));
        Ok(Decision::new(records))
    }
}

impl Operation for ReplaceEndpoints {
    type Reply = ();

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let ReplaceEndpoints { id, run, endpoints } = self;
        let broker = Broker { endpoints, ..registered(image, id, run)?.clone() };
        Ok(Decision::new(vec![Record::BrokerChanged(broker)]))
    }
}

impl Operation for ChangeStandings {
    type Reply = ();

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let change = |(id, run, standing)| {
            let broker = registered(image, id, run).ok()?;
            Some(Record::BrokerChanged(Broker { standing, ..broker.clone() }))
        };
        Ok(Decision::new(self.0.into_iter().filter_map(change).collect()))
    }
}

impl Operation for UnregisterBroker {
    type Reply = ();

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let UnregisterBroker(id) = self;
        if image.broker(id).is_none() {
            let message = format!("Broker {id} is not registered.");
            return Err(ApiError::new(ErrorCode::BrokerIdNotRegistered, message));
        }
        if image.is_up(id) {
            let message = format!("Broker {id} is running. Stop it first.");
            return Err(ApiError::new(ErrorCode::InvalidRequest, message));
        }
        let is_held = |partition: &Partition| partition.replicas.contains(&id);
        let mut records =
            edit_partitions(image, is_held, |partition| partition.doubt(id, Doubt::Lost));
        records.push(Record::BrokerUnregistered(id));
        Ok(Decision::new(records))
    }
}

/// The broker, if this is the run that is registered.
pub(super) fn registered(image: &Image, id: BrokerId, run: RunId) -> Result<&Broker, ErrorCode> {
    image.broker(id).filter(|broker| broker.run == run).ok_or(ErrorCode::StaleBrokerEpoch)
}

fn edit_partitions(
    image: &Image,
    is_meant: impl Fn(&Partition) -> bool,
    edit: impl Fn(&mut Partition),
) -> Vec<Record> {
    let mut edits = Edits::default();
    for (id, _) in image.partitions().filter(|(_, partition)| is_meant(partition)) {
        edits.of(image, id).into_iter().for_each(&edit);
    }
    edits.into_records()
}
