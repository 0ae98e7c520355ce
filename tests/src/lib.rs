//! What the black-box tests, the crash harness and the benchmark share: the real binary as a
//! process, and a small blocking connection that speaks Kafka's protocol to it.
//!
//! The connection retries nothing and hides nothing, unlike a real client, so that a test sees
//! exactly what the broker said. Where leaders may move, a [`Router`] does the retrying.

pub mod batch;
mod cluster;
mod connection;
pub mod crash;
mod files;
mod groups;
mod layout;
mod node;
mod port;
mod process;
mod requests;
mod router;
pub mod wait;

pub use cluster::Cluster;
pub use connection::{Connection, frame};
pub use files::{segments, wait_until_removed};
pub use groups::group_id;
pub use layout::{Placement, Quorum};
pub use node::{Launch, Node, binary, free_port};
pub use port::Port;
pub use process::Process;
pub use requests::{
    FETCH_VERSION, PRODUCE_VERSION, Resource, Settings, accepted, acknowledgements,
    produce_request, refusal,
};
pub use router::{Router, is_retriable};
