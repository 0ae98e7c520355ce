//! Requests that name a topic or a partition more than once, which Kafka reads into maps.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// Leaves each topic once, with the partitions of all its mentions, and none that has no partition.
pub(super) fn merge_topics<T, K: Ord, P>(
    topics: &mut Vec<T>,
    key: impl Fn(&T) -> K,
    partitions: impl Fn(&mut T) -> &mut Vec<P>,
) {
    topics.retain_mut(|topic| !partitions(topic).is_empty());
    merge(topics, key, |first, mut again| partitions(first).append(partitions(&mut again)));
}

/// Leaves the first item of each key, and has it `absorb` the later ones.
pub(super) fn merge<T, K: Ord>(
    items: &mut Vec<T>,
    key: impl Fn(&T) -> K,
    mut absorb: impl FnMut(&mut T, T),
) {
    if items.len() < 2 {
        return;
    }
    let mut places = BTreeMap::new();
    for item in std::mem::replace(items, Vec::with_capacity(items.len())) {
        match places.entry(key(&item)) {
            Entry::Vacant(place) => {
                place.insert(items.len());
                items.push(item);
            }
            Entry::Occupied(place) => absorb(&mut items[*place.get()], item),
        }
    }
}
