//! A producer whose every send and outcome goes into the history.

use std::time::Duration;

use madsim::task::{JoinHandle, spawn};
use madsim::time::sleep;
use ottla_client::{Acks, Client, DeliveryError, Fate, Producer, ProducerConfig, Receipt};
use ottla_wire::{Compression, Timestamp};
use tracing::debug;

use super::{payload, settings};
use crate::history::{Event, Partition, Send, Topic, Value};
use crate::time::wall_clock;
use crate::{Dice, World, invariants};

pub struct Writer {
    world: World,
    dice: Dice,
    producer: Producer,
    acks: Acks,
    idempotent: bool,
    id: u32,
    sent: u32,
}

/// A send in flight.
pub type Outcome = JoinHandle<Result<Receipt, DeliveryError>>;

impl Writer {
    pub async fn connect(world: &World, config: ProducerConfig) -> Writer {
        Writer::on(world, &world.client().await, config)
    }

    pub fn on(world: &World, client: &Client, config: ProducerConfig) -> Writer {
        let ProducerConfig { acks, idempotent, .. } = config;
        let producer = client.producer(config);
        let (id, dice) = (world.next_writer_id(), world.dice());
        Writer { world: world.clone(), dice, producer, acks, idempotent, id, sent: 0 }
    }

    /// Sends a record of about this length. Timestamps wander, so that a log is not sorted by them.
    pub async fn send(&mut self, partition: Partition, len: usize) -> Outcome {
        let value = Value { partition, producer: self.id, serial: self.sent };
        self.sent += 1;
        let len = len.max(payload::MIN_BYTES);
        let stray_ms = self.dice.scale(0..=3000) as i64 * self.dice.pick(&[-1, 0, 0, 1]);
        let timestamp = Timestamp(wall_clock().0 + stray_ms);
        let keeps_time = self.world.topic(partition.topic, settings::keeps_producers_time);
        let (sent, is_committed) = (self.world.now(), self.acks == Acks::All);
        self.world.record(Event::Sent(Send {
            value,
            max_bytes: payload::max_stored_bytes(len),
            timestamp: (keeps_time == Some(true)).then_some(timestamp),
            idempotent: self.idempotent,
        }));
        let delivery =
            self.producer.send(payload::encode(value, len).with_timestamp(timestamp)).await;
        let world = self.world.clone();
        spawn(async move {
            let outcome = async { delivery?.await }.await;
            match &outcome {
                Ok(Receipt { offset: Some(offset), .. }) => {
                    let receipt =
                        invariants::Receipt { value, offset: *offset, sent, is_committed };
                    world.witness().handle_receipt(receipt);
                }
                Ok(_) => {}
                Err(error) => {
                    debug!("{value:?} failed: {error}");
                    if error.fate == Fate::NotStored {
                        world.record(Event::Refused { value });
                    }
                }
            }
            outcome
        })
    }

    /// Sends one record, and waits for its outcome.
    pub async fn write(
        &mut self,
        partition: Partition,
        len: usize,
    ) -> Result<Receipt, DeliveryError> {
        self.send(partition, len).await.await.expect("a send lives as long as its host")
    }

    /// Writes records until one is acknowledged.
    pub(crate) async fn insist(&mut self, partition: Partition) {
        while self.write(partition, 0).await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Sends bursts until the faults are over. Then every send must end, and new ones must succeed.
///
/// A quiet topic has leader epochs in which nothing is written.
pub(super) async fn keep_writing(world: World, topic: Topic, is_quiet: bool) {
    let mut dice = world.dice();
    let mut writer = Writer::connect(&world, draw_config(&mut dice)).await;
    let max_len = dice.pick(&[40, 200, 200, 200, 1000, 1000, 5000, 16_000]);
    let (max_burst, max_gap_ms) =
        if is_quiet { (8, 2500) } else { dice.pick(&[(2, 40), (8, 100), (30, 300)]) };
    let partitions = || world.topic(topic, |topic| topic.partitions).unwrap_or(1);
    let mut outcomes = Vec::new();
    while !world.is_healed() {
        for _ in 0..dice.range(1..=max_burst) {
            let partition = Partition { topic, index: dice.range(0..partitions()) };
            outcomes.push(writer.send(partition, dice.scale(16..=max_len) as usize).await);
        }
        sleep(Duration::from_millis(dice.range(1..=max_gap_ms))).await;
    }
    for outcome in outcomes {
        _ = outcome.await;
    }
    for index in 0..partitions() {
        writer.insist(Partition { topic, index }).await;
    }
}

fn draw_config(dice: &mut Dice) -> ProducerConfig {
    let acks = match dice.chance(0.8) {
        true => Acks::All,
        false => dice.pick(&[Acks::Leader, Acks::Leader, Acks::None]),
    };
    let codecs = [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
    ProducerConfig {
        acks,
        idempotent: acks == Acks::All,
        compression: if dice.chance(0.3) { dice.pick(&codecs) } else { Compression::None },
        linger: dice.millis(0..=20),
        batch_bytes: dice.scale(128..=16 << 10) as usize,
        delivery_timeout: dice.pick(&[2, 20, 20]) * Duration::from_secs(1),
        create_topics: false,
        ..ProducerConfig::default()
    }
}
