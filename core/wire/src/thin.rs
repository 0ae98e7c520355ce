//! Takes records out of a stored batch. The batch keeps its offsets, so a log has no gaps.

use std::ops::Range;

use crate::compression::{compress_batch, with_inflated};
use crate::record::RecordView;
use crate::{
    BATCH_HEADER_BYTES, BatchBuilder, BatchError, BatchHeader, Compression, LeaderEpoch, Offset,
    Timestamp, TimestampType,
};

/// What compaction looks at.
pub struct Keyed<'a> {
    pub offset: Offset,
    pub key: Option<&'a [u8]>,
    pub is_tombstone: bool,
}

/// Shows each record of a batch whose checksum has been checked.
pub fn for_each_record(
    header: &BatchHeader,
    batch: &[u8],
    mut look: impl FnMut(Keyed<'_>),
) -> Result<(), BatchError> {
    walk(header, batch, |keyed, _, _| look(keyed))
}

/// The same batch with only the records that are kept, which may be none.
pub fn thin(
    header: &BatchHeader,
    batch: &[u8],
    mut keeps: impl FnMut(Keyed<'_>) -> bool,
) -> Result<(BatchHeader, Vec<u8>), BatchError> {
    let (mut kept, mut record_count, mut newest) = (Vec::new(), 0, Timestamp(-1));
    walk(header, batch, |keyed, time, bytes| {
        if keeps(keyed) {
            kept.extend_from_slice(bytes);
            (record_count, newest) = (record_count + 1, newest.max(time));
        }
    })?;
    if record_count == header.record_count {
        return Ok((*header, batch.to_vec()));
    }
    let mut thinned = BatchHeader { record_count, ..*header };
    if record_count == 0 {
        (thinned.compression, thinned.max_timestamp) = (Compression::None, newest);
    } else if header.timestamp_type == TimestampType::CreateTime {
        thinned.max_timestamp = newest;
    }
    let mut bytes = compress_batch(thinned.compression, None, &kept);
    thinned.seal(&mut bytes);
    Ok((thinned, bytes))
}

/// A batch that stands for offsets whose records are all gone.
pub fn filler(offsets: Range<Offset>, epoch: LeaderEpoch) -> (BatchHeader, Vec<u8>) {
    let (blank, bytes) = BatchBuilder::new(Compression::None).finish_at(offsets.start, epoch);
    let last_offset_delta =
        i32::try_from(offsets.end - offsets.start - 1).expect("it is in one segment");
    let (mut header, mut bytes) = (BatchHeader { last_offset_delta, ..blank }, bytes.to_vec());
    header.seal(&mut bytes);
    (header, bytes)
}

fn walk(
    header: &BatchHeader,
    batch: &[u8],
    mut look: impl FnMut(Keyed<'_>, Timestamp, &[u8]),
) -> Result<(), BatchError> {
    with_inflated(header.compression, &batch[BATCH_HEADER_BYTES..header.len], |mut rest| {
        for index in 0..header.record_count {
            let before = rest;
            let view = RecordView::take(&mut rest, |_, _| {}).ok_or(BatchError::Record(index))?;
            let keyed = Keyed {
                offset: view.offset(header),
                key: view.key,
                is_tombstone: view.key.is_some() && view.value.is_none(),
            };
            look(keyed, view.create_time(header), &before[..before.len() - rest.len()]);
        }
        Ok(())
    })?
}
