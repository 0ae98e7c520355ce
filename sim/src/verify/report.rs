//! What was found, in the shape that `--json` prints.

use std::time::Duration;

use serde::Serialize;

use super::checklist::Item;
use super::search::Outcomes;
use super::trial::{Fault, Kind, Outcome, Service};

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) verdict: String,
    pub(super) loses_messages: bool,
    pub(super) passes_checklist: bool,
    #[serde(flatten)]
    pub(super) basis: Basis,
    pub(super) configurations: Vec<Configuration>,
}

/// What all of a report rests on.
#[derive(Serialize)]
pub(super) struct Basis {
    pub(super) defaults: String,
    pub(super) election_rules: String,
    pub(super) assumed: Vec<String>,
    /// Where Kafka is not what was simulated.
    pub(super) differences: Vec<&'static str>,
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Configuration {
    /// Those of a running cluster that have it.
    pub(super) topics: Vec<String>,
    pub(super) client: String,
    pub(super) checklist: Vec<Item>,
    #[serde(flatten)]
    pub(super) findings: Findings,
    /// Where none was named and they differ in what they risk, the verdict under each.
    pub(super) clients: Vec<ClientVerdict>,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Findings {
    pub(super) faults: Vec<Row>,
    pub(super) losses: Vec<Loss>,
}

#[derive(Serialize)]
pub(super) struct ClientVerdict {
    pub(super) client: String,
    pub(super) loses_messages: bool,
}

/// One fault. But for `records`, each number counts runs.
#[derive(Clone, Serialize)]
pub(super) struct Row {
    pub(super) fault: Fault,
    pub(super) runs: usize,
    pub(super) records: usize,
    pub(super) lost: usize,
    pub(super) skipped: usize,
    pub(super) stored_twice: usize,
    pub(super) processed_twice: usize,
    pub(super) reordered: usize,
    pub(super) sends_failed: usize,
    pub(super) probed: usize,
    pub(super) writes_stopped: usize,
    pub(super) reads_stopped: usize,
}

#[derive(Clone, Serialize)]
pub(super) struct Loss {
    pub(super) fault: Fault,
    pub(super) stories: Vec<Story>,
    pub(super) remedy: Option<Vec<String>>,
    /// `None` for a loss that is judged by arithmetic.
    pub(super) confirmed_by_runs: Option<usize>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Story {
    pub(super) kind: Kind,
    pub(super) lines: Vec<Line>,
    /// Otherwise the lagging followers and partitions of its run are enough.
    pub(super) needs_fault: bool,
    /// The command that replays it. Until the report is put together, only its `--replay`.
    pub(super) replay: Option<String>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Line {
    pub(super) seconds: f64,
    pub(super) text: String,
}

impl Line {
    pub(crate) fn new(at: Duration, text: &str) -> Line {
        Line { seconds: at.as_millis() as f64 / 1000.0, text: text.to_owned() }
    }
}

impl Row {
    pub(super) fn of(Outcomes { fault, all }: &Outcomes) -> Row {
        let count = |has: &dyn Fn(&Outcome) -> bool| all.iter().filter(|(_, it)| has(it)).count();
        let stopped =
            |works: fn(Service) -> bool| count(&|it| it.service.is_some_and(|it| !works(it)));
        Row {
            fault: *fault,
            runs: all.len(),
            records: all.iter().map(|(_, outcome)| outcome.promised).sum(),
            lost: count(&|it| it.has(Kind::Lost)),
            skipped: count(&|it| it.has(Kind::Skipped)),
            stored_twice: count(&|it| it.stores_twice),
            processed_twice: count(&|it| it.processes_twice),
            reordered: count(&|it| it.reorders),
            sends_failed: count(&|it| it.has_failed_sends),
            probed: count(&|it| it.service.is_some()),
            writes_stopped: stopped(|service| service.writes),
            reads_stopped: stopped(|service| service.reads),
        }
    }
}

impl Findings {
    pub(super) fn loses(&self) -> bool {
        !self.losses.is_empty()
    }
}

impl Report {
    pub(super) fn new(basis: Basis, configurations: Vec<Configuration>, runs: usize) -> Report {
        let loses_messages = configurations.iter().any(|it| it.findings.loses());
        let mut items = configurations.iter().flat_map(|it| &it.checklist);
        Report {
            verdict: match loses_messages {
                true => "loses messages".to_owned(),
                false => format!("no loss in {runs} runs"),
            },
            loses_messages,
            passes_checklist: items.all(|item| item.passes),
            basis,
            configurations,
        }
    }
}
