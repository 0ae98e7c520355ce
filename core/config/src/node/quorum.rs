//! Who this node is, and whom its settings put in the metadata quorum.

use std::collections::BTreeMap;

use ottla_wire::BrokerId;

use super::given::Given;
use super::listeners::{Address, is_loopback, is_wildcard};
use super::{ConfigError, Host};
use crate::value::Quoted;

pub(super) const VOTERS: &str = "controller.quorum.voters";
pub(super) const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub(super) is_broker: bool,
    pub(super) is_controller: bool,
}

/// What the settings say of the quorum.
pub(super) enum Quorum {
    Unnamed,
    ThisNodeAlone,
    /// At least one is, or may be, another node.
    At(Vec<Address>),
}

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

impl Roles {
    pub(super) fn read(given: &Given) -> Result<Roles, ConfigError> {
        let roles = given.layers().list("process.roles");
        if roles.is_empty() {
            return Err(given.error("process.roles", "is empty; give broker, controller or both"));
        }
        let has = |wanted| roles.iter().any(|role| role == wanted);
        Ok(Roles { is_broker: has("broker"), is_controller: has("controller") })
    }
}

impl Quorum {
    /// `own` is every address that the settings give this node.
    pub(super) fn read(
        given: &Given,
        roles: Roles,
        own: &[Address],
        machine: &Host,
    ) -> Result<Quorum, ConfigError> {
        let id = node_id(given)?;
        let (voters, servers) = (voters(given)?, bootstrap_servers(given)?);
        let (key, is_alone, seeds) = if !voters.is_empty() {
            check_vote(given, id, roles, voters.contains_key(&id))?;
            (VOTERS, voters.keys().eq([&id]), voters.into_values().collect())
        } else if !servers.is_empty() {
            (BOOTSTRAP_SERVERS, servers.iter().all(|server| is_own(server, own, machine)), servers)
        } else {
            return Ok(Quorum::Unnamed);
        };
        if is_alone && !roles.is_controller {
            let what = "names only this node, which is no controller; name the controllers";
            return Err(given.error(key, what));
        }
        if is_alone {
            return Ok(Quorum::ThisNodeAlone);
        }
        match seeds.iter().find(|seed| !seed.is_connectable()) {
            Some(seed) => Err(given.error(
                key,
                format!("has {seed}, to which no node can connect; give its host and its port"),
            )),
            None => Ok(Quorum::At(seeds)),
        }
    }
}

pub(super) fn voters(given: &Given) -> Result<BTreeMap<BrokerId, Address>, ConfigError> {
    let mut voters = BTreeMap::new();
    for item in given.layers().list(VOTERS) {
        let (id, address) =
            parse_voter(&item).ok_or_else(|| malformed(given, VOTERS, &item, "id@host:port"))?;
        if voters.values().any(|taken| *taken == address) {
            return Err(given.error(VOTERS, format!("has two nodes at {address}; move one")));
        }
        if voters.insert(id, address).is_some() {
            return Err(given.error(VOTERS, format!("has node {id} twice; give each its own id")));
        }
    }
    Ok(voters)
}

fn parse_voter(text: &str) -> Option<(BrokerId, Address)> {
    let (id, address) = text.split_once('@')?;
    Some((BrokerId::from_wire(id.parse().ok()?)?, Address::parse(address)?))
}

fn bootstrap_servers(given: &Given) -> Result<Vec<Address>, ConfigError> {
    let parse = |item: &String| {
        Address::parse(item).ok_or_else(|| malformed(given, BOOTSTRAP_SERVERS, item, "host:port"))
    };
    given.layers().list(BOOTSTRAP_SERVERS).iter().map(parse).collect()
}

fn malformed(given: &Given, key: &str, item: &str, form: &str) -> ConfigError {
    given.error(key, format!("cannot have {}: each item is {form}", Quoted::new(item)))
}

fn check_vote(given: &Given, id: BrokerId, roles: Roles, votes: bool) -> Result<(), ConfigError> {
    let what = match (roles.is_controller, votes) {
        (true, false) => format!(
            "lacks this node, {id}, which is a controller; add it, or set process.roles=broker"
        ),
        (false, true) => format!(
            "has this node, {id}, which is no controller; give it another node.id, or add \
             controller to process.roles"
        ),
        _ => return Ok(()),
    };
    Err(given.error(VOTERS, what))
}

/// Judged by name, since the core looks nothing up. A wrong yes would found a second cluster, so
/// 127.0.0.2 is not taken for 127.0.0.1.
fn is_own(server: &Address, own: &[Address], machine: &Host) -> bool {
    let is_localhost = |host: &str| {
        ["localhost", "127.0.0.1", "::1"].iter().any(|name| name.eq_ignore_ascii_case(host))
    };
    let names = |host: &str| {
        host.eq_ignore_ascii_case(&server.host) || is_localhost(host) && is_localhost(&server.host)
    };
    let is_this_machine = is_loopback(&server.host)
        || names(&machine.name)
        || own.iter().any(|address| names(&address.host));
    own.iter().any(|Address { host, port }| {
        *port == server.port && (names(host) || is_wildcard(host) && is_this_machine)
    })
}
