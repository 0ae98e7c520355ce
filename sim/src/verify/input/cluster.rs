//! Reads a running cluster, with ApiVersions, Metadata and DescribeConfigs alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use kafka_protocol::messages::metadata_response::{MetadataResponse, MetadataResponseTopic};
use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use ottla_client::{Admin, BrokerId, Client, ClientConfig, Resource, SettingSource};
use ottla_config::{ElectionRules, Overrides, Quoted};

use super::{Given, Input, Observed, Scope, Spread};
use crate::verify::Options;

const PLACE: &str = "the cluster";
const OFFSETS: &str = "__consumer_offsets";
const PATIENCE: Duration = Duration::from_secs(10);
const REQUESTS_IN_FLIGHT: usize = 32;

/// The user's own settings in `asked` are laid over the cluster's.
pub(super) fn read(options: &Options, asked: Input, notes: &mut Vec<String>) -> Result<Vec<Input>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let config = ClientConfig {
            bootstrap_servers: options.bootstrap_server.clone(),
            client_id: "ottla-verify".into(),
            request_timeout: PATIENCE,
            call_timeout: PATIENCE,
            ..ClientConfig::default()
        };
        let admin = Client::connect_with(config).await?.admin();
        let request = MetadataRequest::default().with_topics(None);
        let metadata = admin.send_raw(None, &request.with_allow_auto_topic_creation(false)).await?;
        let survey = Survey::new(admin, &metadata);
        let base = survey.brokers(options, &asked, &metadata, notes).await?;
        let mut inputs = survey.topics(options.topic.as_deref(), &base, &metadata).await?;
        if inputs.is_empty() {
            notes
                .push("The cluster has no topic, so a new one with its defaults is judged.".into());
            inputs.push(base);
        }
        inputs.iter_mut().for_each(|input| input.given.extend(&asked.given));
        Ok(inputs)
    })
}

struct Survey {
    admin: Admin,
    /// Of the brokers that are up.
    racks: BTreeMap<i32, Option<String>>,
    has_racks: bool,
}

impl Survey {
    fn new(admin: Admin, metadata: &MetadataResponse) -> Survey {
        let racks = metadata
            .brokers
            .iter()
            .map(|broker| (broker.node_id.0, broker.rack.as_ref().map(ToString::to_string)));
        let racks = BTreeMap::from_iter(racks);
        Survey { admin, has_racks: racks.values().any(Option::is_some), racks }
    }

    /// All that the topics have in common.
    async fn brokers(
        &self,
        options: &Options,
        asked: &Input,
        metadata: &MetadataResponse,
        notes: &mut Vec<String>,
    ) -> Result<Input> {
        let mut ids = Vec::from_iter(self.racks.keys().copied());
        let described = ids.iter().map(|id| Resource::Broker(BrokerId(*id)));
        let described = self.describe(described, |_| true).await?;
        let is_ottla = described.iter().any(|it| it.contains_key("log.journal.bytes"));
        let mut input = Input { given: weakest(&described, notes), ..asked.clone() };
        let kafkas = if is_ottla { None } else { Some(self.kafkas_rules().await?) };
        input.choose_rules(options, kafkas);

        let partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        ids.extend(partitions.flat_map(|partition| &partition.replica_nodes).map(|id| id.0));
        ids.sort_unstable();
        ids.dedup();
        let rackless = ids.iter().filter(|id| self.has_racks && self.rack(**id).is_err());
        notes.extend(rackless.map(|id| {
            format!("Broker {id} is down or names no rack, and is taken to have one to itself.")
        }));
        (input.brokers, input.has_racks) = (self.spread(ids), self.has_racks);

        let mut observed = Observed::default();
        if let Some(offsets) = metadata.topics.iter().find(|topic| name(topic) == OFFSETS) {
            let spread = self.worst_partition(offsets)?;
            let replicas = spread.total().to_string();
            input.given.set(Scope::Server, "offsets.topic.replication.factor", &replicas, PLACE);
            observed.offsets = Some(spread);
            observed.offsets_settings = self.own_settings(&[offsets]).await?.remove(0);
        }
        Ok(Input { observed: Some(observed), ..input })
    }

    async fn topics(
        &self,
        only: Option<&str>,
        base: &Input,
        metadata: &MetadataResponse,
    ) -> Result<Vec<Input>> {
        let is_meant =
            |it: &&MetadataResponseTopic| only.map_or(!it.is_internal, |only| name(it) == only);
        let mut topics = Vec::from_iter(metadata.topics.iter().filter(is_meant));
        topics.sort_by_key(|topic| name(topic));
        if let Some(only) = only {
            ensure!(!topics.is_empty(), "the cluster has no topic {}", Quoted::new(only));
        }
        let settings = self.own_settings(&topics).await?;
        let input = |(topic, settings): (&MetadataResponseTopic, Overrides)| {
            let (mut input, spread) = (base.clone(), self.worst_partition(topic)?);
            input.topic = Some(name(topic).to_owned());
            input.given.set(Scope::Topic, "replication.factor", &spread.total().to_string(), PLACE);
            settings.iter().for_each(|(key, text)| input.given.set(Scope::Topic, key, text, PLACE));
            input.observed.get_or_insert_default().topic = Some(spread);
            Ok(input)
        };
        topics.into_iter().zip(settings).map(input).collect()
    }

