//! Splits a request's partitions by the shard that owns them, and gathers the answers.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{Either, ready};
use ottla_cluster::{Image, Topic};
use ottla_machine::ShardId;
use ottla_replication::{Leader, Replica, owner};
use ottla_wire::{ErrorCode, PartitionId, TopicId};
use uuid::Uuid;

use crate::broker::Broker;

/// A partition that this broker holds, and where.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) partition: PartitionId,
    pub(crate) shard: ShardId,
}

/// A topic as a request names it, or why there is none.
pub(crate) type Lookup<'a> = Result<&'a Arc<Topic>, ErrorCode>;

pub(crate) fn by_name<'a>(image: &'a Image, name: &str) -> Lookup<'a> {
    image.topic(name).ok_or(ErrorCode::UnknownTopicOrPartition)
}

pub(crate) fn by_id(image: &Image, id: Uuid) -> Lookup<'_> {
    image.topic_by_id(TopicId(id)).ok_or(ErrorCode::UnknownTopicId)
}

impl Broker {
    pub(crate) fn route(&self, topic: Lookup<'_>, index: i32) -> Result<Route, ErrorCode> {
        let topic = topic?;
        let found = usize::try_from(index).ok().and_then(|index| topic.partitions.get(index));
        let replicas = &found.ok_or(ErrorCode::UnknownTopicOrPartition)?.replicas;
        if !replicas.contains(&self.node().node_id) {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        let partition = PartitionId { topic: topic.id, index };
        Ok(Route { partition, shard: owner(self.node().shards, &topic.name, index) })
    }

    /// As [`Broker::ask_replicas`], for questions that only a leader answers.
    pub(crate) fn ask_leaders<Q, A, E, J, F>(
        self: &Rc<Self>,
        questions: Vec<Result<(Route, Q), E>>,
        mut job: J,
    ) -> impl Future<Output = Vec<Result<A, E>>> + use<Q, A, E, J, F>
    where
        Q: Send + 'static,
        A: Send + 'static,
        E: From<ErrorCode> + Send + 'static,
        J: FnMut(Rc<Leader>, Q) -> F + Clone + Send + 'static,
        F: Future<Output = Result<A, E>> + 'static,
    {
        self.ask_replicas(questions, move |replica, question| match replica.leader() {
            Ok(leader) => Either::Left(job(leader, question)),
            Err(code) => Either::Right(ready(Err(code.into()))),
        })
    }

    /// Puts each question that is not an error already to its partition's replica, and gives the
    /// answers in the same order.
    ///
    /// Each shard gets one message and its own copy of `job`, which it calls for its questions in
    /// order before it awaits any. This shard does so before this function returns.
    pub(crate) fn ask_replicas<Q, A, E, J, F>(
        self: &Rc<Self>,
        questions: Vec<Result<(Route, Q), E>>,
        job: J,
    ) -> impl Future<Output = Vec<Result<A, E>>> + use<Q, A, E, J, F>
    where
        Q: Send + 'static,
        A: Send + 'static,
        E: From<ErrorCode> + Send + 'static,
        J: FnMut(Rc<Replica>, Q) -> F + Clone + Send + 'static,
        F: Future<Output = Result<A, E>> + 'static,
    {
        let mut answers = Vec::with_capacity(questions.len());
        let mut by_shard = BTreeMap::<ShardId, Vec<_>>::new();
        for (place, question) in questions.into_iter().enumerate() {
            answers.push(match question {
                Ok((Route { partition, shard }, question)) => {
                    by_shard.entry(shard).or_default().push((place, partition, question));
                    None
                }
                Err(error) => Some(Err(error)),
            });
        }
        let ask = |(shard, questions)| {
            let job = job.clone();
            self.ask(shard, |broker| broker.answer(questions, job))
        };
        let parts: Vec<_> = by_shard.into_iter().map(ask).collect();
        async move {
            for part in parts {
                part.await.into_iter().for_each(|(place, answer)| answers[place] = Some(answer));
            }
            answers.into_iter().map(|answer| answer.expect("every shard has answered")).collect()
        }
    }

    fn answer<Q, A, E, J, F>(
        &self,
        questions: Vec<(usize, PartitionId, Q)>,
        mut job: J,
    ) -> impl Future<Output = Vec<(usize, Result<A, E>)>> + use<Q, A, E, J, F>
    where
        E: From<ErrorCode>,
        J: FnMut(Rc<Replica>, Q) -> F,
        F: Future<Output = Result<A, E>>,
    {
        let start = |(place, partition, question)| {
            (place, self.partitions.replicas.get(partition).map(|replica| job(replica, question)))
        };
        let started: Vec<_> = questions.into_iter().map(start).collect();
        async move {
            let mut answers = Vec::with_capacity(started.len());
            for (place, answer) in started {
                answers.push(match answer {
                    Some(answer) => (place, answer.await),
                    None => (place, Err(ErrorCode::UnknownTopicOrPartition.into())),
                });
            }
            answers
        }
    }
}
