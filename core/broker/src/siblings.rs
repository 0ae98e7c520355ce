//! Has another shard run a function on its own state.
//!
//! The function and its result are `Send` and the state is not, so the compiler keeps shards from
//! sharing anything mutable. Jobs from one shard to another start in the order they were sent.

use std::rc::Rc;

use ottla_machine::{Io, Opaque, ShardId};

type Job<State> = Box<dyn FnOnce(&Io, &Rc<State>) + Send>;

/// Sends a job and forgets it.
pub(crate) fn tell<State: 'static>(
    io: &Io,
    shard: ShardId,
    job: impl FnOnce(&Io, &Rc<State>) + Send + 'static,
) {
    io.cast(shard, Box::new(Box::new(job) as Job<State>));
}

/// Sends a job at once, and gives a future of its result. The job runs to its end regardless.
pub(crate) fn ask<State, J, F>(
    io: &Io,
    shard: ShardId,
    job: J,
) -> impl Future<Output = F::Output> + use<State, J, F>
where
    State: 'static,
    J: FnOnce(Rc<State>) -> F + Send + 'static,
    F: Future<Output: Send> + 'static,
{
    let (answer, result) = io.reply_channel();
    tell(io, shard, |io, state: &Rc<State>| {
        let (work, own) = (job(state.clone()), io.clone());
        io.spawn(async move { answer(&own, work.await) });
    });
    result
}

/// Runs a job that has arrived.
pub(crate) fn serve<State: 'static>(io: &Io, state: &Rc<State>, message: Opaque) {
    let job: Box<Job<State>> = message.downcast().expect("a job is for this kind of shard");
    job(io, state);
}
