//! Which brokers and replicas share a rack.

use std::collections::BTreeMap;

/// How many brokers or replicas each rack has, the most first. Without racks, all are in one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spread(Vec<usize>);

impl Spread {
    pub(crate) fn of<Rack: Ord>(racks: impl IntoIterator<Item = Rack>) -> Spread {
        let mut counts = BTreeMap::new();
        racks.into_iter().for_each(|rack| *counts.entry(rack).or_insert(0) += 1);
        let mut counts = Vec::from_iter(counts.into_values());
        counts.sort_by(|one, other| other.cmp(one));
        Spread(counts)
    }

    /// So many replicas on these brokers, dealt out to the racks in turn.
    pub(crate) fn place(&self, replicas: usize) -> Spread {
        let racks = |turn| (0..self.0.len()).take_while(move |rack| self.0[*rack] > turn);
        Spread::of((0..self.most()).flat_map(racks).take(replicas))
    }

    pub(crate) fn counts(&self) -> &[usize] {
        &self.0
    }

    pub(crate) fn total(&self) -> usize {
        self.0.iter().sum()
    }

    /// In any one rack.
    pub(crate) fn most(&self) -> usize {
        self.0.first().copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_share_a_rack_only_when_the_racks_run_out() {
        let brokers = Spread::of("abbbcc".chars());
        assert_eq!(brokers.counts(), [3, 2, 1]);
        assert_eq!(brokers.place(3).counts(), [1, 1, 1]);
        assert_eq!(brokers.place(5).counts(), [2, 2, 1]);
    }
}
