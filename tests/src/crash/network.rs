//! Hosts of our own on one switch, whose cables can be pulled. Each is a network namespace.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::{self, Command};

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::tool;

/// The host that has the switch, and the clients.
const HUB: i32 = 100;

/// While it lasts, the thread that made it is on the hub, with the threads that it starts.
pub(super) struct Network {
    hosts: Vec<i32>,
    home: File,
}

impl Network {
    pub(super) fn new(hosts: &[i32]) -> Result<Self> {
        tool::require("making network namespaces", &[("ip", "iproute2")])?;
        let mut network = Self { hosts: Vec::new(), home: File::open("/proc/thread-self/ns/net")? };
        network.add_host(HUB, |_| ip(HUB, "link add eth type bridge"))?;
        for &host in hosts {
            network.add_host(host, |name| {
                ip(HUB, &format!("link add port{host} type veth peer name eth netns {name}"))?;
                ip(HUB, &format!("link set port{host} master eth up"))
            })?;
        }
        enter(&File::open(format!("/run/netns/{}", Self::name(HUB)))?)?;
        Ok(network)
    }

    /// Of the host's namespace.
    pub(super) fn name(host: i32) -> String {
        format!("ottla-{}-{host}", process::id())
    }

    pub(super) fn address(host: i32) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, host as u8)
    }

    /// Drops every packet to and from the host until `act` has ended. Neither side is told.
    pub(super) fn while_cut<T>(&self, host: i32, act: impl FnOnce() -> Result<T>) -> Result<T> {
        ip(HUB, &format!("link set port{host} nomaster"))?;
        let outcome = act();
        ip(HUB, &format!("link set port{host} master eth")).and(outcome)
    }

    fn add_host(&mut self, host: i32, wire: impl FnOnce(&str) -> Result<()>) -> Result<()> {
        tool::run(Command::new("ip").args(["netns", "add", &Self::name(host)]))?;
        self.hosts.push(host);
        wire(&Self::name(host))?;
        ip(host, &format!("address add {}/24 dev eth", Self::address(host)))?;
        ip(host, "link set eth up")?;
        ip(host, "link set lo up")
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let delete =
            |&host: &i32| tool::run(Command::new("ip").args(["netns", "del", &Self::name(host)]));
        let outcomes = self.hosts.iter().map(delete).chain([enter(&self.home)]);
        outcomes.filter_map(Result::err).for_each(|error| eprintln!("{error:#}"));
    }
}

fn ip(host: i32, words: &str) -> Result<()> {
    tool::run(Command::new("ip").args(["-n", &Network::name(host)]).args(words.split(' ')))
}

fn enter(namespace: &File) -> Result<()> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .context("cannot enter a network namespace")
}
