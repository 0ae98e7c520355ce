//! Requests and responses to and from the frames that carry them.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ProduceRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::Pieces;

/// The most fields that one request may hold: enough to fetch from 70,000 partitions.
pub const MAX_REQUEST_FIELDS: usize = 1 << 19;

/// The most entries in one array of a request.
pub const MAX_REQUEST_ARRAY_LEN: usize = 1 << 17;

/// A fetch from as many partitions as a request can name has about twice its fields.
const MAX_RESPONSE_FIELDS: usize = 8 * MAX_REQUEST_FIELDS;

/// After the API, its version, the correlation id and the length of the client's id.
const CLIENT_ID_AT: usize = 10;

/// Why bytes are not a message, or a message has no bytes in some version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the frame is malformed: {0}")]
    Malformed(String),
    #[error("the frame has more than {0} fields; send its entries in several requests")]
    TooManyFields(usize),
    #[error("the message does not fit version {version}: {reason}")]
    Unencodable { version: i16, reason: String },
}

/// Takes the header off the front of a request frame, which leaves the body.
///
/// Of an API or version that this build does not know, only the fields that every header starts
/// with are read. That is enough to answer a newer ApiVersions, or to name the client in a log.
pub fn decode_request_header(frame: &mut Bytes) -> Result<RequestHeader, WireError> {
    let Some(&[k0, k1, v0, v1]) = frame.first_chunk() else {
        return Err(WireError::Malformed("it ends inside its header".into()));
    };
    let version = i16::from_be_bytes([v0, v1]);
    let header_version = ApiKey::try_from(i16::from_be_bytes([k0, k1]))
        .ok()
        .filter(|key| (key.valid_versions().min..=key.valid_versions().max).contains(&version))
        .map_or(1, |key| key.request_header_version(version));
    mend_client_id(frame);
    decode(frame, header_version, MAX_REQUEST_FIELDS)
}

/// Kafka takes any bytes for a client's id. Of one that is not UTF-8, only the ASCII is kept.
fn mend_client_id(frame: &mut Bytes) {
    let Some(&[.., high, low]) = frame.first_chunk::<CLIENT_ID_AT>() else { return };
    let id = CLIENT_ID_AT..CLIENT_ID_AT + i16::from_be_bytes([high, low]).max(0) as usize;
    if frame.get(id.clone()).is_some_and(|id| str::from_utf8(id).is_err()) {
        let mut mended = BytesMut::from(std::mem::take(frame));
        mended[id].iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
        *frame = mended.freeze();
    }
}

/// Decodes a request's body. Strings and records share the frame's memory, and what else is
/// allocated is bounded by [`MAX_REQUEST_FIELDS`], whatever the frame's size or claims.
pub fn decode_body<T: Decodable>(mut body: Bytes, version: i16) -> Result<T, WireError> {
    decode(&mut body, version, MAX_REQUEST_FIELDS)
}

/// Decodes a response frame, without its length, to its correlation id and its body.
pub fn decode_response<T: Decodable + HeaderVersion>(
    mut frame: Bytes,
    version: i16,
) -> Result<(i32, T), WireError> {
    let header: ResponseHeader =
        decode(&mut frame, T::header_version(version), MAX_REQUEST_FIELDS)?;
    Ok((header.correlation_id, decode(&mut frame, version, MAX_RESPONSE_FIELDS)?))
}

/// Encodes a whole response frame, length included.
pub fn encode_response<T: Encodable + HeaderVersion>(
    correlation_id: i32,
    version: i16,
    response: &T,
) -> Result<Bytes, WireError> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    encode(&header, response, version)
}

/// Encodes a whole request frame, length included. To send records without copying them, use
/// [`encode_produce_request`].
pub fn encode_request<R: Request>(
    correlation_id: i32,
    client_id: &StrBytes,
    version: i16,
    request: &R,
) -> Result<Bytes, WireError> {
    encode(&request_header::<R>(correlation_id, client_id, version), request, version)
}

