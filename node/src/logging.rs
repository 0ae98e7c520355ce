//! The node's log, on standard error.

use std::io::{IsTerminal, stderr};

use anyhow::Context;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const VARIABLE: &str = "OTTLA_LOG";
const DEFAULTS: [&str; 2] = ["info", "openraft=off"];

pub(crate) fn start() -> anyhow::Result<()> {
    let overrides = std::env::var_os(VARIABLE).unwrap_or_default();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .with_target(false)
        // Reporting a closed standard error on standard error would panic.
        .log_internal_errors(false);
    // As a global filter this is asked once for each call site, and never for each event.
    tracing_subscriber::registry().with(lines).with(filter(&overrides.to_string_lossy())?).init();
    Ok(())
}

fn filter(overrides: &str) -> anyhow::Result<Targets> {
    let given = overrides.split(',').map(str::trim).filter(|directive| !directive.is_empty());
    let directives: Vec<_> = DEFAULTS.into_iter().chain(given).collect();
    directives.join(",").parse().with_context(|| {
        format!("{VARIABLE}={overrides:?} is not a list like \"warn,ottla_storage=debug\"")
    })
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn by_default_the_log_has_info_and_nothing_of_openraft() {
        let filter = filter("").unwrap();

        assert!(filter.would_enable("ottla_broker", &Level::INFO));
        assert!(!filter.would_enable("ottla_broker", &Level::DEBUG));
        assert!(!filter.would_enable("openraft::core", &Level::ERROR));
    }

    #[test]
    fn an_override_changes_only_what_it_names() {
        assert!(filter("debug").unwrap().would_enable("ottla_broker", &Level::DEBUG));
        assert!(!filter("debug").unwrap().would_enable("openraft::core", &Level::ERROR));
        assert!(!filter("warn").unwrap().would_enable("ottla_broker", &Level::INFO));
        assert!(filter("openraft=info").unwrap().would_enable("openraft::core", &Level::INFO));
    }

    #[test]
    fn a_bad_level_names_the_variable() {
        assert!(filter("ottla=loud").unwrap_err().to_string().starts_with("OTTLA_LOG="));
    }
}
