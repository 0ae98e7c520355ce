//! From a shard to its disk workers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{Condvar, Mutex};

const NOT_POISONED: &str = "a panic ends the process";

/// Jobs for workers that are hired on demand and retire when idle.
///
/// No job waits for another while the bound allows one more worker.
pub(crate) struct Queue<T> {
    state: Mutex<State<T>>,
    max_workers: usize,
    patience: Duration,
}

struct State<T> {
    jobs: VecDeque<T>,
    /// The last to rest is the first to be woken: its caches are warm, and the others can retire.
    resting: Vec<Arc<Condvar>>,
    workers: usize,
}

impl<T> Queue<T> {
    /// A worker retires once it has had nothing to do for as long as `patience`.
    pub(crate) fn new(max_workers: usize, patience: Duration) -> Queue<T> {
        let state = State { jobs: VecDeque::new(), resting: Vec::new(), workers: 0 };
        Queue { state: Mutex::new(state), max_workers, patience }
    }

    /// Adds a job, and says whether the caller must start one more thread on [`Queue::work`].
    #[must_use]
    pub(crate) fn push(&self, job: T) -> bool {
        let mut state = self.state.lock().expect(NOT_POISONED);
        state.jobs.push_back(job);
        if let Some(bell) = state.resting.pop() {
            drop(state);
            bell.notify_one();
            return false;
        }
        let hire = state.workers < self.max_workers;
        state.workers += usize::from(hire);
        hire
    }

    /// Runs jobs until the worker retires.
    pub(crate) fn work(&self, mut run: impl FnMut(T)) {
        let bell = Arc::new(Condvar::new());
        while let Some(job) = self.next(&bell) {
            run(job);
        }
    }

    fn next(&self, bell: &Arc<Condvar>) -> Option<T> {
        let mut state = self.state.lock().expect(NOT_POISONED);
        loop {
            if let Some(job) = state.jobs.pop_front() {
                return Some(job);
            }
            state.resting.push(bell.clone());
            (state, _) = bell.wait_timeout(state, self.patience).expect(NOT_POISONED);
            // The list decides, and not the timeout: a push may pick this worker after its time
            // has run out and before it has the lock again, and then counts on it.
            if let Some(place) = state.resting.iter().position(|other| Arc::ptr_eq(other, bell)) {
                state.resting.remove(place);
                state.workers -= 1;
                return None;
            }
        }
    }
}
