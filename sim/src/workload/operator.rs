//! Changes to topics, each of which goes into the history.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::InitProducerIdRequest;
use madsim::time::sleep;
use ottla_client::{
    Admin, Election, Error, NewTopic, Reassignment, Resource, SettingChange, SettingSource,
};
use ottla_wire::{BrokerId, ErrorCode, Offset, ProducerId};
use tracing::{debug, info};

use super::reader::{Reader, address};
use crate::history::{Description, Event, Partition, Topic};
use crate::shared::Shared;
use crate::time::{demand, until};
use crate::world::STORY_ADDRESS;
use crate::{Weather, World};

/// Makes one change at a time and sees it through, so that it always knows how things should be.
pub struct Operator {
    world: World,
    /// Requests whose outcome is unknown, each with the number in its topic's name. In a cluster,
    /// one may take effect at any later time, so nothing is asked that it would undo.
    stragglers: Shared<BTreeSet<(u16, Request)>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Request {
    Create,
    Alter(String),
    /// It can do harm only to a later topic of the name.
    Other,
}

impl Operator {
    pub fn new(world: &World) -> Operator {
        Operator { world: world.clone(), stragglers: Shared::default() }
    }

    pub async fn create(&self, topic: Topic, description: Description) {
        self.create_replicated(topic, description, None).await;
    }

    /// With `None`, the cluster chooses the replication factor.
    pub async fn create_replicated(
        &self,
        topic: Topic,
        description: Description,
        replication_factor: Option<i16>,
    ) {
        info!("creates {topic:?} with {description:?} and {replication_factor:?} replicas");
        self.world.witness().expect_topic(topic);
        self.announce(topic, &description);
        self.world.set_topic(topic, Some(description.clone()));
        let blank = NewTopic::new(topic.name()).with_partitions(description.partitions);
        let blank = NewTopic { replication_factor, ..blank };
        let settings = description.settings.iter();
        let new = settings.fold(blank, |new, (name, value)| new.with_setting(name, value));
        let create = async |admin: Admin| admin.create_topic(new.clone()).await.map(drop);
        self.insist(topic, Request::Create, create, Some(ErrorCode::TopicAlreadyExists)).await;
        self.conclude(topic, Some(description));
    }

    pub async fn delete(&self, topic: Topic) {
        info!("deletes {topic:?}");
        let delete = async |admin: Admin| admin.delete_topic(&topic.name()).await;
        self.insist(topic, Request::Other, delete, Some(ErrorCode::UnknownTopicOrPartition)).await;
        self.conclude(topic, None);
    }

    pub async fn add_partitions(&self, topic: Topic, more: i32) {
        let mut description = self.describe(topic);
        description.partitions += more;
        info!("grows {topic:?} to {} partitions", description.partitions);
        let grow =
            async |admin: Admin| admin.grow_topic(&topic.name(), description.partitions).await;
        self.insist(topic, Request::Other, grow, Some(ErrorCode::InvalidPartitions)).await;
        self.conclude(topic, Some(description));
    }

    /// Sets a setting, or with `None` puts it back to its default.
    pub async fn alter(&self, topic: Topic, name: &str, value: Option<String>) {
        info!("sets {name} of {topic:?} to {value:?}");
        let mut description = self.describe(topic);
        description.settings.remove(name);
        description.settings.extend(value.clone().map(|value| (name.to_owned(), value)));
        self.announce(topic, &description);
        let changes = [match value {
            Some(value) => SettingChange::Set(name.to_owned(), value),
            None => SettingChange::Delete(name.to_owned()),
        }];
        let resource = Resource::Topic(topic.name());
        let alter = async |admin: Admin| admin.alter_settings(&resource, &changes).await;
        self.insist(topic, Request::Alter(name.to_owned()), alter, None).await;
        self.conclude(topic, Some(description));
    }

    pub async fn delete_records(&self, partition: Partition, before: Offset) -> Result<(), Error> {
        info!("deletes the records of {partition:?} before {before}");
        self.world.record(Event::TrimAsked { partition, before });
        let began = self.world.now();
        let delete =
            async |admin: Admin| admin.delete_records(&address(partition), before).await.map(drop);
        match self.world.is_cluster() {
            true => self.attempt(partition.topic, Request::Other, &delete).await?,
            false => delete(self.admin().await).await?,
        }
        // A leader that did not take the request itself hears of it only with the metadata.
        if !self.world.is_cluster() || self.world.witness().is_undisputed(partition, began) {
            self.world.record(Event::Trimmed { partition, before });
        }
        Ok(())
    }

    /// Moves a partition's replicas, or with `None` calls that off. Like the next, it sends nothing
    /// to a broker that does not advertise the request.
    pub async fn reassign(
        &self,
        partition: Partition,
        target: Option<&[BrokerId]>,
    ) -> Result<(), Error> {
        info!("reassigns {partition:?} to {target:?}");
        let admin = self.admin().await;
        match target {
            Some(target) => admin.reassign(&address(partition), target).await,
            None => admin.cancel_reassignment(&address(partition)).await,
        }
    }

