//! Leaders and followers: the ISR, the high watermark, leader epochs and producer state.
//!
//! A shard's [`Replicas`] take their roles from the metadata image. A follower asks once for each
//! leader epoch, and its request stands: the leader *feeds* it batches as they arrive, and it says
//! how far it has committed them. What the controller must hear comes out as reports, and takes
//! effect only when an image shows it.
//!
//! This crate knows nothing of clients' connections or of the layout of their requests.

#![forbid(unsafe_code)]

mod feed;
mod first_batches;
mod follower;
mod host;
mod isr;
mod leader;
mod link;
mod producers;
mod replica;
mod replicas;
mod throttle;
mod uplink;
mod view;

pub use host::owner;
pub use leader::{Acks, Appended, Leader, error_code};
pub use producers::{ActiveProducer, Producers};
pub use replica::Replica;
pub use replicas::Replicas;
pub use throttle::Rates;
pub use view::{Leadership, ReplicaView};

type Log = ottla_storage::Log<Producers>;
