//! The metadata quorum, the controller and the metadata image.
//!
//! An [`Operation`] looks at the [`Image`] and yields [`Record`]s and a reply. The [`Controller`]
//! commits the records through Raft, and replaying them is the only thing that makes a new image.

#![forbid(unsafe_code)]

mod controller;
mod image;
mod open;
mod quorum;
mod record;
mod store;
pub mod topic_name;

pub use controller::*;
pub use image::{Broker, Endpoint, Image, Partition, Topic};
pub use open::{OpenError, OpenOptions};
pub use record::{Assignment, Record, SettingsOwner};
