//! The shape of every request to the controller, and the list of them.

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
    ($($name:ident $(: $spreads:ident)?,)*) => {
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
            /// The reply is in postcard.
            pub(super) fn decide(self, image: &Image, io: &Io) -> Result<Decision<Vec<u8>>, ApiError> {
                match self {
                    $(AnyOperation::$name(operation) => operation.decide(image, io).map(encode),)*
                }
            }

            /// Whether the reply waits until every active broker has acted on it, so that its
            /// client finds the change wherever it asks next.
            pub(super) fn spreads(&self) -> bool {
                match self {
                    $(AnyOperation::$name(_) => !stringify!($($spreads)?).is_empty(),)*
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
    AdvanceLogStart: spreads,
    CreateTopics: spreads,
    CreatePartitions: spreads,
    DeleteTopics: spreads,
    AlterSettings: spreads,
    ElectLeaders: spreads,
    ReassignPartitions: spreads,
    UnregisterBroker: spreads,
}

fn encode(Decision { records, reply }: Decision<impl Serialize>) -> Decision<Vec<u8>> {
    Decision { records, reply: postcard::to_stdvec(&reply).expect("a reply has known lengths") }
}
