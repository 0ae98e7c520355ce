//! The error that a reply carries.

use std::fmt;

pub use kafka_protocol::ResponseError as ErrorCode;
use serde::{Deserialize, Serialize};

/// One of Kafka's error codes, with the explanation that newer versions of a reply can carry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Numbered", from = "Numbered")]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: Option<String>,
}

/// How an error travels from one node to another.
#[derive(Serialize, Deserialize)]
struct Numbered(i16, Option<String>);

impl From<ApiError> for Numbered {
    fn from(error: ApiError) -> Numbered {
        Numbered(error.code.code(), error.message)
    }
}

impl From<Numbered> for ApiError {
    fn from(Numbered(code, message): Numbered) -> ApiError {
        let code = ErrorCode::try_from_code(code).unwrap_or(ErrorCode::UnknownServerError);
        ApiError { code, message }
    }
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
