//! Keeps a broker whose metadata lags from sending the client back to a deposed leader.

use std::collections::BTreeMap;

use crate::Topic;

/// Each topic as it was last described.
#[derive(Default)]
pub(crate) struct Leaders(BTreeMap<String, Topic>);

impl Leaders {
    /// Puts back the partitions that were seen in a later epoch, and says whether there were any.
    pub(crate) fn correct(&mut self, topic: &mut Topic) -> bool {
        let mut was_stale = false;
        // Without an id, a topic that was created again cannot be told from a stale one.
        let known = self.0.remove(&topic.name).filter(|it| it.id == topic.id && !it.id.0.is_nil());
        for (known, told) in
            known.into_iter().flat_map(|it| it.partitions).zip(&mut topic.partitions)
        {
            if told.leader_epoch.is_some() && told.leader_epoch < known.leader_epoch {
                (*told, was_stale) = (known, true);
            }
        }
        self.0.insert(topic.name.clone(), topic.clone());
        was_stale
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BrokerId, LeaderEpoch, Partition, TopicId};

    fn topic(id: u128, leader: i32, epoch: i32) -> Topic {
        let (leader, leader_epoch) = (Some(BrokerId(leader)), Some(LeaderEpoch(epoch)));
        let partition = Partition { index: 0, leader, leader_epoch, replicas: vec![], isr: vec![] };
        let id = TopicId::from_random(id);
        Topic { name: "orders".into(), id, is_internal: false, partitions: vec![partition] }
    }

    #[test]
    fn an_older_epoch_is_believed_only_of_another_topic() {
        let mut leaders = Leaders::default();
        assert!(!leaders.correct(&mut topic(1, 2, 5)));
        let mut stale = topic(1, 1, 4);
        assert!(leaders.correct(&mut stale));
        assert_eq!(stale, topic(1, 2, 5));
        assert!(!leaders.correct(&mut topic(2, 1, 0)));
    }
}
