//! One connection to one broker: pipelined requests, answered in order.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IoSlice};
use std::pin::pin;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::{Request, StrBytes, VersionRange};
use ottla_wire::{FrameReader, WireError, decode_response, encode_produce_request, encode_request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::error::check;
use crate::runtime::until;
use crate::{ClientConfig, Error, Runtime, Socket};

/// The first version that names the client's software. Kafka has served it since 2.4.
const API_VERSIONS_VERSION: i16 = 3;

/// A handle to a connection, which closes when it fails or when the last handle is dropped.
#[derive(Clone)]
pub(crate) struct Connection {
    link: Arc<Link>,
    outgoing: mpsc::UnboundedSender<Outgoing>,
    versions: Arc<BTreeMap<i16, VersionRange>>,
}

/// What the handles and the connection's task share.
struct Link {
    runtime: Arc<dyn Runtime>,
    address: String,
    client_id: StrBytes,
    request_timeout: Duration,
    next_correlation_id: AtomicI32,
    /// Why the connection ended, once it has.
    failure: OnceLock<String>,
    failed: Notify,
}

/// A request on its way out. Each caller bounds how many it has under way.
struct Outgoing {
    pieces: Vec<Bytes>,
    /// `None` if the broker will not answer, and `reply` is due as soon as the bytes are written.
    correlation_id: Option<i32>,
    reply: oneshot::Sender<Bytes>,
}

/// The requests that have been written and not answered, by correlation id, oldest first.
type Unanswered = Mutex<VecDeque<(i32, oneshot::Sender<Bytes>)>>;

impl Connection {
    pub(crate) async fn open(
        runtime: &Arc<dyn Runtime>,
        config: &ClientConfig,
        address: &str,
    ) -> Result<Self, Error> {
        let unreachable = |cause| Error::Unreachable { address: address.into(), cause };
        let opening = async {
            let socket = runtime.connect(address).await;
            let socket = socket.map_err(|error| unreachable(error.to_string()))?;
            Self::start(runtime, config, address, socket).negotiate().await
        };
        match until(runtime.sleep(config.connect_timeout), opening).await {
            Some(Err(Error::Disconnected { cause, .. })) => Err(unreachable(cause)),
            Some(outcome) => outcome,
            None => Err(unreachable(format!("no answer in {:?}", config.connect_timeout))),
        }
    }

    pub(crate) fn address(&self) -> &str {
        &self.link.address
    }

    pub(crate) fn is_open(&self) -> bool {
        self.link.failure.get().is_none()
    }

    /// The newest version of a request that both sides know.
    pub(crate) fn version<R: Request>(&self) -> Result<i16, Error> {
        let common = self.versions.get(&R::KEY).map(|served| served.intersect(&R::VERSIONS));
        common.filter(|common| !common.is_empty()).map(|common| common.max).ok_or_else(|| {
            let name =
                ApiKey::try_from(R::KEY).map_or(R::KEY.to_string(), |key| format!("{key:?}"));
            self.protocol_error(format!("it serves no version of {name} that this client knows"))
        })
    }

    pub(crate) async fn call<R: Request>(&self, request: &R) -> Result<R::Response, Error> {
        self.call_waiting(request, Duration::ZERO).await
    }

    /// For a request that the broker is meant to hold for up to `wait`.
    pub(crate) async fn call_waiting<R: Request>(
        &self,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response, Error> {
        self.call_in_version(request, self.version::<R>()?, wait).await
    }

    /// Queues the request before it returns, so that requests leave in the order of the calls.
    /// An error here means that nothing was sent. With `acks=0` there is no response.
    pub(crate) fn produce(
        &self,
        request: &ProduceRequest,
    ) -> Result<impl Future<Output = Result<Option<ProduceResponse>, Error>> + use<>, Error> {
        let version = self.version::<ProduceRequest>()?;
        let id = self.link.next_correlation_id.fetch_add(1, Ordering::Relaxed);
        let pieces = encode_produce_request(id, &self.link.client_id, version, request);
        let is_answered = request.acks != 0;
        let reply = self.enqueue(pieces.map_err(invalid)?, is_answered.then_some(id));
        let connection = self.clone();
        Ok(async move {
            let frame = connection.await_reply(reply, Duration::ZERO).await?;
            is_answered.then(|| connection.decode::<ProduceRequest>(frame, version)).transpose()
        })
    }

    fn start(
        runtime: &Arc<dyn Runtime>,
        config: &ClientConfig,
        address: &str,
        socket: Box<dyn Socket>,
    ) -> Self {
        let link = Arc::new(Link {
            runtime: runtime.clone(),
            address: address.into(),
            client_id: config.client_id.clone().into(),
            request_timeout: config.request_timeout,
            next_correlation_id: AtomicI32::new(0),
            failure: OnceLock::new(),
            failed: Notify::new(),
        });
        let (outgoing, queue) = mpsc::unbounded_channel();
        runtime.spawn(Box::pin(run(link.clone(), socket, queue)));
        Self { link, outgoing, versions: Arc::default() }
    }

    async fn negotiate(mut self) -> Result<Self, Error> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(env!("CARGO_PKG_NAME").into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let response = self.call_in_version(&request, API_VERSIONS_VERSION, Duration::ZERO).await?;
        check(&self.link.address, response.error_code, None)?;
        let versions = response
            .api_keys
            .iter()
            .map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version }));
        self.versions = Arc::new(versions.collect());
        Ok(self)
    }

    async fn call_in_version<R: Request>(
        &self,
        request: &R,
        version: i16,
        wait: Duration,
    ) -> Result<R::Response, Error> {
        let id = self.link.next_correlation_id.fetch_add(1, Ordering::Relaxed);
        let frame = encode_request(id, &self.link.client_id, version, request).map_err(invalid)?;
        let reply = self.enqueue(vec![frame], Some(id));
        self.decode::<R>(self.await_reply(reply, wait).await?, version)
    }

    fn enqueue(&self, pieces: Vec<Bytes>, correlation_id: Option<i32>) -> oneshot::Receiver<Bytes> {
        let (reply, receiver) = oneshot::channel();
        // If the task has ended, this drops `reply`, which tells the receiver.
        let _ = self.outgoing.send(Outgoing { pieces, correlation_id, reply });
        receiver
    }

    async fn await_reply(
        &self,
        reply: oneshot::Receiver<Bytes>,
        wait: Duration,
    ) -> Result<Bytes, Error> {
        let link = &self.link;
        let timeout = link.request_timeout.saturating_add(wait);
        let cause = match until(link.runtime.sleep(timeout), reply).await {
            Some(Ok(frame)) => return Ok(frame),
            Some(Err(_)) => link.fail("the runtime is stopping".into()),
            // Replies come in order, so every later request is stuck behind this one.
            None => link.fail(format!("no answer in {timeout:?}")),
        };
        Err(Error::Disconnected { address: link.address.clone(), cause })
    }

    fn decode<R: Request>(&self, frame: Bytes, version: i16) -> Result<R::Response, Error> {
        match decode_response(frame, version) {
            Ok((_, response)) => Ok(response),
            Err(error) => Err(self.protocol_error(error.to_string())),
        }
    }

    fn protocol_error(&self, cause: String) -> Error {
        Error::Protocol { address: self.link.address.clone(), cause }
    }
}

