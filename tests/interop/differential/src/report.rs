//! Gathers the mismatches of a run, each once with all the versions in which it showed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use crate::differences::{KNOWN, Mismatch};
use crate::session::Transcript;
use crate::value::Value;

#[derive(Default)]
pub(crate) struct Report {
    compared: usize,
    mismatches: BTreeMap<Mismatch, Vec<i16>>,
    needed: BTreeSet<&'static str>,
    failures: Vec<String>,
}

impl Report {
    pub(crate) fn compare(
        &mut self,
        case: &'static str,
        version: i16,
        ottla: &Transcript,
        kafka: &Transcript,
    ) {
        for (broker, transcript) in [("Ottla", ottla), ("Kafka", kafka)] {
            if let Some(error) = &transcript.error {
                let last = transcript.steps.last().map_or("its start", |(step, _)| step);
                self.failures.push(format!(
                    "{case} v{version} broke off on {broker} after {last:?}: {error:#}"
                ));
            }
        }
        for ((step, ours), (_, theirs)) in ottla.steps.iter().zip(&kafka.steps) {
            self.compared += 1;
            for found in ours.disagreements(theirs) {
                let show =
                    |value: Option<&Value>| value.map_or("absent".to_owned(), Value::to_string);
                let (ottla, kafka) = (show(found.left), show(found.right));
                let (step, path) = (step.clone(), found.path);
                let kafka_failed = theirs.has("error_code", "-1");
                let mismatch = Mismatch { case, step, path, ottla, kafka, kafka_failed };
                match KNOWN.iter().find(|difference| (difference.explains)(&mismatch)) {
                    Some(difference) => drop(self.needed.insert(difference.name)),
                    None => self.mismatches.entry(mismatch).or_default().push(version),
                }
            }
        }
    }

    pub(crate) fn demand_that_differences_are_needed(&mut self) {
        for difference in KNOWN.iter().filter(|difference| !self.needed.contains(difference.name)) {
            self.failures.push(format!(
                "the known difference {:?} did not show; remove it from differences.rs and docs/compatibility.md",
                difference.name
            ));
        }
    }

    pub(crate) fn demand_that_versions_were_exercised(
        &mut self,
        advertised: &BTreeMap<i16, RangeInclusive<i16>>,
        exercised: &BTreeSet<(i16, i16)>,
    ) {
        for (&key, versions) in advertised {
            for version in versions.clone().filter(|&version| !exercised.contains(&(key, version)))
            {
                self.failures.push(format!(
                    "Ottla advertises API {key} v{version}, which no case sends; add one"
                ));
            }
        }
    }

    pub(crate) fn passed(&self) -> bool {
        self.compared > 0 && self.mismatches.is_empty() && self.failures.is_empty()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (Mismatch { case, step, path, ottla, kafka, .. }, versions) in &self.mismatches {
            writeln!(
                f,
                "{case} {versions:?}, {step}: {path}\n    Ottla: {ottla:.400}\n    Kafka: {kafka:.400}"
            )?;
        }
        for failure in &self.failures {
            writeln!(f, "{failure}")?;
        }
        let (mismatches, failures) = (self.mismatches.len(), self.failures.len());
        writeln!(
            f,
            "{} replies compared, {mismatches} mismatches, {failures} other failures",
            self.compared
        )
    }
}
