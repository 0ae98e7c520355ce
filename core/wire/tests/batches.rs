//! Record batches: building them, reading them, and admitting them to a log.

use std::io::Write;

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use ottla_wire::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

const NOW: Timestamp = Timestamp(1_000_000);
const VERSION: i16 = 13;

// Where the header's fields are. Of a number, its last byte.
const BASE_OFFSET: usize = 7;
const MAGIC: usize = 16;
const ATTRIBUTES: usize = 22;
const LAST_OFFSET_DELTA: usize = 26;
const MAX_TIMESTAMP: std::ops::Range<usize> = 35..43;
const RECORD_COUNT: usize = 60;

fn policy() -> BatchPolicy {
    BatchPolicy {
        max_message_bytes: usize::MAX,
        max_record_bytes: usize::MAX,
        compression: None,
        gzip_level: -1,
        zstd_level: 3,
        timestamp_type: TimestampType::CreateTime,
        max_before_ms: i64::MAX,
        max_after_ms: i64::MAX,
        requires_key: false,
    }
}

fn record_lists() -> impl Strategy<Value = Vec<Record>> {
    let bytes = || vec(any::<u8>(), 0..20).prop_map(Bytes::from);
    let long = (any::<u8>(), 0..100_000_usize).prop_map(|(byte, len)| vec![byte; len].into());
    let value = option::of(prop_oneof![20 => bytes(), 1 => long]);
    let header =
        (bytes(), option::of(bytes())).prop_map(|(name, value)| RecordHeader { name, value });
    let time = prop_oneof![0..300_i64, 0..i64::MAX].prop_map(Timestamp);
    vec((time, option::of(bytes()), value, vec(header, 0..3)), 1..12).prop_map(|records| {
        let record = |(offset, (timestamp, key, value, headers))| Record {
            offset: Offset(offset),
            timestamp,
            key,
            value,
            headers,
        };
        (0..).zip(records).map(record).collect()
    })
}

fn codecs() -> impl Strategy<Value = Compression> {
    select(&Compression::ALL[..])
}

fn build(codec: Compression, records: &[Record]) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    for Record { timestamp, key, value, headers, .. } in records {
        builder.push(*timestamp, key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(None)
}

/// Records without keys, at these times.
fn batch_at(codec: Compression, times: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    times.iter().for_each(|&time| builder.push(Timestamp(time), None, Some(&[7; 100]), &[]));
    builder.finish(None)
}

fn plain() -> Bytes {
    batch_at(Compression::None, &[NOW.0, NOW.0])
}

/// Edits a batch, and then makes its length and CRC right again.
fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut batch = batch.to_vec();
    edit(&mut batch);
    let (len, crc) = (batch.len() as i32 - 12, crc32c::crc32c(&batch[21..]));
    batch[8..12].copy_from_slice(&len.to_be_bytes());
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch.into()
}

/// The header of [`plain`], over bytes that something else has compressed.
fn compressed_as(codec: Compression, compressed: &[u8]) -> Bytes {
    edited(&plain()[..BATCH_HEADER_BYTES], |batch| {
        batch[ATTRIBUTES] = codec as u8;
        batch.extend(compressed);
    })
}

fn read(batch: &Bytes) -> Result<Vec<Record>, BatchError> {
    Records::new(batch)?.collect()
}

fn store(batch: &Bytes, policy: &BatchPolicy) -> Result<(BatchHeader, Bytes), Rejection> {
    Ok(admit(batch.clone(), &mut Admission::new(VERSION, 0, NOW), policy)?.stamp(
        Offset(100),
        LeaderEpoch(3),
        NOW,
    ))
}

fn refusal(batch: &Bytes, policy: &BatchPolicy) -> Option<ErrorCode> {
    store(batch, policy).err().map(|rejection| rejection.error.code)
}

