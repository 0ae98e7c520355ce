//! What may have left a log.

use ottla_wire::{Offset, Timestamp};

/// The most that any request so far has allowed. A request whose outcome is unknown counts, and
/// so does a setting that was changed back, since it may have had its effect meanwhile.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    trimmed_before: Offset,
    bytes: Option<u64>,
    ms: Option<i64>,
}

impl Allowance {
    pub(super) fn trim(&mut self, before: Offset) {
        self.trimmed_before = self.trimmed_before.max(before);
    }

    pub(super) fn retain(&mut self, bytes: Option<u64>, ms: Option<i64>) {
        self.bytes = self.bytes.into_iter().chain(bytes).min();
        self.ms = self.ms.into_iter().chain(ms).min();
    }

    /// Whether a record may be gone, given an upper bound on the bytes that follow it.
    pub(super) fn covers(
        &self,
        offset: Offset,
        timestamp: Option<Timestamp>,
        bytes_after: u64,
        clock: Timestamp,
    ) -> bool {
        offset < self.trimmed_before
            || self.bytes.is_some_and(|limit| bytes_after >= limit)
            || self.ms.is_some_and(|limit| timestamp.is_none_or(|time| clock.0 - time.0 >= limit))
    }
}
