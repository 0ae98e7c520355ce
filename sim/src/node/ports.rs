//! The ports that a process listens on.
//!
//! madsim keeps a port bound while any of its connections lives, where a real system frees it at
//! once. So a port's socket lasts as long as the process, and a closed one drops whoever connects.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use madsim::net::TcpListener;

use crate::shared::Shared;

#[derive(Clone, Default)]
pub(super) struct Ports(Shared<BTreeMap<u16, Port>>);

struct Port {
    /// `None` while it is closed.
    listener: Option<Arc<str>>,
    /// Until the node accepts on it. Clients wait in its backlog.
    socket: Option<TcpListener>,
}

impl Ports {
    /// A machine has one address, `own`, which is all that "every interface" means here.
    pub(super) async fn open(
        &self,
        own: IpAddr,
        name: &str,
        host: &str,
        port: u16,
    ) -> Result<u16, String> {
        let refusal = |why: &str| format!("cannot listen on {host}:{port} ({name}): {why}");
        if !host.is_empty()
            && !host.parse().is_ok_and(|ip: IpAddr| ip == own || ip.is_unspecified())
        {
            return Err(refusal("this machine has no such address"));
        }
        let listener = Some(name.into());
        if let Some(closed) = self.0.lock().get_mut(&port).filter(|old| old.listener.is_none()) {
            closed.listener = listener;
            return Ok(port);
        }
        let socket = TcpListener::bind(SocketAddr::new(own, port)).await;
        let socket = socket.map_err(|error| refusal(&error.to_string()))?;
        let port = socket.local_addr().expect("a bound socket has an address").port();
        self.0.lock().insert(port, Port { listener, socket: Some(socket) });
        Ok(port)
    }

    pub(super) fn close(&self, name: &str) {
        let mut ports = self.0.lock();
        let port = ports.values_mut().find(|port| port.listener.as_deref() == Some(name));
        port.expect("the core closes a listener that is open").listener = None;
    }

    /// The sockets on which nothing accepts yet.
    pub(super) fn take_waiting(&self) -> Vec<(u16, TcpListener)> {
        let mut ports = self.0.lock();
        ports.iter_mut().filter_map(|(number, port)| Some((*number, port.socket.take()?))).collect()
    }

    pub(super) fn listener_at(&self, port: u16) -> Option<Arc<str>> {
        self.0.lock()[&port].listener.clone()
    }
}
