//! What became of a record.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::Shared;
use ottla_wire::{Offset, Timestamp};
use tokio::sync::oneshot;

use crate::Error;

/// The future outcome of one record. Dropping it does not stop the record from being sent.
#[must_use = "a record can still fail after it is buffered; await this to find out"]
#[derive(Debug)]
pub struct Delivery {
    pub(super) batch: BatchOutcome,
    pub(super) partition: i32,
    pub(super) index_in_batch: i32,
    pub(super) timestamp: Timestamp,
}

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub partition: i32,
    /// `None` if the broker did not say, as with [`Acks::None`](crate::Acks::None).
    pub offset: Option<Offset>,
    /// The broker's time if the topic keeps that, and otherwise the record's own.
    pub timestamp: Timestamp,
}

/// Why a record was not acknowledged, and whether it may have been stored all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{fate}: {cause}")]
pub struct DeliveryError {
    pub fate: Fate,
    pub cause: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The record is not in the log and never will be, so sending it again is safe.
    NotStored,
    /// The record may be in the log, now or later, so sending it again may store it twice.
    Unknown,
}

/// What a broker said of a batch that it stored.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stored {
    pub(super) base_offset: Option<Offset>,
    pub(super) append_time: Option<Timestamp>,
}

/// One channel serves all the records of a batch.
pub(super) type BatchOutcome = Shared<oneshot::Receiver<Result<Stored, DeliveryError>>>;

impl DeliveryError {
    pub(super) fn not_stored(cause: Error) -> Self {
        Self { fate: Fate::NotStored, cause }
    }
}

impl std::fmt::Display for Fate {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::NotStored => "the record was not stored",
            Self::Unknown => "the record may or may not have been stored",
        })
    }
}

impl Future for Delivery {
    type Output = Result<Receipt, DeliveryError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let stopped = DeliveryError { fate: Fate::Unknown, cause: Error::Stopped };
        let outcome = ready!(self.batch.poll_unpin(context)).unwrap_or(Err(stopped));
        Poll::Ready(outcome.map(|stored| Receipt {
            partition: self.partition,
            offset: stored.base_offset.map(|base| base + i64::from(self.index_in_batch)),
            timestamp: stored.append_time.unwrap_or(self.timestamp),
        }))
    }
}
