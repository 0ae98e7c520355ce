//! From any thread to one shard.

use std::ops::DerefMut;
use std::task::{Poll, Waker};

use super::Mutex;

/// Mail for one reader, who is woken only if it has gone to sleep.
///
/// It needs no bound of its own: each letter answers or spends something that the core has counted.
pub(crate) struct Mailbox<T>(Mutex<State<T>>);

struct State<T> {
    letters: Vec<T>,
    sleeper: Option<Waker>,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Mailbox<T> {
        Mailbox(Mutex::new(State { letters: Vec::new(), sleeper: None }))
    }

    pub(crate) fn post(&self, letters: impl IntoIterator<Item = T>) {
        let mut state = self.lock();
        state.letters.extend(letters);
        let sleeper = state.sleeper.take();
        // The reader's first act is to take the lock.
        drop(state);
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        }
    }

    /// Appends all the mail. The reader is awake from now on, whatever woke it.
    pub(crate) fn collect(&self, letters: &mut Vec<T>) {
        let mut state = self.lock();
        state.sleeper = None;
        letters.append(&mut state.letters);
    }

    /// Ready if there is mail. Otherwise the reader may sleep, and the next post wakes it.
    pub(crate) fn poll_mail(&self, waker: &Waker) -> Poll<()> {
        let mut state = self.lock();
        if state.letters.is_empty() {
            state.sleeper = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn lock(&self) -> impl DerefMut<Target = State<T>> {
        self.0.lock().expect("a panic ends the process")
    }
}
