//! The large faults: which of them a seed has, and how each is done.

mod cluster;
mod cuts;
mod damage;
mod harms;
mod lone;

pub(crate) use self::cluster::ClusterNemesis;
pub(crate) use self::lone::LoneNemesis;