    pub async fn elect(&self, partition: Partition, election: Election) -> Result<(), Error> {
        info!("asks for an election ({election:?}) for {partition:?}");
        let admin = self.world.client_retrying(0).await.admin();
        admin.elect_leader(&address(partition), election).await
    }

    /// The partitions whose replicas are being moved.
    pub async fn reassignments(&self) -> Result<Vec<Partition>, Error> {
        let (listed, topics) =
            (self.admin().await.list_reassignments().await?, self.world.topics());
        let moving = listed.into_iter().filter_map(|Reassignment { partition, .. }| {
            let topic = *topics.keys().find(|topic| topic.name() == *partition.topic)?;
            Some(Partition { topic, index: partition.index })
        });
        Ok(moving.collect())
    }

    pub async fn ask_for_producer_id(&self) -> Result<(), Error> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let reply = self.admin().await.send_raw(None, &request).await?;
        if reply.error_code == 0 {
            self.world.record(Event::ProducerIdGiven(ProducerId(reply.producer_id.0)));
        }
        Ok(())
    }

    /// Records how the topics are.
    pub async fn audit(&self) -> Result<(), Error> {
        let admin = self.admin().await;
        let mut listed = BTreeMap::new();
        for name in
            admin.list_topics().await?.into_iter().filter(|name| *name != Topic::OFFSETS.name())
        {
            let settings = admin.describe_settings(&Resource::Topic(name.clone())).await?;
            let own = settings.into_iter().filter(|setting| setting.source == SettingSource::Topic);
            let settings = own.map(|setting| (setting.name, setting.value.unwrap_or_default()));
            let partitions = admin.describe_topic(&name).await?.partitions.len() as i32;
            listed.insert(name, Description { partitions, settings: settings.collect() });
        }
        self.world.record(Event::Listed(listed));
        Ok(())
    }

    /// The end of a story: with fresh clients, lists the topics and reads all that they hold.
    pub async fn settle(&self) {
        info!("reads everything back");
        self.world.record(Event::Settled);
        demand("the final read", async {
            let reader = Reader::connect(&self.world).await;
            persist(async || self.audit().await).await;
            for (topic, description) in self.world.topics() {
                for index in 0..description.partitions {
                    persist(async || reader.read_all(Partition { topic, index }).await).await;
                }
            }
        })
        .await;
    }

    /// Waits until nothing that the operator sent can still be on its way to the controller. A
    /// request whose sender gave up would otherwise undo a later one, and rightly so. In a
    /// cluster no wait is long enough, and the next three say what is safe.
    pub(super) async fn let_requests_land(&self) {
        if !self.world.is_cluster() {
            until(|| !self.world.network().is_heard(STORY_ADDRESS)).await;
            sleep(4 * Weather::MAX_DELAY).await;
        }
    }

    pub(super) fn may_use_name(&self, number: u16) -> bool {
        self.stragglers.lock().iter().all(|(of, _)| *of != number)
    }

    pub(super) fn may_delete(&self, topic: Topic) -> bool {
        !self.stragglers.lock().contains(&(topic.number, Request::Create))
    }

    pub(super) fn may_alter(&self, topic: Topic, name: &str) -> bool {
        !self.stragglers.lock().contains(&(topic.number, Request::Alter(name.to_owned())))
    }

    async fn admin(&self) -> Admin {
        self.world.client().await.admin()
    }

    /// Tries until it works, or until the error says that an earlier try did.
    async fn insist(
        &self,
        topic: Topic,
        request: Request,
        change: impl AsyncFn(Admin) -> Result<(), Error>,
        done: Option<ErrorCode>,
    ) {
        persist(async || match self.attempt(topic, request.clone(), &change).await {
            Err(error) if done.is_some() && error.code() == done => Ok(()),
            outcome => outcome,
        })
        .await;
    }

    /// Sends a request once, so that no retry hides a try whose outcome is unknown.
    async fn attempt(
        &self,
        topic: Topic,
        request: Request,
        change: &impl AsyncFn(Admin) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let outcome = change(self.world.client_retrying(0).await.admin()).await;
        if self.world.is_cluster() && outcome.as_ref().is_err_and(Error::is_retriable) {
            self.stragglers.lock().insert((topic.number, request));
        }
        outcome
    }

    fn describe(&self, topic: Topic) -> Description {
        self.world.topic(topic, Description::clone).expect("the operator changes topics that exist")
    }

    fn announce(&self, topic: Topic, description: &Description) {
        let limit = |name| description.settings.get(name).and_then(|value| value.parse().ok());
        let (bytes, ms): (Option<u64>, _) = (limit("retention.bytes"), limit("retention.ms"));
        self.world.record(Event::RetentionAsked { topic, bytes, ms: ms.map(|ms| ms as i64) });
    }

    /// Notes that a topic is as described from now on.
    pub fn conclude(&self, topic: Topic, description: Option<Description>) {
        self.world.set_topic(topic, description.clone());
        self.world.record(Event::Changed { topic, description });
    }
}

async fn persist<T>(attempt: impl AsyncFn() -> Result<T, Error>) {
    while let Err(error) = attempt().await {
        debug!("tries again: {error}");
        sleep(Duration::from_millis(100)).await;
    }
}
