//! State that several simulated tasks hold.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A simulation has one thread. This has a lock only because madsim wants a task that starts on
/// another host to be `Send`.
#[derive(Default)]
pub(crate) struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub(crate) fn new(value: T) -> Shared<T> {
        Shared(Arc::new(Mutex::new(value)))
    }

    /// Works after a panic too, which is when the state is most worth reading.
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Shared<T> {
        Shared(self.0.clone())
    }
}
