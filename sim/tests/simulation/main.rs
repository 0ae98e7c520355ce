//! Whole simulations: a slice of the seeds, named scenarios, and a search of recovery.

mod cluster;
mod compaction;
mod corruption;
mod crashes;
mod disk_faults;
mod divergence;
mod elections;
mod failover;
mod groups;
mod isr;
mod listeners;
mod log_dirs;
mod moves;
mod producers;
mod quorum;
mod races;
mod recovery;
mod repair;
mod seeds;
mod stage;
