//! The real client, put to work: an operator, and for each topic a host full of its users.

mod follower;
mod operator;
mod payload;
mod reader;
mod settings;
mod writer;

use std::collections::BTreeMap;

use madsim::runtime::Handle;
use madsim::task::{JoinHandle, NodeId};
use madsim::time::sleep;
use ottla_wire::Offset;

pub use self::operator::Operator;
pub use self::reader::{Reader, Session};
pub(crate) use self::settings::may_lose;
pub use self::writer::{Outcome, Writer};
use crate::history::{Partition, Topic};
use crate::{Dice, World};

const MAX_TOPICS: u16 = 3;
const MAX_PARTITIONS: i32 = 6;

pub(crate) struct Workload {
    world: World,
    dice: Dice,
    operator: Operator,
    crews: BTreeMap<Topic, Crew>,
    topics_made: u16,
}

/// A topic's users. They work on through its deletion, and are gone before its name is used
/// again, though their last requests may not be.
struct Crew {
    host: NodeId,
    /// Those who end by themselves, once they have made progress after the faults.
    finishers: Vec<JoinHandle<()>>,
}

#[derive(Clone, Copy)]
enum Chore {
    Create,
    Recreate,
    Delete,
    AddPartitions,
    Alter,
    DeleteRecords,
    AskForProducerId,
    Audit,
}

impl Workload {
    pub(crate) fn new(world: &World) -> Workload {
        let (dice, operator) = (world.dice(), Operator::new(world));
        Workload { world: world.clone(), dice, operator, crews: BTreeMap::new(), topics_made: 0 }
    }

    /// Ends once the faults are over and every writer has since written to every partition.
    pub(crate) async fn run(mut self) {
        use Chore::*;
        let mut chores = vec![Create, Recreate, Delete, AddPartitions, Alter, DeleteRecords];
        chores.retain(|_| self.dice.chance(0.6));
        chores.extend([AskForProducerId, Audit]);
        for number in 0..self.dice.range(1..=2) {
            self.create(number).await;
        }
        while !self.world.is_healed() {
            self.operator.let_requests_land().await;
            sleep(self.dice.millis(1..=300)).await;
            let chore = self.dice.pick(&chores);
            self.perform(chore).await;
        }
        for crew in self.crews.into_values() {
            for finisher in crew.finishers {
                finisher.await.expect("a user lives as long as its topic");
            }
            Handle::current().kill(crew.host);
        }
        self.operator.let_requests_land().await;
    }

    async fn perform(&mut self, chore: Chore) {
        let topics: Vec<_> = self.world.topics().into_iter().collect();
        let (topic, description) = self.dice.pick(&topics);
        match chore {
            Chore::Create => {
                let is_free =
                    |number: &u16| topics.iter().all(|(topic, _)| topic.number != *number);
                if let Some(number) = (0..MAX_TOPICS).find(is_free) {
                    self.create(number).await;
                }
            }
            Chore::Recreate => {
                self.delete(topic).await;
                self.operator.let_requests_land().await;
                self.create(topic.number).await;
            }
            Chore::Delete if topics.len() > 1 => self.delete(topic).await,
            Chore::AddPartitions if description.partitions < MAX_PARTITIONS => {
                self.operator.add_partitions(topic, self.dice.range(1..=2)).await;
            }
            Chore::Alter => {
                let (name, value) = settings::draw_change(&mut self.dice);
                self.operator.alter(topic, name, value).await;
            }
            Chore::DeleteRecords => {
                let partition =
                    Partition { topic, index: self.dice.range(0..description.partitions) };
                if let Ok(end) = Reader::connect(&self.world).await.latest(partition).await {
                    let within = Offset(self.dice.range(0..=end.0));
                    let before = self.dice.pick(&[within, within, end]);
                    _ = self.operator.delete_records(partition, before).await;
                }
            }
            Chore::AskForProducerId => _ = self.operator.ask_for_producer_id().await,
            Chore::Audit | Chore::Delete | Chore::AddPartitions => _ = self.operator.audit().await,
        }
    }

    async fn create(&mut self, number: u16) {
        let topic = Topic { number, generation: self.topics_made };
        self.topics_made += 1;
        self.operator.create(topic, settings::draw_topic(&mut self.dice)).await;
        let (host, world) = (self.world.add_host(), || self.world.clone());
        let mut finishers: Vec<_> = (0..self.dice.range(1..=3))
            .map(|_| host.spawn(writer::keep_writing(world(), topic)))
            .collect();
        if self.dice.chance(0.4) {
            finishers.push(host.spawn(follower::keep_following(world(), topic)));
        }
        for _ in 0..self.dice.range(0..=2) {
            host.spawn(reader::keep_reading(world(), topic));
        }
        host.spawn(reader::keep_searching(world(), topic));
        self.crews.insert(topic, Crew { host: host.id(), finishers });
    }

    async fn delete(&mut self, topic: Topic) {
        self.operator.delete(topic).await;
        let crew = self.crews.remove(&topic).expect("every topic has a crew");
        Handle::current().kill(crew.host);
    }
}
