//! Looks at each shard after each drain, and panics as soon as an invariant is broken.
//!
//! The [`Witness`] keeps its own record of what is committed, since any replica's high watermark may
//! lag. Knowing who led when, it also tells the history what a client cannot know: how stale an
//! answer may be, and what a loss that the settings allow has taken.

mod committed;
mod health;
mod ledger;
mod metadata;
mod offices;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ottla_cluster::{Image, QuorumView};
use ottla_replication::ReplicaView;
use ottla_wire::{BrokerId, Offset, PartitionId, TopicId};

use self::ledger::Ledger;
use self::metadata::Metadata;
use crate::chronicle::Chronicle;
use crate::history::{Event, Moment, Partition, Topic, Value};
use crate::recorder::Recorder;
use crate::shared::Shared;

#[derive(Clone)]
pub(crate) struct Witness(Shared<State>);

#[derive(Default)]
struct State {
    recorder: Recorder,
    /// Every node, and whether it is a broker.
    nodes: BTreeMap<BrokerId, bool>,
    /// Those whose present run has registered, so that the metadata knows how the last one ended.
    serving: BTreeSet<BrokerId>,
    metadata: Metadata,
    /// What each running data shard last showed.
    shards: BTreeMap<(BrokerId, usize), Vec<ReplicaView>>,
    ledgers: BTreeMap<PartitionId, Ledger>,
    /// The latest topic that was asked for under each name.
    asked: BTreeMap<String, Topic>,
    ids: BTreeMap<Topic, TopicId>,
    /// It gets what the shards show, in the place of the checks.
    chronicle: Option<Chronicle>,
}

impl Witness {
    pub(crate) fn new(recorder: &Recorder) -> Witness {
        Witness(Shared::new(State { recorder: recorder.clone(), ..State::default() }))
    }

    /// For settings that promise less than the invariants say.
    pub(crate) fn only_watch(&self, chronicle: Chronicle) {
        self.0.lock().chronicle = Some(chronicle);
    }

    pub(crate) fn add_node(&self, node: BrokerId, is_broker: bool) {
        self.0.lock().nodes.insert(node, is_broker);
    }

    pub(crate) fn expect_topic(&self, topic: Topic) {
        self.0.lock().asked.insert(topic.name(), topic);
    }

    pub(crate) fn handle_quorum(&self, node: BrokerId, image: Arc<Image>, view: QuorumView) {
        let state = &mut *self.0.lock();
        if let Some(chronicle) = &state.chronicle {
            return chronicle.handle_image(image);
        }
        let Some(older) = state.metadata.handle_view(node, image.clone(), view) else { return };
        for id in image.changed_topics(&older) {
            state.follow_topic(&image, id);
        }
    }

    pub(crate) fn handle_replicas(&self, node: BrokerId, shard: usize, views: Vec<ReplicaView>) {
        let state = &mut *self.0.lock();
        if let Some(chronicle) = &state.chronicle {
            return chronicle.handle_replicas(node, &views);
        }
        let old = state.shards.remove(&(node, shard)).unwrap_or_default();
        if old != views {
            for gone in
                old.iter().filter(|old| views.iter().all(|it| it.partition != old.partition))
            {
                state.follow_replica(node, gone.partition, None);
            }
            for view in views.iter().filter(|view| !old.contains(view)) {
                state.follow_replica(node, view.partition, Some(view));
            }
        }
        state.shards.insert((node, shard), views);
    }

    pub(crate) fn handle_ready(&self, node: BrokerId) {
        let State { serving, ledgers, .. } = &mut *self.0.lock();
        serving.insert(node);
        ledgers.values().for_each(|ledger| ledger.check(serving));
    }

    pub(crate) fn handle_end(&self, node: BrokerId) {
        let state = &mut *self.0.lock();
        state.chronicle.iter().for_each(|chronicle| chronicle.handle_end(node));
        state.serving.remove(&node);
        state.metadata.handle_end(node);
        let shards = Vec::from_iter(state.shards.extract_if(.., |(of, _), _| *of == node));
        for view in shards.into_iter().flat_map(|(_, views)| views) {
            state.follow_replica(node, view.partition, None);
        }
    }

