//! The small troubles that go on all the time.

use std::time::Duration;

use crate::Dice;

/// How likely each trouble is, each time that it could happen.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    /// A read or a write on a socket moves only some of the bytes.
    pub split: f64,
    /// A peer takes its reply a little at a time.
    pub slow_reader: f64,
    /// A connection breaks in the middle of a request or a reply.
    pub reset: f64,
    /// A request is held up until its sender may have given up.
    pub late_request: f64,
    /// A batch is damaged on its way from a file to a follower, after the leader has checked it.
    pub garbled_copy: f64,
    /// A message between shards is held up, and those behind it.
    pub sibling_delay: f64,
    /// A shard is kept off its core, so that its inputs pile up.
    pub shard_delay: f64,
    /// A disk operation takes a hundred times longer than most.
    pub slow_disk: f64,
    /// The longest that an ordinary disk operation waits before, and again after, taking effect.
    pub disk_latency_ms: u64,
}

impl Weather {
    pub const CALM: Weather = Weather {
        split: 0.0,
        slow_reader: 0.0,
        reset: 0.0,
        late_request: 0.0,
        garbled_copy: 0.0,
        sibling_delay: 0.0,
        shard_delay: 0.0,
        slow_disk: 0.0,
        disk_latency_ms: 1,
    };

    /// The longest that a shard or one of its messages is held up.
    pub(crate) const MAX_DELAY: Duration = Duration::from_millis(50);

    /// Each trouble is absent from half of the seeds, because one can hide another.
    pub fn draw(dice: &mut Dice) -> Weather {
        let mut rate = |most: f64| if dice.chance(0.5) { dice.range(0.0..most) } else { 0.0 };
        Weather {
            split: rate(0.3),
            slow_reader: rate(0.03),
            reset: rate(0.01),
            late_request: rate(0.005),
            garbled_copy: rate(0.05),
            sibling_delay: rate(0.1),
            shard_delay: rate(0.05),
            slow_disk: rate(0.02),
            disk_latency_ms: dice.pick(&[1, 1, 3, 7]),
        }
    }

    pub(super) fn delay(probability: f64, dice: &mut Dice) -> Duration {
        match dice.chance(probability) {
            true => dice.millis(1..=Weather::MAX_DELAY.as_millis() as u64),
            false => Duration::ZERO,
        }
    }

    pub(super) fn disk_latency(self, dice: &mut Dice) -> Duration {
        match dice.chance(self.slow_disk) {
            true => dice.millis(16..=400),
            false => dice.millis(0..=self.disk_latency_ms),
        }
    }
}
