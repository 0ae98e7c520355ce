//! The controller, driven through its public interface on a disk in memory.

mod disk;
mod elections;
mod full_disk;
mod node;
mod operations;
mod placement;
mod recovery;
mod settings;
