//! Which brokers hold a new partition.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::{ApiError, BrokerId, ErrorCode};

use crate::{Assignment, Broker, Image};

/// The replication factor of a topic that asks for none, in a cluster that is large enough.
const AUTOMATIC_REPLICAS: usize = 3;

const PASSES: usize = 3;

pub fn automatic_replication_factor(image: &Image) -> usize {
    image.brokers().len().clamp(1, AUTOMATIC_REPLICAS)
}

/// Deals leaders out to the brokers in turn, from the `first`, which wraps around. Followers go to
/// other racks where there are any, and to the brokers that have had the fewest.
pub(super) fn place(
    image: &Image,
    first: usize,
    partitions: usize,
    replicas: usize,
) -> Result<Vec<Assignment>, ApiError> {
    let (brokers, leaders) = (in_turn(image), leaders_in_turn(image));
    if replicas > brokers.len() {
        let message = format!(
            "A replication factor of {replicas} takes as many brokers, and the cluster has {}.",
            brokers.len()
        );
        return Err(ApiError::new(ErrorCode::InvalidReplicationFactor, message));
    }
    let leader_of = |turn: usize| leaders[turn % leaders.len()];
    let turns = first..first + partitions;
    let mut loads = BTreeMap::new();
    turns.clone().for_each(|turn| *loads.entry(leader_of(turn)).or_default() += 1);
    let mut placed = Vec::from_iter(turns.clone().map(|turn| vec![leader_of(turn)]));
    // The first pass chooses without knowing what the later partitions will need.
    for _ in 0..PASSES {
        for (turn, assignment) in turns.clone().zip(&mut placed) {
            for follower in assignment.drain(1..) {
                *loads.get_mut(&follower).expect("it was counted when it was chosen") -= 1;
            }
            // Each round has another successor for a leader, so its failure burdens no one broker.
            let from = turn + 1 + (turn - first) / leaders.len();
            *assignment =
                add_replicas(image, &brokers, assignment.clone(), replicas, from, &mut loads);
        }
    }
    Ok(placed)
}

/// These replicas, and as many more as make up the count. Each newcomer is the preferred leader in
/// its share of the turns.
pub(super) fn extend(image: &Image, held: &[BrokerId], count: usize, turn: usize) -> Assignment {
    let mut all =
        add_replicas(image, &in_turn(image), held.to_vec(), count, turn, &mut BTreeMap::new());
    for size in (held.len() + 1..=count).filter(|size| turn.is_multiple_of(*size)) {
        all[..size].rotate_right(1);
    }
    all
}

/// The turn at which [`place`] makes this broker a leader.
pub(super) fn turn_of(image: &Image, leader: BrokerId) -> usize {
    leaders_in_turn(image).iter().position(|id| *id == leader).unwrap_or(0)
}

fn add_replicas(
    image: &Image,
    brokers: &[&Broker],
    mut chosen: Assignment,
    count: usize,
    from: usize,
    loads: &mut BTreeMap<BrokerId, usize>,
) -> Assignment {
    while chosen.len() < count {
        let cost = |broker: &&&Broker| {
            let held = chosen.iter().filter_map(|id| image.broker(*id));
            let in_rack = held.filter(|other| other.rack.is_some() && other.rack == broker.rack);
            (!image.is_up(broker.id), in_rack.count(), loads.get(&broker.id).copied().unwrap_or(0))
        };
        let rotated = brokers.iter().cycle().skip(from % brokers.len()).take(brokers.len());
        let free = rotated.filter(|broker| !chosen.contains(&broker.id));
        let next = free.min_by_key(cost).expect("there are as many brokers as replicas").id;
        *loads.entry(next).or_default() += 1;
        chosen.push(next);
    }
    chosen
}

/// The first broker of each rack, then the second of each, and so on.
fn in_turn(image: &Image) -> Vec<&Broker> {
    let (mut brokers, mut seen) = (Vec::from_iter(image.brokers()), BTreeMap::<_, usize>::new());
    brokers.sort_by_cached_key(|broker| {
        let place = seen.entry(&broker.rack).or_default();
        *place += 1;
        (*place, &broker.rack)
    });
    brokers
}

/// Those that are active, if any is.
fn leaders_in_turn(image: &Image) -> Vec<BrokerId> {
    let best = image.brokers().map(|broker| broker.standing).min();
    let brokers = in_turn(image).into_iter().filter(|broker| Some(broker.standing) == best);
    brokers.map(|broker| broker.id).collect()
}

/// Checks the brokers that a client chose for one partition.
pub(super) fn check(image: &Image, chosen: &[BrokerId], replicas: usize) -> Result<(), ApiError> {
    let mut seen = BTreeSet::new();
    let problem = if chosen.is_empty() {
        "An assignment gives a partition no replica.".to_owned()
    } else if let Some(unknown) = chosen.iter().find(|&&id| image.broker(id).is_none()) {
        format!("An assignment names broker {unknown}, which is not in the cluster.")
    } else if let Some(repeated) = chosen.iter().find(|&id| !seen.insert(id)) {
        format!("An assignment names broker {repeated} twice for one partition.")
    } else if chosen.len() != replicas {
        format!(
            "A partition is assigned {} replicas, and the others have {replicas}.",
            chosen.len()
        )
    } else {
        return Ok(());
    };
    Err(ApiError::new(ErrorCode::InvalidReplicaAssignment, problem))
}
