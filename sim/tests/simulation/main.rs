//! Whole simulations: a slice of the seeds, named scenarios, and a search of recovery.

mod corruption;
mod crashes;
mod disk_faults;
mod listeners;
mod races;
mod recovery;
mod seeds;
mod stage;
