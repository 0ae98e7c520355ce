//! Small flows under the whole driver, over real sockets, threads and files.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_machine::{Chunk, ConnectError, Event, Executor, Io, Socket, WriteMode};

use super::*;

#[test]
fn a_stream_larger_than_any_buffer_is_echoed_in_order() {
    let mut client = connect(serve(100, echo));
    let sent = pattern(12 << 20);
    let (mut writer, to_write) = (client.try_clone().unwrap(), sent.clone());
    thread::spawn(move || writer.write_all(&to_write).unwrap());

    assert!(read(&mut client, sent.len()) == sent);
}

#[test]
fn a_reply_mixes_bytes_with_ranges_of_a_removed_file() {
    let directory = tempfile::tempdir().unwrap();
    let (path, contents) = (directory.path().join("log"), pattern(9 << 20));
    let stored = contents.clone();
    let address = serve(100, async move |io: Io, socket: Socket| {
        io.disk().write(&*path, 0, vec![stored.clone()], WriteMode::Cached).await.unwrap();
        let (len, file) = io.disk().inspect(&*path, 0..u64::MAX, <[u8]>::len).await.unwrap();
        io.disk().remove(&*path).await.unwrap();
        let from_file = |range| Chunk::File { file: file.clone(), range };
        let mut chunks = vec![Chunk::Bytes("ab".into()); 2 * IOV_MAX + 1];
        chunks.extend([from_file(3..len as u64), from_file(0..3), Chunk::Bytes("end".into())]);
        chunks.push(from_file(5..5));
        send(&socket, chunks).await;
    });

    let mut reply = Vec::new();
    connect(address).read_to_end(&mut reply).unwrap();

    let header = b"ab".repeat(2 * IOV_MAX + 1);
    assert!(reply == [&header[..], &contents[3..], &contents[..3], b"end"].concat());
}

#[test]
fn connections_are_dealt_to_the_data_shards_in_turn() {
    let address = serve(100, async |io: Io, socket: Socket| {
        send(&socket, vec![Chunk::Bytes(vec![io.shard().0 as u8].into())]).await;
    });

    let shards: Vec<_> = (0..4).map(|_| read(&mut connect(address), 1)[0]).collect();

    assert_eq!(shards, [1, 2, 1, 2]);
}

#[test]
fn a_connection_beyond_the_descriptors_is_served_once_another_closes() {
    let address = serve(2, echo);
    let mut first = connect(address);
    assert_eq!(ask(&mut first, b"first"), b"first");
    let mut second = connect(address);

    drop(first);

    assert_eq!(ask(&mut second, b"second"), b"second");
}

#[test]
fn clients_that_take_every_place_keep_no_node_out_in_either_direction() {
    let other_node = serve(100, echo).to_string();
    let [for_clients, for_quorum] = serve_on(["TEST", "QUORUM"], 8, async move |io: Io, socket| {
        let _link = io.connect(&other_node, PATIENCE).await.unwrap();
        echo(io, socket).await;
    });
    let mut clients = [(); 5].map(|()| connect(for_clients));
    for client in &mut clients[..4] {
        assert_eq!(ask(client, b"client"), b"client");
    }

    assert_eq!(ask(&mut connect(for_quorum), b"voter"), b"voter");
}

#[test]
fn a_shard_connects_to_another_node_and_learns_when_that_has_stopped() {
    let outcome = run_flows(Vec::new(), 100, async |io: Io| {
        if io.shard() != ShardId::CONTROL {
            return;
        }
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let socket = io.connect(&address, PATIENCE).await.unwrap();
        listener.accept().unwrap().0.write_all(b"!").unwrap();
        let greeting = receive(&socket, 10).await;
        drop(listener);
        let again = io.connect(&address, PATIENCE).await.err();
        io.exit(match (greeting.as_deref(), again) {
            (Some(b"!"), Some(ConnectError::Refused)) => Ok(()),
            other => Err(format!("{other:?}")),
        });
    });

    outcome.unwrap();
}

#[test]
fn a_passed_connection_brings_its_note_and_the_bytes_that_were_not_yet_read() {
    let listeners = bind(&[Endpoint { name: "TEST", host: "127.0.0.1", port: 0 }]).unwrap();
    let mut client = connect(listeners[0].address);
    let flow = async |io: Io| {
        if io.shard() == ShardId::CONTROL {
            io.accept();
        }
        loop {
            match io.next_event().await {
                Event::Accepted(socket) => {
                    let first = receive(&socket, 1).await.unwrap();
                    socket.pass(ShardId::CONTROL, Box::new(first));
                }
                Event::Passed(socket, note) => {
                    let shard = Bytes::from(io.shard().0.to_string());
                    let first = *note.downcast::<Bytes>().unwrap();
                    send(&socket, vec![shard.into(), first.into()]).await;
                    echo(io.clone(), socket).await;
                    return io.exit(Ok(()));
                }
                _ => return io.exit(Err("the test was stopped".into())),
            }
        }
    };
    let node = thread::spawn(move || run_flows(listeners, 100, flow));

    client.write_all(b"abc").unwrap();

    assert_eq!(read(&mut client, 4), b"0abc");
    assert_eq!(ask(&mut client, b"later"), b"later");
    drop(client);
    node.join().unwrap().unwrap();
}

#[test]
fn a_client_that_leaves_in_the_middle_of_a_reply_fails_the_send() {
    let (outcomes, outcome) = std::sync::mpsc::channel();
    let address = serve(100, async move |_, socket: Socket| {
        outcomes.send(send(&socket, vec![Chunk::Bytes(pattern(1 << 20)); 1000]).await).unwrap();
    });

    read(&mut connect(address), 1);

    assert_eq!(outcome.recv_timeout(PATIENCE), Ok(false));
}

