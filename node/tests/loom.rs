//! The hand-offs between the driver's threads, in every interleaving.
//!
//! The driver's own source is built here over loom's locks. A lost wake-up shows as a deadlock.

#[path = "../src/driver/handoff/mailbox.rs"]
mod mailbox;
#[path = "../src/driver/handoff/queue.rs"]
mod queue;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LockResult};
use std::task::{Wake, Waker};
use std::time::Duration;

use loom::sync::{MutexGuard, mpsc};
use loom::thread::{self, JoinHandle};
use mailbox::Mailbox;
use queue::Queue;

#[test]
fn a_reader_that_sleeps_gets_every_letter_in_its_senders_order() {
    loom::model(|| {
        let mailbox = Arc::new(Mailbox::new());
        let (first, second) = (mailbox.clone(), mailbox.clone());
        thread::spawn(move || {
            first.post([1]);
            first.post([2]);
        });
        thread::spawn(move || second.post([10, 20]));

        let alarm = Arc::new(Alarm::default());
        let mut letters = Vec::new();
        while letters.len() < 4 {
            if mailbox.poll_mail(&alarm.clone().into()).is_pending() {
                alarm.sleep();
            }
            mailbox.collect(&mut letters);
        }

        let by_sender: (Vec<_>, Vec<_>) = letters.into_iter().partition(|&letter| letter < 10);
        assert_eq!(by_sender, (vec![1, 2], vec![10, 20]));
    });
}

#[test]
fn a_reader_that_is_awake_is_not_woken() {
    loom::model(|| {
        let mailbox = Mailbox::new();
        let alarm = Arc::new(Alarm::default());
        assert!(mailbox.poll_mail(&Waker::from(alarm.clone())).is_pending());
        mailbox.collect(&mut Vec::new());

        mailbox.post([1]);

        assert!(!*alarm.rung.lock().unwrap());
    });
}

#[test]
fn a_resting_worker_is_woken_for_the_next_job() {
    loom::model(|| {
        let queue = Arc::new(Queue::new(1, Duration::MAX));
        let (done, results) = mpsc::channel();
        assert!(queue.push(1));
        let worker = thread::spawn({
            let queue = queue.clone();
            move || queue.work(|job| finish(job, &done))
        });
        assert_eq!(results.recv().unwrap(), 1);

        assert!(!queue.push(LAST_JOB), "the bound is one worker");

        assert_eq!(results.recv().unwrap(), LAST_JOB);
        worker.join().unwrap();
    });
}

#[test]
fn no_job_is_left_behind_by_a_worker_that_retires() {
    for max_workers in [1, 2] {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let queue = Arc::new(Queue::new(max_workers, Duration::ZERO));
            let done = Arc::new(std::sync::Mutex::new(Vec::new()));
            let hire = |_| {
                let (queue, done) = (queue.clone(), done.clone());
                thread::spawn(move || queue.work(|job| done.lock().unwrap().push(job)))
            };

            let workers: Vec<JoinHandle<()>> =
                (1..=3).filter(|&job| queue.push(job)).map(hire).collect();

            workers.into_iter().for_each(|worker| worker.join().unwrap());
            done.lock().unwrap().sort();
            assert_eq!(*done.lock().unwrap(), [1, 2, 3]);
        });
    }
}

/// After this job, its worker's patience runs out.
const LAST_JOB: u32 = u32::MAX;

fn finish(job: u32, done: &mpsc::Sender<u32>) {
    IMPATIENT.with(|impatient| impatient.set(job == LAST_JOB));
    done.send(job).unwrap();
}

loom::thread_local! {
    static IMPATIENT: std::cell::Cell<bool> = false.into();
}

/// Loom has no clock, so here a wait either never times out or does so at once.
struct Condvar(loom::sync::Condvar);

impl Condvar {
    fn new() -> Condvar {
        Condvar(loom::sync::Condvar::new())
    }

    fn notify_one(&self) {
        self.0.notify_one();
    }

    fn wait_timeout<'a, T>(
        &self,
        guard: Guard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(Guard<'a, T>, ())> {
        let Guard { mutex, held } = guard;
        let held = if timeout.is_zero() || IMPATIENT.with(|impatient| impatient.get()) {
            drop(held);
            mutex.lock()
        } else {
            self.0.wait(held)
        };
        Ok((Guard { mutex, held: held.unwrap() }, ()))
    }
}

/// Loom's mutex, with a guard that [`Condvar`] can give up and take again.
struct Mutex<T>(loom::sync::Mutex<T>);

struct Guard<'a, T> {
    mutex: &'a loom::sync::Mutex<T>,
    held: MutexGuard<'a, T>,
}

impl<T> Mutex<T> {
    fn new(value: T) -> Mutex<T> {
        Mutex(loom::sync::Mutex::new(value))
    }

    fn lock(&self) -> LockResult<Guard<'_, T>> {
        Ok(Guard { mutex: &self.0, held: self.0.lock().unwrap() })
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.held
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.held
    }
}

/// Stands for the runtime that a shard sleeps in.
#[derive(Default)]
struct Alarm {
    rung: loom::sync::Mutex<bool>,
    ringing: loom::sync::Condvar,
}

impl Alarm {
    fn sleep(&self) {
        let mut rung = self.rung.lock().unwrap();
        while !*rung {
            rung = self.ringing.wait(rung).unwrap();
        }
        *rung = false;
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        *self.rung.lock().unwrap() = true;
        self.ringing.notify_one();
    }
}
