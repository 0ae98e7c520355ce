//! Consumers and offset queries, whose every answer goes into the history.

use std::collections::BTreeMap;
use std::time::Duration;

use madsim::time::sleep;
use ottla_client::{
    Client, Consumer, ConsumerConfig, Error, ListedOffset, OffsetQuery, Seek, TopicPartition,
};
use ottla_wire::{ErrorCode, Offset, Timestamp};
use tracing::debug;

use super::{payload, settings};
use crate::history::{Answer, Entry, Moment, Partition, Target, Topic};
use crate::time::wall_clock;
use crate::{Dice, Node, World};

pub struct Reader {
    world: World,
    client: Client,
}

/// One consumer, from its first position on.
pub struct Session {
    world: World,
    consumer: Consumer,
    /// A consumer fetches ahead, so what a poll gives may be as old as this.
    began: Moment,
    positions: BTreeMap<i32, (Partition, Offset)>,
}

impl Reader {
    pub async fn connect(world: &World) -> Reader {
        Reader { world: world.clone(), client: world.client().await }
    }

    pub async fn earliest(&self, partition: Partition) -> Result<Offset, Error> {
        let began = self.world.now();
        let offset = self.bound(partition, OffsetQuery::Earliest).await?;
        let clock = self.world.nodes().iter().map(Node::latest_clock).max().unwrap_or_default();
        let answer = Answer::Earliest { offset, clock };
        self.world.record_answer(partition, began, answer);
        Ok(offset)
    }

    pub async fn latest(&self, partition: Partition) -> Result<Offset, Error> {
        let began = self.world.now();
        let offset = self.bound(partition, OffsetQuery::Latest).await?;
        self.world.record_answer(partition, began, Answer::Latest(offset));
        Ok(offset)
    }

    pub async fn search(&self, partition: Partition, target: Target) -> Result<(), Error> {
        let began = self.world.now();
        let query = match target {
            Target::Time(time) => OffsetQuery::Time(time),
            Target::Greatest => OffsetQuery::GreatestTimestamp,
        };
        let found = self.list(partition, query).await?.map(|listed| {
            (listed.offset, listed.timestamp.expect("a search by time gives a time"))
        });
        let start = self.earliest(partition).await?;
        let answer = Answer::Found { target, found, start };
        self.world.record_answer(partition, began, answer);
        Ok(())
    }

    /// A consumer of some partitions of one topic.
    pub fn consume(&self, config: ConsumerConfig, from: &[(Partition, Offset)]) -> Session {
        let mut consumer = self.client.consumer(config);
        for (partition, offset) in from {
            consumer.assign(address(*partition), Seek::Offset(*offset));
        }
        let positions = from.iter().map(|position| (position.0.index, *position)).collect();
        Session { world: self.world.clone(), consumer, began: self.world.now(), positions }
    }

    /// Reads a partition from its start to its end, and gives the number of records.
    pub async fn read_all(&self, partition: Partition) -> Result<i64, Error> {
        let (start, end) = (self.earliest(partition).await?, self.latest(partition).await?);
        let mut session = self.consume(ConsumerConfig::default(), &[(partition, start)]);
        let mut count = 0;
        while session.positions[&partition.index].1 < end {
            count += session.poll().await? as i64;
        }
        Ok(count)
    }

    async fn bound(&self, partition: Partition, query: OffsetQuery) -> Result<Offset, Error> {
        Ok(self.list(partition, query).await?.expect("a log has a start and an end").offset)
    }

    async fn list(
        &self,
        partition: Partition,
        query: OffsetQuery,
    ) -> Result<Option<ListedOffset>, Error> {
        self.client.admin().list_offset(&address(partition), query).await
    }

