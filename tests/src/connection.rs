//! Frames over a blocking socket.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::wait::PATIENCE;

const SIZE_BYTES: usize = 4;

/// One connection to a broker. Requests may be pipelined, and their replies must come in order.
pub struct Connection {
    stream: BufReader<TcpStream>,
    buffer: BytesMut,
    sent: i32,
    received: i32,
}

impl Connection {
    pub fn open(address: &str) -> Result<Self> {
        let stream =
            TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::new(stream), buffer: BytesMut::new(), sent: 0, received: 0 })
    }

    /// Sends a request and waits for its reply.
    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        self.send(request, version)?;
        self.receive::<R>(version)
    }

    /// Sends a request whose reply [`Self::receive`] will take.
    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> Result<()> {
        self.send_frame(&mut frame(request, version)?)
    }

    /// Sends a request that [`frame`] encoded earlier, giving it the next correlation id.
    pub fn send_frame(&mut self, frame: &mut [u8]) -> Result<()> {
        frame[8..12].copy_from_slice(&self.sent.to_be_bytes());
        self.sent += 1;
        self.send_bytes(frame)
    }

    /// Sends anything at all, and expects no reply to it.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.get_mut().write_all(bytes).context("cannot send to the broker")
    }

    /// Takes the reply to the oldest request that has none yet.
    pub fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        let mut frame = self.receive_frame().context("no reply from the broker")?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        let (got, due) = (header.correlation_id, self.received);
        ensure!(got == due, "the reply to request {got} came when that to {due} was due");
        self.received += 1;
        let response = R::Response::decode(&mut frame, version)?;
        ensure!(frame.is_empty(), "{} bytes are left over after a reply", frame.len());
        Ok(response)
    }

    /// Waits for the broker to close the connection, or to send something instead.
    pub fn is_closed_by_broker(&mut self) -> Result<bool> {
        match self.stream.read(&mut [0]) {
            Ok(count) => Ok(count == 0),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(true),
            Err(error) => Err(error).context("the broker neither answered nor hung up"),
        }
    }

    fn receive_frame(&mut self) -> std::io::Result<Bytes> {
        let mut size = [0; SIZE_BYTES];
        self.stream.read_exact(&mut size)?;
        self.buffer.resize(u32::from_be_bytes(size) as usize, 0);
        self.stream.read_exact(&mut self.buffer)?;
        Ok(self.buffer.split().freeze())
    }
}

/// Encodes a request with its size and header.
pub fn frame<R: Request>(request: &R, version: i16) -> Result<Vec<u8>> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some("ottla-tests".into()));
    let header_version = R::header_version(version);
    let size = header.compute_size(header_version)? + request.compute_size(version)?;
    let mut frame = Vec::with_capacity(SIZE_BYTES + size);
    frame.put_i32(size.try_into()?);
    header.encode(&mut frame, header_version)?;
    request.encode(&mut frame, version)?;
    Ok(frame)
}
