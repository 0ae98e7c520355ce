//! Where the node listens, and where it says that it does.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use super::given::Given;
use super::quorum::{self, Roles};
use super::{ConfigError, Host};
use crate::value::{Quoted, distinct, items};

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
pub(super) const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const CONTROLLER_NAMES: &str = "controller.listener.names";
const INTER_BROKER_NAME: &str = "inter.broker.listener.name";
const INTER_BROKER_PROTOCOL: &str = "security.inter.broker.protocol";

/// A socket on which clients or other nodes connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// Empty for every interface. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    pub advertised_host: String,
    pub advertised_port: u16,
    /// Whether it is among `controller.listener.names`, and so is never given to clients.
    pub is_controller: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) host: String,
    pub(super) port: u16,
}

/// The node's listeners, once the settings that bear on them are found to agree.
pub(super) struct Listeners {
    pub(super) for_clients: Vec<Listener>,
    /// In the order of `controller.listener.names`.
    pub(super) for_controllers: Vec<Listener>,
    /// Every address that the settings give this node, bound or advertised.
    pub(super) addresses: Vec<Address>,
}

impl Listener {
    fn new(name: &str, own: &Address, told: Address, machine: &Host) -> Listener {
        Listener {
            name: name.to_owned(),
            host: own.host.clone(),
            port: own.port,
            advertised_host: if is_wildcard(&told.host) { machine.name.clone() } else { told.host },
            advertised_port: if told.port == 0 { own.port } else { told.port },
            is_controller: false,
        }
    }

    /// As `host:port`.
    pub fn advertised(&self) -> String {
        Address { host: self.advertised_host.clone(), port: self.advertised_port }.to_string()
    }

    /// Records the port that it got. If it was to advertise port 0, it advertises this.
    pub fn bound(&mut self, port: u16) {
        self.port = port;
        if self.advertised_port == 0 {
            self.advertised_port = port;
        }
    }
}

impl Listeners {
    pub(super) fn read(given: &Given, machine: &Host) -> Result<Listeners, ConfigError> {
        let bound = if given.has("listeners") {
            read_endpoints(given, "listeners")?
        } else {
            let host = older_host(given, "host.name")?.unwrap_or_default();
            vec![(PLAINTEXT.to_owned(), Address { host, port: given.layers().number("port") })]
        };
        let advertised = read_endpoints(given, "advertised.listeners")?;
        let controllers = controller_names(given);
        check_protocols(given, &bound, &controllers)?;
        check_advertised(given, &advertised, &bound, &controllers)?;

        let mut for_clients = Vec::new();
        for (name, own) in bound.iter().filter(|(name, _)| !controllers.contains(name)) {
            let mut told = address_of(&advertised, name).unwrap_or(own).clone();
            if advertised.is_empty() && for_clients.is_empty() {
                told.host = older_host(given, "advertised.host.name")?.unwrap_or(told.host);
                told.port = given.layers().optional_number("advertised.port").unwrap_or(told.port);
            }
            for_clients.push(Listener::new(name, own, told, machine));
        }

        let as_voter = quorum::voters(given)?.remove(&quorum::node_id(given)?);
        let mut for_controllers = Vec::new();
        for name in &controllers {
            let Some(own) = address_of(&bound, name) else { continue };
            let as_voter = as_voter.as_ref().filter(|_| *name == controllers[0]);
            let told = address_of(&advertised, name).or(as_voter).unwrap_or(own).clone();
            let listener = Listener::new(name, own, told, machine);
            for_controllers.push(Listener { is_controller: true, ..listener });
        }
        let addresses = bound.into_iter().chain(advertised).map(|(_, address)| address).collect();
        Ok(Listeners { for_clients, for_controllers, addresses })
    }

