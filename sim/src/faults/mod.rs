//! The large faults: which of them a seed has, and how each is done.

mod ballast;
mod cluster;
mod cuts;
mod damage;
mod harms;
mod lone;
mod salvage;
mod siege;

pub(crate) use self::cluster::ClusterNemesis;
pub(crate) use self::lone::LoneNemesis;
