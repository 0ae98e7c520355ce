//! The ways to share a group's partitions among its members.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{PartitionId, TopicId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Assignor {
    /// As even as the subscriptions allow, moving as little as it can.
    Uniform,
    /// A run of each topic for each member, so that topics of one size can be joined by key.
    Range,
}

/// Members are known by their places in a list.
pub(super) struct Demand {
    pub(super) partitions: i32,
    /// In order, and never empty.
    pub(super) subscribers: Vec<usize>,
}

pub(super) type Share = BTreeSet<PartitionId>;

impl Assignor {
    pub(super) fn named(name: &str) -> Option<Assignor> {
        match name {
            "uniform" => Some(Assignor::Uniform),
            "range" => Some(Assignor::Range),
            _ => None,
        }
    }

    pub(super) fn assign(self, topics: &BTreeMap<TopicId, Demand>, old: &[&Share]) -> Vec<Share> {
        match self {
            Assignor::Uniform => uniform(topics, old),
            Assignor::Range => range(topics, old.len()),
        }
    }
}

fn range(topics: &BTreeMap<TopicId, Demand>, members: usize) -> Vec<Share> {
    let mut shares = vec![Share::new(); members];
    for (&topic, Demand { partitions, subscribers }) in topics {
        let (count, mut indexes) = (*partitions as usize, 0..*partitions);
        for (place, &member) in subscribers.iter().enumerate() {
            let quota = count / subscribers.len() + usize::from(place < count % subscribers.len());
            shares[member]
                .extend(indexes.by_ref().take(quota).map(|index| PartitionId { topic, index }));
        }
    }
    shares
}

fn uniform(topics: &BTreeMap<TopicId, Demand>, old: &[&Share]) -> Vec<Share> {
    let (mut shares, mut kept) = (vec![Share::new(); old.len()], Share::new());
    for (member, share) in old.iter().enumerate() {
        let may_keep = |id: &&PartitionId| {
            let demand = topics.get(&id.topic).filter(|it| id.index < it.partitions);
            demand.is_some_and(|it| it.subscribers.binary_search(&member).is_ok())
        };
        shares[member].extend(share.iter().filter(may_keep).filter(|id| kept.insert(**id)));
    }
    // Topics with few subscribers leave the least choice.
    let mut topics = Vec::from_iter(topics);
    topics.sort_by_key(|(_, demand)| demand.subscribers.len());
    for &(&topic, demand) in &topics {
        let mut by_load = by_load(demand, &shares);
        let all = (0..demand.partitions).map(|index| PartitionId { topic, index });
        for partition in all.filter(|partition| !kept.contains(partition)) {
            let (load, member) = by_load.pop_first().expect("a topic has a subscriber");
            shares[member].insert(partition);
            by_load.insert((load + 1, member));
        }
    }
    // Each move lowers the sum of the squares of the loads, so this ends.
    while topics.iter().filter(|(topic, demand)| even_out(**topic, demand, &mut shares)).count() > 0
    {
    }
    shares
}

/// Moves one topic's partitions from its busiest subscribers to its idlest. Says whether it did.
fn even_out(topic: TopicId, demand: &Demand, shares: &mut [Share]) -> bool {
    let (mut by_load, mut has_moved) = (by_load(demand, shares), false);
    while let Some((most, giver)) = by_load.pop_last()
        && let Some(&(least, taker)) = by_load.first().filter(|(least, _)| least + 1 < most)
    {
        let of_topic = PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX };
        let Some(&partition) = shares[giver].range(of_topic).next_back() else { continue };
        shares[giver].remove(&partition);
        shares[taker].insert(partition);
        by_load.pop_first();
        by_load.extend([(most - 1, giver), (least + 1, taker)]);
        has_moved = true;
    }
    has_moved
}

fn by_load(demand: &Demand, shares: &[Share]) -> BTreeSet<(usize, usize)> {
    demand.subscribers.iter().map(|&member| (shares[member].len(), member)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topics(demands: &[(i32, &[usize])]) -> BTreeMap<TopicId, Demand> {
        let topic = |(number, &(partitions, subscribers)): (u128, &(i32, &[usize]))| {
            (TopicId::from_random(number), Demand { partitions, subscribers: subscribers.into() })
        };
        (0..).zip(demands).map(topic).collect()
    }

    fn loads(shares: &[Share]) -> Vec<usize> {
        shares.iter().map(Share::len).collect()
    }

    #[test]
    fn range_gives_a_member_the_same_partitions_of_topics_of_one_size() {
        let shares = range(&topics(&[(3, &[0, 1]), (3, &[0, 1])]), 2);
        let indexes = |share: &Share| Vec::from_iter(share.iter().map(|id| id.index));
        assert_eq!([indexes(&shares[0]), indexes(&shares[1])], [vec![0, 1, 0, 1], vec![2, 2]]);
    }

    #[test]
    fn uniform_moves_only_what_a_new_member_needs() {
        let none = Share::new();
        let before = uniform(&topics(&[(5, &[0, 1]), (4, &[0, 1])]), &[&none, &none]);
        let everyone = topics(&[(5, &[0, 1, 2]), (4, &[0, 1, 2])]);
        let after = uniform(&everyone, &[&before[0], &before[1], &none]);
        assert_eq!(loads(&after), [3, 3, 3]);
        assert!(after[0].is_subset(&before[0]) && after[1].is_subset(&before[1]));
    }

    #[test]
    fn uniform_passes_load_along_a_chain_of_subscriptions() {
        let (demands, none) = (topics(&[(6, &[0, 1]), (3, &[1, 2])]), Share::new());
        let old = range(&topics(&[(6, &[0]), (3, &[1])]), 2);
        let shares = uniform(&demands, &[&old[0], &old[1], &none]);
        assert!(loads(&shares).windows(2).all(|pair| pair[0].abs_diff(pair[1]) <= 1), "{shares:?}");
        assert_eq!(shares.iter().flatten().collect::<BTreeSet<_>>().len(), 9);
    }
}
