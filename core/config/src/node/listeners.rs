//! Where the node listens, and where it says that it does.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::given::Given;
use super::{ConfigError, Host};
use crate::value::{Quoted, items};

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
pub(super) const PROTOCOL_MAP: &str = "listener.security.protocol.map";

/// A socket on which clients connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// Empty for every interface. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    pub advertised_host: String,
    pub advertised_port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) host: String,
    pub(super) port: u16,
}

/// The node's listeners, once the settings that bear on them are found to agree.
pub(super) struct Listeners {
    pub(super) for_clients: Vec<Listener>,
    /// Every address that the settings give this node, its controller listeners' included.
    pub(super) addresses: Vec<Address>,
}

impl Listener {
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
        let controllers = given.layers().list("controller.listener.names");
        let controllers = controllers.iter().map(|name| name.to_uppercase()).collect();
        check_protocols(given, &bound, &controllers)?;
        check_advertised(given, &advertised, &bound, &controllers)?;

        let mut for_clients = Vec::new();
        for (name, own) in bound.iter().filter(|(name, _)| !controllers.contains(name)) {
            let mut told =
                advertised.iter().find(|(other, _)| other == name).map_or(own, |e| &e.1).clone();
            if advertised.is_empty() && for_clients.is_empty() {
                told.host = older_host(given, "advertised.host.name")?.unwrap_or(told.host);
                told.port = given.layers().optional_number("advertised.port").unwrap_or(told.port);
            }
            for_clients.push(Listener {
                name: name.clone(),
                host: own.host.clone(),
                port: own.port,
                advertised_host: if is_wildcard(&told.host) {
                    machine.name.clone()
                } else {
                    told.host
                },
                advertised_port: if told.port == 0 { own.port } else { told.port },
            });
        }
        if for_clients.is_empty() {
            let what =
                "has only controller listeners; add one for clients, such as PLAINTEXT://:9092";
            return Err(given.error("listeners", what));
        }
        let addresses = bound.into_iter().chain(advertised).map(|(_, address)| address).collect();
        Ok(Listeners { for_clients, addresses })
    }
}

impl Address {
    /// Reads `host:port` or `[v6]:port`. The host may be empty.
    pub(super) fn parse(text: &str) -> Option<Address> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Address { host: parse_host(host)?, port: port.parse().ok()? })
    }
}

fn parse_host(text: &str) -> Option<String> {
    let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (is_name && host.len() <= 253 || host.parse::<IpAddr>().is_ok()).then(|| host.to_owned())
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn is_wildcard(host: &str) -> bool {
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
    controllers: &BTreeSet<String>,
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
    for (name, _) in bound {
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
        return Err(given.error("listeners", what));
    }
    Ok(())
}

fn check_advertised(
    given: &Given,
    advertised: &[(String, Address)],
    bound: &[(String, Address)],
    controllers: &BTreeSet<String>,
) -> Result<(), ConfigError> {
    for (name, Address { host, .. }) in advertised {
        let what = if !controllers.contains(name) && !bound.iter().any(|(other, _)| other == name) {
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
