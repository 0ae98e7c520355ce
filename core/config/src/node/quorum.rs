//! Who this node is, and whom its settings put in the metadata quorum.

use ottla_wire::BrokerId;

use super::given::Given;
use super::listeners::{Address, is_loopback};
use super::{ConfigError, Host};
use crate::value::Quoted;

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";
const ALONE: &str = "Ottla runs as one node so far";

pub(super) fn node_id(given: &Given) -> Result<BrokerId, ConfigError> {
    let id = BrokerId(given.layers().number("node.id"));
    match BrokerId::from_wire(given.layers().number("broker.id")) {
        Some(older) if !given.has("node.id") => Ok(older),
        Some(older) if older != id => {
            Err(given.error("broker.id", format!("is {older}, but node.id is {id}; remove one")))
        }
        _ => Ok(id),
    }
}

pub(super) fn check_roles(given: &Given) -> Result<(), ConfigError> {
    let roles = given.layers().list("process.roles");
    if ["broker", "controller"].iter().all(|needed| roles.iter().any(|role| role == needed)) {
        return Ok(());
    }
    Err(given.error("process.roles", format!("must be broker,controller, because {ALONE}")))
}

/// Whether the settings name a quorum, which can only be this node alone. To ignore the others
/// would make a cluster of each node that was meant to be one of several.
pub(super) fn names_itself(
    given: &Given,
    id: BrokerId,
    own: &[Address],
    machine: &Host,
) -> Result<bool, ConfigError> {
    let malformed = |key, item: &str, form| {
        given.error(key, format!("cannot have {}: each item is {form}", Quoted::new(item)))
    };
    let voters = given.layers().list(VOTERS);
    for item in &voters {
        let voter = parse_voter(item).ok_or_else(|| malformed(VOTERS, item, "id@host:port"))?;
        if voter != id {
            let what = format!("names node {voter}, and {ALONE}; name only this one, node {id}");
            return Err(given.error(VOTERS, what));
        }
    }
    let servers = given.layers().list(BOOTSTRAP_SERVERS);
    for item in &servers {
        let server =
            Address::parse(item).ok_or_else(|| malformed(BOOTSTRAP_SERVERS, item, "host:port"))?;
        if !is_own(&server, own, machine) {
            let item = Quoted::new(item);
            let what = format!(
                "names {item}, which is none of this node's listeners, and {ALONE}; \
                 name only this node's controller listener"
            );
            return Err(given.error(BOOTSTRAP_SERVERS, what));
        }
    }
    Ok(!voters.is_empty() || !servers.is_empty())
}

fn parse_voter(text: &str) -> Option<BrokerId> {
    let (id, address) = text.split_once('@')?;
    Address::parse(address).and(BrokerId::from_wire(id.parse().ok()?))
}

/// Judged by name, since the core looks nothing up.
fn is_own(server: &Address, own: &[Address], machine: &Host) -> bool {
    let mut names = own.iter().map(|address| &address.host).chain([&machine.name]);
    (is_loopback(&server.host) || names.any(|name| name.eq_ignore_ascii_case(&server.host)))
        && own.iter().any(|address| address.port == server.port)
}
