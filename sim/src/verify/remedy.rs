//! Finds the fewest changes under which a fault loses nothing.

use anyhow::Result;

use super::checklist::checklist;
use super::input::{Change, Client, Input};
use super::search::{Outcomes, Search};
use super::settings::Settings;
use super::trial::{Kind, Run};

/// It starts from all that the checklist asks for, and drops each change that the runs known to lose
/// can do without. Every run is then made again, and one that loses joins the known ones.
///
/// `None` if not even all of them are enough.
pub(super) fn find(
    search: &Search,
    (input, client): (&Input, Client),
    outcomes: &Outcomes,
) -> Result<Option<Vec<Change>>> {
    let mut all = Vec::new();
    let items = checklist(input, &Settings::resolve(input, client)?);
    for change in items.into_iter().flat_map(|item| item.fixes) {
        all.extend((!all.contains(&change)).then_some(change));
    }
    let runs = Vec::from_iter(outcomes.all.iter().map(|(run, _)| *run));
    let mut known =
        Vec::from_iter(Kind::ALL.iter().flat_map(|kind| outcomes.losers(*kind).take(2)));
    // Some changes make no sense without another, and are then no remedy.
    let first_loss =
        |changes: &[Change], runs: &[Run]| match Settings::resolve(&input.changed(changes), client)
        {
            Ok(settings) => search.first_loss(&settings.subject, runs),
            Err(_) => Ok(runs.first().copied()),
        };
    loop {
        search.begin(format!("Finding a remedy for {}", outcomes.fault), runs.len());
        let mut kept = all.clone();
        for place in (0..all.len()).rev() {
            let fewer = [&kept[..place], &kept[place + 1..]].concat();
            if !fewer.is_empty() && first_loss(&fewer, &known)?.is_none() {
                kept = fewer;
            }
        }
        match first_loss(&kept, &runs)? {
            None => return Ok(Some(kept)),
            Some(_) if kept.len() == all.len() => return Ok(None),
            Some(run) => known.insert(0, run),
        }
    }
}
