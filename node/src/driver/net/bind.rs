//! Turns the listeners of the settings into listening sockets.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, anyhow};
use socket2::{Domain, Socket, Type};

/// The system lowers this to its own limit.
const BACKLOG: i32 = 4096;

/// Where to listen.
pub(crate) struct Endpoint<'a> {
    pub(crate) name: &'a str,
    /// Empty for every interface.
    pub(crate) host: &'a str,
    /// Zero for any that is free.
    pub(crate) port: u16,
}

/// The sockets of one endpoint, all on one port.
#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) name: String,
    /// Of the first socket.
    pub(crate) address: SocketAddr,
    pub(super) sockets: Vec<TcpListener>,
}

/// Binds every endpoint. Clients that connect from now on wait in the backlog.
pub(crate) fn bind(endpoints: &[Endpoint<'_>]) -> anyhow::Result<Vec<Listener>> {
    let mut listeners = endpoints.iter().map(bind_endpoint).collect::<Result<Vec<_>, _>>()?;
    // Twins come last and may fail: the machine may lack their family, or an endpoint may have
    // asked for that very address.
    for listener in &mut listeners {
        if let Some(twin) = twin(listener.address.ip()) {
            listener.sockets.extend(listen((twin, listener.address.port()).into()));
        }
    }
    Ok(listeners)
}

fn bind_endpoint(endpoint: &Endpoint<'_>) -> anyhow::Result<Listener> {
    let Endpoint { name, host, mut port } = *endpoint;
    let addresses = resolve(host).with_context(|| {
        format!("listener {name} needs another host in `listeners`: cannot resolve {host:?}")
    })?;
    let mut sockets = Vec::new();
    let mut failure = anyhow!("listener {name} needs another host: {host:?} has no address");
    for ip in addresses {
        let address = SocketAddr::new(ip, port);
        match listen(address) {
            Ok(socket) => {
                port = socket.local_addr()?.port();
                sockets.push(socket);
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse && endpoint.port != 0 => {
                return Err(anyhow!(
                    "cannot listen on {address} ({name}): the port is already in use; \
                     stop what holds it, or choose another in `listeners`"
                ));
            }
            // A name may also stand for addresses that this machine does not have.
            Err(error) => {
                failure =
                    anyhow!("cannot listen on {address} ({name}): {error}; check `listeners`");
            }
        }
    }
    let address = sockets.first().ok_or(failure)?.local_addr()?;
    Ok(Listener { name: name.to_owned(), address, sockets })
}

/// A host's addresses, IPv4 first.
fn resolve(host: &str) -> io::Result<Vec<IpAddr>> {
    if host.is_empty() {
        return Ok(vec![Ipv4Addr::UNSPECIFIED.into()]);
    }
    let mut addresses: Vec<_> = (host, 0).to_socket_addrs()?.map(|found| found.ip()).collect();
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

/// The address that means the same in the other family. A client told `localhost` may try either.
fn twin(address: IpAddr) -> Option<IpAddr> {
    match address {
        IpAddr::V4(Ipv4Addr::LOCALHOST) => Some(Ipv6Addr::LOCALHOST.into()),
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Some(Ipv6Addr::UNSPECIFIED.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Some(Ipv4Addr::UNSPECIFIED.into()),
        _ => None,
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    // Connections of the last run may still be in TIME_WAIT.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpStream;

    use super::*;

    fn bind_one(host: &str, port: u16) -> anyhow::Result<Listener> {
        Ok(bind(&[Endpoint { name: "PLAINTEXT", host, port }])?.remove(0))
    }

    #[test]
    fn a_port_in_use_is_named_with_the_way_out() {
        let holder = bind_one("127.0.0.1", 0).unwrap();

        let error = bind_one("127.0.0.1", holder.address.port()).unwrap_err();

        let expected = format!(
            "cannot listen on {} (PLAINTEXT): the port is already in use; \
             stop what holds it, or choose another in `listeners`",
            holder.address
        );
        assert_eq!(format!("{error:#}"), expected);
    }

    #[test]
    fn a_restart_gets_its_port_while_old_connections_linger() {
        let listener = bind_one("127.0.0.1", 0).unwrap();
        let address = listener.address;
        let mut client = TcpStream::connect(address).unwrap();
        listener.sockets[0].set_nonblocking(false).unwrap();
        drop(listener.sockets[0].accept().unwrap());
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
        drop((client, listener));

        assert_eq!(bind_one("127.0.0.1", address.port()).unwrap().address, address);
    }

    #[test]
    fn loopback_is_served_in_each_family_that_the_machine_has() {
        let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        for host in ["127.0.0.1", "localhost"] {
            let listener = bind_one(host, 0).unwrap();

            let port = listener.address.port();
            assert_eq!(listener.address.ip(), Ipv4Addr::LOCALHOST);
            assert_eq!(TcpStream::connect((Ipv6Addr::LOCALHOST, port)).is_ok(), has_ipv6);
        }
    }
}
