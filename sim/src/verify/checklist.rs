//! What can be said of the settings at a glance.

use std::time::Duration;

use humantime::format_duration;
use ottla_client::Acks;
use ottla_config::ElectionRules;
use serde::Serialize;

use super::arithmetic;
use super::input::{Change, Input, Scope};
use super::settings::{Brokers, Consumer, Limits, Producer, Reset, Settings, Storage};
use super::words::count;

#[derive(Serialize)]
pub(super) struct Item {
    pub(super) name: &'static str,
    pub(super) passes: bool,
    pub(super) found: String,
    pub(super) reason: &'static str,
    /// What would make it pass, if its failing can lose a message in a run.
    #[serde(skip)]
    pub(super) fixes: Vec<Change>,
}

/// The items that a remedy should rather mend come first.
pub(super) fn checklist(input: &Input, settings: &Settings) -> Vec<Item> {
    let Settings { subject, limits } = settings;
    let (Brokers { topic, .. }, producer) = (&subject.brokers, &subject.producer);
    let mut items = vec![
        send_results(producer),
        acks(producer),
        retries(producer),
        unclean_election(topic),
        replication(input, topic),
        min_isr(topic),
        commits(input, &subject.consumer),
        reset(&subject.consumer),
    ];
    items.extend(input.has_racks.then(|| racks(topic)));
    items.extend([
        flushing(topic),
        internal_topics(input, &subject.brokers, limits),
        election_rules(&subject.brokers),
        retention(input, settings),
        sizes(producer, limits),
    ]);
    items
}

impl Item {
    fn new(
        name: &'static str,
        passes: bool,
        found: impl Into<String>,
        reason: &'static str,
    ) -> Item {
        Item { name, passes, found: found.into(), reason, fixes: Vec::new() }
    }

    fn fix(mut self, is_needed: bool, change: Change) -> Item {
        self.fixes.extend((is_needed && !self.passes).then_some(change));
        self
    }
}

fn send_results(producer: &Producer) -> Item {
    let found = match producer {
        Producer { drops_when_full: true, .. } => {
            "producer.type=async has none, and queue.enqueue.timeout.ms drops records"
        }
        Producer { is_async: true, .. } => "producer.type=async has none",
        Producer { checks_results: false, .. } => "they are ignored",
        _ => "assumed",
    };
    let reason = "A send can fail after every retry, and only its result says so.";
    Item::new("Send results are checked", producer.checks_results, found, reason)
        .fix(true, Change::CheckResults)
        .fix(producer.is_async, Change::set(Scope::Producer, "producer.type", "sync"))
}

fn acks(producer: &Producer) -> Item {
    let (passes, found) = match producer.acks {
        Acks::All => (true, "acks=all".to_owned()),
        acks => (false, format!("acks={}", acks as i16)),
    };
    let reason = "With less, a record is acknowledged while only its leader, or nobody, has it.";
    Item::new("Every in-sync replica acknowledges", passes, found, reason)
        .fix(true, Change::set(Scope::Producer, "acks", "all"))
}

fn retries(producer: &Producer) -> Item {
    /// An election may take a session timeout, and the client must then hear of it.
    const ENOUGH: Duration = Duration::from_secs(30);
    let Producer { retries, retry_backoff, delivery_timeout, is_idempotent, .. } = *producer;
    let patience = retry_backoff.max(Duration::from_millis(1)).saturating_mul(retries);
    let many =
        if producer.has_unlimited_retries() { "any number of".into() } else { retries.to_string() };
    let within = match delivery_timeout {
        Duration::MAX => String::new(),
        timeout => format!(" within {}", format_duration(timeout)),
    };
    let found = format!("{many} retries{within}, enable.idempotence={is_idempotent}");
    let reason =
        "Too few, and sends fail in a failover. Without idempotence, retries repeat and reorder.";
    let passes = is_idempotent && patience.min(delivery_timeout) >= ENOUGH;
    Item::new("Enough retries, with idempotence", passes, found, reason)
}

fn unclean_election(topic: &Storage) -> Item {
    const NAME: &str = "unclean.leader.election.enable";
    let found = format!("{NAME}={}", topic.elects_uncleanly);
    let reason =
        "A replica that is out of sync leads with what it has, and the others cut the rest.";
    Item::new("No unclean election", !topic.elects_uncleanly, found, reason)
        .fix(true, Change::set(Scope::Topic, NAME, false))
}

fn replication(input: &Input, topic: &Storage) -> Item {
    let (factor, brokers) = (topic.replicas.total(), input.brokers.total());
    let reason = "With fewer, one failure either stops writes or leaves a record on one disk.";
    let found = format!("{factor}, on {}", count(brokers, "broker"));
    Item::new("At least three replicas", factor >= 3, found, reason)
        .fix(true, Change::set(Scope::Topic, "replication.factor", 3))
        .fix(brokers < 3, Change::ThreeBrokers)
}

fn min_isr(Storage { replicas, min_isr, .. }: &Storage) -> Item {
    let passes = (2..replicas.total()).contains(min_isr);
    let found = format!("{min_isr} of {}", count(replicas.total(), "replica"));
    let reason = "At 1, acks=all can mean one copy. At all of them, one failure stops writes.";
    Item::new("min.insync.replicas is above 1, and not all", passes, found, reason)
        .fix(*min_isr == 1, Change::set(Scope::Topic, "min.insync.replicas", 2))
}

