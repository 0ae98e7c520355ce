//! The controller, driven through its public interface on a disk in memory.

mod disk;
mod full_disk;
mod node;
mod operations;
mod recovery;
mod settings;
