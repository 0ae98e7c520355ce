//! A channel that holds its latest value. tokio's would do, but that it wakes receivers in a
//! random order.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use openraft::async_runtime::watch as hooks;
use ottla_machine::sync::Signal;

pub(crate) struct Watch;

pub(crate) struct Sender<T>(Rc<Channel<T>>);

pub(crate) struct Receiver<T> {
    channel: Rc<Channel<T>>,
    seen: u64,
}

struct Channel<T> {
    value: RefCell<T>,
    version: Cell<u64>,
    senders: Cell<usize>,
    changed: Signal,
}

impl hooks::Watch for Watch {
    type Sender<T> = Sender<T>;
    type Receiver<T> = Receiver<T>;
    type Ref<'a, T: 'a> = Ref<'a, T>;

    fn channel<T>(value: T) -> (Sender<T>, Receiver<T>) {
        let channel = Rc::new(Channel {
            value: RefCell::new(value),
            version: Cell::new(0),
            senders: Cell::new(1),
            changed: Signal::default(),
        });
        (Sender(channel.clone()), Receiver { channel, seen: 0 })
    }
}

impl<T> hooks::WatchSender<Watch, T> for Sender<T> {
    fn send(&self, value: T) -> Result<(), hooks::SendError<T>> {
        let has_receivers = Rc::strong_count(&self.0) > self.0.senders.get();
        if !has_receivers {
            return Err(hooks::SendError(value));
        }
        self.send_if_modified(|current| {
            *current = value;
            true
        });
        Ok(())
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        let modified = modify(&mut self.0.value.borrow_mut());
        if modified {
            self.0.version.update(|version| version + 1);
            self.0.changed.notify();
        }
        modified
    }

    fn borrow_watched(&self) -> Ref<'_, T> {
        self.0.value.borrow()
    }

    fn subscribe(&self) -> Receiver<T> {
        Receiver { channel: self.0.clone(), seen: self.0.version.get() }
    }
}

impl<T> hooks::WatchReceiver<Watch, T> for Receiver<T> {
    async fn changed(&mut self) -> Result<(), hooks::RecvError> {
        let Channel { version, senders, changed, .. } = &*self.channel;
        changed.wait_while(|| version.get() == self.seen && senders.get() > 0).await;
        if version.get() == self.seen {
            return Err(hooks::RecvError(()));
        }
        self.seen = version.get();
        Ok(())
    }

    fn borrow_watched(&self) -> Ref<'_, T> {
        self.channel.value.borrow()
    }

    fn borrow_and_update(&mut self) -> Ref<'_, T> {
        self.seen = self.channel.version.get();
        self.channel.value.borrow()
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.senders.update(|senders| senders + 1);
        Sender(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.senders.update(|senders| senders - 1);
        if self.0.senders.get() == 0 {
            self.0.changed.notify();
        }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Receiver { channel: self.channel.clone(), seen: self.seen }
    }
}
