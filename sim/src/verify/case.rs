//! One distinct configuration, under each client that it may be for.

use anyhow::Result;

use super::checklist::{Item, checklist};
use super::input::{Client, Input};
use super::report::{ClientVerdict, Configuration, Findings, Loss, Row};
use super::search::Search;
use super::settings::{Settings, Subject};
use super::trial::{Fault, Kind};
use super::{remedy, retention};

pub(super) struct Case {
    pub(super) topics: Vec<String>,
    pub(super) input: Input,
    /// That whose checklist is the worst comes first.
    pub(super) readings: Vec<(Client, Settings)>,
}

/// Simulates nothing twice, though cases may differ only in what is judged by arithmetic.
pub(super) struct Examiner {
    pub(super) search: Search,
    pub(super) runs: usize,
    findings: Vec<(Subject, Findings)>,
    verdicts: Vec<(Subject, bool)>,
}

impl Case {
    pub(super) fn group(inputs: Vec<Input>, named: Option<Client>) -> Result<Vec<Case>> {
        let mut cases = Vec::<Case>::new();
        for input in inputs {
            let (readings, topics) =
                (readings(&input, named)?, Vec::from_iter(input.topic.clone()));
            match cases.iter_mut().find(|case| case.readings == readings) {
                Some(case) => case.topics.extend(topics),
                None => cases.push(Case { topics, input, readings }),
            }
        }
        Ok(cases)
    }

    pub(super) fn checklist(&self, reading: usize) -> Vec<Item> {
        checklist(&self.input, &self.readings[reading].1)
    }
}

/// A client that would refuse the settings cannot be the one that they are for.
fn readings(input: &Input, named: Option<Client>) -> Result<Vec<(Client, Settings)>> {
    let clients = named.map_or(Client::CANDIDATES.to_vec(), |client| vec![client]);
    let read = |client: &Client| Ok((*client, Settings::resolve(input, *client)?));
    let mut readings = Vec::from_iter(clients.iter().flat_map(read));
    if readings.is_empty() {
        return read(&clients[0]).map(|reading| vec![reading]);
    }
    readings.sort_by_cached_key(|(_, settings)| {
        let failed = Vec::from_iter(checklist(input, settings).into_iter().filter(|it| !it.passes));
        let can_lose = failed.iter().filter(|item| !item.fixes.is_empty()).count();
        std::cmp::Reverse((can_lose, failed.len()))
    });
    Ok(readings)
}

impl Examiner {
    pub(super) fn new(search: Search) -> Examiner {
        Examiner { search, runs: 0, findings: Vec::new(), verdicts: Vec::new() }
    }

    /// Under the first client that loses messages, or else the first.
    pub(super) fn examine(&mut self, case: &Case) -> Result<Configuration> {
        let (mut shown, mut findings) = (0, self.find(case, 0)?);
        let mut clients = Vec::new();
        for (place, (client, settings)) in case.readings.iter().enumerate() {
            let loses_messages = self.retention_loss(case, settings).is_some()
                || self.loses(*client, &settings.subject)?;
            if loses_messages && !findings.loses() {
                (shown, findings) = (place, self.find(case, place)?);
            }
            clients.push(ClientVerdict { client: client.to_string(), loses_messages });
        }
        self.search.rest();
        let (client, checklist) = (case.readings[shown].0.to_string(), case.checklist(shown));
        Ok(Configuration { topics: case.topics.clone(), client, checklist, findings, clients })
    }

    fn find(&mut self, case: &Case, reading: usize) -> Result<Findings> {
        let (client, settings) = &case.readings[reading];
        let known = self.findings.iter().find(|(subject, _)| *subject == settings.subject);
        let mut findings = match known {
            Some((_, findings)) => findings.clone(),
            None => self.simulate(&case.input, *client, &settings.subject)?,
        };
        findings.losses.extend(self.retention_loss(case, settings));
        Ok(findings)
    }

    fn simulate(&mut self, input: &Input, client: Client, subject: &Subject) -> Result<Findings> {
        let mut findings = Findings::default();
        for outcomes in self.search.sweep(subject)? {
            self.runs += outcomes.all.len();
            findings.faults.push(Row::of(&outcomes));
            let stories =
                Kind::ALL.map(|kind| self.search.story(subject, &outcomes, kind).transpose());
            let stories = stories.into_iter().flatten().collect::<Result<Vec<_>>>()?;
            if !stories.is_empty() {
                let remedy = remedy::find(&self.search, (input, client), &outcomes)?;
                findings.losses.push(Loss {
                    fault: outcomes.fault,
                    stories,
                    remedy: remedy.map(|changes| changes.iter().map(ToString::to_string).collect()),
                    confirmed_by_runs: Some(outcomes.all.len()),
                });
            }
        }
        self.verdicts.push((subject.clone(), findings.loses()));
        self.findings.push((subject.clone(), findings.clone()));
        Ok(findings)
    }

    fn loses(&mut self, client: Client, subject: &Subject) -> Result<bool> {
        if let Some((_, loses)) = self.verdicts.iter().find(|(it, _)| it.risks_the_same_as(subject))
        {
            return Ok(*loses);
        }
        let loses = self.search.finds_loss(subject, format!("Trying {client}"))?;
        self.verdicts.push((subject.clone(), loses));
        Ok(loses)
    }

    fn retention_loss(&self, case: &Case, Settings { subject, limits }: &Settings) -> Option<Loss> {
        let loss = retention::loss(&case.input, &subject.consumer, limits);
        loss.filter(|_| self.search.faults.contains(&Fault::ConsumerCrash))
    }
}
