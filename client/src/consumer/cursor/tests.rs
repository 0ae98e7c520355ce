use std::sync::Arc;

use ottla_wire::{BatchBuilder, BrokerId, Compression, Timestamp};

use super::*;
use crate::ClientConfig;
use crate::runtime::Tokio;

struct Story {
    cursor: Cursor,
    cluster: Cluster,
}

impl Story {
    fn at(offset: i64) -> Self {
        let cluster = Cluster::new(Arc::new(Tokio::new()), ClientConfig::default());
        let cursor = Cursor::new(TopicPartition::new("t", 0), Seek::Offset(Offset(offset)));
        let mut story = Self { cursor, cluster };
        story.elect(1);
        story
    }

    fn elect(&mut self, epoch: i32) {
        let (topic_id, leader_epoch) = (TopicId::from_random(1), Some(LeaderEpoch(epoch)));
        self.cursor
            .set_route(Ok(Route { topic_id, leader: BrokerId(1), leader_epoch }), &self.cluster);
    }

    fn answer(&mut self, answer: Answer) {
        self.cursor.await_answer(1);
        self.cursor.take_answer(1, Ok(answer), &self.cluster);
    }

    fn read(&mut self, limit: usize) -> Vec<i64> {
        let mut records = Vec::new();
        self.cursor.read(&mut records, limit, &self.cluster);
        records.iter().map(|record| record.offset.0).collect()
    }
}

/// Three records from `base_offset`, stored by the leader of epoch 1.
fn batch(base_offset: i64) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Compression::None);
    (0..3).for_each(|_| builder.push(Timestamp(0), None, Some(b"v"), &[]));
    let mut batch = builder.finish(None).to_vec();
    batch[..8].copy_from_slice(&base_offset.to_be_bytes());
    batch[12..16].copy_from_slice(&1_i32.to_be_bytes());
    batch
}

#[test]
fn reading_starts_inside_a_batch_and_stops_before_one_that_is_cut_short() {
    let mut story = Story::at(1);
    story.answer(Answer::Records([&batch(0), &batch(3), &batch(6)[..70]].concat().into()));
    assert_eq!(story.read(3), [1, 2, 3]);
    assert_eq!(story.read(9), [4, 5]);
    assert!(matches!(story.cursor.need(), Need::Records(Offset(6))));
    assert_eq!(story.cursor.take_error(), None);
}

#[test]
fn a_damaged_batch_is_reported_after_the_records_before_it() {
    let (mut story, mut damaged) = (Story::at(0), batch(3));
    damaged[65] ^= 1;
    story.answer(Answer::Records([batch(0), damaged].concat().into()));
    assert_eq!(story.read(9), [0, 1, 2]);
    assert!(matches!(story.cursor.take_error(), Some(Error::Corrupt { offset: Offset(3), .. })));
}

#[test]
fn a_new_leader_is_read_from_only_if_it_has_what_was_read() {
    let mut story = Story::at(0);
    story.answer(Answer::Records(batch(0).into()));
    story.read(9);

    story.elect(2);
    assert!(matches!(story.cursor.need(), Need::EndOfEpoch(LeaderEpoch(1))));
    story.answer(Answer::EndOfEpoch(Some(Offset(3))));
    assert!(matches!(story.cursor.need(), Need::Records(Offset(3))));

    story.elect(3);
    story.answer(Answer::EndOfEpoch(Some(Offset(2))));
    let error = story.cursor.take_error();
    assert!(matches!(error, Some(Error::Truncated { diverges_at: Some(Offset(2)), .. })));
    story.elect(3);
    assert!(matches!(story.cursor.need(), Need::EndOfEpoch(LeaderEpoch(1))));
}

#[test]
fn a_leader_from_before_the_last_record_is_not_asked() {
    let mut story = Story::at(5);
    story.cursor = story.cursor.after(Some(LeaderEpoch(3)));
    story.elect(2);
    assert_eq!((story.cursor.route(), story.cursor.take_error()), (None, None));
    story.elect(3);
    assert!(story.cursor.route().is_some());
}

#[test]
fn an_answer_from_before_a_seek_is_dropped() {
    let mut story = Story::at(0);
    story.cursor.await_answer(2);
    story.cursor.take_answer(1, Ok(Answer::Records(batch(0).into())), &story.cluster);
    assert!(story.read(9).is_empty());
}