proptest! {
    #[test]
    fn records_survive_a_round_trip(records in record_lists(), codec in codecs()) {
        prop_assert_eq!(read(&build(codec, &records)), Ok(records));
    }

    #[test]
    fn a_stored_batch_has_its_records_in_the_topics_codec(
        mut records in record_lists(),
        sent in codecs(),
        wanted in option::of(codecs()),
    ) {
        let policy = BatchPolicy { compression: wanted, ..policy() };
        let (header, stored) = store(&build(sent, &records), &policy).unwrap();
        prop_assert_eq!(BatchHeader::parse_checked(&stored), Ok(header));
        prop_assert_eq!(header.len, stored.len());
        prop_assert_eq!(header.compression, wanted.unwrap_or(sent));
        prop_assert_eq!(header.leader_epoch, LeaderEpoch(3));
        prop_assert_eq!(header.next_offset(), Offset(100) + records.len() as i64);
        records.iter_mut().for_each(|record| record.offset = record.offset + 100);
        prop_assert_eq!(read(&stored), Ok(records));
    }

    #[test]
    fn a_search_by_time_finds_what_a_scan_finds(
        records in record_lists(),
        codec in codecs(),
        time in (0..300_i64).prop_map(Timestamp),
        from in (0..12_i64).prop_map(Offset),
    ) {
        let mut all = records.iter().map(|record| (record.offset, record.timestamp));
        let first = all.find(|&(offset, timestamp)| offset >= from && timestamp >= time);
        prop_assert_eq!(find_timestamp(&build(codec, &records), time, from), Ok(first));
    }

    #[test]
    fn a_mutated_batch_is_refused_or_else_can_be_read_in_order(
        records in record_lists(),
        codec in codecs(),
        mutations in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let batch = edited(&build(codec, &records), |batch| {
            mutations.iter().for_each(|(at, byte)| *at.get_mut(batch) = *byte);
        });
        let _ = (read(&batch), find_timestamp(&batch, Timestamp(0), Offset(0)));
        if let Ok((header, stored)) = store(&batch, &policy()) {
            let offsets = read(&stored).unwrap().into_iter().map(|record| record.offset.0);
            prop_assert!(offsets.eq(100..header.next_offset().0));
        }
    }

    #[test]
    fn any_flipped_bit_under_the_crc_is_noticed(at in any::<Index>(), bit in 0..8_u8) {
        let mut batch = plain().to_vec();
        *at.get_mut(&mut batch[17..]) ^= 1_u8 << bit;
        prop_assert!(BatchHeader::parse_checked(&batch).is_err());
        prop_assert_eq!(refusal(&batch.into(), &policy()), Some(ErrorCode::CorruptMessage));
    }

    #[test]
    fn no_part_of_a_batch_passes_for_a_whole_one(codec in codecs(), cut in any::<Index>()) {
        let batch = batch_at(codec, &[1, 2, 3]);
        let part = batch.slice(..cut.index(batch.len()));
        prop_assert_eq!(BatchHeader::parse_checked(&part), Err(BatchError::Incomplete));
        prop_assert_eq!(refusal(&part, &policy()), Some(ErrorCode::InvalidRecord));
        if part.len() >= BATCH_HEADER_BYTES {
            prop_assert!(refusal(&edited(&part, |_| ()), &policy()).is_some());
        }
    }
}

#[test]
fn each_fault_gets_the_code_that_kafka_gives_it() {
    use ErrorCode::*;
    let with = |at: usize, byte: u8| edited(&plain(), |batch| batch[at] = byte);
    let counting = |count: u8| {
        edited(&plain(), |batch| {
            (batch[RECORD_COUNT], batch[LAST_OFFSET_DELTA]) = (count, count - 1)
        })
    };
    let no_sequence =
        ProducerStamp { id: ProducerId(1), epoch: ProducerEpoch(0), base_sequence: -1 };
    let cases = [
        ("no bytes", Bytes::new(), InvalidRecord),
        ("two batches", [plain(), plain()].concat().into(), InvalidRecord),
        ("zeros after the batch", [&plain()[..], &[0; 20]].concat().into(), CorruptMessage),
        ("an old format", with(MAGIC, 1), InvalidRecord),
        ("an unknown format", with(MAGIC, 3), CorruptMessage),
        ("a base offset", with(BASE_OFFSET, 5), InvalidRecord),
        ("a control batch", with(ATTRIBUTES, 0x20), InvalidRecord),
        ("an unknown codec", with(ATTRIBUTES, 5), UnknownServerError),
        ("records that are not gzip", with(ATTRIBUTES, 1), UnknownServerError),
        ("more offsets than records", with(LAST_OFFSET_DELTA, 9), InvalidRecord),
        ("fewer records than counted", counting(3), InvalidRecord),
        ("more records than counted", counting(1), InvalidRecord),
        ("a producer with no sequence", restamp(plain(), no_sequence).unwrap(), InvalidRecord),
    ];
    for (fault, batch, code) in cases {
        assert_eq!(refusal(&batch, &policy()), Some(code), "{fault}");
    }
}

#[test]
fn a_record_that_claims_anothers_offset_is_refused() {
    let first_offset_delta = BATCH_HEADER_BYTES + 4;
    let rejection = store(&edited(&plain(), |batch| batch[first_offset_delta] = 2), &policy());
    assert!(rejection.unwrap_err().error.message.unwrap().contains("offset delta is 1"));
}