    /// Those for clients come first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Listener> {
        self.for_clients.iter().chain(&self.for_controllers)
    }

    /// Kafka's rules, except that a broker needs no controller listener, whether it votes or not.
    pub(super) fn check_roles(&self, given: &Given, roles: Roles) -> Result<(), ConfigError> {
        let is_missing = |name: &String| self.iter().all(|listener| listener.name != *name);
        let missing = controller_names(given).into_iter().find(is_missing);
        let what = match (self.for_clients.first(), self.for_controllers.first(), missing) {
            (None, ..) if roles.is_broker => {
                "has only controller listeners; add one for clients, such as PLAINTEXT://:9092"
                    .to_owned()
            }
            (Some(Listener { name, .. }), ..) if !roles.is_broker => format!(
                "has {name}, which is not in {CONTROLLER_NAMES}, on a node that is no broker; \
                 remove it, or name it there"
            ),
            (_, Some(Listener { name, .. }), _) if !roles.is_controller => format!(
                "has {name}, which is in {CONTROLLER_NAMES}, on a node that is no controller; \
                 remove it, or add controller to process.roles"
            ),
            (.., Some(name)) if roles.is_controller => format!(
                "lacks {name}, which is in {CONTROLLER_NAMES}; add it, such as {name}://:9093"
            ),
            _ => return Ok(()),
        };
        Err(given.error("listeners", what))
    }

    /// The name of the listener at which followers reach this node.
    pub(super) fn inter_broker(&self, given: &Given) -> Result<String, ConfigError> {
        let protocol = given.layers().text(INTER_BROKER_PROTOCOL).unwrap_or_default();
        if protocol != PLAINTEXT {
            let what = format!("cannot be {protocol}, because Ottla has no TLS or SASL yet");
            return Err(given.error(INTER_BROKER_PROTOCOL, what));
        }
        let (key, name) = match given.layers().text(INTER_BROKER_NAME) {
            Some(_) if given.has(INTER_BROKER_PROTOCOL) => {
                let what = format!("cannot be set with {INTER_BROKER_PROTOCOL}; remove one");
                return Err(given.error(INTER_BROKER_NAME, what));
            }
            Some(name) => (INTER_BROKER_NAME, name.to_uppercase()),
            None => (INTER_BROKER_PROTOCOL, protocol),
        };
        if self.for_clients.iter().any(|listener| listener.name == name) {
            return Ok(name);
        }
        if given.has(key) && !self.for_clients.is_empty() {
            let names: Vec<_> = self.for_clients.iter().map(|listener| &*listener.name).collect();
            let (name, names) = (Quoted::new(&name), names.join(", "));
            let what = format!(
                "is {name}, which is no listener for clients; {INTER_BROKER_NAME} may be one of {names}"
            );
            return Err(given.error(key, what));
        }
        Ok(self.iter().next().expect("a node has a listener").name.clone())
    }
}

impl Address {
    /// Reads `host:port` or `[v6]:port`. The host may be empty.
    pub(super) fn parse(text: &str) -> Option<Address> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Address { host: parse_host(host)?, port: port.parse().ok()? })
    }

    pub(super) fn is_connectable(&self) -> bool {
        !is_wildcard(&self.host) && self.port != 0
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Address { host, port } => write!(formatter, "{host}:{port}"),
        }
    }
}

fn address_of<'a>(endpoints: &'a [(String, Address)], name: &str) -> Option<&'a Address> {
    endpoints.iter().find(|(other, _)| other == name).map(|(_, address)| address)
}

/// In upper case, and escaped for messages, which changes no name that a listener can have.
fn controller_names(given: &Given) -> Vec<String> {
    let names = given.layers().text(CONTROLLER_NAMES).unwrap_or_default().to_uppercase();
    distinct(items(&names)).map(|name| name.escape_debug().to_string()).collect()
}

