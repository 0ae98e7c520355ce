//! Sends the same requests to Ottla and to Apache Kafka, and compares the replies.
//!
//! A case is a function that talks to one broker through a [`Session`], which keeps a transcript.
//! Each case runs against both brokers in every version of its API, and the two transcripts must
//! be equal but for [`differences::KNOWN`]. No case says what it expects: Kafka does.

mod batch;
mod cases;
mod connection;
mod differences;
mod report;
mod requests;
mod session;
mod value;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result};
use clap::Parser;

use crate::cases::Case;
use crate::report::Report;
use crate::session::{Broker, Role, Session, Transcript};

/// Compares the replies of a running Ottla and a running Apache Kafka, both with node id 1.
#[derive(Parser)]
struct Arguments {
    /// Ottla's address.
    #[arg(long)]
    ottla: SocketAddr,
    /// Apache Kafka's address.
    #[arg(long)]
    kafka: SocketAddr,
    /// Try only the oldest and the newest version of each case.
    #[arg(long)]
    quick: bool,
    /// Print what Kafka answers.
    #[arg(long)]
    show: bool,
    /// Run only the cases whose names contain one of these.
    cases: Vec<String>,
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let started_ms = session::now_ms();
    let ottla = Broker::meet(Role::Ottla, arguments.ottla, started_ms).context("meeting Ottla")?;
    let kafka = Broker::meet(Role::Kafka, arguments.kafka, started_ms).context("meeting Kafka")?;

    let mut report = Report::default();
    let mut exercised = BTreeSet::new();
    for (number, case) in cases::all().iter().enumerate().filter(|(_, case)| arguments.wants(case))
    {
        for version in arguments.versions(case, &kafka) {
            let run = |broker| Session::run(broker, case, number, version);
            let (ours, theirs): (Transcript, Transcript) = thread::scope(|scope| {
                let ours = scope.spawn(|| run(&ottla));
                let theirs = run(&kafka);
                (ours.join().expect("a case must not panic"), theirs)
            });
            if arguments.show {
                for (step, value) in &theirs.steps {
                    println!("{} v{version}, {step}: {value}", case.name);
                }
            }
            report.compare(case.name, version, &ours, &theirs);
            exercised.extend(ours.exercised);
        }
    }
    if arguments.cases.is_empty() {
        report.demand_that_differences_are_needed();
        if !arguments.quick {
            report.demand_that_versions_were_exercised(&ottla.advertised, &exercised);
        }
    }
    print!("{report}");
    Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Arguments {
    fn wants(&self, case: &Case) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|part| case.name.contains(part))
    }

    fn versions(&self, case: &Case, kafka: &Broker) -> Vec<i16> {
        let served = &kafka.advertised[&(case.api as i16)];
        // Kafka advertises Produce from version 0 but serves only what its schemas describe.
        let oldest = case.api.valid_versions().min.max(*served.start()).max(case.since);
        let newest = *served.end();
        (oldest..=newest)
            .filter(|version| !self.quick || [oldest, newest].contains(version))
            .collect()
    }
}
