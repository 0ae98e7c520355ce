//! The metadata quorum, the controller and the metadata image.
//!
//! Every node is a [`Member`] of the quorum, as a voter or a learner. It submits an [`Operation`] to
//! the controller, which is on the node that leads. The operation looks at the [`Image`] and yields
//! [`Record`]s and a reply. The records are committed through Raft, and replaying them is the only
//! thing that makes a new image.

#![forbid(unsafe_code)]

mod controller;
mod image;
mod member;
mod open;
mod partition;
mod peers;
mod quorum;
mod receipts;
mod record;
mod sessions;
mod store;
pub mod topic_name;
mod view;

pub use controller::*;
pub use image::{Broker, Endpoint, Image, Standing, Topic};
pub use member::Member;
pub use open::{OpenError, OpenOptions};
pub use partition::{Doubt, LogReport, Partition, Reassignment};
pub use peers::{Hello, PeerError, dial};
pub use quorum::SeatChange;
pub use receipts::Receipt;
pub use record::{Assignment, Record, SettingsOwner};
pub use store::{Survivor, rebuild_quorum};
pub use view::{MemberView, QuorumView};
