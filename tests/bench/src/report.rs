//! The figures as Markdown tables, and each target as met or missed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;

use crate::broker::{Nodes, Start, System};
use crate::measure::Figures;
use crate::workload::{Syncing, Workload};

const START_MS: Target = Target::AtMost(100.0);
const IDLE_MIB: Target = Target::AtMost(30.0);
const PEAK_MIB: Target = Target::AtMost(256.0);

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) nodes: Nodes,
    pub(crate) starts: BTreeMap<System, Start>,
    pub(crate) figures: BTreeMap<(Workload, Syncing, System), Figures>,
}

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    NeitherSyncs,
    BothSync,
    Defaults,
}

impl Comparison {
    const ALL: [Self; 3] = [Self::NeitherSyncs, Self::BothSync, Self::Defaults];

    fn title(self) -> &'static str {
        match self {
            Self::NeitherSyncs => "Neither syncs",
            Self::BothSync => "Both sync",
            Self::Defaults => "Each at its defaults: only Ottla syncs",
        }
    }

    fn syncing(self, system: System) -> Syncing {
        match (self, system) {
            (Self::BothSync, _) | (Self::Defaults, System::Ottla) => Syncing::On,
            (Self::NeitherSyncs, _) | (Self::Defaults, System::Kafka) => Syncing::Off,
        }
    }

    fn per_cpu_second_target(self, workload: Workload, nodes: Nodes) -> Option<Target> {
        Some(Target::AtLeast(match (self, workload) {
            (Self::Defaults, Workload::Commits) => 2.0,
            (_, Workload::Commits) => return None,
            (_, Workload::Read) if nodes == Nodes::Three => return None,
            (_, Workload::Read) => 0.9,
            (Self::NeitherSyncs, _) | (Self::BothSync, Workload::Large) => 2.0,
            (Self::BothSync, _) => 5.0,
            (Self::Defaults, _) => 1.0,
        }))
    }

    fn per_second_target(self, workload: Workload, nodes: Nodes) -> Option<Target> {
        if workload == Workload::Commits {
            return (self == Self::BothSync).then_some(Target::AtLeast(2.0));
        }
        let produces = !workload.is_latency() && workload != Workload::Read;
        (self != Self::Defaults && produces && nodes == Nodes::One).then_some(Target::AtLeast(1.0))
    }

    fn p99_target(self, workload: Workload, nodes: Nodes) -> Option<Target> {
        let is_judged =
            matches!((workload, nodes), (Workload::Steady, _) | (Workload::Ping, Nodes::Three));
        (self != Self::Defaults && is_judged).then_some(Target::AtMost(0.5))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut page = Page::default();
        self.write_figures(&mut page);
        for comparison in Comparison::ALL {
            self.write_comparison(&mut page, comparison);
        }
        self.write_starts(&mut page);
        let Page { text, met, missed } = page;
        write!(formatter, "{text}\nTargets: {met} met, {missed} missed.")
    }
}

impl Report {
    fn has_footprint_targets(&self, system: System) -> bool {
        system == System::Ottla && self.nodes == Nodes::One
    }

    fn write_figures(&self, page: &mut Page) {
        let mut rows = Vec::new();
        for (&(workload, syncing, system), figures) in &self.figures {
            let peak_target = self.has_footprint_targets(system).then_some(PEAK_MIB);
            rows.push(vec![
                format!("`{workload}`"),
                syncing.to_string(),
                format!(
                    "{system}{}",
                    if figures.still_improving { " (still improving)" } else { "" }
                ),
                figures.per_cpu_second.map(short).unwrap_or_default(),
                short(figures.per_second),
                short(figures.p50_ms),
                short(figures.p99_ms),
                page.judge(figures.peak_mib, peak_target),
            ]);
        }
        let header = [
            "Workload",
            "Syncing",
            "System",
            "Records per CPU-second",
            "Records per second",
            "p50, ms",
            "p99, ms",
            "Peak memory, MiB",
        ];
        page.table("Figures", &header, rows);
    }