#[test]
fn a_piece_of_a_second_batch_is_dropped() {
    let (_, stored) = store(&[&plain()[..], &plain()[..30]].concat().into(), &policy()).unwrap();
    assert_eq!(stored.len(), plain().len());
}

#[test]
fn zstd_needs_produce_version_seven() {
    let code = |version| {
        let admitted = admit(
            batch_at(Compression::Zstd, &[1]),
            &mut Admission::new(version, 0, NOW),
            &policy(),
        );
        admitted.err().map(|rejection| rejection.error.code)
    };
    assert_eq!((code(6), code(7)), (Some(ErrorCode::UnsupportedCompressionType), None));
}

#[test]
fn the_size_limit_holds_both_as_sent_and_as_stored() {
    let too_large = Some(ErrorCode::MessageTooLarge);
    let limit = |max_message_bytes| BatchPolicy { max_message_bytes, ..policy() };
    assert_eq!(refusal(&plain(), &limit(plain().len())), None);
    assert_eq!(refusal(&plain(), &limit(plain().len() - 1)), too_large);

    let small = batch_at(Compression::Gzip, &[1, 2]);
    let inflating = BatchPolicy { compression: Some(Compression::None), ..limit(small.len()) };
    assert_eq!(refusal(&small, &inflating), too_large);
}

#[test]
fn the_limit_on_an_inflated_record_holds_for_compressed_batches_only() {
    // The value, its length, and a byte for each of the other five fields.
    let record_len = 100 + 2 + 5;
    let code = |codec, max_record_bytes| {
        refusal(&batch_at(codec, &[1]), &BatchPolicy { max_record_bytes, ..policy() })
    };
    assert_eq!(code(Compression::Lz4, record_len), None);
    assert_eq!(code(Compression::Lz4, record_len - 1), Some(ErrorCode::InvalidRecord));
    assert_eq!(code(Compression::None, 1), None);
}

#[test]
fn only_the_records_outside_the_time_window_are_named() {
    let policy = BatchPolicy { max_before_ms: 10, max_after_ms: 20, ..policy() };
    let times = [NOW.0 - 11, NOW.0 - 10, -1, NOW.0 + 20, NOW.0 + 21];
    let rejection = store(&batch_at(Compression::Snappy, &times), &policy).unwrap_err();
    assert_eq!(rejection.error.code, ErrorCode::InvalidTimestamp);
    assert!(rejection.records.iter().map(|(index, _)| *index).eq([0, 4]));
}

#[test]
fn a_compacted_topic_names_a_bounded_number_of_records_without_keys() {
    let policy = BatchPolicy { requires_key: true, ..policy() };
    let rejection = store(&batch_at(Compression::None, &[1; 500]), &policy).unwrap_err();
    assert_eq!(rejection.error.code, ErrorCode::InvalidRecord);
    assert_eq!(rejection.records.len(), MAX_RECORD_ERRORS);
}

#[test]
fn one_request_names_a_bounded_number_of_records_over_all_its_batches() {
    let policy = BatchPolicy { requires_key: true, ..policy() };
    let batch = Bytes::copy_from_slice(&batch_at(Compression::None, &[1; 100]));
    let mut request = Admission::new(VERSION, usize::MAX, NOW);
    let rejections = (0..150).map(|_| admit(batch.clone(), &mut request, &policy).unwrap_err());
    assert_eq!(rejections.map(|rejection| rejection.records.len()).sum::<usize>(), 10_000);
}

#[test]
fn a_missing_max_timestamp_is_taken_from_the_records() {
    let batch = edited(&batch_at(Compression::Lz4, &[5, 9, 7]), |b| b[MAX_TIMESTAMP].fill(0xff));
    let (_, stored) = store(&batch, &policy()).unwrap();
    assert_eq!(BatchHeader::parse_checked(&stored).unwrap().max_timestamp, Timestamp(9));
}

#[test]
fn a_topic_that_keeps_the_brokers_time_gives_it_to_every_record() {
    let timestamp_type = TimestampType::LogAppendTime;
    let policy = BatchPolicy { timestamp_type, max_before_ms: 0, ..policy() };
    let (_, stored) = store(&batch_at(Compression::Gzip, &[5, 9]), &policy).unwrap();
    assert!(read(&stored).unwrap().iter().map(|record| record.timestamp).eq([NOW, NOW]));
    assert_eq!(find_timestamp(&stored, NOW, Offset(101)), Ok(Some((Offset(101), NOW))));

    let presumptuous = edited(&plain(), |batch| batch[ATTRIBUTES] = 0x08);
    assert_eq!(refusal(&presumptuous, &policy), Some(ErrorCode::InvalidTimestamp));
}