    /// A version does not tell: a cluster that was upgraded to 4.1 has them only if they were enabled.
    async fn kafkas_rules(&self) -> Result<ElectionRules> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("ottla-verify".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let features = self.admin.send_raw(None, &request).await?.finalized_features;
        let has_eligible = features.iter().any(|feature| {
            feature.name == *"eligible.leader.replicas.version" && feature.max_version_level > 0
        });
        Ok(if has_eligible { ElectionRules::EligibleOrLast } else { ElectionRules::LastInSync })
    }

    async fn own_settings(&self, topics: &[&MetadataResponseTopic]) -> Result<Vec<Overrides>> {
        let resources = topics.iter().map(|topic| Resource::Topic(name(topic).to_owned()));
        self.describe(resources, |source| source == SettingSource::Topic).await
    }

    async fn describe(
        &self,
        resources: impl Iterator<Item = Resource>,
        is_wanted: fn(SettingSource) -> bool,
    ) -> Result<Vec<Overrides>> {
        let describe = async |resource| {
            let settings = self.admin.describe_settings(&resource).await?.into_iter();
            let wanted = settings.filter(|setting| is_wanted(setting.source));
            Ok(wanted.filter_map(|setting| Some((setting.name, setting.value?))).collect())
        };
        stream::iter(resources.map(describe)).buffered(REQUESTS_IN_FLIGHT).try_collect().await
    }

    /// That with the fewest replicas, and of those, with the most in one rack.
    fn worst_partition(&self, topic: &MetadataResponseTopic) -> Result<Spread> {
        let replicas = topic.partitions.iter().map(|partition| &partition.replica_nodes);
        let spreads = replicas.map(|replicas| self.spread(replicas.iter().map(|id| id.0)));
        let worst = spreads.min_by_key(|spread| (spread.total(), Reverse(spread.most())));
        let missing =
            || format!("topic {} has no replicas yet; try again", Quoted::new(name(topic)));
        worst.filter(|spread| spread.total() > 0).with_context(missing)
    }

    fn spread(&self, brokers: impl IntoIterator<Item = i32>) -> Spread {
        Spread::of(brokers.into_iter().map(|id| self.has_racks.then(|| self.rack(id))))
    }

    /// Or else the broker's id, which is no other's rack.
    fn rack(&self, id: i32) -> Result<&str, i32> {
        self.racks.get(&id).and_then(Option::as_deref).ok_or(id)
    }
}

fn name(topic: &MetadataResponseTopic) -> &str {
    topic.name.as_ref().map_or("", |name| name.as_str())
}

/// Any broker may come to lead, so where they disagree the least safe value counts.
fn weakest(brokers: &[Overrides], notes: &mut Vec<String>) -> Given {
    let mut values = BTreeMap::<&str, Vec<&str>>::new();
    for (key, text) in brokers.iter().flatten().filter(|(key, _)| *key != "broker.rack") {
        values.entry(key).or_default().extend(Scope::Server.name_of(key).map(|_| &**text));
    }
    let mut given = Given::default();
    for (key, texts) in values {
        let safety = |text: &&&str| match text.parse::<i64>() {
            Ok(number) if key.contains("flush") => number.saturating_neg(),
            Ok(..0) => i64::MAX,
            Ok(number) => number,
            Err(_) => i64::from(text.eq_ignore_ascii_case("true") != key.contains("unclean")),
        };
        let Some(weakest) = texts.iter().min_by_key(safety) else { continue };
        if texts.iter().any(|text| text != weakest) {
            notes.push(format!(
                "The brokers disagree on {key}, and {} is taken.",
                Quoted::new(weakest)
            ));
        }
        given.set(Scope::Server, key, weakest, PLACE);
    }
    given
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_brokers_that_disagree_the_least_safe_counts() {
        let names = [
            "log.flush.interval.messages",
            "log.retention.ms",
            "min.insync.replicas",
            "unclean.leader.election.enable",
        ];
        let broker = |texts: [&str; 4]| {
            Overrides::from_iter(names.map(String::from).into_iter().zip(texts.map(String::from)))
        };
        let brokers = [broker(["1", "-1", "1", "false"]), broker(["9", "5", "2", "true"])];
        let mut notes = Vec::new();
        let weakest = weakest(&brokers, &mut notes).all(Scope::Server);
        assert_eq!((weakest, notes.len()), (broker(["9", "5", "1", "true"]), 4));
    }
}
