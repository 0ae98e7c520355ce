//! Runs Ottla's real shards and its real client on a simulated clock, network and disk.
//!
//! A *story* is an `async fn` of a [`World`]. [`simulate`] runs one under a seed and then judges
//! the [`history`] of what its clients saw. [`swarm`] is the story that draws everything from its
//! seed, and a [`Campaign`] runs it over many. `docs/simulation.md` is the manual.

#![forbid(unsafe_code)]

#[cfg(not(madsim))]
compile_error!("the simulator needs RUSTFLAGS=\"--cfg madsim\", as .cargo/config.toml sets it");

mod campaign;
mod chronicle;
mod client_runtime;
mod dice;
mod disk;
mod faults;
pub mod history;
mod inspection;
mod invariants;
mod network;
mod node;
mod recorder;
mod shared;
mod simulation;
mod speed;
mod swarm;
mod theme;
mod time;
mod trace;
pub mod verify;
mod workload;
mod world;

pub use campaign::{Campaign, Summary};
pub use dice::Dice;
pub use disk::{Disk, Failure};
pub use network::{CLIENTS, Cuts, Stream};
pub use node::{GROUP_SESSION, Membership, Node, Origin, Shape, Status, Timing, Weather};
pub use simulation::{Report, simulate};
pub use speed::measure_speed;
pub use swarm::swarm;
pub use time::{demand, until};
pub use workload::{
    Operator, Outcome, Reader, Session, TABLE, TableWriter, Writer, audit_table, stored_rows,
};
pub use world::World;
