//! What an outage costs that is too long to simulate.

use std::time::Duration;

use humantime::format_duration;

use super::input::{Change, Input, Scope};
use super::report::{Line, Loss, Story};
use super::settings::{Reset, Settings};
use super::trial::{Fault, Kind};

/// Under these faults, at the longest outage.
pub(super) fn losses(input: &Input, settings: &Settings, faults: &[Fault]) -> Vec<Loss> {
    let losses = [expiry(input, settings), timeout(settings, faults)];
    losses.into_iter().flatten().filter(|loss| faults.contains(&loss.fault)).collect()
}

/// What a consumer misses that is down, if anything.
pub(super) fn expiry(input: &Input, Settings { subject, limits }: &Settings) -> Option<Loss> {
    let outage = input.longest_outage;
    let mut lines = vec![
        (Duration::ZERO, "the consumer crashed"),
        (Duration::ZERO, "the next record was acknowledged"),
    ];
    let mut changes = Vec::new();
    if let Some(retention) = limits.retention.filter(|retention| *retention < outage) {
        lines.push((retention, "its retention ended, and its segment could be deleted"));
        let ms = outage.as_millis().saturating_mul(2).min(i64::MAX as u128);
        changes.push(Change::set(Scope::Topic, "retention.ms", ms));
    }
    if limits.offsets_retention < outage && subject.consumer.reset == Reset::Latest {
        let text = "the group's commits expired, which leaves it to auto.offset.reset=latest";
        lines.push((limits.offsets_retention, text));
        changes.push(Change::set(Scope::Consumer, "auto.offset.reset", "earliest"));
    }
    let ending =
        format!("the consumer returned after {}, and went on past it", format_duration(outage));
    lines.push((outage, &ending));
    (!changes.is_empty()).then(|| loss(Fault::ConsumerCrash, Kind::Skipped, lines, &changes))
}

/// What a producer drops unnoticed, if it tries for longer than a run lasts.
fn timeout(Settings { subject, .. }: &Settings, faults: &[Fault]) -> Option<Loss> {
    let fault = *faults.iter().find(|it| matches!(it, Fault::Partition | Fault::PowerLossAll))?;
    let lines = vec![
        (Duration::ZERO, "the producer could no longer reach the cluster, and sent a record"),
        (
            subject.producer.delivery_timeout,
            "the send failed, as delivery.timeout.ms had passed; nobody looked",
        ),
    ];
    let is_lost = subject.producer.drops_in_an_outage() && !subject.times_out_within_a_run();
    is_lost.then(|| loss(fault, Kind::Lost, lines, &[Change::CheckResults]))
}

fn loss(fault: Fault, kind: Kind, mut lines: Vec<(Duration, &str)>, changes: &[Change]) -> Loss {
    lines.sort_by_key(|(at, _)| *at);
    let lines = lines.into_iter().map(|(at, text)| Line::new(at, text)).collect();
    Loss {
        fault,
        stories: vec![Story { kind, lines, needs_fault: true, replay: None }],
        remedy: Some(changes.iter().map(Change::to_string).collect()),
        confirmed_by_runs: None,
    }
}
