//! Brokers making themselves known.

use ottla_machine::Io;
use ottla_wire::{ApiError, BrokerId, ErrorCode};

use crate::{Broker, Decision, Endpoint, Image, Operation, Record};

/// Submitted at every start. Each partition that the broker leads gets a new leader epoch.
#[derive(Clone, Debug)]
pub struct RegisterBroker {
    pub id: BrokerId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

impl Operation for RegisterBroker {
    type Reply = ();

    fn decide(self, _: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let RegisterBroker { id, rack, endpoints } = self;
        let records = vec![Record::BrokerRegistered(Broker { id, rack, endpoints })];
        Ok(Decision { records, reply: () })
    }
}

/// Submitted when the listeners of a registered broker change while it runs. It elects nobody.
#[derive(Clone, Debug)]
pub struct ReplaceEndpoints {
    pub id: BrokerId,
    pub endpoints: Vec<Endpoint>,
}

impl Operation for ReplaceEndpoints {
    type Reply = ();

    fn decide(self, image: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        let ReplaceEndpoints { id, endpoints } = self;
        let registered = image.broker(id).ok_or(ErrorCode::BrokerIdNotRegistered)?;
        let records = vec![Record::BrokerChanged(Broker { endpoints, ..registered.clone() })];
        Ok(Decision { records, reply: () })
    }
}
