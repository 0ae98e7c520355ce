use madsim::runtime::Runtime;
use madsim::time::timeout;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const OWN: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2)), 9092);

/// The story begins with both ends of a connection to a server that listens.
fn connected<F: Future<Output = ()> + Send + 'static>(story: fn(Network, Stream, Stream) -> F) {
    Runtime::new().block_on(async move {
        let network = Network::new(Dice::new(0));
        let told = network.add_host(OWN).spawn(async move {
            network.listen(SERVER).unwrap();
            let (own, theirs) = (network.connect(SERVER).await, network.accept(SERVER).await);
            story(network, own.unwrap(), theirs).await;
        });
        told.await.unwrap();
    });
}

async fn is_silent(future: impl Future) -> bool {
    timeout(Duration::from_secs(10), future).await.is_err()
}

#[test]
fn a_host_whose_process_has_ended_closes_and_refuses() {
    connected(|network, mut own, theirs| async move {
        network.stop_listening(|_| true);
        drop(theirs);
        assert!(own.read_u8().await.is_err());
        let refusal = network.connect(SERVER).await.err().unwrap();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
    });
}

#[test]
fn after_a_power_cut_a_connection_is_half_open_until_it_is_written_to() {
    connected(|network, mut own, theirs| async move {
        network.power_off(SERVER.ip());
        drop(theirs);
        assert!(is_silent(network.connect(SERVER)).await);
        network.power_on(SERVER.ip());
        assert!(is_silent(own.read_u8()).await);
        own.write_u8(1).await.unwrap();
        assert!(own.read_u8().await.is_err());
    });
}

#[test]
fn a_cut_holds_up_one_direction_until_it_heals() {
    connected(|network, mut own, mut theirs| async move {
        network.cut([(OWN, SERVER.ip())].into());
        own.write_u8(1).await.unwrap();
        theirs.write_u8(2).await.unwrap();
        assert_eq!(own.read_u8().await.unwrap(), 2);
        assert!(is_silent(theirs.read_u8()).await && is_silent(network.connect(SERVER)).await);
        drop(own);
        network.cut(Cuts::new());
        assert_eq!(theirs.read_u8().await.unwrap(), 1);
    });
}
