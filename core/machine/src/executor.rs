//! Polls a shard's flows, first woken first.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

use rustc_hash::FxHashMap;

use crate::{Effect, Input, Instant, Io, Now, ShardId};

/// The driver's side of a shard. The crate's page states the contract.
pub struct Executor {
    io: Io,
}

impl Executor {
    pub fn new(shard: ShardId, seed: [u8; 32], now: Now) -> Executor {
        Executor { io: Io::new(shard, seed, now) }
    }

    /// The flows' side of the shard.
    pub fn io(&self) -> &Io {
        &self.io
    }

    /// Takes note of an input. No flow runs before the next [`Executor::drain`].
    pub fn handle(&mut self, input: Input) {
        let _current = Current::enter(&self.io);
        self.io.deliver(input);
    }

    /// Runs flows until all of them wait, and appends what they asked for.
    ///
    /// Within a tokio task this must run unconstrained: tokio's channels, which openraft uses,
    /// otherwise put off wake-ups until the task yields.
    pub fn drain(&mut self, now: Now, effects: &mut Vec<Effect>) {
        let _current = Current::enter(&self.io);
        let state = self.io.state();
        assert!(now.instant >= state.now.get().instant, "the monotonic clock went back");
        state.now.set(now);
        state.timers.borrow_mut().fire(now.instant);
        while state.flows.poll_next() {}
        effects.append(&mut state.effects.borrow_mut());
    }

    /// Runs a function that looks at the flows' state, and may ask for [`Io::current`].
    pub fn enter<T>(&self, look: impl FnOnce() -> T) -> T {
        let _current = Current::enter(&self.io);
        look()
    }

    /// When to drain even if nothing happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.io.state().timers.borrow().next_deadline()
    }
}

impl Drop for Executor {
    /// Flows hold the `Io` that holds them, so they have to be dropped by hand.
    fn drop(&mut self) {
        let _current = Current::enter(&self.io);
        self.io.abandon();
    }
}

/// A flow that ends when this is dropped. Disk operations that it started go on.
#[must_use = "dropping a flow ends it"]
pub struct Flow {
    pub(crate) io: Io,
    pub(crate) id: u64,
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.io.state().flows.cancel(self.id);
    }
}

#[derive(Default)]
pub(crate) struct Flows {
    /// A flow is `None` while it is polled.
    alive: RefCell<FxHashMap<u64, Option<Task>>>,
    woken: Arc<WokenQueue>,
}

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    wakeup: Arc<Wakeup>,
    waker: Waker,
}

impl Flows {
    pub(crate) fn spawn(&self, id: u64, future: Pin<Box<dyn Future<Output = ()>>>) {
        let wakeup = Arc::new(Wakeup { id, queued: false.into(), woken: self.woken.clone() });
        let waker = Waker::from(wakeup.clone());
        waker.wake_by_ref();
        self.alive.borrow_mut().insert(id, Some(Task { future, wakeup, waker }));
    }

    fn cancel(&self, id: u64) {
        // Dropping a flow may spawn or cancel others, so the borrow ends first.
        let task = self.alive.borrow_mut().remove(&id);
        drop(task);
    }

    pub(crate) fn cancel_all(&self) {
        while !self.alive.borrow().is_empty() {
            drop(self.alive.take());
        }
    }

    /// Polls the flow that has waited longest, and says whether there was one.
    fn poll_next(&self) -> bool {
        let Some(id) = self.woken.lock().pop_front() else { return false };
        let Some(mut task) = self.alive.borrow_mut().get_mut(&id).and_then(Option::take) else {
            return true;
        };
        task.wakeup.queued.store(false, Ordering::Relaxed);
        if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_ready() {
            self.cancel(id);
        } else if let Some(slot) = self.alive.borrow_mut().get_mut(&id) {
            *slot = Some(task);
        }
        true
    }
}

/// Only the shard's thread touches this. It has a lock because a `Waker` must be `Sync`.
#[derive(Default)]
struct WokenQueue(Mutex<VecDeque<u64>>);

impl WokenQueue {
    fn lock(&self) -> MutexGuard<'_, VecDeque<u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Wakeup {
    id: u64,
    queued: AtomicBool,
    woken: Arc<WokenQueue>,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.queued.load(Ordering::Relaxed) {
            self.queued.store(true, Ordering::Relaxed);
            self.woken.lock().push_back(self.id);
        }
    }
}

thread_local! {
    static CURRENT: RefCell<Option<Io>> = const { RefCell::new(None) };
}

/// Makes a shard the thread's current one for as long as it lives.
pub(crate) struct Current {
    outer: Option<Io>,
}

impl Current {
    fn enter(io: &Io) -> Current {
        Current { outer: CURRENT.replace(Some(io.clone())) }
    }

    pub(crate) fn get() -> Option<Io> {
        CURRENT.with_borrow(Clone::clone)
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
    }
}
