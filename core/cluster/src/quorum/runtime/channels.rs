//! tokio's queue, one-shot channel and lock, under openraft's traits. They need no runtime, and
//! wake their waiters in order.

use std::ops::RangeInclusive;

use openraft::async_runtime as hooks;
use tokio::sync::{self, mpsc, oneshot};

pub(crate) struct Mpsc;
pub(crate) struct Sender<T>(mpsc::Sender<T>);
pub(crate) struct WeakSender<T>(mpsc::WeakSender<T>);
pub(crate) struct Receiver<T>(mpsc::Receiver<T>);

impl hooks::Mpsc for Mpsc {
    type Sender<T> = Sender<T>;
    type Receiver<T> = Receiver<T>;
    type WeakSender<T> = WeakSender<T>;

    fn channel<T>(bound: usize) -> (Sender<T>, Receiver<T>) {
        let (sender, receiver) = mpsc::channel(bound);
        (Sender(sender), Receiver(receiver))
    }

    fn buffer_size_range() -> RangeInclusive<usize> {
        1..=sync::Semaphore::MAX_PERMITS
    }
}

impl<T> hooks::MpscSender<Mpsc, T> for Sender<T> {
    async fn send(&self, message: T) -> Result<(), hooks::SendError<T>> {
        self.0.send(message).await.map_err(|unsent| hooks::SendError(unsent.0))
    }

    fn downgrade(&self) -> WeakSender<T> {
        WeakSender(self.0.downgrade())
    }
}

impl<T> hooks::MpscWeakSender<Mpsc, T> for WeakSender<T> {
    fn upgrade(&self) -> Option<Sender<T>> {
        self.0.upgrade().map(Sender)
    }
}

impl<T> hooks::MpscReceiver<T> for Receiver<T> {
    fn recv(&mut self) -> impl Future<Output = Option<T>> {
        self.0.recv()
    }

    fn try_recv(&mut self) -> Result<T, hooks::TryRecvError> {
        self.0.try_recv().map_err(|error| match error {
            mpsc::error::TryRecvError::Empty => hooks::TryRecvError::Empty,
            mpsc::error::TryRecvError::Disconnected => hooks::TryRecvError::Disconnected,
        })
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Sender(self.0.clone())
    }
}

impl<T> Clone for WeakSender<T> {
    fn clone(&self) -> Self {
        WeakSender(self.0.clone())
    }
}

pub(crate) struct Oneshot;
pub(crate) struct OneshotSender<T>(oneshot::Sender<T>);

impl hooks::Oneshot for Oneshot {
    type Sender<T> = OneshotSender<T>;
    type Receiver<T> = oneshot::Receiver<T>;
    type ReceiverError = oneshot::error::RecvError;

    fn channel<T>() -> (OneshotSender<T>, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (OneshotSender(sender), receiver)
    }
}

impl<T> hooks::OneshotSender<T> for OneshotSender<T> {
    fn send(self, value: T) -> Result<(), T> {
        self.0.send(value)
    }
}

pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T: 'static> hooks::Mutex<T> for Mutex<T> {
    type Guard<'a> = sync::MutexGuard<'a, T>;

    fn new(value: T) -> Self {
        Mutex(sync::Mutex::new(value))
    }

    fn lock(&self) -> impl Future<Output = Self::Guard<'_>> {
        self.0.lock()
    }
}
