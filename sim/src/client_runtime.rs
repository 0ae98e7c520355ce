//! Puts the real client on the simulated network, and on madsim's time and tasks.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use madsim::time::TimeHandle;
use ottla_client::{Runtime, Socket};
use ottla_wire::Timestamp;

use crate::Dice;
use crate::network::Network;
use crate::shared::Shared;

pub(crate) struct ClientRuntime {
    pub(crate) network: Network,
    pub(crate) dice: Shared<Dice>,
}

impl Runtime for ClientRuntime {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let address: SocketAddr = address.parse().expect("simulated nodes advertise IP addresses");
        let network = self.network.clone();
        Box::pin(async move { Ok(Box::new(network.connect(address).await?) as Box<dyn Socket>) })
    }

    fn now(&self) -> Duration {
        TimeHandle::current().elapsed()
    }

    fn wall_clock(&self) -> Timestamp {
        crate::time::wall_clock()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(crate::time::quiet_sleep(duration))
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        madsim::task::spawn(task);
    }

    fn random(&self) -> u64 {
        self.dice.lock().bits()
    }
}
