//! What a topic may be called.

use std::sync::Arc;

use ottla_wire::{ApiError, ErrorCode};

/// Leaves room for a dash and a five-digit partition index in a file name of 255 bytes.
const MAX_LEN: usize = 249;

/// What Kafka calls its metadata log. No topic may have this name.
pub const METADATA_LOG: &str = "__cluster_metadata";

/// Accepts the names that Kafka accepts, none of which can reach outside a directory.
pub fn check(name: &str) -> Result<(), ApiError> {
    let is_legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let problem = if name.is_empty() {
        "A topic's name cannot be empty.".to_owned()
    } else if name == "." || name == ".." {
        format!("A topic cannot be named {name:?}.")
    } else if let Some(letter) = name.chars().find(|&letter| !is_legal(letter)) {
        format!(
            "A topic's name cannot hold {letter:?}; use ASCII letters, digits, '.', '_' and '-'."
        )
    } else if name.len() > MAX_LEN {
        format!("A topic's name has at most {MAX_LEN} characters, and this has {}.", name.len())
    } else {
        return Ok(());
    };
    Err(ApiError::new(ErrorCode::InvalidTopicException, problem))
}

/// Whether this is one of the topics that the coordinators keep their state in.
pub fn is_internal(name: &str) -> bool {
    matches!(name, "__consumer_offsets" | "__transaction_state" | "__share_group_state")
}

/// Kafka's metrics spell `.` as `_`, so it allows no two topics that differ only in those.
pub(crate) fn in_metrics(name: &str) -> Arc<str> {
    name.replace('.', "_").into()
}
