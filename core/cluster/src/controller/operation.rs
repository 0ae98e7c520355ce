//! The shape of every request to the controller, and the list of them.

use std::sync::Arc;

use ottla_machine::Io;
use ottla_wire::ApiError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;
use crate::{Image, Record};

/// A wish to change the cluster's metadata.
pub trait Operation: Into<AnyOperation> + Send + 'static {
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// Checks the wish against the image, and says which records would fulfil it. The elections that
    /// follow from them are added afterwards.
    ///
    /// The image holds the records of every earlier operation, committed or not. So the reply, even
    /// an error, is held back until those commit too. `io` is for drawing ids.
    fn decide(self, image: &Image, io: &Io) -> Result<Decision<Self::Reply>, ApiError>;
}

/// Records that commit together or not at all, and what to reply once they have.
#[derive(Debug)]
pub struct Decision<Reply> {
    pub records: Vec<Record>,
    pub reply: Reply,
}

impl Decision<()> {
    pub(super) fn new(records: Vec<Record>) -> Decision<()> {
        Decision { records, reply: () }
    }
}

/// Changes nothing. When it is answered, the node's image has all that was committed before it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CatchUp;

impl Operation for CatchUp {
    type Reply = ();

    fn decide(self, _: &Image, _: &Io) -> Result<Decision<()>, ApiError> {
        Ok(Decision::new(Vec::new()))
    }
}

macro_rules! operations {
    ($($name:ident $(: $admin:ident)?,)*) => {
        /// An operation on its way to the controller. Nodes know a variant by its position.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum AnyOperation {
            $($name($name),)*
        }

        $(impl From<$name> for AnyOperation {
            fn from(operation: $name) -> AnyOperation {
                AnyOperation::$name(operation)
            }
        })*

        impl AnyOperation {
            /// The reply is a `Result` in postcard.
            pub(super) fn decide(self, image: &Image, io: &Io) -> Decision<Arc<[u8]>> {
                match self {
                    $(AnyOperation::$name(operation) => flatten(operation.decide(image, io)),)*
                }
            }

            /// Whether a client may be waiting for it. It then takes effect once however often it
            /// is sent, and the reply waits until every active broker has acted on it, so that the
            /// client finds the change wherever it asks next. The others are safe to repeat.
            pub(crate) fn is_admin(&self) -> bool {
                match self {
                    $(AnyOperation::$name(_) => !stringify!($($admin)?).is_empty(),)*
                }
            }
        }
    };
}

operations! {
    CatchUp,
    RegisterBroker,
    ReplaceEndpoints,
    ChangeStandings,
    ReportReplicas,
    AllocateProducerIds,
    AdvanceLogStart: admin,
    CreateTopics: admin,
    CreatePartitions: admin,
    DeleteTopics: admin,
    AlterSettings: admin,
    ElectLeaders: admin,
    ReassignPartitions: admin,
    UnregisterBroker: admin,
}

fn flatten(outcome: Result<Decision<impl Serialize>, ApiError>) -> Decision<Arc<[u8]>> {
    let (records, reply) = match outcome {
        Ok(Decision { records, reply }) => (records, Ok(reply)),
        Err(error) => (Vec::new(), Err(error)),
    };
    Decision { records, reply: encode(&reply) }
}

pub(super) fn encode(reply: &Result<impl Serialize, ApiError>) -> Arc<[u8]> {
    postcard::to_vec(reply).expect("a reply has known lengths").into()
}
