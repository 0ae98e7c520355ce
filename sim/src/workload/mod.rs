//! The real client, put to work: an operator, and for each topic a host full of its users.

mod follower;
mod group;
mod mover;
mod operator;
mod payload;
mod reader;
mod settings;
mod steward;
mod table;
mod writer;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use madsim::runtime::Handle;
use madsim::task::{JoinHandle, NodeId, spawn_local};
use madsim::time::sleep;
use ottla_client::Election;
use ottla_wire::Offset;

use self::group::Group;
pub use self::operator::Operator;
pub use self::reader::{Reader, Session};
pub(crate) use self::settings::{THROTTLED, may_lose};
use self::steward::Steward;
pub use self::table::{TABLE, TableWriter, audit_table, stored_rows};
pub use self::writer::{Outcome, Writer};
use crate::history::{Description, Partition, Topic};
use crate::theme::Theme;
use crate::time::until;
use crate::{Dice, Node, World};

/// The one that a [`Theme`] is about.
pub(crate) const FIRST_TOPIC: Topic = Topic { number: 0, generation: 0 };

const GROUP_TOPIC: Topic = Topic { number: 200, generation: 0 };

const MAX_TOPICS: usize = 3;
const MAX_PARTITIONS: i32 = 6;

pub(crate) struct Workload {
    world: World,
    dice: Dice,
    operator: Operator,
    steward: Steward,
    theme: Option<Theme>,
    crews: BTreeMap<Topic, Crew>,
    topics_made: u16,
    used_names: BTreeSet<u16>,
    /// The least replication factor and minimum ISR that the operator asks for.
    min_copies: usize,
    has_table: bool,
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
    Reassign,
    CancelReassignment,
    ElectPreferred,
    AlterMinIsr,
    Throttle,
    ChangeListeners,
    ChangeVoters,
}

impl Chore {
    /// A theme uses topics by their names, and needs some things to stay as they are.
    fn spoils(self, theme: Theme) -> bool {
        use Chore::*;
        match theme {
            _ if matches!(self, Delete | Recreate) => true,
            Theme::Salvage | Theme::Stranding => matches!(self, Reassign | AlterMinIsr),
            Theme::Siege => matches!(self, Throttle | ChangeVoters),
            Theme::Surge => matches!(self, Alter),
            Theme::Ballast | Theme::Rebuild => false,
        }
    }
}

impl Workload {
    /// With `damages`, the cluster is kept able to lose all that any one node holds.
    pub(crate) fn new(world: &World, damages: bool, theme: Option<Theme>) -> Workload {
        let (dice, operator) = (world.dice(), Operator::new(world));
        let (crews, topics_made, used_names) = Default::default();
        Workload {
            world: world.clone(),
            dice,
            operator,
            steward: Steward::new(world),
            theme,
            crews,
            topics_made,
            used_names,
            min_copies: if damages { 2 } else { 1 },
            has_table: false,
        }
    }

    /// Ends once the faults are over and every writer has since written to every partition.
    pub(crate) async fn run(mut self) {
        use Chore::*;
        let mut chores = vec![Create, Recreate, Delete, AddPartitions, Alter, DeleteRecords];
        if self.world.is_cluster() {
            chores.extend([Reassign, Reassign, CancelReassignment, ElectPreferred, AlterMinIsr]);
        }
        chores.retain(|_| self.dice.chance(0.6));
        chores.extend(self.dice.chance(0.2).then_some(ChangeListeners));
        if self.world.is_cluster() {
            chores.extend([Throttle, ChangeVoters].into_iter().filter(|_| self.dice.chance(0.3)));
        }
        chores.extend([AskForProducerId, Audit]);
        chores.retain(|chore| self.theme.is_none_or(|theme| !chore.spoils(theme)));
        for number in 0..self.dice.range(1..=2) {
            self.create(number).await;
        }
        let has_group = self.theme.is_none() && self.dice.chance(0.35);
        let group = if has_group { Some(self.start_group().await) } else { None };
        self.has_table = self.theme.is_none() && self.dice.chance(0.35);
        let table = match self.has_table {
            true => Some(table::start_writing(self.world.clone()).await),
            false => None,
        };
        let mover = self.world.add_host().spawn(mover::keep_moving(self.world.clone()));
        while !self.world.is_healed() {
            self.operator.let_requests_land().await;
            sleep(self.dice.millis(1..=300)).await;
            let chore = self.dice.pick(&chores);
            self.perform(chore).await;
        }
        self.steward.lift_throttles().await;
        for crew in self.crews.into_values() {
            for finisher in crew.finishers {
                finisher.await.expect("a user lives as long as its topic");
            }
            Handle::current().kill(crew.host);
        }
        if let Some((group, Crew { host, finishers })) = group {
            try_join_all(finishers).await.expect("nothing cancels the group's writer");
            group.catch_up().await;
            Handle::current().kill(host);
        }
        try_join_all(table).await.expect("nothing cancels the table's writer");
        mover.await.expect("nothing cancels the mover");
        self.operator.let_requests_land().await;
    }