#[test]
fn a_shard_that_always_has_work_still_serves_sockets_and_timers() {
    let address = serve(100, async |io: Io, socket: Socket| {
        let busy = io.clone();
        let _busy = io.spawn_owned(async move {
            loop {
                let (answer, reply) = busy.reply_channel();
                answer(&busy, ());
                reply.await;
            }
        });
        io.sleep(Duration::from_millis(2)).await;
        echo(io, socket).await;
    });
    let mut client = connect(address);

    for _ in 0..10 {
        assert_eq!(ask(&mut client, b"ping"), b"ping");
    }
}

#[test]
fn a_timer_fires_though_a_later_one_was_set_first() {
    let outcome = run_flows(Vec::new(), 100, async |io: Io| {
        if io.shard() == ShardId::CONTROL {
            io.before(io.now() + Duration::MAX, io.next_event()).await.unwrap();
            io.sleep(Duration::from_millis(5)).await;
            io.exit(Err("the timer fired".into()));
        } else {
            io.sleep(Duration::from_millis(20)).await;
            io.cast(ShardId::CONTROL, Box::new(()));
        }
    });

    assert_eq!(outcome.unwrap_err().to_string(), "the timer fired");
}

#[test]
fn messages_between_shards_arrive_once_and_in_order() {
    let outcome = run_flows(Vec::new(), 100, async |io: Io| match io.shard() {
        ShardId(1) => {
            for number in 0..1000 {
                io.cast(ShardId(2), Box::new(number));
                if number % 100 == 0 {
                    io.sleep(Duration::from_millis(1)).await;
                }
            }
        }
        ShardId(2) => {
            let mut numbers = Vec::<i32>::new();
            while numbers.len() < 1000
                && let Event::Message(number) = io.next_event().await
            {
                numbers.push(*number.downcast().unwrap());
            }
            io.exit(if numbers.iter().copied().eq(0..1000) {
                Ok(())
            } else {
                Err(format!("{numbers:?}"))
            });
        }
        _ => {}
    });

    outcome.unwrap();
}

/// Only there so that a broken driver fails a test instead of hanging it.
const PATIENCE: Duration = Duration::from_secs(120);

/// Bytes whose period is no power of two, so that a misplaced block shows.
pub(super) fn pattern(len: usize) -> Bytes {
    let mut bytes = Vec::from_iter(0..251).repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes.into()
}

/// Runs one flow on the control shard and on each of two data shards.
fn run_flows(
    listeners: Vec<Listener>,
    max_descriptors: usize,
    flow: impl AsyncFnOnce(Io) + Clone + Send + 'static,
) -> anyhow::Result<()> {
    let peers = [("QUORUM".to_owned(), Peers::Quorum)].into();
    run(Resources { listeners, peers, data_shards: 2, max_descriptors }, move |id, seed, now| {
        let executor = Executor::new(id, seed, now);
        let (io, flow) = (executor.io().clone(), flow.clone());
        executor.io().spawn(async move { flow(io).await });
        executor
    })
}

/// Starts a node that runs a flow for each connection.
fn serve(
    max_descriptors: usize,
    handler: impl AsyncFnOnce(Io, Socket) + Clone + Send + 'static,
) -> SocketAddr {
    serve_on(["TEST"], max_descriptors, handler)[0]
}

fn serve_on<const N: usize>(
    names: [&str; N],
    max_descriptors: usize,
    handler: impl AsyncFnOnce(Io, Socket) + Clone + Send + 'static,
) -> [SocketAddr; N] {
    let listeners = bind(&names.map(|name| Endpoint { name, host: "127.0.0.1", port: 0 })).unwrap();
    let addresses = std::array::from_fn(|index| listeners[index].address);
    let accept = async move |io: Io| {
        if io.shard() == ShardId::CONTROL {
            io.accept();
        }
        while let Event::Accepted(socket) = io.next_event().await {
            io.spawn(handler.clone()(io.clone(), socket));
        }
        // The driver has taken over the signals of the whole test process.
        std::process::exit(1);
    };
    thread::spawn(move || run_flows(listeners, max_descriptors, accept));
    addresses
}

async fn echo(_: Io, socket: Socket) {
    while let Some(bytes) = receive(&socket, 50_000).await {
        send(&socket, vec![Chunk::Bytes(bytes)]).await;
    }
}

async fn receive(socket: &Socket, max_bytes: usize) -> Option<Bytes> {
    socket.receive(BytesMut::with_capacity(max_bytes));
    poll_fn(|context| socket.poll_received(context)).await.map(BytesMut::freeze)
}

async fn send(socket: &Socket, chunks: Vec<Chunk>) -> bool {
    socket.send(chunks);
    poll_fn(|context| socket.poll_sent(context)).await
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn ask(stream: &mut TcpStream, request: &[u8]) -> Vec<u8> {
    stream.write_all(request).unwrap();
    read(stream, request.len())
}

fn read(stream: &mut TcpStream, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

impl Shard for Executor {
    fn handle(&mut self, input: Input) {
        Executor::handle(self, input);
    }

    fn drain(&mut self, now: Now, effects: &mut Vec<Effect>) {
        Executor::drain(self, now, effects);
    }

    fn next_deadline(&self) -> Option<Instant> {
        Executor::next_deadline(self)
    }
}