impl Link {
    /// Ends the connection, and returns the first cause that it was given.
    fn fail(&self, cause: String) -> String {
        let cause = self.failure.get_or_init(|| cause).clone();
        self.failed.notify_one();
        cause
    }
}

fn invalid(error: WireError) -> Error {
    Error::Invalid(error.to_string())
}

async fn run(
    link: Arc<Link>,
    socket: Box<dyn Socket>,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
) {
    let (reader, writer) = tokio::io::split(socket);
    let unanswered = Unanswered::default();
    let reading = pin!(read_replies(reader, &unanswered));
    let writing = pin!(write_requests(writer, &mut queue, &unanswered));
    let ended = until(link.failed.notified(), select(reading, writing)).await;
    // The cause is in place before the waiting callers are woken, by the drops that follow.
    if let Some((Err(error), _)) = ended.map(|either| either.factor_first()) {
        tracing::debug!(address = ?link.address, %error, "connection lost");
        link.fail(error.to_string());
    }
}

async fn write_requests(
    mut socket: impl AsyncWrite + Unpin,
    queue: &mut mpsc::UnboundedReceiver<Outgoing>,
    unanswered: &Unanswered,
) -> io::Result<()> {
    while let Some(Outgoing { pieces, correlation_id, reply }) = queue.recv().await {
        // The reply is expected before the write starts, since it may arrive before that returns.
        let due_when_written = match correlation_id {
            Some(id) => {
                unanswered.lock().unwrap().push_back((id, reply));
                None
            }
            None => Some(reply),
        };
        if let Err(error) = write_pieces(&mut socket, &pieces).await {
            // Its caller must not be woken before the cause is known.
            unanswered.lock().unwrap().extend(due_when_written.map(|reply| (-1, reply)));
            return Err(error);
        }
        if let Some(reply) = due_when_written {
            let _ = reply.send(Bytes::new());
        }
    }
    Ok(())
}

async fn write_pieces(socket: &mut (impl AsyncWrite + Unpin), pieces: &[Bytes]) -> io::Result<()> {
    let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
    let mut unwritten = &mut slices[..];
    while !unwritten.is_empty() {
        match socket.write_vectored(unwritten).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            len => IoSlice::advance_slices(&mut unwritten, len),
        }
    }
    socket.flush().await
}

async fn read_replies(
    mut socket: impl AsyncRead + Unpin,
    unanswered: &Unanswered,
) -> io::Result<()> {
    let mut frames = FrameReader::default();
    loop {
        // Another kind of server gives itself away in eight bytes, whatever length they spell.
        while let Some(&id) = frames.peek().first_chunk() {
            let mut unanswered = unanswered.lock().unwrap();
            let is_expected = unanswered.front().is_some_and(|next| next.0.to_be_bytes() == id);
            if !is_expected || frames.claimed_len() < Some(id.len() as i32) {
                return Err(io::Error::other("its reply is not in Kafka's plaintext protocol"));
            }
            let Some(frame) = frames.take_frame() else { break };
            if let Some((_, reply)) = unanswered.pop_front() {
                let _ = reply.send(frame);
            }
        }
        let mut buffer = frames.lend();
        if socket.read_buf(&mut buffer).await? == 0 {
            return Err(io::Error::other("it closed the connection"));
        }
        frames.restore(buffer);
    }
}
