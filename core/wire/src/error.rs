//! The error that a reply carries.

use std::fmt;

pub use kafka_protocol::ResponseError as ErrorCode;

/// One of Kafka's error codes, with the explanation that newer versions of a reply can carry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: Option<String>,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: Some(message.into()) }
    }
}

impl From<ErrorCode> for ApiError {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => write!(formatter, "{message} ({})", self.code),
            None => self.code.fmt(formatter),
        }
    }
}

impl std::error::Error for ApiError {}