fn commits(input: &Input, consumer: &Consumer) -> Item {
    let application = input.application;
    let is_hasty = application.processes_on_another_thread || application.commits_before_processing;
    let found = match consumer {
        Consumer { waits_to_poll: false, .. } => "they are committed while another thread works",
        Consumer { auto_commit: None, waits_to_commit: true, .. } => "the application commits",
        Consumer { auto_commit: None, .. } => "the application commits first",
        Consumer { waits_to_commit: true, .. } => "automatically, once the application is done",
        _ => "librdkafka commits a record from when it is given",
    };
    let reason = "After a crash, the next consumer begins at the commit, whatever was left undone.";
    Item::new("Offsets are committed after processing", consumer.waits_to_commit, found, reason)
        .fix(is_hasty, Change::ProcessFirst)
        .fix(true, Change::set(Scope::Consumer, "enable.auto.commit", false))
}

fn reset(consumer: &Consumer) -> Item {
    let found = match consumer.reset {
        Reset::Earliest => "auto.offset.reset=earliest",
        Reset::Latest => "auto.offset.reset=latest",
        Reset::Never => "auto.offset.reset=none",
    };
    let reason = "With no commit yet, or one that was lost, a consumer skips to the end.";
    Item::new("A reset skips nothing", consumer.reset != Reset::Latest, found, reason)
        .fix(true, Change::set(Scope::Consumer, "auto.offset.reset", "earliest"))
}

fn racks(Storage { replicas, min_isr, .. }: &Storage) -> Item {
    let (most, all) = (replicas.most(), replicas.total());
    let passes = most == 1 || (most < *min_isr && all - most >= *min_isr);
    let reason = "A rack that has min.insync.replicas of them can take every copy with it.";
    Item::new(
        "Replicas are in separate racks",
        passes,
        format!("{most} of {all} in one rack"),
        reason,
    )
    .fix(true, Change::OwnRacks)
}

fn flushing(topic: &Storage) -> Item {
    let found = match (topic.flush_messages, topic.flush_interval) {
        (messages, None) if messages == i64::MAX as u64 => "left to the system".to_owned(),
        (messages, Some(interval)) if messages > 1 => format!("flush.ms={}", interval.as_millis()),
        (messages, _) => format!("flush.messages={messages}"),
    };
    let reason = "What is only in memory is gone when every replica loses power at once.";
    Item::new("Records are synced before they count", topic.flush_messages == 1, found, reason)
        .fix(true, Change::set(Scope::Topic, "flush.messages", 1))
}

fn internal_topics(input: &Input, Brokers { offsets, .. }: &Brokers, limits: &Limits) -> Item {
    let Storage { replicas, min_isr, elects_uncleanly, flush_messages, .. } = offsets;
    let mut found =
        format!("offsets on {}, at least {min_isr} in sync", count(replicas.total(), "replica"));
    found += if *flush_messages > 1 { ", not synced" } else { "" };
    found += if *elects_uncleanly { ", with unclean elections" } else { "" };
    let [transaction_replicas, transaction_min_isr] = limits.transaction_log;
    let has_weak_transactions = transaction_replicas < 3 || transaction_min_isr < 2;
    if has_weak_transactions {
        found +=
            &format!("; transactions on {transaction_replicas}, at least {transaction_min_isr}");
    }
    let passes =
        replicas.total() >= 3 && *min_isr >= 2 && !elects_uncleanly && !has_weak_transactions;
    let reason = "A group that loses its commits reads again, or skips, as auto.offset.reset says.";
    let set = |name, value| Change::set(Scope::Server, name, value);
    Item::new("Internal topics are replicated", passes, found, reason)
        .fix(replicas.total() < 3, set("offsets.topic.replication.factor", "3"))
        .fix(input.brokers.total() < 3, Change::ThreeBrokers)
        .fix(*min_isr < 2, set("min.insync.replicas", "2"))
        .fix(*elects_uncleanly, set("unclean.leader.election.enable", "false"))
}

fn election_rules(brokers: &Brokers) -> Item {
    let passes = brokers.election_rules != ElectionRules::LastInSync;
    let reason = "Without them, the last in-sync replica leads again even if it has lost its log.";
    Item::new("Eligible leader replicas", passes, if passes { "on" } else { "off" }, reason)
        .fix(true, Change::EligibleReplicas)
}

fn retention(input: &Input, settings @ Settings { limits, .. }: &Settings) -> Item {
    let kept = limits.retention.map_or("for ever".into(), |it| format_duration(it).to_string());
    let mut found = format!("kept {kept}, against {}", format_duration(input.longest_outage));
    if let Some(bytes) = limits.retention_bytes {
        found += &format!(", if under {bytes} bytes come meanwhile");
    }
    found += if limits.is_compacted { "; only each key's last record" } else { "" };
    let loss = arithmetic::expiry(input, settings);
    let reason = "Records and commits are deleted on time, whether or not they have been used.";
    Item::new("Retention outlasts the longest outage", loss.is_none(), found, reason)
}

fn sizes(producer: &Producer, limits: &Limits) -> Item {
    let ceilings = [
        (limits.message_bytes, "max.message.bytes"),
        (limits.request_bytes, "socket.request.max.bytes"),
        (limits.segment_bytes.max(1 << 20), "segment.bytes"),
    ];
    let (ceiling, name) = ceilings.into_iter().min().expect("there are several");
    let found =
        format!("the producer sends {} bytes, and {name} is {ceiling}", producer.request_bytes);
    let reason = "A record between the two is refused, and no retry helps.";
    Item::new("Size limits agree", u64::from(producer.request_bytes) <= ceiling, found, reason)
}
