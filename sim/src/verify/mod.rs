//! `ottla verify`: will these settings lose messages? `docs/verify.md` is the manual.
//!
//! The `input` is resolved into `settings`, which get a `checklist`. A `search` then makes a
//! `trial` of them for each fault and seed, and each loss gets a story and a `remedy`.

mod arithmetic;
mod basis;
mod case;
mod checklist;
mod input;
mod options;
mod remedy;
mod report;
mod search;
mod settings;
mod text;
mod trial;
mod words;

use std::io::{self, Write};

use anyhow::{Context, Result};

use self::case::{Case, Examiner};
pub use self::options::Options;
use self::report::{Configuration, Report};
use self::search::Search;
use self::trial::{Kind, Run, Trial};

/// Prints the report, and says whether the settings pass. `arguments` are those that gave the options.
pub fn verify(options: &Options, arguments: &[String]) -> Result<bool> {
    let mut notes = Vec::new();
    let cases = Case::group(input::read(options, &mut notes)?, options.client)?;
    let Case { input, readings, .. } = &cases[0];
    let mut examiner = Examiner::new(Search::new(options, input)?);
    if let Some(run) = options.replay {
        return replay(options, &readings[0].1.subject, run);
    }

    let mut out: Box<dyn Write> =
        if options.json { Box::new(io::sink()) } else { Box::new(io::stdout()) };
    let basis = basis::basis(input, &readings[0].1.subject, notes);
    text::basis(&mut out, &basis)?;
    let name = |client: &str| match options.client {
        Some(_) => client.to_owned(),
        None => format!("{client}, the worst, as no --client was named"),
    };
    for case in &cases {
        text::heading(&mut out, &case.topics)?;
        text::checklist(&mut out, &name(&case.readings[0].0.to_string()), &case.checklist(0))?;
    }
    let mut configurations = Vec::new();
    for case in &cases {
        let mut configuration = examiner.examine(case)?;
        complete_commands(&mut configuration, options, arguments)?;
        if cases.len() > 1 {
            text::heading(&mut out, &case.topics)?;
        }
        if configuration.client != case.readings[0].0.to_string() {
            text::checklist(&mut out, &name(&configuration.client), &configuration.checklist)?;
        }
        text::findings(&mut out, &configuration)?;
        configurations.push(configuration);
    }
    let report = Report::new(basis, configurations, examiner.runs);
    text::verdict(&mut out, &report)?;
    if options.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    }
    Ok(!report.loses_messages && (report.passes_checklist || !options.strict))
}

/// Makes each story's run into the command that replays it.
fn complete_commands(
    Configuration { topics, client, findings, .. }: &mut Configuration,
    options: &Options,
    arguments: &[String],
) -> Result<()> {
    let mut words = vec!["ottla", "verify"];
    words.extend(arguments.iter().map(String::as_str).filter(|word| *word != "--json"));
    words.extend(options.client.is_none().then_some(["--client", client]).into_iter().flatten());
    let topic =
        topics.first().filter(|_| options.topic.is_none()).map(|it| format!("--topic={it}"));
    words.extend(topic.as_deref());
    // The library would quote a word for `=` or `,` alone, which are harmless after the command's name.
    let quote = |word: &&str| match shlex::try_quote(&word.replace(['=', ','], "")) {
        Ok(bare) if !bare.contains(['\'', '"']) => Ok((*word).to_owned()),
        _ => shlex::try_quote(word).map(String::from).context("an argument cannot be quoted"),
    };
    let command = words.iter().map(quote).collect::<Result<Vec<_>>>()?.join(" ");
    let stories = findings.losses.iter_mut().flat_map(|loss| &mut loss.stories);
    for run in stories.flat_map(|story| &mut story.replay) {
        *run = format!("{command} --replay {run}");
    }
    Ok(())
}

fn replay(options: &Options, subject: &settings::Subject, run: Run) -> Result<bool> {
    let (mut out, whole) = (io::stdout(), Trial::make(subject, run)?);
    let kinds = Kind::ALL.into_iter().filter(|kind| whole.outcome.has(*kind));
    let shrink = |kind| Ok((kind, Trial::make(subject, run)?.shrink(kind)?));
    let shrunk = kinds.map(shrink).collect::<Result<Vec<_>>>()?;
    if options.verbose {
        let timeline = shrunk.first().map_or(&whole, |(_, trial)| trial).in_detail()?.timeline;
        timeline.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    let mut stories = Vec::from_iter(shrunk.iter().map(|(kind, trial)| trial.story(*kind)));
    stories.iter_mut().for_each(|story| story.replay = None);
    if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&stories)?)?;
    } else if stories.is_empty() {
        writeln!(out, "No loss in run {run}.")?;
    } else {
        for story in &stories {
            writeln!(out, "Run {run} loses messages:")?;
            text::story(&mut out, story)?;
        }
    }
    Ok(stories.is_empty())
}
