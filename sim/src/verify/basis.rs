//! Says what a report takes for granted.

use humantime::format_duration;
use ottla_config::ElectionRules;

use super::input::{Input, Vendor, Version};
use super::report::Basis;
use super::settings::{Reset, Subject};

const DIFFERENCES: &[&str] = &[
    "No Kafka was run. Ottla's implementation of the protocol was simulated under Kafka's settings \
     and election rules, so Kafka's own bugs do not show.",
    "Ottla streams records to followers, and fences a crashed broker at once. Kafka's followers \
     poll, and it waits out the session, so its failovers take longer.",
    "Before 3.7, Kafka lets consumers read what fewer than min.insync.replicas hold, and \
     refuses every acks=all write if that is above the replication factor.",
    "Unsynced records reach the disk at Ottla's checkpoints here, and by Linux's write-back in Kafka.",
];

pub(super) fn basis(input: &Input, subject: &Subject, notes: Vec<String>) -> Basis {
    let is_observed = input.observed.is_some();
    let version = input.kafka_version.or((!is_observed).then_some(Version::LATEST));
    let kafka = version.map_or("this Kafka's".to_owned(), |version| format!("Kafka {version}'s"));
    let is_kafka = input.vendor == Vendor::Kafka || input.election_rules != ElectionRules::Ottla;
    Basis {
        election_rules: match input.election_rules {
            ElectionRules::Ottla => {
                "Ottla's: an eligible replica, or else the best of enough logs".into()
            }
            ElectionRules::EligibleOrLast => {
                format!("{kafka}: an eligible replica, or else the last leader")
            }
            ElectionRules::LastInSync => {
                format!("{kafka}: the last in-sync replica, and no eligible ones")
            }
        },
        defaults: if input.vendor == Vendor::Kafka { kafka } else { "Ottla's".to_owned() },
        assumed: assumptions(input, subject),
        differences: if is_kafka { DIFFERENCES.to_vec() } else { Vec::new() },
        notes,
    }
}

fn assumptions(input: &Input, subject: &Subject) -> Vec<String> {
    let application = input.application;
    let sends = match subject.producer.checks_results {
        true => {
            "The application looks at the result of every send (or else --ignores-send-results)."
        }
        false => "The application takes every record that it sends for stored.",
    };
    let processing = match (
        application.processes_on_another_thread,
        application.commits_before_processing,
    ) {
        (true, _) => "It processes records on another thread, and polls and commits meanwhile.",
        (_, true) => "It commits each poll's records before it processes them.",
        _ => {
            "It processes each poll's records before it polls, commits or stores offsets (or else \
             --processes-on-another-thread, --commits-before-processing)."
        }
    };
    let mut assumed = vec![sends.to_owned(), processing.to_owned()];
    assumed.extend((subject.consumer.reset == Reset::Never).then(|| {
        "A consumer that is left with no offset is restarted from the beginning.".to_owned()
    }));
    let outage = format_duration(input.longest_outage);
    assumed.push(format!("Nothing is down for longer than {outage} (--longest-outage)."));
    assumed.push(
        "The controller quorum keeps its majority, except when every node loses power.".into(),
    );
    let scale = subject.time_scale();
    assumed.extend((scale != 1.0).then(|| format!("Every timeout is scaled by {scale:.3}.")));
    assumed
}
