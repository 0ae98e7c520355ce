//! Segments, indexes, the journal, recovery and retention.

#![forbid(unsafe_code)]
