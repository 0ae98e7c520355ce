//! Ports that are known before their node starts, and stay its own while it is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below those that a system picks by itself, for port 0 or for an outgoing connection.
const NUMBERS: Range<u16> = 20_000..32_000;

/// A loopback TCP port that no other test takes, in this process or another, until this is dropped.
pub struct Port {
    pub number: u16,
    /// The UDP port of the same number serves as the lock.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let claim = |_| {
            let number = rand::random_range(NUMBERS);
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        NUMBERS.into_iter().find_map(claim).context("no loopback port is free")
    }

    pub fn address(&self) -> String {
        format!("{}:{}", Ipv4Addr::LOCALHOST, self.number)
    }
}