    /// Tails some partitions and catches up on others, for a while.
    async fn browse(&self, topic: Topic, dice: &mut Dice) -> Result<(), Error> {
        let mut from = Vec::new();
        for partition in self.partitions(topic) {
            let (start, end) = (self.earliest(partition).await?, self.latest(partition).await?);
            let within = Offset(dice.range(start.0..=end.0.max(start.0)));
            from.push((partition, dice.pick(&[start, within, end, end])));
        }
        let mut session = self.consume(draw_config(dice), &from);
        for _ in 0..dice.scale(4..=200) {
            if let Err(error) = session.poll().await {
                self.question(topic, &error, &session).await?;
                return Err(error);
            }
        }
        Ok(())
    }

    /// Panics at an error for which a consumer has no excuse.
    async fn question(&self, topic: Topic, error: &Error, session: &Session) -> Result<(), Error> {
        let may_lose = self.world.topic(topic, settings::may_lose).unwrap_or(true);
        let is_corrupt = error.code() == Some(ErrorCode::CorruptMessage);
        assert!(!is_corrupt || self.world.has_rot(), "no fault made it so: {error}");
        match error {
            Error::Corrupt { .. } => panic!("damaged bytes were served: {error}"),
            Error::Truncated { .. } => assert!(may_lose, "{error}"),
            Error::OffsetOutOfRange { partition, .. } if !may_lose => {
                let (partition, position) = session.positions[&partition.index];
                let start = self.earliest(partition).await?;
                assert!(position < start, "{partition:?} starts at {start}, and yet: {error}");
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn partitions(&self, topic: Topic) -> Vec<Partition> {
        let count = self.world.topic(topic, |topic| topic.partitions).unwrap_or(1);
        (0..count).map(|index| Partition { topic, index }).collect()
    }
}

impl Session {
    /// Gives the number of records that came.
    pub async fn poll(&mut self) -> Result<usize, Error> {
        let records = self.consumer.poll(Duration::from_millis(200)).await?;
        for run in records.chunk_by(|one, next| one.partition == next.partition) {
            let entries = run.iter().map(|record| Entry {
                offset: record.offset,
                value: payload::decode(&record.key, &record.value, &record.headers),
                timestamp: record.timestamp,
            });
            let position = self.positions.get_mut(&run[0].partition.index);
            let (partition, position) = position.expect("records come from assigned partitions");
            let from = std::mem::replace(position, run[run.len() - 1].offset + 1);
            let answer = Answer::Records { from, entries: entries.collect() };
            self.world.record_answer(*partition, self.began, answer);
        }
        Ok(records.len())
    }
}

pub(super) async fn keep_reading(world: World, topic: Topic) {
    let (reader, mut dice) = (Reader::connect(&world).await, world.dice());
    loop {
        if let Err(error) = reader.browse(topic, &mut dice).await {
            debug!("a consumer of {topic:?} starts over: {error}");
        }
        sleep(dice.millis(8..=200)).await;
    }
}

pub(super) async fn keep_searching(world: World, topic: Topic) {
    let (reader, mut dice) = (Reader::connect(&world).await, world.dice());
    loop {
        sleep(dice.millis(32..=500)).await;
        let partition = dice.pick(&reader.partitions(topic));
        let time = Target::Time(Timestamp(wall_clock().0 + dice.range(-4000..1000)));
        _ = reader.search(partition, dice.pick(&[time, time, Target::Greatest])).await;
        _ = reader.latest(partition).await;
    }
}

pub(super) fn address(partition: Partition) -> TopicPartition {
    TopicPartition::new(partition.topic.name(), partition.index)
}

fn draw_config(dice: &mut Dice) -> ConsumerConfig {
    let min_bytes = dice.scale(1..=4096);
    ConsumerConfig {
        min_bytes: dice.pick(&[1, 1, min_bytes]) as i32,
        max_bytes: dice.scale(32..=1 << 20) as i32,
        max_partition_bytes: dice.scale(32..=1 << 20) as i32,
        max_wait: dice.millis(32..=200),
        ..ConsumerConfig::default()
    }
}
