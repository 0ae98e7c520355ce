//! One distinct configuration, under each client that it may be for.

use anyhow::{Result, bail};

use super::checklist::{Item, checklist};
use super::input::{Client, Input, Scope, Version};
use super::report::{ClientVerdict, Configuration, Findings, Loss, Row};
use super::search::Search;
use super::settings::{Settings, Subject};
use super::trial::Kind;
use super::{arithmetic, remedy};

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
    let clients = match named {
        Some(client) => vec![check_names(input, client)?],
        None if input.given.get(Scope::Producer, "producer.type").is_some() => {
            vec![Client::Java(Version(0, 8))]
        }
        None => Client::CANDIDATES.to_vec(),
    };
    let read = |client: &Client| Ok((*client, Settings::resolve(input, *client)?));
    let mut readings = Vec::from_iter(clients.iter().flat_map(read));
    if readings.is_empty() {
        return read(&clients[0]).map(|reading| vec![reading]);
    }
    readings.sort_by_cached_key(|(_, settings)| std::cmp::Reverse(flaws(input, settings)));
    Ok(readings)
}

/// Refuses settings whose safety rests on a name that the client ignores.
fn check_names(input: &Input, client: Client) -> Result<Client> {
    let risks = |input: &Input| Settings::resolve(input, client).map(|it| flaws(input, &it).0);
    for (scope, name, property) in input.given.aliases() {
        let without = Input { given: input.given.without(scope, name), ..input.clone() };
        if !client.reads_alias(&property.key) && risks(&without)? > risks(input)? {
            let (place, key) = (&property.place, &property.key);
            bail!("{place}: {client} ignores {key}, and can then lose messages; write {name}");
        }
    }
    Ok(client)
}

/// How many items of the checklist fail and can lose messages, and how many fail in all.
fn flaws(input: &Input, settings: &Settings) -> (usize, usize) {
    let failed = Vec::from_iter(checklist(input, settings).into_iter().filter(|it| !it.passes));
    (failed.iter().filter(|item| !item.fixes.is_empty()).count(), failed.len())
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
            let loses_messages = !arithmetic::losses(&case.input, settings, &self.search.faults)
                .is_empty()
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
        findings.losses.extend(arithmetic::losses(&case.input, settings, &self.search.faults));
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
}