    fn write_comparison(&self, page: &mut Page, comparison: Comparison) {
        let mut rows = Vec::new();
        for workload in self.figures.keys().map(|key| key.0).collect::<BTreeSet<_>>() {
            let of = |system| self.figures.get(&(workload, comparison.syncing(system), system));
            let (Some(ottla), Some(kafka)) = (of(System::Ottla), of(System::Kafka)) else {
                continue;
            };
            let per_cpu_second = ottla.per_cpu_second.zip(kafka.per_cpu_second).map(|(a, b)| {
                page.judge(a / b, comparison.per_cpu_second_target(workload, self.nodes))
            });
            rows.push(vec![
                format!("`{workload}`"),
                per_cpu_second.unwrap_or_default(),
                page.judge(
                    ottla.per_second / kafka.per_second,
                    comparison.per_second_target(workload, self.nodes),
                ),
                short(ottla.p50_ms / kafka.p50_ms),
                page.judge(
                    ottla.p99_ms / kafka.p99_ms,
                    comparison.p99_target(workload, self.nodes),
                ),
            ]);
        }
        let header =
            ["Ottla / Kafka", "Records per CPU-second", "Records per second", "p50", "p99"];
        page.table(comparison.title(), &header, rows);
    }

    fn write_starts(&self, page: &mut Page) {
        let mut rows = Vec::new();
        for (&system, start) in &self.starts {
            let judged = self.has_footprint_targets(system);
            rows.push(vec![
                system.to_string(),
                page.judge(start.milliseconds, judged.then_some(START_MS)),
                page.judge(start.idle_mib, judged.then_some(IDLE_MIB)),
            ]);
        }
        page.table(
            "Starting",
            &["System", "From exec to first answer, ms", "Idle memory, MiB"],
            rows,
        );
    }
}

/// The report's text so far, and its count of verdicts.
#[derive(Default)]
struct Page {
    text: String,
    met: usize,
    missed: usize,
}

impl Page {
    fn table(&mut self, title: &str, header: &[&str], rows: Vec<Vec<String>>) {
        if !rows.is_empty() {
            let mut table = Table::new();
            table.load_style(ASCII_MARKDOWN).set_header(header).add_rows(rows);
            self.text += &format!("\n### {title}\n\n{table}\n");
        }
    }

    fn judge(&mut self, figure: f64, target: Option<Target>) -> String {
        let (met, target) = match target {
            None => return short(figure),
            Some(Target::AtLeast(least)) => (figure >= least, format!("≥ {least}")),
            Some(Target::AtMost(most)) => (figure <= most, format!("≤ {most}")),
        };
        *if met { &mut self.met } else { &mut self.missed } += 1;
        format!("{} ({target}: {})", short(figure), if met { "met" } else { "**missed**" })
    }
}

/// A figure to about three digits.
pub(crate) fn short(figure: f64) -> String {
    let (scaled, unit) = match figure {
        1e6.. => (figure / 1e6, " M"),
        1e4.. => (figure / 1e3, " k"),
        _ => (figure, ""),
    };
    let decimals = match scaled {
        100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{scaled:.decimals$}{unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(workload: Workload, runs: &[(System, Syncing, f64)]) -> String {
        let mut report = Report::default();
        for &(system, syncing, per_cpu_second) in runs {
            let figures = Figures {
                per_cpu_second: Some(per_cpu_second),
                per_second: 1.0,
                p50_ms: 1.0,
                p99_ms: 1.0,
                peak_mib: 1.0,
                still_improving: false,
            };
            report.figures.insert((workload, syncing, system), figures);
        }
        report.to_string()
    }

    #[test]
    fn the_defaults_set_a_syncing_ottla_against_a_kafka_that_does_not_sync() {
        let runs = [(System::Ottla, Syncing::On, 90.0), (System::Kafka, Syncing::Off, 100.0)];
        let report = report(Workload::Small, &runs);
        assert!(report.contains("0.90 (≥ 1: **missed**)"), "{report}");
        assert!(!report.contains("Both sync") && !report.contains("Neither syncs"), "{report}");
    }

    #[test]
    fn ping_has_a_target_only_on_three_nodes() {
        let has_target = |nodes| Comparison::BothSync.p99_target(Workload::Ping, nodes).is_some();
        assert!(has_target(Nodes::Three) && !has_target(Nodes::One));
    }

    #[test]
    fn when_both_sync_large_has_a_lower_target_than_the_others() {
        let runs = [(System::Ottla, Syncing::On, 300.0), (System::Kafka, Syncing::On, 100.0)];
        assert!(report(Workload::Large, &runs).contains("3.00 (≥ 2: met)"));
        assert!(report(Workload::Wide, &runs).contains("3.00 (≥ 5: **missed**)"));
    }
}
