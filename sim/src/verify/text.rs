//! A report, for a person.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};

use super::checklist::Item;
use super::report::{Basis, ClientVerdict, Configuration, Findings, Loss, Report, Row, Story};
use super::trial::Kind;

const WIDTH: usize = 110;
const TOPICS_NAMED: usize = 8;

pub(super) fn basis(out: &mut impl Write, basis: &Basis) -> io::Result<()> {
    writeln!(out, "Defaults        {}", basis.defaults)?;
    writeln!(out, "Election rules  {}", basis.election_rules)?;
    list(out, "Assumed", &basis.assumed)?;
    list(out, "Beside Kafka", &basis.differences)?;
    list(out, "Notes", &basis.notes)
}

pub(super) fn heading(out: &mut impl Write, topics: &[String]) -> io::Result<()> {
    let names = topics.iter().take(TOPICS_NAMED).map(|name| name.escape_debug().to_string());
    let names = Vec::from_iter(names).join(", ");
    match topics.len() {
        0 => Ok(()),
        1 => writeln!(out, "\n== Topic {names}"),
        2..=TOPICS_NAMED => writeln!(out, "\n== Topics {names}"),
        all => writeln!(out, "\n== Topics {names}, and {} more", all - TOPICS_NAMED),
    }
}

pub(super) fn checklist(out: &mut impl Write, client: &str, items: &[Item]) -> io::Result<()> {
    writeln!(out, "\nChecklist, with the client defaults of {client}")?;
    for Item { name, passes, found, reason, .. } in items {
        writeln!(out, "  {:4}  {name}: {found}", if *passes { "ok" } else { "FAIL" })?;
        writeln!(out, "          {reason}")?;
    }
    out.flush()
}

pub(super) fn findings(out: &mut impl Write, configuration: &Configuration) -> io::Result<()> {
    let Configuration { findings: Findings { faults, losses }, clients, .. } = configuration;
    writeln!(out, "\nIn how many runs, each with lagging followers and a brief partition too")?;
    writeln!(out, "{}", table(faults))?;
    for (place, loss) in losses.iter().enumerate() {
        tell(out, loss, &losses[..place])?;
    }
    if clients.iter().any(|it| !it.loses_messages) && clients.iter().any(|it| it.loses_messages) {
        writeln!(
            out,
            "\nNo --client was named, and the choice changes the verdict. The worse is given."
        )?;
        for ClientVerdict { client, loses_messages } in clients {
            let verdict = if *loses_messages { "loses messages" } else { "no loss found" };
            writeln!(out, "  {client:12}{verdict}")?;
        }
    }
    out.flush()
}

pub(super) fn verdict(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let all = || report.configurations.iter();
    let faults: Vec<_> = match report.loses_messages {
        true => all().flat_map(|it| &it.findings.losses).map(|loss| loss.fault).collect(),
        false => all().flat_map(|it| &it.findings.faults).map(|row| row.fault).collect(),
    };
    let faults = std::collections::BTreeSet::from_iter(faults);
    let faults = Vec::from_iter(faults.iter().map(ToString::to_string)).join(", ");
    writeln!(out, "\nVerdict: {}, under {faults}.", report.verdict)?;
    match all().flat_map(|it| &it.checklist).filter(|item| !item.passes).count() {
        0 => Ok(()),
        1 => writeln!(out, "1 item of the checklist fails."),
        failed => writeln!(out, "{failed} items of the checklist fail."),
    }
}

pub(super) fn story(out: &mut impl Write, story: &Story) -> io::Result<()> {
    for line in &story.lines {
        let time = match line.seconds {
            ..3600.0 => format!("{:.1} s", line.seconds),
            seconds => format!(
                "{:.1} h",
                Duration::from_secs_f64(seconds).div_duration_f64(Duration::from_hours(1))
            ),
        };
        writeln!(out, "  {time:>8}  {}", line.text)?;
    }
    story.replay.iter().try_for_each(|command| writeln!(out, "  Replay: {command}"))
}

/// A story that does without its fault is not told if one with the same remedy has been.
fn tell(out: &mut impl Write, loss: &Loss, earlier: &[Loss]) -> io::Result<()> {
    for told in &loss.stories {
        let what = match told.kind {
            Kind::Lost => "a record is lost",
            Kind::Skipped => "the consumer skips a record",
        };
        let aside = match (told.needs_fault, loss.confirmed_by_runs) {
            (_, None) => ", by arithmetic",
            (false, _) => ", even without that fault",
            (true, _) => "",
        };
        writeln!(out, "\nLoses messages under {}: {what}{aside}", loss.fault)?;
        let is_alike = |other: &&Loss| {
            other.remedy == loss.remedy && other.stories.iter().any(|it| it.kind == told.kind)
        };
        match earlier.iter().find(is_alike).filter(|_| !told.needs_fault) {
            Some(other) => {
                writeln!(out, "  Much as under {}.", other.fault)?;
                story(out, &Story { lines: Vec::new(), ..told.clone() })?;
            }
            None => story(out, told)?,
        }
    }
    match (&loss.remedy, loss.confirmed_by_runs) {
        (None, _) => writeln!(out, "  No change that the checklist asks for removes it."),
        (Some(changes), None) => writeln!(out, "  Remedy: {}", changes.join("; ")),
        (Some(changes), Some(runs)) => {
            writeln!(
                out,
                "  Remedy: {} (then no loss in {runs} runs of this fault)",
                changes.join("; ")
            )
        }
    }
}

fn table(rows: &[Row]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header([
        "\nFault",
        "\nRuns",
        "\nLost",
        "\nSkipped",
        "Stored\ntwice",
        "Processed\ntwice",
        "Out of\norder",
        "Sends\nfailed",
        "\nWrites",
        "\nReads",
    ]);
    for row in rows {
        let Row { lost, skipped, stored_twice, processed_twice, reordered, sends_failed, .. } = row;
        let counts =
            [&row.runs, lost, skipped, stored_twice, processed_twice, reordered, sends_failed];
        let counts =
            counts.map(|count| if *count == 0 { "-".to_owned() } else { count.to_string() });
        let service = [row.writes_stopped, row.reads_stopped].map(|stopped| match stopped {
            _ if row.probed == 0 => "not tried".to_owned(),
            0 => "available".to_owned(),
            _ if stopped == row.probed => "stopped".to_owned(),
            _ => format!("stopped in {stopped} of {}", row.probed),
        });
        table.add_row([row.fault.to_string()].into_iter().chain(counts).chain(service));
    }
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        if (1..8).contains(&place) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn list(out: &mut impl Write, title: &str, entries: &[impl AsRef<str>]) -> io::Result<()> {
    if !entries.is_empty() {
        writeln!(out, "\n{title}")?;
    }
    let layout = textwrap::Options::new(WIDTH).initial_indent("  - ").subsequent_indent("    ");
    let layout = layout.word_splitter(textwrap::WordSplitter::NoHyphenation).break_words(false);
    entries
        .iter()
        .try_for_each(|entry| writeln!(out, "{}", textwrap::fill(entry.as_ref(), &layout)))
}
