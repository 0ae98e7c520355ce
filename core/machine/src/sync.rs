//! Ways for the flows of one shard to wait for each other.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// A value that one flow owes another. If the promise is dropped, the wait never ends.
pub fn promise<T>() -> (Promise<T>, Promised<T>) {
    let slot = Rc::new(Slot { value: Cell::new(None), waker: Cell::new(None) });
    (Promise(slot.clone()), Promised(slot))
}

pub struct Promise<T>(Rc<Slot<T>>);

pub struct Promised<T>(Rc<Slot<T>>);

struct Slot<T> {
    value: Cell<Option<T>>,
    waker: Cell<Option<Waker>>,
}

impl<T> Promise<T> {
    pub fn keep(self, value: T) {
        self.0.value.set(Some(value));
        if let Some(waker) = self.0.waker.take() {
            waker.wake();
        }
    }

    /// Whether nobody waits any more.
    pub fn is_abandoned(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

impl<T> Future for Promised<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        match self.0.value.take() {
            Some(value) => Poll::Ready(value),
            None => {
                self.0.waker.set(Some(context.waker().clone()));
                Poll::Pending
            }
        }
    }
}

/// Tells flows that some state has changed, and that they should look at it again.
#[derive(Default)]
pub struct Signal(Rc<Listeners>);

#[derive(Default)]
struct Listeners {
    notifications: Cell<u64>,
    next_key: Cell<u64>,
    waiting: RefCell<Vec<(u64, Waker)>>,
}

/// Ends at the first notification after it was made. Dropping it leaves nothing behind.
pub struct Notified {
    listeners: Rc<Listeners>,
    seen: u64,
    key: Option<u64>,
}

impl Signal {
    pub fn notify(&self) {
        self.0.notifications.update(|count| count + 1);
        self.0.waiting.borrow_mut().drain(..).for_each(|(_, waker)| waker.wake());
    }

    pub fn notified(&self) -> Notified {
        Notified { listeners: self.0.clone(), seen: self.0.notifications.get(), key: None }
    }

    /// Runs the check now and after each notification, until it gives a value.
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            match check() {
                Some(value) => return value,
                None => self.notified().await,
            }
        }
    }

    /// Waits for as long as the condition holds.
    pub async fn wait_while(&self, mut condition: impl FnMut() -> bool) {
        self.until(|| (!condition()).then_some(())).await;
    }
}

impl Future for Notified {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Notified { listeners, seen, key } = self.get_mut();
        if listeners.notifications.get() != *seen {
            return Poll::Ready(());
        }
        let mut waiting = listeners.waiting.borrow_mut();
        match key.and_then(|key| waiting.binary_search_by_key(&key, |entry| entry.0).ok()) {
            Some(place) => waiting[place].1.clone_from(context.waker()),
            None => {
                let next = listeners.next_key.replace(listeners.next_key.get() + 1);
                waiting.push((*key.insert(next), context.waker().clone()));
            }
        }
        Poll::Pending
    }
}

impl Drop for Notified {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let mut waiting = self.listeners.waiting.borrow_mut();
        if let Ok(place) = waiting.binary_search_by_key(&key, |entry| entry.0) {
            waiting.remove(place);
        }
    }
}

/// Lets every flow that is awake run first.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// A bound on something that flows take and give back, such as bytes of memory. First come, first
/// served.
#[derive(Clone)]
pub struct Budget(Rc<Pool>);

struct Pool {
    total: usize,
    free: Cell<usize>,
    waiting: RefCell<VecDeque<(usize, Promise<Share>)>>,
}

/// Part of a [`Budget`], given back when dropped.
pub struct Share {
    budget: Budget,
    amount: usize,
}

/// A budget of one, which is a lock.
impl Default for Budget {
    fn default() -> Budget {
        Budget::new(1)
    }
}

impl Budget {
    pub fn new(total: usize) -> Budget {
        Budget(Rc::new(Pool { total, free: Cell::new(total), waiting: RefCell::default() }))
    }

    /// Joins the queue at once. Whoever asks for more than the total gets the total.
    pub fn take(&self, amount: usize) -> Promised<Share> {
        let (promise, share) = promise();
        self.0.waiting.borrow_mut().push_back((amount.min(self.0.total), promise));
        self.grant();
        share
    }

    fn grant(&self) {
        while let Some((amount, promise)) = self.next_in_line() {
            if !promise.is_abandoned() {
                self.0.free.set(self.0.free.get() - amount);
                promise.keep(Share { budget: self.clone(), amount });
            }
        }
    }

    fn next_in_line(&self) -> Option<(usize, Promise<Share>)> {
        let mut waiting = self.0.waiting.borrow_mut();
        waiting.pop_front_if(|(amount, promise)| {
            *amount <= self.0.free.get() || promise.is_abandoned()
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let pool = &self.budget.0;
        pool.free.set(pool.free.get() + self.amount);
        self.budget.grant();
    }
}
