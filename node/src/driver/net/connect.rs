//! Opens connections to other nodes.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use ottla_machine::ConnectError;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{self, Instant};

use super::Detached;

/// Looks `host:port` up, and tries each of its addresses in turn.
///
/// The connection takes no place among those of clients: the core bounds how many it opens.
pub(crate) async fn connect(address: &str, timeout: Duration) -> Result<Detached, ConnectError> {
    let started = Instant::now();
    let found = time::timeout(timeout, lookup_host(address)).await;
    let peers = found
        .unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
        .map_err(|error| ConnectError::Other(format!("the name cannot be looked up: {error}")))?;
    connect_to_any(&peers.collect::<Vec<_>>(), timeout.saturating_sub(started.elapsed())).await
}

/// The core takes a refusal as proof that the node is down, so any other failure outweighs one.
async fn connect_to_any(peers: &[SocketAddr], timeout: Duration) -> Result<Detached, ConnectError> {
    let started = Instant::now();
    let mut failure = None;
    for (tried, &peer) in peers.iter().enumerate() {
        // An address that stays silent must leave time for the others.
        let share = timeout.saturating_sub(started.elapsed()) / (peers.len() - tried) as u32;
        let attempt = time::timeout(share, connect_to(peer)).await;
        match attempt.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
            Ok(connection) => return Ok(connection),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                failure.get_or_insert(ConnectError::Refused);
            }
            Err(error) => failure = Some(ConnectError::Other(format!("{peer}: {error}"))),
        }
    }
    Err(failure.unwrap_or_else(|| ConnectError::Other("the name has no address".into())))
}

async fn connect_to(peer: SocketAddr) -> io::Result<Detached> {
    let stream = TcpStream::connect(peer).await?;
    // The system may pick a stopped local node's port as the source, and TCP then opens a loop.
    if stream.local_addr()? == peer {
        return Err(io::Error::other("the socket connected to itself"));
    }
    Detached::new(stream, peer, None)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    /// Holds a port on which nothing listens.
    #[cfg(target_os = "linux")]
    fn unserved_port() -> (socket2::Socket, SocketAddr) {
        use socket2::{Domain, Socket, Type};

        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        (socket, address)
    }

    #[tokio::test]
    async fn a_name_is_looked_up_and_its_connection_does_not_delay_small_writes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();

        let connection = connect(&format!("localhost:{}", address.port()), TIMEOUT).await.unwrap();

        assert_eq!(connection.peer, address);
        assert!(connection.stream.nodelay().unwrap());
    }

    #[tokio::test]
    async fn an_address_without_a_port_is_no_refusal() {
        assert!(matches!(connect("localhost", TIMEOUT).await, Err(ConnectError::Other(_))));
    }

    /// Only Linux refuses at a port that is merely bound, and is silent when a backlog is full.
    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_node_has_refused_only_if_each_of_its_addresses_has() {
        let ((_held, refusing), (full, silent)) = (unserved_port(), unserved_port());
        full.listen(0).unwrap();
        let _queued = std::net::TcpStream::connect(silent).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let serving = listener.local_addr().unwrap();
        let reach = async |peers: &[SocketAddr]| {
            let connection = connect_to_any(peers, Duration::from_millis(600)).await;
            connection.map(|connection| connection.peer)
        };

        assert_eq!(reach(&[refusing, refusing]).await, Err(ConnectError::Refused));
        let timed_out = Err(ConnectError::Other(format!("{silent}: timed out")));
        assert_eq!(reach(&[silent, refusing]).await, timed_out);
        assert_eq!(reach(&[refusing, silent]).await, timed_out);
        assert_eq!(reach(&[silent, refusing, serving]).await, Ok(serving));
    }
}