    /// The node may have lost what it had not synced, or more.
    pub(crate) fn handle_harm(&self, node: BrokerId) {
        self.0.lock().ledgers.values_mut().for_each(|ledger| ledger.handle_harm(node));
    }

    pub(crate) fn handle_wipe(&self, node: BrokerId) {
        self.handle_harm(node);
        self.0.lock().metadata.handle_wipe(node);
    }

    pub(crate) fn handle_rebuild(&self) {
        self.0.lock().metadata.handle_rebuild();
    }

    /// The operator lets the partition do without these records.
    pub(crate) fn accept_loss(&self, partition: Partition, offsets: Range<Offset>) {
        self.0.lock().ledger(partition).expect("it had records").accept_loss(offsets);
    }

    /// How old an answer may be. A deposed leader's is as old as its successor's office.
    pub(crate) fn as_of(&self, partition: Partition, asked: Moment) -> Moment {
        self.0.lock().ledger(partition).map_or(asked, |ledger| ledger.offices.as_of(asked))
    }

    /// Whether only the partition's present leader can have answered since this moment.
    pub(crate) fn is_undisputed(&self, partition: Partition, since: Moment) -> bool {
        self.0.lock().ledger(partition).is_some_and(|ledger| ledger.is_undisputed(since))
    }

    /// Puts an acknowledgement in the history, once and if it is a promise.
    pub(crate) fn handle_receipt(&self, receipt: Receipt) {
        let state = &mut *self.0.lock();
        let (recorder, Receipt { value, offset, .. }) = (state.recorder.clone(), receipt);
        match state.nodes.len() {
            1 => recorder.record(Event::Acknowledged { value, offset }),
            _ => {
                let ledger = state.ledger(value.partition);
                ledger.expect("a record goes to a partition that exists").handle_receipt(receipt);
            }
        }
    }

    /// The committed metadata, as far as any node knows it.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.0.lock().metadata.newest.clone()
    }

    pub(crate) fn replica(&self, node: BrokerId, partition: Partition) -> Option<ReplicaView> {
        self.0.lock().ledger(partition)?.views.get(&node).cloned()
    }

    pub(crate) fn metadata_on(&self, node: BrokerId) -> Option<(Arc<Image>, QuorumView)> {
        self.0.lock().metadata.views.get(&node).cloned()
    }

    pub(crate) fn controller(&self) -> Option<BrokerId> {
        self.0.lock().metadata.controller()
    }
}

/// What a producer was told.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    pub(crate) value: Value,
    pub(crate) offset: Offset,
    pub(crate) sent: Moment,
    /// It was `acks=all`, and not the leader's word alone.
    pub(crate) is_committed: bool,
}

impl State {
    fn ledger(&mut self, partition: Partition) -> Option<&mut Ledger> {
        let topic = *self.ids.get(&partition.topic)?;
        self.ledgers.get_mut(&PartitionId { topic, index: partition.index })
    }

    fn follow_topic(&mut self, image: &Image, id: TopicId) {
        let Some(topic) = image.topic_by_id(id) else {
            let deleted = self.ledgers.iter_mut().filter(|(of, _)| of.topic == id);
            return deleted.for_each(|(_, ledger)| ledger.handle_deletion());
        };
        let known = self.ids.iter().find(|(_, known)| **known == id).map(|(topic, _)| *topic);
        let named = known.unwrap_or_else(|| self.asked[&*topic.name]);
        assert_eq!(*self.ids.entry(named).or_insert(id), id, "{named:?} was created twice");
        for (id, assigned) in topic.numbered_partitions() {
            let name = Partition { topic: named, index: id.index };
            // A lone node's losses are announced when it starts.
            let announces_loss = self.nodes.len() > 1;
            let new = || Ledger::new(name, assigned, &self.recorder, announces_loss);
            let ledger = self.ledgers.entry(id).or_insert_with(new);
            ledger.handle_metadata(assigned, &topic.settings);
            ledger.check(&self.serving);
        }
    }

    fn follow_replica(&mut self, node: BrokerId, id: PartitionId, view: Option<&ReplicaView>) {
        // A topic may have come and gone between two images that were seen.
        if let Some(ledger) = self.ledgers.get_mut(&id) {
            ledger.handle_view(node, view);
            ledger.check(&self.serving);
        }
    }
}
