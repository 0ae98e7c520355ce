//! Who gets the last of the metadata log's room, when the disk is full and it cannot be renewed.

use ottla_wire::{ApiError, ErrorCode};

use crate::Record;

pub(super) fn bytes_of(records: &[Record]) -> u64 {
    postcard::serialized_size(records).expect("a record has lengths that are known beforehand")
        as u64
}

/// Refuses records that would take room which is kept for more urgent ones.
pub(super) fn check(records: &[Record], room_after: Option<u64>) -> Result<(), ApiError> {
    if room_after >= records.iter().map(bytes_to_leave).max() {
        return Ok(());
    }
    let message = "The disk that holds the metadata log is full. Delete topics or records, or \
                   make room on it, and try again.";
    Err(ApiError::new(ErrorCode::KafkaStorageError, message))
}

fn bytes_to_leave(record: &Record) -> u64 {
    match record {
        Record::TopicCreated { .. }
        | Record::PartitionsAdded { .. }
        | Record::ProducerIdsAllocated { .. } => 256 << 10,
        // A shorter retention frees space too.
        Record::SettingsReplaced { .. } => 192 << 10,
        Record::TopicDeleted(_) | Record::LogStartsAdvanced { .. } | Record::RequestAnswered(_) => {
            16 << 10
        }
        // A node that cannot start cannot delete anything. What is left pays for the framing.
        Record::ClusterFounded(_)
        | Record::BrokerChanged(_)
        | Record::BrokerUnregistered(_)
        | Record::SoleLeaderEpochsRaised(_)
        | Record::PartitionsChanged { .. } => 1 << 10,
    }
}
