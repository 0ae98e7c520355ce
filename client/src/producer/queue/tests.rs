use std::sync::Arc;

use ottla_wire::BatchHeader;
use tokio::sync::Semaphore;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A queue in which every batch has one record, and batch `n` was made at second `n`.
struct Story {
    queue: Queue,
    config: ProducerConfig,
    room: Arc<Semaphore>,
    deliveries: Vec<Delivery>,
    first_stamp: ProducerStamp,
}

impl Story {
    fn with_batches(count: usize) -> Self {
        Self::configured(count, ProducerConfig::default())
    }

    fn configured(count: usize, config: ProducerConfig) -> Self {
        let config = ProducerConfig { batch_bytes: 0, ..config };
        let (mut queue, room) =
            (Queue::new(TopicPartition::new("t", 0)), Arc::new(Semaphore::new(count)));
        let deliveries = (0..count as u64).map(|second| {
            let (record, permit) =
                (ProducerRecord::new("t", "v"), room.clone().try_acquire_owned());
            queue
                .push(&record, Timestamp(0), permit.unwrap(), &config, || {
                    Duration::from_secs(second)
                })
                .0
        });
        let deliveries = deliveries.collect();
        let first_stamp =
            ProducerStamp { id: ProducerId(1), epoch: ProducerEpoch(0), base_sequence: 0 };
        Self { queue, config, room, deliveries, first_stamp }
    }

    /// Batch 0 has been acknowledged, and the next five at most are in flight.
    fn pipelined(count: usize) -> Self {
        let mut story = Self::with_batches(count);
        story.send();
        story.acknowledge(0);
        story.send();
        story
    }

    /// Sends all that may be sent, and gives each batch's number, epoch and sequence.
    fn send(&mut self) -> Vec<(u64, i16, i32)> {
        let mut sent = Vec::new();
        while self.queue.next_due(&self.config).is_some() {
            let (number, bytes) = self.queue.take_next(&self.config, Some(self.first_stamp));
            let stamp = BatchHeader::parse_checked(&bytes).unwrap().producer.unwrap();
            sent.push((number, stamp.epoch.0, stamp.base_sequence));
        }
        sent
    }

    fn acknowledge(&mut self, number: u64) {
        self.queue.settle(number, Ok(Stored::default()));
    }

    fn answer(&mut self, number: u64, code: ErrorCode) {
        self.queue.settle(number, Err(Error::broker("t", code)));
    }

    fn failure(&mut self, number: usize) -> Option<Fate> {
        Some((&mut self.deliveries[number]).now_or_never()?.unwrap_err().fate)
    }
}

#[test]
fn one_batch_goes_alone_and_then_five_at_a_time() {
    let mut story = Story::with_batches(8);
    assert_eq!(story.send(), [(0, 0, 0)]);
    story.acknowledge(0);
    assert_eq!(story.send(), [(1, 0, 1), (2, 0, 2), (3, 0, 3), (4, 0, 4), (5, 0, 5)]);
    assert_eq!(story.room.available_permits(), 1);
}

#[test]
fn no_more_batches_are_in_flight_than_was_asked() {
    let config = ProducerConfig { max_in_flight: Some(2), ..ProducerConfig::default() };
    let mut story = Story::configured(8, config);
    story.send();
    story.acknowledge(0);
    assert_eq!(story.send(), [(1, 0, 1), (2, 0, 2)]);
}

#[test]
fn a_batch_fails_once_its_retries_are_used_up() {
    let mut story = Story::configured(1, ProducerConfig { retries: 1, ..Default::default() });
    for fate in [None, Some(Fate::NotStored)] {
        assert_eq!(story.send(), [(0, 0, 0)]);
        story.answer(0, ErrorCode::NotEnoughReplicas);
        assert_eq!(story.failure(0), fate);
    }
}

#[test]
fn retries_wait_for_every_answer_and_keep_their_order_and_stamps() {
    let mut story = Story::pipelined(4);
    story.answer(1, ErrorCode::NotLeaderOrFollower);
    story.answer(2, ErrorCode::OutOfOrderSequenceNumber);
    assert_eq!(story.send(), []);
    story.answer(3, ErrorCode::OutOfOrderSequenceNumber);
    assert_eq!(story.send(), [(1, 0, 1)]);
    story.acknowledge(1);
    assert_eq!(story.send(), [(2, 0, 2), (3, 0, 3)]);
}

#[test]
fn a_batch_in_doubt_is_not_pushed_out_of_the_brokers_memory() {
    let mut story = Story::pipelined(9);
    story.answer(1, ErrorCode::RequestTimedOut);
    (2..=5).for_each(|number| story.acknowledge(number));
    assert_eq!(story.send(), [(1, 0, 1)]);
}

#[test]
fn the_batches_behind_a_refused_one_go_again_under_a_new_epoch() {
    let mut story = Story::pipelined(3);
    story.answer(1, ErrorCode::MessageTooLarge);
    story.answer(2, ErrorCode::OutOfOrderSequenceNumber);
    assert_eq!(story.failure(1), Some(Fate::NotStored));
    assert_eq!(story.send(), [(2, 1, 0)]);
}

#[test]
fn a_batch_in_doubt_fails_rather_than_take_a_new_stamp() {
    let mut story = Story::pipelined(2);
    story.answer(1, ErrorCode::NotLeaderOrFollower);
    story.send();
    story.answer(1, ErrorCode::UnknownProducerId);
    assert_eq!(story.failure(1), Some(Fate::Unknown));
    assert_eq!(story.send(), []);
}

#[test]
fn a_refusal_does_not_clear_the_doubt_of_an_earlier_attempt() {
    let mut story = Story::pipelined(2);
    story.answer(1, ErrorCode::KafkaStorageError);
    story.send();
    story.answer(1, ErrorCode::MessageTooLarge);
    assert_eq!(story.failure(1), Some(Fate::Unknown));
}

#[test]
fn a_timeout_leaves_doubt_only_about_what_was_sent() {
    let mut story = Story::with_batches(3);
    story.send();
    let next_deadline = story.queue.expire(TIMEOUT + Duration::from_secs(1), TIMEOUT);
    assert_eq!(next_deadline, Some(TIMEOUT + Duration::from_secs(2)));
    let failures = [0, 1, 2].map(|number| story.failure(number));
    assert_eq!(failures, [Some(Fate::Unknown), Some(Fate::NotStored), None]);

    assert_eq!(story.send(), []);
    story.acknowledge(0);
    assert_eq!(story.send(), [(2, 1, 0)]);
}

#[test]
fn a_partition_that_runs_out_of_epochs_asks_for_a_new_id() {
    let mut story = Story::with_batches(2);
    story.first_stamp.epoch = ProducerEpoch(i16::MAX);
    story.send();
    story.answer(0, ErrorCode::InvalidRecord);
    assert!(story.queue.has_spent(ProducerId(1)));
    assert!(!story.queue.has_spent(ProducerId(2)));
}
