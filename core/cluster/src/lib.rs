//! The metadata quorum, the controller and the metadata image.

#![forbid(unsafe_code)]

mod controller;
mod image;
mod record;
pub mod topic_name;

pub use controller::*;
pub use image::{Broker, Endpoint, Image, Partition, Topic};
pub use record::{Assignment, Record, SettingsOwner};
