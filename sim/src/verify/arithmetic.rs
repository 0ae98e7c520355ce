//! What an outage costs that is too long to simulate.

use humantime::format_duration;

use super::input::{Change, Input, Scope};
use super::report::{Line, Loss, Story};
use super::settings::{Consumer, Limits, Reset};
use super::trial::{Fault, Kind};

/// What a consumer misses that is down for the longest outage, if anything.
pub(super) fn loss(input: &Input, consumer: &Consumer, limits: &Limits) -> Option<Loss> {
    let outage = input.longest_outage;
    let line = |at: std::time::Duration, text: &str| Line::new(at, text);
    let mut lines = vec![
        line(Default::default(), "the consumer crashed"),
        line(Default::default(), "the next record was acknowledged"),
    ];
    let (mut expiries, mut changes) = (Vec::new(), Vec::new());
    if let Some(retention) = limits.retention.filter(|retention| *retention < outage) {
        expiries.push(line(retention, "its retention ended, and its segment could be deleted"));
        let ms = outage.as_millis().saturating_mul(2).min(i64::MAX as u128);
        changes.push(Change::set(Scope::Topic, "retention.ms", ms));
    }
    if limits.offsets_retention < outage && consumer.reset == Reset::Latest {
        let text = "the group's commits expired, which leaves it to auto.offset.reset=latest";
        expiries.push(line(limits.offsets_retention, text));
        changes.push(Change::set(Scope::Consumer, "auto.offset.reset", "earliest"));
    }
    expiries.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    lines.extend(expiries);
    let after = format_duration(outage);
    lines.push(line(outage, &format!("the consumer returned after {after}, and went on past it")));
    (!changes.is_empty()).then(|| Loss {
        fault: Fault::ConsumerCrash,
        stories: vec![Story { kind: Kind::Skipped, lines, needs_fault: true, replay: None }],
        remedy: Some(changes.iter().map(Change::to_string).collect()),
        confirmed_by_runs: None,
    })
}
