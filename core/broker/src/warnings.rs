//! Keeps what clients do wrong again and again from filling the log.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_machine::Instant;

/// How many different lines are remembered, and so how many are logged in a period.
const MAX_WARNINGS: usize = 1000;
const WARNING_PERIOD: Duration = Duration::from_secs(3600);

/// The lines that have been logged in this period.
#[derive(Default)]
pub(crate) struct Warnings {
    since: Instant,
    lines: BTreeSet<String>,
}

impl Warnings {
    /// Says whether to log a line.
    pub(crate) fn admit(&mut self, now: Instant, line: &str) -> bool {
        if now - self.since >= WARNING_PERIOD {
            *self = Warnings { since: now, lines: BTreeSet::new() };
        }
        self.lines.len() < MAX_WARNINGS && self.lines.insert(line.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_that_have_fallen_silent_start_afresh_in_the_next_period() {
        let (mut warnings, start) = (Warnings::default(), Instant::default());
        assert!(warnings.admit(start, "again") && !warnings.admit(start, "again"));
        assert!((1..MAX_WARNINGS).all(|line| warnings.admit(start, &line.to_string())));
        assert!(!warnings.admit(start + WARNING_PERIOD / 2, "new"));
        let later = start + WARNING_PERIOD;
        assert!(warnings.admit(later, "new") && !warnings.admit(later, "new"));
    }
}
