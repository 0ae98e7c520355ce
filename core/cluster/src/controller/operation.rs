//! The shape of every request to the controller.

use ottla_machine::Io;
use ottla_wire::ApiError;

use crate::{Image, Record};

/// A wish to change the cluster's metadata.
pub trait Operation: Send + 'static {
    type Reply: Send + 'static;

    /// Checks the wish against the image, and says which records would fulfil it.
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
