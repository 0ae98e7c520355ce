//! A consumer that keeps an incremental fetch session, as Kafka's own does and ours does not.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use madsim::time::sleep;
use ottla_client::{Admin, Error};
use ottla_wire::{BrokerId, ErrorCode, Offset, Records, TopicId};

use super::{Reader, payload};
use crate::history::{Answer, Entry, Partition, Topic};
use crate::{Dice, World};

/// Follows a topic until the faults are over, and must then reach the end of every partition that
/// one broker leads.
pub(super) async fn keep_following(world: World, topic: Topic) {
    let (reader, admin) = (Reader::connect(&world).await, world.client().await.admin());
    let mut dice = world.dice();
    while follow(&world, &reader, &admin, topic, &mut dice).await != Ok(true) {
        sleep(Duration::from_millis(100)).await;
    }
}

/// Lasts for one session, and says whether it reached the end.
async fn follow(
    world: &World,
    reader: &Reader,
    admin: &Admin,
    topic: Topic,
    dice: &mut Dice,
) -> Result<bool, Error> {
    let is_last = world.is_healed();
    let described = admin.describe_topic(&topic.name()).await?;
    let Some(leader) = dice.pick(&described.partitions).leader else { return Ok(false) };
    let mut session = FetchSession::new(leader, described.id, dice);
    let led = described.partitions.iter().filter(|partition| partition.leader == Some(leader));
    let mut ends = BTreeMap::new();
    for partition in led.map(|partition| Partition { topic, index: partition.index }) {
        let (start, end) = (reader.earliest(partition).await?, reader.latest(partition).await?);
        session.positions.insert(partition, start.max(end + -dice.range(0..30)));
        ends.insert(partition, end);
    }
    let is_behind =
        |session: &FetchSession| ends.iter().any(|(of, end)| session.positions[of] < *end);
    while if is_last { is_behind(&session) } else { !world.is_healed() } {
        if !session.fetch(world, admin, topic).await? {
            return Ok(false);
        }
    }
    Ok(is_last)
}

struct FetchSession {
    leader: BrokerId,
    topic_id: TopicId,
    /// The next request, but for its partitions.
    request: FetchRequest,
    partition_bytes: i32,
    positions: BTreeMap<Partition, Offset>,
    /// The positions that the broker's side of the session has.
    told: BTreeMap<Partition, Offset>,
}

impl FetchSession {
    fn new(leader: BrokerId, topic_id: TopicId, dice: &mut Dice) -> FetchSession {
        let request = FetchRequest::default()
            .with_max_wait_ms(100)
            .with_min_bytes(1)
            .with_max_bytes(dice.scale(32..=1 << 20) as i32)
            .with_session_epoch(0);
        let (positions, told) = Default::default();
        let partition_bytes = dice.scale(32..=1 << 20) as i32;
        FetchSession { leader, topic_id, request, partition_bytes, positions, told }
    }

    /// Names only the partitions that have moved, and says whether the session can go on.
    async fn fetch(&mut self, world: &World, admin: &Admin, topic: Topic) -> Result<bool, Error> {
        let moved = self.positions.iter().filter(|(of, at)| self.told.get(of) != Some(at));
        let partitions = moved.map(|(partition, position)| {
            FetchPartition::default()
                .with_partition(partition.index)
                .with_fetch_offset(position.0)
                .with_partition_max_bytes(self.partition_bytes)
        });
        let wanted = FetchTopic::default().with_topic_id(self.topic_id.0);
        self.request.topics = vec![wanted.with_partitions(partitions.collect())];
        let began = world.now();
        let reply = admin.send_raw(Some(self.leader), &self.request).await?;
        if reply.session_id != 0 {
            self.request.session_id = reply.session_id;
            self.request.session_epoch += 1;
            self.told = self.positions.clone();
        }
        let mut goes_on = reply.error_code == 0;
        for data in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
            let partition = Partition { topic, index: data.partition_index };
            let is_corrupt = data.error_code == ErrorCode::CorruptMessage.code();
            assert!(!is_corrupt || world.has_rot(), "no fault has damaged {partition:?}");
            goes_on &= data.error_code == 0;
            let from = self.positions[&partition];
            let entries = entries(data.records.unwrap_or_default(), from);
            if let Some(last) = entries.last() {
                self.positions.insert(partition, last.offset + 1);
                let answer = Answer::Records { from, entries };
                world.record_answer(partition, began, answer);
            }
        }
        Ok(goes_on)
    }
}

fn entries(mut batches: Bytes, from: Offset) -> Vec<Entry> {
    let mut entries = Vec::new();
    while !batches.is_empty() {
        let records = Records::new(&batches).expect("a broker serves whole batches");
        batches.advance(records.header().len);
        let records = records.map(|record| record.expect("a broker serves whole records"));
        entries.extend(records.filter(|record| record.offset >= from).map(|record| Entry {
            offset: record.offset,
            value: payload::decode(&record.key, &record.value, &record.headers),
            timestamp: record.timestamp,
        }));
    }
    entries
}