/// Encodes the same bytes as [`encode_request`], in pieces for a vectored write: the records are
/// pieces of their own, which share the request's memory. Unknown tagged fields are refused.
pub fn encode_produce_request(
    correlation_id: i32,
    client_id: &StrBytes,
    version: i16,
    request: &ProduceRequest,
) -> Result<Vec<Bytes>, WireError> {
    let header = request_header::<ProduceRequest>(correlation_id, client_id, version);
    let len = frame_len(&header, request, version)?;
    let mut out = Pieces::new(version >= 9);
    out.open.put_i32(len);
    let header_version = ProduceRequest::header_version(version);
    header.encode(&mut out.open, header_version).map_err(unencodable(version))?;
    out.put_string(request.transactional_id.as_ref().map(|id| id.as_str()));
    out.open.put_i16(request.acks);
    out.open.put_i32(request.timeout_ms);
    out.put_len(Some(request.topic_data.len()), 4);
    for topic in &request.topic_data {
        match version {
            ..13 => out.put_string(Some(&topic.name)),
            13.. => out.open.put_slice(topic.topic_id.as_bytes()),
        }
        out.put_len(Some(topic.partition_data.len()), 4);
        for partition in &topic.partition_data {
            out.open.put_i32(partition.index);
            out.put_len(partition.records.as_ref().map(Bytes::len), 4);
            out.put_shared(partition.records.clone().filter(|records| !records.is_empty()));
            out.end_struct();
        }
        out.end_struct();
    }
    out.end_struct();
    let pieces = out.finish();
    if pieces.iter().map(Bytes::len).sum::<usize>() != 4 + len as usize {
        return Err(unencodable(version)("it has unknown tagged fields"));
    }
    Ok(pieces)
}

fn request_header<R: Request>(id: i32, client_id: &StrBytes, version: i16) -> RequestHeader {
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(id)
        .with_client_id(Some(client_id.clone()))
}

fn encode<T: Encodable + HeaderVersion>(
    header: &impl Encodable,
    body: &T,
    version: i16,
) -> Result<Bytes, WireError> {
    let len = frame_len(header, body, version)?;
    let mut frame = Vec::with_capacity(4 + len as usize);
    frame.put_i32(len);
    header.encode(&mut frame, T::header_version(version)).map_err(unencodable(version))?;
    body.encode(&mut frame, version).map_err(unencodable(version))?;
    Ok(frame.into())
}

fn frame_len<T: Encodable + HeaderVersion>(
    header: &impl Encodable,
    body: &T,
    version: i16,
) -> Result<i32, WireError> {
    let len = header.compute_size(T::header_version(version)).map_err(unencodable(version))?
        + body.compute_size(version).map_err(unencodable(version))?;
    i32::try_from(len).map_err(|_| unencodable(version)("it is longer than 2 GiB"))
}

fn unencodable<E: ToString>(version: i16) -> impl Fn(E) -> WireError {
    move |reason| WireError::Unencodable { version, reason: reason.to_string() }
}

fn decode<T: Decodable>(bytes: &mut Bytes, version: i16, fields: usize) -> Result<T, WireError> {
    let max_array_len = fields / (MAX_REQUEST_FIELDS / MAX_REQUEST_ARRAY_LEN);
    let mut metered = Metered { bytes, fields_left: fields, max_array_len };
    T::decode(&mut metered, version).map_err(|error| match metered.fields_left {
        0 => WireError::TooManyFields(fields),
        _ => WireError::Malformed(error.to_string().trim_end().to_owned()),
    })
}

/// Bounds what decoding allocates.
///
/// kafka-protocol reserves room for an array of any length up to `remaining()`, and an entry of
/// two bytes can take a hundred in memory. So this buffer never admits to more than the longest
/// array allowed, and runs dry after a number of reads. Strings and records are not copied, and
/// are taken through `try_get_bytes`, which sees the whole frame.
struct Metered<'a> {
    bytes: &'a mut Bytes,
    fields_left: usize,
    max_array_len: usize,
}

impl Buf for Metered<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        if self.fields_left == 0 { 0 } else { self.bytes.len().min(self.max_array_len) }
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(len);
    }
}

impl ByteBuf for Metered<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, len: usize) -> Bytes {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.split_to(len)
    }

    fn try_get_bytes(&mut self, len: usize) -> Result<Bytes, NotEnoughBytesError> {
        if len > self.bytes.len() { Err(NotEnoughBytesError) } else { Ok(self.get_bytes(len)) }
    }
}