#[test]
fn sequence_numbers_wrap_to_zero_and_offsets_never_overflow() {
    let stamp =
        ProducerStamp { id: ProducerId(1), epoch: ProducerEpoch(0), base_sequence: i32::MAX };
    let header = BatchHeader::parse_checked(&restamp(plain(), stamp).unwrap()).unwrap();
    assert_eq!((header.producer, header.last_sequence()), (Some(stamp), Some(0)));
    let garbage = BatchHeader { base_offset: Offset(i64::MAX), ..header };
    assert_eq!(garbage.next_offset(), Offset(i64::MAX));
}

fn lz4(frame: FrameInfo, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// As Java's client writes it: a stream that does not give its size.
fn zstd_stream(window_log: u32, pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    pieces.into_iter().for_each(|piece| encoder.write_all(piece.as_ref()).unwrap());
    encoder.finish().unwrap()
}

#[test]
fn the_framings_of_other_clients_are_read() {
    let records = &plain()[BATCH_HEADER_BYTES..];
    let every_option = FrameInfo::new()
        .block_size(BlockSize::Max4MB)
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(records.len() as u64));
    let two_frames = [zstd_stream(20, [&records[..50]]), zstd_stream(20, [&records[50..]])];
    for batch in [
        compressed_as(
            Compression::Snappy,
            &snap::raw::Encoder::new().compress_vec(records).unwrap(),
        ),
        compressed_as(Compression::Lz4, &lz4(every_option, records)),
        compressed_as(Compression::Zstd, &two_frames.concat()),
    ] {
        assert_eq!(read(&batch), read(&plain()));
    }
}

#[test]
fn framings_that_kafkas_consumers_cannot_read_are_refused() {
    let records = &plain()[BATCH_HEADER_BYTES..];
    let linked = lz4(FrameInfo::new().block_mode(BlockMode::Linked), records);
    let mut huge_window = zstd_stream(20, [records]);
    huge_window[5] = (28 - 10) << 3;
    for (codec, bytes) in [(Compression::Lz4, linked), (Compression::Zstd, huge_window)] {
        assert_eq!(read(&compressed_as(codec, &bytes)), Err(BatchError::Compressed(codec)));
    }
}

#[test]
fn no_codec_inflates_past_the_bound() {
    const PIECE_BYTES: usize = 64 * 1024;
    let pieces = MAX_INFLATED_BYTES / PIECE_BYTES;
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let mut builder = BatchBuilder::new(codec);
        builder.push(NOW, None, Some(&[0; PIECE_BYTES]), &[]);
        let piece = builder.finish(None).slice(BATCH_HEADER_BYTES..);
        let bomb = match codec {
            // One frame's blocks repeat, between its header and its end mark.
            Compression::Lz4 => {
                let (header, rest) = piece.split_at(7);
                let (blocks, end) = rest.split_at(rest.len() - 4);
                [header, &blocks.repeat(pieces), end].concat()
            }
            _ => piece.repeat(pieces),
        };
        let rejection = store(&compressed_as(codec, &bomb), &policy()).unwrap_err();
        assert_eq!(rejection, BatchError::InflatesTooFar.into(), "{codec}");
    }
}

#[test]
fn a_request_of_many_bombs_is_not_inflated_to_its_end() {
    let mut builder = BatchBuilder::new(Compression::Zstd);
    builder.push(NOW, None, Some(&vec![0; MAX_INFLATED_BYTES]), &[]);
    let (bomb, harmless) = (builder.finish(None), batch_at(Compression::Zstd, &[1]));
    let mut request = Admission::new(VERSION, 0, NOW);
    for _ in 0..MAX_INFLATED_REQUEST_BYTES / MAX_INFLATED_BYTES {
        assert!(admit(harmless.clone(), &mut request, &policy()).is_ok());
        assert!(admit(bomb.clone(), &mut request, &policy()).is_err());
    }
    let refusal = admit(harmless.clone(), &mut request, &policy()).unwrap_err();
    assert_eq!(refusal.error.code, ErrorCode::InvalidRecord);
}

#[test]
fn only_a_batch_that_is_most_of_its_request_keeps_the_requests_buffer() {
    let keeps_buffer = |other_bytes| {
        let batch = Bytes::from(batch_at(Compression::None, &[1]).to_vec());
        let (place, mut request) =
            (batch.as_ptr(), Admission::new(VERSION, batch.len() + other_bytes, NOW));
        let admitted = admit(batch, &mut request, &policy()).unwrap();
        admitted.stamp(Offset(0), LeaderEpoch(0), NOW).1.as_ptr() == place
    };
    assert!(keeps_buffer(10));
    assert!(!keeps_buffer(1000));
}