    async fn perform(&mut self, chore: Chore) {
        let mut topics = Vec::from_iter(self.world.topics());
        topics.retain(|(topic, _)| self.crews.contains_key(topic));
        let (topic, description) = self.dice.pick(&topics);
        let partition = Partition { topic, index: self.dice.range(0..description.partitions) };
        let may_delete = self.operator.may_delete(topic);
        match chore {
            Chore::Create if topics.len() < MAX_TOPICS => self.create(self.free_name(0)).await,
            Chore::Recreate if may_delete => {
                self.delete(topic).await;
                self.operator.let_requests_land().await;
                self.create(self.free_name(topic.number)).await;
            }
            Chore::Delete if may_delete && topics.len() > 1 => self.delete(topic).await,
            Chore::AddPartitions if description.partitions < MAX_PARTITIONS => {
                self.operator.add_partitions(topic, self.dice.range(1..=2)).await;
            }
            Chore::Alter => {
                let (name, value) = settings::draw_change(&mut self.dice);
                self.alter(topic, name, value).await;
            }
            Chore::AlterMinIsr => {
                let value = settings::draw_min_isr(self.min_copies, &mut self.dice);
                self.alter(topic, settings::MIN_ISR, Some(value)).await;
            }
            Chore::Reassign => {
                let mut target = Vec::from_iter(self.world.brokers().iter().map(Node::id));
                self.dice.shuffle(&mut target);
                target.truncate(self.draw_replication_factor());
                let partition =
                    if self.has_table && self.dice.chance(0.3) { TABLE } else { partition };
                _ = self.operator.reassign(partition, Some(&target)).await;
            }
            Chore::CancelReassignment => {
                for partition in self.operator.reassignments().await.unwrap_or_default() {
                    _ = self.operator.reassign(partition, None).await;
                }
            }
            Chore::ElectPreferred => _ = self.operator.elect(partition, Election::Preferred).await,
            Chore::Throttle => {
                self.steward.throttle().await;
                for name in THROTTLED {
                    self.alter(topic, name, Some("*".to_owned())).await;
                }
            }
            Chore::ChangeListeners => self.steward.change_listeners().await,
            Chore::ChangeVoters => self.steward.change_voters(self.min_copies > 1).await,
            Chore::DeleteRecords => {
                if let Ok(end) = Reader::connect(&self.world).await.latest(partition).await {
                    let within = Offset(self.dice.range(0..=end.0));
                    let before = self.dice.pick(&[within, within, end]);
                    _ = self.operator.delete_records(partition, before).await;
                }
            }
            Chore::AskForProducerId => _ = self.operator.ask_for_producer_id().await,
            // Any broker of a cluster may be behind, so it is audited only at rest. Nor is a
            // node on which another operator is at work.
            _ if self.world.is_cluster() || self.theme == Some(Theme::Ballast) => {}
            _ => _ = self.operator.audit().await,
        }
    }

    fn free_name(&self, from: u16) -> u16 {
        let is_taken = |number| self.crews.keys().any(|topic| topic.number == number);
        let free = (from..u16::MAX).find(|it| !is_taken(*it) && self.operator.may_use_name(*it));
        free.expect("a seed uses few names")
    }

    fn draw_replication_factor(&mut self) -> usize {
        self.dice.pick(&[1, 2, 2, 3, 3, 3, 4]).clamp(self.min_copies, self.world.brokers().len())
    }

    async fn alter(&self, topic: Topic, name: &str, value: Option<String>) {
        if self.operator.may_alter(topic, name) {
            self.operator.alter(topic, name, value).await;
        }
    }

    async fn create(&mut self, number: u16) {
        let topic = Topic { number, generation: self.topics_made };
        self.topics_made += 1;
        let (mut description, mut replicas) = (settings::draw_topic(&mut self.dice), None);
        if self.world.is_cluster() {
            settings::draw_replication(&mut description, self.min_copies, &mut self.dice);
            replicas = self.dice.chance(0.3).then(|| self.draw_replication_factor() as i16);
        }
        if let Some(theme) = self.theme.filter(|_| topic == FIRST_TOPIC) {
            replicas = settings::suit(&mut description, theme).or(replicas);
        }
        let witness = self.world.witness();
        let version = witness.image().version();
        self.operator.create_replicated(topic, description, replicas).await;
        // A broker that is behind would take this topic's users to the last one of its name.
        if self.world.is_cluster() && !self.used_names.insert(number) {
            until(|| witness.laggard(version).is_none()).await;
        }
        let (host, world) = (self.world.add_host(), || self.world.clone());
        let is_quiet = self.theme.is_none() && self.dice.chance(0.25);
        let mut finishers: Vec<_> = (0..self.dice.range(1..=3))
            .map(|_| host.spawn(writer::keep_writing(world(), topic, is_quiet)))
            .collect();
        if self.dice.chance(0.4) {
            finishers.push(host.spawn(follower::keep_following(world(), topic)));
        }
        // To read a surge again and again would take long.
        let most_readers = if self.theme == Some(Theme::Surge) { 0 } else { 2 };
        for _ in 0..self.dice.range(0..=most_readers) {
            host.spawn(reader::keep_reading(world(), topic));
        }
        host.spawn(reader::keep_searching(world(), topic));
        self.crews.insert(topic, Crew { host: host.id(), finishers });
    }

    /// Its topic is left alone by the chores, and so loses no record.
    async fn start_group(&mut self) -> (Group, Crew) {
        let description = Description { partitions: self.dice.range(1..=5), ..Default::default() };
        self.operator.create(GROUP_TOPIC, description).await;
        let (host, group) = (self.world.add_host(), Group::draw(&self.world, GROUP_TOPIC));
        let writer = host.spawn(writer::keep_writing(self.world.clone(), GROUP_TOPIC, false));
        let members = group.clone();
        host.spawn(async move { spawn_local(members.run()).await });
        (group, Crew { host: host.id(), finishers: vec![writer] })
    }

    async fn delete(&mut self, topic: Topic) {
        self.operator.delete(topic).await;
        let crew = self.crews.remove(&topic).expect("every topic has a crew");
        Handle::current().kill(crew.host);
    }
}
