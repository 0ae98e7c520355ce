//! Segments, indexes, the journal, recovery and retention.
//!
//! A record is *appended* when it is in its log's tail, in memory. From there it goes two ways:
//!
//! - The `commit` flow makes it *durable*. One write to the journal does that for all the logs of
//!   a directory; a log with much to commit syncs its own segment instead.
//! - `write_behind` has it *written* to its segment, later and in a large piece.
//!
//! Now and then a `checkpoint` syncs the segments and saves what is known of each log, which frees
//! the journal for reuse. After a crash, [`recover`] starts from the checkpoints, replays the
//! journals, and checks only what follows.
//!
//! A log's *watermark* follows what is committed, as far as its owner allows. What lies above it may
//! yet be given up by a [`Cut`]. A `relocation` moves a log to another directory while it serves.
//!
//! This crate knows nothing of leaders, replicas or requests.

#![forbid(unsafe_code)]

mod cache;
mod checkpoint;
mod clean_stop;
mod commit;
mod compaction;
mod contents;
mod cut;
mod directory;
mod epochs;
mod folder;
mod identity;
mod index;
mod journal;
mod layout;
mod limits;
mod log;
mod meta_properties;
mod muster;
mod read;
mod recovery;
mod relocation;
mod reserve;
mod scan;
mod scrub;
mod search;
mod segment;
mod store;
mod tail;
mod write_behind;

pub use clean_stop::note_clean_stop;
pub use contents::Ledger;
pub use cut::Cut;
pub use epochs::Epochs;
pub use folder::LogSpec;
pub use identity::Claim;
pub use log::{Log, LogError};
pub use meta_properties::write_meta_properties;
pub use read::{Read, ReadLimits, Records};
pub use recovery::{Catalog, Findings, Recovered, StartError, recover};
pub use search::Found;
pub use store::{DirectoryUsage, LogUsage, MoveError, Store};
