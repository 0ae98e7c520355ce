//! Finds the fewest changes under which a fault loses nothing.

use anyhow::Result;

use super::checklist::checklist;
use super::input::{Change, Client, Input};
use super::search::{Outcomes, Search};
use super::settings::Settings;
use super::trial::{Kind, Run};

/// It looks among all that the checklist asks for, and judges by the runs that are known to lose.
/// Every run is then made again, and one that loses joins the known ones.
///
/// `None` if not even all the changes are enough.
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
    all.sort_by_key(Change::is_costly);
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
        let kept = fewest(&all, |changes| Ok(first_loss(changes, &known)?.is_none()))?;
        match first_loss(&kept, &runs)? {
            None => return Ok(Some(kept)),
            Some(_) if kept.len() == all.len() => return Ok(None),
            Some(run) => known.insert(0, run),
        }
    }
}

/// The first change that is enough alone, or else some of which none can be left out. The later ones
/// are given up first.
fn fewest(all: &[Change], is_enough: impl Fn(&[Change]) -> Result<bool>) -> Result<Vec<Change>> {
    for alone in all.chunks(1) {
        if is_enough(alone)? {
            return Ok(alone.to_vec());
        }
    }
    let mut kept = all.to_vec();
    loop {
        let before = kept.len();
        for place in (0..before).rev() {
            let fewer = [&kept[..place], &kept[place + 1..]].concat();
            if fewer.len() > 1 && is_enough(&fewer)? {
                kept = fewer;
            }
        }
        // A change may have been kept only for the sake of one that has gone since.
        if kept.len() == before {
            return Ok(kept);
        }
    }
}
