//! A blocking connection that tells a reply from a closed socket and from silence.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

/// Only a broker that will never answer takes this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Connection(TcpStream);

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> Result<Self> {
        let stream =
            TcpStream::connect(address).with_context(|| format!("connecting to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(stream))
    }

    /// A broker may hang up before all is written, which the next [`Self::receive`] reports.
    pub(crate) fn send(&mut self, bytes: &[u8]) -> Result<()> {
        match self.0.write_all(bytes) {
            Err(error) if !is_closed(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// The next frame, or `None` if the broker closed the connection.
    pub(crate) fn receive(&mut self) -> Result<Option<Bytes>> {
        let mut size = [0; 4];
        match self.0.read_exact(&mut size) {
            Err(error) if is_closed(&error) => return Ok(None),
            other => other.context("waiting for a reply")?,
        }
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut frame).context("reading a reply")?;
        Ok(Some(frame.into()))
    }
}

fn is_closed(error: &std::io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

/// Puts the size before a payload.
pub(crate) fn frame(payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(payload.len() as u32);
    frame.put_slice(payload);
    frame
}

/// A request's header and body, without the size.
pub(crate) fn encode<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
) -> Result<BytesMut> {
    let mut payload = BytesMut::new();
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some("differential".into()))
        .encode(&mut payload, R::header_version(version))?;
    request.encode(&mut payload, version)?;
    Ok(payload)
}

/// Decodes a reply as strictly as the strictest client does: no byte may be left over.
pub(crate) fn decode<R: Request>(
    mut frame: Bytes,
    version: i16,
    correlation_id: i32,
) -> Result<R::Response> {
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
    ensure!(
        header.correlation_id == correlation_id,
        "the reply to request {} came in place of the reply to {correlation_id}",
        header.correlation_id
    );
    let response = R::Response::decode(&mut frame, version)?;
    ensure!(frame.is_empty(), "{} bytes follow the reply", frame.len());
    Ok(response)
}