fn parse_host(text: &str) -> Option<String> {
    let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (is_name && host.len() <= 253 || host.parse::<IpAddr>().is_ok()).then(|| host.to_owned())
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub(super) fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

fn older_host(given: &Given, key: &str) -> Result<Option<String>, ConfigError> {
    let Some(text) = given.layers().text(key) else { return Ok(None) };
    parse_host(&text).map(Some).ok_or_else(|| {
        let text = Quoted::new(&text);
        given.error(key, format!("cannot be {text}: it takes a host name or an IP address"))
    })
}

fn read_endpoints(given: &Given, key: &str) -> Result<Vec<(String, Address)>, ConfigError> {
    let mut endpoints = Vec::<(String, Address)>::new();
    for item in given.layers().list(key) {
        let (name, address) = parse_endpoint(&item).ok_or_else(|| {
            let item = Quoted::new(&item);
            let form =
                "NAME://host:port with a port up to 65535, such as PLAINTEXT://localhost:9092";
            given.error(key, format!("cannot have {item}: each item is {form}"))
        })?;
        for (other, taken) in &endpoints {
            if *other == name {
                return Err(given.error(key, format!("has {name} twice; give each its own name")));
            }
            // Two listeners may be advertised at one address, behind a proxy.
            if key == "listeners" && *taken == address && address.port != 0 {
                let what = format!("puts {other} and {name} on port {}; move one", address.port);
                return Err(given.error(key, what));
            }
        }
        endpoints.push((name, address));
    }
    Ok(endpoints)
}

fn parse_endpoint(text: &str) -> Option<(String, Address)> {
    let (name, address) = text.split_once("://")?;
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    (is_name && !name.is_empty()).then_some((name.to_uppercase(), Address::parse(address)?))
}

/// The map may list any protocol, as Kafka's sample file does. Only a listener's use of one counts.
fn check_protocols(
    given: &Given,
    bound: &[(String, Address)],
    controllers: &[String],
) -> Result<(), ConfigError> {
    let mut protocols = BTreeMap::new();
    for item in items(&given.layers().text(PROTOCOL_MAP).unwrap_or_default()) {
        let upper = item.to_uppercase();
        let pair = upper.split_once(':').and_then(|(name, protocol)| {
            Some((name.trim().to_owned(), PROTOCOLS.into_iter().find(|&p| p == protocol.trim())?))
        });
        let (name, protocol) = pair.ok_or_else(|| {
            let (item, protocols) = (Quoted::new(item), PROTOCOLS.join(", "));
            let what =
                format!("cannot have {item}: each item is NAME:PROTOCOL, with one of {protocols}");
            given.error(PROTOCOL_MAP, what)
        })?;
        if protocols.insert(name, protocol).is_some_and(|earlier| earlier != protocol) {
            let what =
                format!("cannot have {}: that listener has a protocol already", Quoted::new(item));
            return Err(given.error(PROTOCOL_MAP, what));
        }
    }
    // A broker that is no controller still connects to the controllers' listener.
    let names = bound.iter().map(|(name, _)| ("listeners", name));
    for (key, name) in names.chain(controllers.iter().map(|name| (CONTROLLER_NAMES, name))) {
        let what = match protocols.get(name) {
            Some(&PLAINTEXT) => continue,
            None if controllers.contains(name) && !given.has(PROTOCOL_MAP) => continue,
            None => format!(
                "has {name}, whose protocol is unknown; add {name}:PLAINTEXT to {PROTOCOL_MAP}"
            ),
            Some(protocol) => format!(
                "has {name}, which uses {protocol}, and Ottla has no TLS or SASL yet; \
                 only PLAINTEXT listeners are allowed"
            ),
        };
        return Err(given.error(key, what));
    }
    Ok(())
}

fn check_advertised(
    given: &Given,
    advertised: &[(String, Address)],
    bound: &[(String, Address)],
    controllers: &[String],
) -> Result<(), ConfigError> {
    for (name, Address { host, .. }) in advertised {
        let what = if !controllers.contains(name) && address_of(bound, name).is_none() {
            format!(
                "has {name}, which is not among the listeners; remove it, or add it to listeners"
            )
        } else if !host.is_empty() && is_wildcard(host) {
            format!(
                "has {host}, to which no client can connect; give this machine's name or address"
            )
        } else {
            continue;
        };
        return Err(given.error("advertised.listeners", what));
    }
    Ok(())
}
