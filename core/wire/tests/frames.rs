//! Frames: from a stream of bytes to messages, and back.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Message, StrBytes};
use ottla_wire::{
    FrameReader, MAX_REQUEST_ARRAY_LEN, MAX_REQUEST_FIELDS, WireError, decode_body,
    decode_request_header, decode_response, encode_produce_request, encode_request,
    encode_response,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

const CLIENT: StrBytes = StrBytes::from_static_str("client");

/// A request and a version in which it survives a round trip.
fn produce_requests() -> impl Strategy<Value = (ProduceRequest, i16)> {
    let partition =
        (any::<i32>(), option::of(vec(any::<u8>(), 0..300))).prop_map(|(index, bytes)| {
            PartitionProduceData::default().with_index(index).with_records(bytes.map(Bytes::from))
        });
    let topics = vec(("[a-z]{0,200}", any::<u128>(), vec(partition, 0..4)), 0..4);
    let versions = ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max;
    (topics, option::of("[a-z]{0,9}"), versions).prop_map(|(topics, transaction, version)| {
        let topics = topics.into_iter().map(|(name, id, partitions)| {
            let topic = TopicProduceData::default().with_partition_data(partitions);
            match version {
                ..13 => topic.with_name(TopicName(name.into())),
                13.. => topic.with_topic_id(uuid::Uuid::from_u128(id)),
            }
        });
        let request = ProduceRequest::default()
            .with_transactional_id(transaction.map(|id| TransactionalId(id.into())))
            .with_acks(-1)
            .with_timeout_ms(1_000)
            .with_topic_data(topics.collect());
        (request, version)
    })
}

fn one_topic(partitions: Vec<PartitionProduceData>) -> TopicProduceData {
    TopicProduceData::default().with_partition_data(partitions)
}

fn body(request: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    request.encode(&mut bytes, version).unwrap();
    bytes.into()
}

proptest! {
    #[test]
    fn frames_come_out_whole_however_the_stream_is_split(
        lens in vec(prop_oneof![0..40_usize, 8_000..20_000_usize], 0..12),
        reads in vec(prop_oneof![1..9_usize, 1..30_000_usize], 1..20),
    ) {
        let frames: Vec<Vec<u8>> =
            lens.iter().map(|&len| (0..len).map(|at| (at ^ len) as u8).collect()).collect();
        let mut stream = Vec::new();
        for frame in &frames {
            stream.put_i32(frame.len() as i32);
            stream.put_slice(frame);
        }

        let (mut reader, mut unread, mut taken) = (FrameReader::default(), &stream[..], Vec::new());
        for &read in reads.iter().cycle() {
            if unread.is_empty() {
                break;
            }
            let mut buffer = reader.lend();
            let room = buffer.capacity() - buffer.len();
            prop_assert!(room > 0);
            buffer.put_slice(unread.split_off(..read.min(room).min(unread.len())).unwrap());
            reader.restore(buffer);
            taken.extend(std::iter::from_fn(|| reader.take_frame()));
        }
        prop_assert_eq!(taken, frames);
    }

    #[test]
    fn a_request_survives_a_round_trip((request, version) in produce_requests()) {
        let mut frame = encode_request(7, &CLIENT, version, &request).unwrap();
        prop_assert_eq!(&frame.split_to(4)[..], (frame.len() as i32).to_be_bytes());
        let header = decode_request_header(&mut frame).unwrap();
        prop_assert_eq!((header.correlation_id, header.client_id), (7, Some(CLIENT)));
        prop_assert_eq!(decode_body(frame, header.request_api_version), Ok(request));
    }

    #[test]
    fn a_produce_request_in_pieces_has_the_same_bytes((request, version) in produce_requests()) {
        let pieces = encode_produce_request(7, &CLIENT, version, &request).unwrap();
        prop_assert_eq!(pieces.concat(), encode_request(7, &CLIENT, version, &request).unwrap());
    }

    #[test]
    fn a_request_that_is_cut_short_is_malformed(
        (request, version) in produce_requests(),
        cut in any::<prop::sample::Index>(),
    ) {
        let body = body(&request, version);
        let decoded = decode_body::<ProduceRequest>(body.slice(..cut.index(body.len())), version);
        prop_assert!(matches!(decoded, Err(WireError::Malformed(_))));
    }

    /// Small numbers are likeliest to pass for lengths, and so to reach deep into a message.
    #[test]
    fn no_bytes_panic_a_decoder(
        bytes in vec(prop_oneof![4 => Just(0), 4 => 0..4_u8, 1 => any::<u8>()], 0..200),
        version in -1..20_i16,
    ) {
        let bytes = Bytes::from(bytes);
        let _ = decode_request_header(&mut bytes.clone());
        macro_rules! decode {
            ($($message:ty),*) => { $(let _ = decode_body::<$message>(bytes.clone(), version);)* };
        }
        decode!(
            AlterConfigsRequest, AlterReplicaLogDirsRequest, ApiVersionsRequest,
            CreatePartitionsRequest, CreateTopicsRequest,
            DeleteRecordsRequest, DeleteTopicsRequest, DescribeClusterRequest,
            DescribeConfigsRequest, DescribeLogDirsRequest, DescribeProducersRequest,
            DescribeTopicPartitionsRequest, FetchRequest, IncrementalAlterConfigsRequest,
            InitProducerIdRequest, ListOffsetsRequest, MetadataRequest,
            OffsetForLeaderEpochRequest, ProduceRequest
        );
    }
}

#[test]
fn records_are_neither_copied_to_be_sent_nor_to_be_read() {
    let records = Bytes::from(vec![1; 4 * MAX_REQUEST_FIELDS]);
    let partition = PartitionProduceData::default().with_records(Some(records.clone()));
    let request = ProduceRequest::default().with_topic_data(vec![one_topic(vec![partition])]);
    let pieces = encode_produce_request(1, &CLIENT, 9, &request).unwrap();
    assert!(pieces.iter().any(|piece| piece.as_ptr() == records.as_ptr()));

    let body = body(&request, 9);
    let decoded: ProduceRequest = decode_body(body.clone(), 9).unwrap();
    let read = decoded.topic_data[0].partition_data[0].records.as_ref().unwrap();
    assert!(body.as_ptr_range().contains(&read.as_ptr()));
}

#[test]
fn an_array_longer_than_the_limit_is_refused() {
    let decode = |len| {
        let request = ProduceRequest::default()
            .with_topic_data(vec![one_topic(vec![PartitionProduceData::default(); len])]);
        decode_body::<ProduceRequest>(body(&request, 3), 3).map(drop)
    };
    assert_eq!(decode(MAX_REQUEST_ARRAY_LEN), Ok(()));
    assert!(decode(MAX_REQUEST_ARRAY_LEN + 1).is_err());
}

#[test]
fn many_short_arrays_of_tiny_entries_are_refused() {
    let topics = vec![one_topic(vec![PartitionProduceData::default(); 1_000]); 300];
    let body = body(&ProduceRequest::default().with_topic_data(topics), 3);
    let decoded = decode_body::<ProduceRequest>(body, 3).map(drop);
    assert_eq!(decoded, Err(WireError::TooManyFields(MAX_REQUEST_FIELDS)));
}

#[test]
fn the_header_of_an_unknown_api_or_version_still_names_its_client() {
    for (key, version) in [(ApiKey::ApiVersions as i16, 99), (9_999, 0), (-1, -1)] {
        let mut frame = Vec::new();
        frame.put_i16(key);
        frame.put_i16(version);
        frame.put_slice(b"\0\0\0\x07\0\x06client\xff\xff\xff");
        let header = decode_request_header(&mut frame.into()).unwrap();
        assert_eq!((header.correlation_id, header.client_id), (7, Some(CLIENT)));
    }
}

#[test]
fn a_flexible_response_has_tagged_fields_in_its_header_unless_it_is_api_versions() {
    let versions = ApiVersionsResponse::default();
    assert_eq!(encode_response(7, 3, &versions).unwrap()[8..], body(&versions, 3));

    let metadata = MetadataResponse::default();
    let frame = encode_response(7, 12, &metadata).unwrap();
    assert_eq!(frame[9..], body(&metadata, 12));
    assert_eq!(decode_response(frame.slice(4..), 12), Ok((7, metadata)));
}
