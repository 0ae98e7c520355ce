//! The user's producer and consumer, on Ottla's client and with their own clients' habits.

use std::rc::Rc;
use std::time::Duration;

use madsim::task::spawn_local;
use madsim::time::{sleep, timeout};
use ottla_client::{
    ClientConfig, ConsumerConfig, GroupConfig, GroupConsumer, Producer, ProducerConfig,
    ProducerRecord, Seek,
};

use super::diary::{Event, Payload};
use super::scene::{Scene, TOPIC};
use crate::Dice;
use crate::time::{elapsed, pause};
use crate::verify::settings::{Consumer, Reset};

/// In sessions: the usual time between two records, and what processing one takes.
const GAP: f64 = 0.25;
const WORK: f64 = 0.12;

pub(super) struct Sender {
    scene: Rc<Scene>,
    producer: Producer,
    dice: Dice,
    sent: u32,
}

impl Sender {
    pub(super) async fn connect(scene: &Rc<Scene>) -> Sender {
        let (subject, own) = (&scene.subject, &scene.subject.producer);
        let client = ClientConfig {
            request_timeout: subject.scaled(own.request_timeout).max(scene.sessions(0.05)),
            // A shorter pause would only make a run slow, unless the retries are counted.
            retry_backoff: match own.has_unlimited_retries() {
                true => subject.scaled(own.retry_backoff).max(scene.sessions(0.04)),
                false => subject.scaled(own.retry_backoff),
            },
            ..scene.client_config()
        };
        let config = ProducerConfig {
            acks: own.acks,
            idempotent: own.is_idempotent,
            retries: own.retries,
            max_in_flight: Some(own.max_in_flight as usize),
            linger: subject.scaled(own.linger).min(scene.sessions(GAP)),
            delivery_timeout: subject.scaled(own.delivery_timeout),
            ..ProducerConfig::default()
        };
        let producer = scene.world.client_with(client).await.producer(config);
        Sender { scene: scene.clone(), producer, dice: scene.world.dice(), sent: 0 }
    }

    /// Sends so many records, at its pace.
    pub(super) async fn send(&mut self, count: u32) {
        for _ in 0..count {
            let (record, scene) = (self.sent, self.scene.clone());
            self.sent += 1;
            let delivery =
                self.producer.send(ProducerRecord::new(TOPIC, Payload::Record(record))).await;
            spawn_local(async move {
                scene.diary.note(match async { delivery?.await }.await {
                    Ok(receipt) => Event::Acknowledged { record, offset: receipt.offset },
                    Err(error) => Event::Failed { record, cause: error.cause },
                });
            });
            sleep(self.scene.sessions(GAP * self.dice.range(0.4..1.6))).await;
        }
    }

    /// A send that has no outcome after so many sessions has promised nothing.
    pub(super) async fn finish(&self) {
        _ = timeout(self.scene.sessions(25.0), self.producer.flush()).await;
    }
}

/// Lasts until it is aborted, which is a crash. Work is only timed: a record counts as processed if
/// the consumer lives until then.
pub(super) async fn consume(scene: Rc<Scene>) {
    let Consumer { auto_commit, waits_to_commit, waits_to_poll, .. } = scene.subject.consumer;
    // A run must see several commits, and no more than it has records.
    let fit =
        |interval| scene.subject.scaled(interval).clamp(scene.sessions(WORK), scene.sessions(1.0));
    let interval = auto_commit.map(fit);
    let (mut consumer, mut dice) = (join(&scene).await, scene.world.dice());
    // Its timer is taken to have been running for a while.
    let mut commit_at = elapsed() + scene.sessions(dice.range(0.1..0.6));
    let (mut busy_until, mut uncommitted, mut has_begun) = (Duration::ZERO, None, false);
    let until = |time: Duration| pause(time.saturating_sub(elapsed()));
    loop {
        let wait = match interval {
            _ if !has_begun => scene.sessions(0.05),
            Some(_) => commit_at.saturating_sub(elapsed()),
            None => scene.sessions(10.0),
        };
        let records = consumer.poll(wait).await.unwrap_or_default();
        if !has_begun && consumer.position(&Scene::partition()).is_some() {
            has_begun = true;
            scene.diary.note(Event::ConsumerBegan);
        }
        for given in records {
            let offset = given.offset;
            match Payload::of(&given) {
                Payload::Record(record) => {
                    busy_until = busy_until.max(elapsed()) + scene.sessions(WORK);
                    scene.diary.note(Event::Given { record, offset, done_at: busy_until });
                }
                Payload::End => scene.diary.note(Event::CaughtUp),
                Payload::Probe => {}
            }
            uncommitted = Some(offset + 1);
        }
        if waits_to_commit {
            until(busy_until).await;
        } else if waits_to_poll && interval.is_some() {
            until(busy_until.min(commit_at)).await;
        }
        if interval.is_none() || elapsed() >= commit_at {
            commit_at = elapsed() + interval.unwrap_or_default();
            if let Some(offset) = uncommitted.take()
                && consumer.commit().await.is_ok()
            {
                scene.diary.note(Event::Committed(offset));
            }
        }
        if waits_to_poll {
            until(busy_until).await;
        }
    }
}

/// An application that gets an error for want of a commit is taken to seek to the beginning.
async fn join(scene: &Scene) -> GroupConsumer {
    let is_latest = scene.subject.consumer.reset == Reset::Latest;
    let config = GroupConfig {
        session_timeout: scene.group_session(),
        auto_commit: None,
        reset: Some(if is_latest { Seek::Latest } else { Seek::Earliest }),
        consumer: ConsumerConfig { max_wait: scene.sessions(1.0), ..ConsumerConfig::default() },
        ..GroupConfig::new("application", [TOPIC])
    };
    scene.world.client_with(scene.client_config()).await.group_consumer(config)
}
