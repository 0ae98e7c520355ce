//! The ports that a process listens on, by their listeners' names.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use madsim::task::JoinHandle;

use super::Node;
use crate::shared::Shared;

#[derive(Clone, Default)]
pub(super) struct Ports(Shared<BTreeMap<Arc<str>, Port>>);

struct Port {
    address: SocketAddr,
    /// Until there is one, clients wait in the backlog.
    acceptor: Option<JoinHandle<()>>,
}

impl Ports {
    /// A machine has one address, which is all that "every interface" means here.
    pub(super) fn open(
        &self,
        node: &Node,
        name: &str,
        host: &str,
        port: u16,
    ) -> Result<u16, String> {
        let own = node.address().ip();
        let refusal = |why: &str| format!("cannot listen on {host}:{port} ({name}): {why}");
        if !host.is_empty()
            && !host.parse().is_ok_and(|ip: IpAddr| ip == own || ip.is_unspecified())
        {
            return Err(refusal("this machine has no such address"));
        }
        let port = node.network.listen(SocketAddr::new(own, port));
        let port = port.map_err(|error| refusal(&error.to_string()))?;
        let address = SocketAddr::new(own, port);
        self.0.lock().insert(name.into(), Port { address, acceptor: None });
        Ok(port)
    }

    pub(super) fn close(&self, node: &Node, name: &str) {
        let port = self.0.lock().remove(name).expect("the core closes a listener that is open");
        port.acceptor.iter().for_each(JoinHandle::abort);
        node.network.stop_listening(|address| address == port.address);
    }

    /// Gives an acceptor to each port that has none.
    pub(super) fn accept(&self, mut spawn: impl FnMut(Arc<str>, SocketAddr) -> JoinHandle<()>) {
        for (name, Port { address, acceptor }) in &mut *self.0.lock() {
            acceptor.get_or_insert_with(|| spawn(name.clone(), *address));
        }
    }
}
