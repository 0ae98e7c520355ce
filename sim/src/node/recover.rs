//! `ottla quorum recover`, on a stopped node. It takes no simulated time.

use std::collections::VecDeque;

use ottla_broker::Shard;
use ottla_cluster::{OpenOptions, rebuild_quorum};
use ottla_machine::{Effect, Executor, Input, ShardId};
use tracing::info;

use super::Node;
use crate::shared::Shared;
use crate::trace;

impl Node {
    /// What the command prints without `--yes`: the node's last term, and its number of entries.
    pub(crate) fn survey_quorum(&self) -> (u64, u64) {
        let (directory, node) = (self.shape().metadata_directory(), self.shape().config(self.id));
        let options = OpenOptions { directory, node, founds_alone: false, cluster: None };
        let mut executor = Executor::new(ShardId::CONTROL, self.draw_seed(), self.now());
        let (io, rank) = (executor.io().clone(), Shared::default());
        let found = rank.clone();
        executor.io().spawn(async move {
            let survivor = rebuild_quorum(&io, &options, false).await;
            io.exit(survivor.map(|it| *found.lock() = it.rank()).map_err(|it| it.to_string()));
        });
        self.run_command(u64::MAX, |input, effects| {
            input.into_iter().for_each(|input| executor.handle(input));
            executor.drain(self.now(), effects);
        });
        *rank.lock()
    }

    /// With `--yes`. Says whether it ended within so many disk operations. If not, it is left as
    /// it stands, for the caller to end.
    pub(crate) fn rebuild_quorum(&self, operations: u64) -> bool {
        info!(target: "fault", "the quorum is rebuilt from node {}", self.id);
        self.witness.handle_rebuild();
        let config = self.shape().config(self.id);
        let mut shard = Shard::rebuilding_quorum(config, true, self.draw_seed(), self.now());
        self.run_command(operations, |input, effects| {
            input.into_iter().for_each(|input| shard.handle(input));
            shard.drain(self.now(), effects);
        })
    }

    fn run_command(
        &self,
        operations: u64,
        mut step: impl FnMut(Option<Input>, &mut Vec<Effect>),
    ) -> bool {
        assert!(!self.is_running(), "node {} must be stopped first", self.id);
        let (mut input, mut effects, mut in_flight) = (None, Vec::new(), VecDeque::new());
        for _ in 0..operations {
            trace::speak_as(self.id, 0, || step(input.take(), &mut effects));
            for effect in effects.drain(..) {
                match effect {
                    Effect::Disk { ticket, op } => {
                        in_flight.push_back((ticket, self.disk().start(op)));
                    }
                    Effect::Exit(outcome) => {
                        assert_eq!(outcome, Ok(()), "the command failed on node {}", self.id);
                        self.disk().end_process();
                        return true;
                    }
                    _ => panic!("the command uses more than node {}'s disk", self.id),
                }
            }
            if let Some((ticket, operation)) = in_flight.pop_front() {
                let result = self.disk().take_effect(operation);
                self.disk().end(operation);
                input = Some(Input::Disk { ticket, result });
            }
        }
        false
    }

    fn draw_seed(&self) -> [u8; 32] {
        let mut seed = [0; 32];
        self.state.lock().dice.fill(&mut seed);
        seed
    }
}
