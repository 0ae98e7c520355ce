//! How a link between two nodes begins.

use std::time::Duration;

use ottla_machine::{ConnectError, Io, Link, LinkError};
use ottla_wire::{BrokerId, ClusterId, FrameReader, RunId};
use serde::{Deserialize, Serialize};

/// The first message on a link. The answer is a `Result<(), String>`, and nothing else is sent
/// before it, so that the connection can be passed to the shard that it is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// `None` from a blank node.
    pub cluster: Option<ClusterId>,
    /// Of the quorum. Only control shards give it, and only once they have joined.
    pub lineage: Option<u64>,
    pub node: BrokerId,
    pub run: RunId,
    pub shard: usize,
    /// The run that is meant, unless it is whichever has the address.
    pub to: Option<RunId>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeerError {
    #[error("nothing listens there")]
    Refused,
    #[error("{0}")]
    Unreachable(String),
    #[error("it does not answer")]
    TimedOut,
    /// The other node's reason.
    #[error("{0}")]
    Rejected(String),
    #[error(transparent)]
    Link(#[from] LinkError),
    /// Only with this one may the request have been carried out.
    #[error("the connection ended before the answer")]
    NoAnswer,
}

pub async fn dial(
    io: &Io,
    address: &str,
    hello: &Hello,
    timeout: Duration,
) -> Result<Link, PeerError> {
    let greet = async {
        let socket = io.connect(address, timeout).await.map_err(|error| match error {
            ConnectError::Refused => PeerError::Refused,
            ConnectError::Other(cause) => PeerError::Unreachable(cause),
        })?;
        let link = Link::new(socket, FrameReader::default());
        link.send(hello, Vec::new()).await?;
        let (answer, _) = link.receive::<Result<(), String>>().await?;
        answer.map(|()| link).map_err(PeerError::Rejected)
    };
    io.before(io.now() + timeout, greet).await.unwrap_or(Err(PeerError::TimedOut))
}
