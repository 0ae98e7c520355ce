//! Runs the franz-go clients in `latency/`.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::Outcome;
use crate::output_of;
use crate::workload::Shape;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/bench/latency");

/// Builds the clients, once.
pub(crate) fn build() -> Result<&'static Path> {
    static BUILT: LazyLock<Result<String>> = LazyLock::new(|| {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/latency");
        output_of(Command::new("go").args([
            "build",
            "-C",
            source,
            "-buildvcs=false",
            "-o",
            PROGRAM,
        ]))
    });
    BUILT.as_ref().map(|_| Path::new(PROGRAM)).map_err(|error| anyhow!("{error:#}"))
}

pub(super) fn run(
    address: &str,
    topic: &str,
    shape: Shape,
    rate: Option<u32>,
    duration: Duration,
) -> Result<Outcome> {
    let output = output_of(Command::new(build()?).args([
        format!("-broker={address}"),
        format!("-topic={topic}"),
        format!("-partitions={}", shape.partitions),
        format!("-size={}", shape.record_bytes),
        format!("-rate={}", rate.unwrap_or(0)),
        format!("-duration={}ms", duration.as_millis()),
    ]))?;
    let figures: Vec<f64> = output.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let [per_second, p50_us, p99_us] = figures[..] else {
        bail!("the latency clients printed {output:?} in place of three numbers");
    };
    Ok(Outcome { records: None, per_second, p50_ms: p50_us / 1e3, p99_ms: p99_us / 1e3 })
}
