//! The invariants of the quorum, and of each image that it commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_cluster::{Image, Partition, QuorumView};
use ottla_wire::{BrokerId, DirectoryId};

#[derive(Default)]
pub(super) struct Metadata {
    pub(super) newest: Arc<Image>,
    /// What each running node last showed.
    pub(super) views: BTreeMap<BrokerId, (Arc<Image>, QuorumView)>,
    pub(super) wiped: BTreeSet<DirectoryId>,
    by_version: BTreeMap<u64, Arc<Image>>,
    leaders_by_term: BTreeMap<u64, BrokerId>,
    /// The most entries that a node has applied, and the version that they gave it.
    furthest: (u64, u64),
}

impl Metadata {
    /// If the image is the newest so far, gives the one that was.
    pub(super) fn handle_view(
        &mut self,
        node: BrokerId,
        image: Arc<Image>,
        view: QuorumView,
    ) -> Option<Arc<Image>> {
        let (version, QuorumView { term, committed, .. }) = (image.version(), &view);
        if let Some(leader) = view.leader {
            let first = *self.leaders_by_term.entry(*term).or_insert(leader);
            assert_eq!(first, leader, "the quorum has two leaders in term {term}");
        }
        let before = self.views.get(&node).map(|(image, _)| image.version());
        assert!(
            before <= Some(version),
            "node {node}'s metadata fell from {before:?} to {version}"
        );
        if before != Some(version) {
            let first = self.by_version.entry(version).or_insert_with(|| image.clone());
            assert_eq!(*first, image, "node {node} has other metadata at version {version}");
        }
        // A version is the index of an entry, so whoever has applied that entry has seen it.
        self.furthest = self.furthest.max((*committed, version));
        for (applied, reached) in [(*committed, version), self.furthest] {
            let next = self.by_version.range(reached + 1..).next().map(|(next, _)| *next);
            assert!(
                next.is_none_or(|next| next >= applied),
                "a committed change is lost: {applied} entries give version {reached}, and \
                 elsewhere there is version {next:?}"
            );
        }
        self.views.insert(node, (image.clone(), view));
        (version > self.newest.version()).then(|| {
            for (id, partition) in image.partitions() {
                if let Some(flaw) = flaw(partition, &image) {
                    panic!("{flaw}: {id:?} at version {version} is {partition:?}");
                }
            }
            std::mem::replace(&mut self.newest, image)
        })
    }

    pub(super) fn handle_end(&mut self, node: BrokerId) {
        self.views.remove(&node);
    }

    pub(super) fn handle_wipe(&mut self, node: BrokerId) {
        let members = self.views.values().flat_map(|(_, view)| &view.members);
        self.wiped.extend(members.filter(|member| member.node == node).map(|member| member.disk));
    }

    /// The survivor takes the term after its own, which another may have won and never used.
    pub(super) fn handle_rebuild(&mut self) {
        self.leaders_by_term.clear();
    }

    pub(super) fn controller(&self) -> Option<BrokerId> {
        self.leaders_by_term.values().next_back().copied()
    }
}

fn flaw(partition: &Partition, image: &Image) -> Option<&'static str> {
    let Partition { replicas, isr, eligible, last_known, leader, min_isr, .. } = partition;
    let candidates = Vec::from_iter(isr.iter().chain(eligible).chain(last_known.keys()));
    let distinct = replicas.iter().filter(|replica| candidates.contains(replica)).count();
    let flaws = [
        (distinct != candidates.len(), "the candidates are not distinct replicas"),
        (candidates.is_empty(), "no candidate remains"),
        (isr.iter().any(|replica| !image.is_up(*replica)), "a fenced broker is in the ISR"),
        (
            isr.len() >= *min_isr && !eligible.is_empty(),
            "a replica is eligible though others commit",
        ),
        (leader.is_some_and(|leader| !isr.contains(&leader)), "the leader is not in the ISR"),
    ];
    flaws.into_iter().find_map(|(is_so, flaw)| is_so.then_some(flaw))
}
