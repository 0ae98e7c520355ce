//! A consumer group whose members come, go, crash and dawdle.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join, join_all};
use madsim::task::spawn_local;
use madsim::time::{Instant, sleep};
use ottla_client::{
    ConsumerConfig, ConsumerRecord, GroupConfig, GroupConsumer, GroupProtocol, Resource,
    SettingChange, TopicPartition,
};
use ottla_wire::Offset;
use tracing::debug;

use super::{FIRST_TOPIC, Reader};
use crate::history::{Event, GroupEvent, Partition, Topic};
use crate::node::GROUP_SESSION;
use crate::shared::Shared;
use crate::{Dice, World};

#[derive(Clone)]
pub(super) struct Group {
    world: World,
    topic: Topic,
    /// Beside its own, perhaps one that may grow, or be deleted and made again. Nobody checks that.
    topics: Vec<String>,
    protocols: Vec<GroupProtocol>,
    /// Then nobody knows what is committed.
    commits_unasked: bool,
    /// How far each partition has been handled.
    handled: Shared<BTreeMap<i32, Offset>>,
}

/// What one member has handled and not committed, with the number of its tenure.
type Positions = BTreeMap<TopicPartition, (u64, Offset)>;

impl Group {
    pub(super) fn draw(world: &World, topic: Topic) -> Group {
        use GroupProtocol::*;
        let mut dice = world.dice();
        let protocols = dice.pick(&[&[Classic][..], &[Consumer], &[Classic, Consumer]]).to_vec();
        let (commits_unasked, handled) = (dice.chance(0.3), Shared::default());
        let topics = [topic].into_iter().chain(dice.chance(0.3).then_some(FIRST_TOPIC));
        let topics = topics.map(Topic::name).collect();
        Group { world: world.clone(), topic, topics, protocols, commits_unasked, handled }
    }

    /// Never ends.
    pub(super) async fn run(self) {
        let seats = self.world.dice().range(1..=4);
        let members = join_all((0..seats).map(|seat| self.keep_seat_filled(seat)));
        join(members, self.hasten_compaction()).await;
    }

    /// So that coordinators load logs that have been compacted.
    async fn hasten_compaction(&self) {
        let (admin, mut dice) = (self.world.client().await.admin(), self.world.dice());
        let changes = [("max.compaction.lag.ms", 256..=4000), ("delete.retention.ms", 1..=1000)]
            .map(|(name, ms)| SettingChange::Set(name.to_owned(), dice.scale(ms).to_string()));
        let topic = Resource::Topic(Topic::OFFSETS.name());
        while admin.alter_settings(&topic, &changes).await.is_err() {
            sleep(Duration::from_millis(300)).await;
        }
    }

    /// Waits until every record that there is now has been handled.
    pub(super) async fn catch_up(&self) {
        let reader = Reader::connect(&self.world).await;
        for partition in reader.partitions(self.topic) {
            let handled = || self.handled.lock().get(&partition.index).copied().unwrap_or_default();
            while !reader.latest(partition).await.is_ok_and(|end| handled() >= end) {
                sleep(Duration::from_millis(100)).await;
            }
        }
    }

    async fn keep_seat_filled(&self, seat: u32) {
        let mut dice = self.world.dice();
        let instance_id = dice.chance(0.25).then(|| format!("seat-{seat}"));
        loop {
            let config = GroupConfig {
                instance_id: instance_id.clone(),
                protocol: dice.pick(&self.protocols),
                session_timeout: GROUP_SESSION,
                max_poll_interval: 2 * GROUP_SESSION,
                auto_commit: self.commits_unasked.then(|| dice.millis(16..=500)),
                consumer: ConsumerConfig { max_poll_records: 20, ..ConsumerConfig::default() },
                ..GroupConfig::new("group", &self.topics)
            };
            let retries = if self.commits_unasked { u32::MAX } else { 0 };
            let mut consumer = self.world.group_consumer(config, retries).await;
            let (member, mut positions) = self.serve(&mut consumer, &mut dice).await;
            if dice.chance(0.6) {
                _ = consumer.close().await;
            } else if dice.chance(0.5) {
                // It hangs while its heartbeats go on beside its successor's, and then commits.
                let (hang, group) = (dice.millis(256..=6000), self.clone());
                spawn_local(async move {
                    sleep(hang).await;
                    if !group.commits_unasked {
                        group.commit(&mut consumer, member, &mut positions).await;
                    }
                });
            }
            sleep(dice.millis(1..=500)).await;
        }
    }

    /// Ends after a while, unless the faults are over. Gives the member's number, and what it has
    /// not committed.
    async fn serve(&self, consumer: &mut GroupConsumer, dice: &mut Dice) -> (u32, Positions) {
        let (member, end) = (self.world.next_writer_id(), Instant::now() + dice.millis(256..=8000));
        let mut positions = Positions::new();
        while Instant::now() < end || self.world.is_healed() {
            let mut records = match consumer.poll(Duration::from_millis(200)).await {
                Ok(records) => records,
                Err(error) => {
                    debug!("member {member} meets {error}");
                    sleep(Duration::from_millis(10)).await;
                    continue;
                }
            };
            records.retain(|record| *record.partition.topic == *self.topic.name());
            for run in records.chunk_by(|one, next| one.partition == next.partition) {
                let tenure = consumer.tenure(&run[0].partition).expect("it has been given records");
                positions
                    .insert(run[0].partition.clone(), (tenure, self.handle((member, tenure), run)));
            }
            let dawdles = !self.world.is_healed() && dice.chance(0.02);
            if dawdles {
                sleep(dice.millis(512..=4000)).await;
            }
            if !self.commits_unasked && (dawdles || dice.chance(0.3)) {
                self.commit(consumer, member, &mut positions).await;
            }
        }
        (member, positions)
    }

    async fn commit(&self, consumer: &mut GroupConsumer, member: u32, positions: &mut Positions) {
        positions.retain(|partition, (tenure, _)| consumer.tenure(partition) == Some(*tenure));
        for (partition, &(tenure, _)) in &*positions {
            self.record(partition.index, GroupEvent::Committing { tenure: (member, tenure) });
        }
        let is_committed = consumer.commit().await.is_ok();
        for (partition, &(tenure, offset)) in &*positions {
            let event = match is_committed {
                true => GroupEvent::Committed { tenure: (member, tenure), offset },
                false => GroupEvent::MayCommit(offset),
            };
            self.record(partition.index, event);
        }
        positions.retain(|_, _| !is_committed);
    }

    /// Gives the offset that follows them.
    fn handle(&self, tenure: (u32, u64), records: &[ConsumerRecord]) -> Offset {
        let (index, end) = (records[0].partition.index, records[records.len() - 1].offset + 1);
        self.record(index, GroupEvent::Handled { tenure, offsets: records[0].offset..end });
        self.handled.lock().entry(index).and_modify(|it| *it = end.max(*it)).or_insert(end);
        end
    }

    fn record(&self, index: i32, event: GroupEvent) {
        self.world
            .record(Event::Group { partition: Partition { topic: self.topic, index }, event });
    }
}
