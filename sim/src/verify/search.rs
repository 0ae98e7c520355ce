//! Makes runs on all cores. What it finds does not depend on how many those are.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;

use super::Options;
use super::input::Input;
use super::report::Story;
use super::settings::Subject;
use super::trial::{Fault, Kind, Outcome, Run, Trial};

/// How many losing runs are shrunk, for the best of their stories.
const STORIES_TRIED: usize = 2;

/// How many more runs of each fault `--for` makes before it looks at the clock.
const ROUND: u64 = 20;

pub(super) struct Search {
    pub(super) faults: Vec<Fault>,
    first_seed: u64,
    runs: u64,
    time: Option<Duration>,
    /// It shows only on a terminal.
    progress: ProgressBar,
}

/// Of the runs of one fault, in order.
pub(super) struct Outcomes {
    pub(super) fault: Fault,
    pub(super) all: Vec<(Run, Outcome)>,
}

impl Search {
    pub(super) fn new(options: &Options, input: &Input) -> Result<Search> {
        let Options { tolerate, runs, time, seed, .. } = options;
        anyhow::ensure!(
            input.has_racks || !tolerate.contains(&Fault::LostRack),
            "--tolerate lost-rack takes brokers that have racks; without a cluster, give --racks"
        );
        let mut faults = <Fault as clap::ValueEnum>::value_variants().to_vec();
        faults.retain(|fault| tolerate.is_empty() || tolerate.contains(fault));
        faults.retain(|fault| input.has_racks || *fault != Fault::LostRack);
        let style = ProgressStyle::with_template("{msg:36} {wide_bar} {pos}/{len} runs");
        let progress = ProgressBar::new(0).with_style(style?).with_finish(ProgressFinish::AndClear);
        Ok(Search {
            faults,
            first_seed: u64::from(*seed) * Run::MOST,
            runs: *runs,
            time: *time,
            progress,
        })
    }

    pub(super) fn sweep(&self, subject: &Subject) -> Result<Vec<Outcomes>> {
        let (began, mut numbers) = (Instant::now(), 0..self.runs);
        let blank = |&fault| Outcomes { fault, all: Vec::new() };
        let mut outcomes = Vec::from_iter(self.faults.iter().map(blank));
        while !numbers.is_empty() {
            self.begin("Simulating", self.faults.len() * numbers.clone().count());
            outcomes.par_iter_mut().try_for_each(|Outcomes { fault, all }| {
                let runs = self.runs_of(*fault, numbers.clone()).into_par_iter();
                let made = runs.map(|run| Ok((run, self.make(subject, run)?)));
                made.collect::<Result<Vec<_>>>().map(|made| all.extend(made))
            })?;
            let has_time = self.time.is_some_and(|time| began.elapsed() < time);
            numbers = numbers.end..(numbers.end + if has_time { ROUND } else { 0 }).min(Run::MOST);
        }
        Ok(outcomes)
    }

    /// Whether any run of a sweep would lose.
    pub(super) fn finds_loss(&self, subject: &Subject, what: String) -> Result<bool> {
        let of_each =
            |number| self.faults.iter().flat_map(move |it| self.runs_of(*it, number..number + 1));
        let runs = Vec::from_iter((0..self.runs).flat_map(of_each));
        self.begin(what, runs.len());
        Ok(self.first_loss(subject, &runs)?.is_some())
    }

    pub(super) fn first_loss(&self, subject: &Subject, runs: &[Run]) -> Result<Option<Run>> {
        let loses =
            |run: &Run| self.make(subject, *run).map(|it| it.loses().then_some(*run)).transpose();
        runs.par_iter().by_exponential_blocks().find_map_first(loses).transpose()
    }

    pub(super) fn story(
        &self,
        subject: &Subject,
        outcomes: &Outcomes,
        kind: Kind,
    ) -> Result<Option<Story>> {
        let losers = Vec::from_iter(outcomes.losers(kind).take(STORIES_TRIED));
        let shrunk = losers.into_par_iter().map(|run| Trial::make(subject, run)?.shrink(kind));
        let shrunk = shrunk.collect::<Result<Vec<_>>>()?;
        Ok(shrunk.iter().min_by_key(|trial| trial.clutter()).map(|trial| trial.story(kind)))
    }

    pub(super) fn begin(&self, what: impl Into<String>, runs: usize) {
        self.progress.reset();
        self.progress.set_message(what.into());
        self.progress.set_length(runs as u64);
    }

    /// Takes the bar off the terminal, until there is more to do.
    pub(super) fn rest(&self) {
        self.progress.finish_and_clear();
    }

    fn runs_of(&self, fault: Fault, numbers: Range<u64>) -> Vec<Run> {
        numbers.map(|number| Run { fault, seed: self.first_seed + number }).collect()
    }

    fn make(&self, subject: &Subject, run: Run) -> Result<Outcome> {
        self.progress.inc(1);
        Ok(Trial::make(subject, run)?.outcome)
    }
}

impl Outcomes {
    pub(super) fn losers(&self, kind: Kind) -> impl Iterator<Item = Run> {
        self.all.iter().filter(move |(_, outcome)| outcome.has(kind)).map(|(run, _)| *run)
    }
}
