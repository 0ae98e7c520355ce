//! Everything that can go wrong.

use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use ottla_wire::{ApiError, BatchError, ErrorCode, Offset};

use crate::TopicPartition;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No connection could be made, so nothing was sent.
    #[error("cannot reach a broker at {address}: {cause}; check the address and that it runs")]
    Unreachable { address: String, cause: String },
    /// A request may or may not have been carried out.
    #[error("lost the connection to {address}: {cause}")]
    Disconnected { address: String, cause: String },
    /// The broker's reply makes no sense, or the broker is too old.
    #[error("cannot talk to {address}: {cause}")]
    Protocol { address: String, cause: String },
    /// The broker answered with an error.
    #[error("{subject}: {}", explain(.error))]
    Broker { subject: String, error: ApiError },
    #[error("gave up after {after:?}{}", after_colon(.last.as_deref()))]
    TimedOut { after: Duration, last: Option<Box<Error>> },
    #[error(
        "{partition} has no offset {offset}: it has been deleted, or not yet written; \
         seek to the earliest or latest offset"
    )]
    OffsetOutOfRange { partition: TopicPartition, offset: Offset },
    /// A new leader lacks records that this consumer has read. The two logs agree below
    /// `diverges_at`, if the leader could tell.
    #[error("{partition} has lost records that were read below offset {offset}; seek to go on")]
    Truncated { partition: TopicPartition, offset: Offset, diverges_at: Option<Offset> },
    #[error("the topic of {partition} was deleted and created again; seek to read the new one")]
    Recreated { partition: TopicPartition },
    #[error("{partition} cannot be read at offset {offset}: {cause}; seek past it to go on")]
    Corrupt { partition: TopicPartition, offset: Offset, cause: BatchError },
    #[error("the group has no offset for {partition}; commit one, or choose where to begin")]
    NoOffset { partition: TopicPartition },
    #[error("the record needs {len} bytes, and the producer's settings allow {limit}")]
    RecordTooLarge { len: usize, limit: usize },
    #[error("the producer's buffer stayed full for {after:?}; brokers are too slow or are down")]
    BufferFull { after: Duration },
    /// The call itself is wrong.
    #[error("{0}")]
    Invalid(String),
    #[error("the runtime has stopped the client's background task")]
    Stopped,
}

impl Error {
    /// The broker's error code, if one is behind this error.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Broker { error, .. } => Some(error.code),
            Self::TimedOut { last, .. } => last.as_ref()?.code(),
            Self::OffsetOutOfRange { .. } => Some(ErrorCode::OffsetOutOfRange),
            _ => None,
        }
    }

    /// Whether the same call may succeed later.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Unreachable { .. }
            | Self::Disconnected { .. }
            | Self::TimedOut { .. }
            | Self::BufferFull { .. } => true,
            Self::Broker { error, .. } => error.code.is_retriable(),
            _ => false,
        }
    }

    pub(crate) fn broker(subject: impl Display, error: impl Into<ApiError>) -> Self {
        Self::Broker { subject: subject.to_string(), error: error.into() }
    }

    pub(crate) fn timed_out(after: Duration, last: Option<Error>) -> Self {
        Self::TimedOut { after, last: last.map(Box::new) }
    }

    /// For a reply that lacks an entry for something that its request named.
    pub(crate) fn unanswered(subject: impl Display) -> Self {
        let error = ApiError::new(ErrorCode::UnknownServerError, "the reply leaves it out");
        Self::broker(subject, error)
    }
}

/// Turns a reply's error fields into a result.
pub(crate) fn check(
    subject: impl Display,
    code: i16,
    message: Option<&StrBytes>,
) -> Result<(), Error> {
    let Some(code) = ErrorCode::try_from_code(code) else { return Ok(()) };
    let message = message.filter(|message| !message.is_empty()).map(StrBytes::to_string);
    Err(Error::broker(subject, ApiError { code, message }))
}

fn after_colon(error: Option<&Error>) -> String {
    error.map_or(String::new(), |error| format!(": {error}"))
}

/// Many replies have no room for a message, so the codes that people meet most get one here.
fn explain(error: &ApiError) -> String {
    let message = match (&error.message, error.code) {
        (None, ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopicId) => {
            "it does not exist"
        }
        (None, ErrorCode::InvalidTopicException) => {
            "a topic's name is 1 to 249 letters, digits, dots, dashes and underscores"
        }
        (None, ErrorCode::MessageTooLarge) => "the batch exceeds the topic's max.message.bytes",
        (None, ErrorCode::CorruptMessage) => "the batch is damaged",
        _ => return error.to_string(),
    };
    ApiError::new(error.code, message).to_string()
}
