//! What each setting for syncing does, which only a power cut can show.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::image::Image;
use crate::{Launch, Resource, Settings, batch, wait};

const TOPIC: &str = "flushed";
const RECORDS: usize = 10;

const NEVER: &str = "9223372036854775807";
const BROKER_NEVER: (&str, &str) = ("log.flush.interval.messages", NEVER);

/// Well over the 20 ms that is set below, and under the time after which a node or the kernel
/// would write the records out unasked.
const PAUSE: Duration = Duration::from_millis(300);

#[derive(Debug)]
struct Case {
    broker: Settings<'static>,
    topic: Settings<'static>,
    /// Changed on the topic while the node runs.
    live: Settings<'static>,
    /// Whether the records outlive the cut.
    kept: bool,
}

/// For each case, writes a few records, pauses, and cuts the power. Needs root.
pub fn run() -> Result<()> {
    let case = |kept, broker, topic, live| Case { broker, topic, live, kept };
    let cases = [
        case(true, &[], &[], &[]),
        case(false, &[BROKER_NEVER], &[], &[]),
        case(false, &[], &[("flush.messages", NEVER)], &[]),
        case(false, &[], &[], &[("flush.messages", NEVER)]),
        case(true, &[BROKER_NEVER], &[("flush.messages", "1")], &[]),
        case(true, &[BROKER_NEVER], &[], &[("flush.messages", "1")]),
        case(true, &[("log.flush.interval.messages", "10")], &[], &[]),
        case(false, &[("log.flush.interval.messages", "11")], &[], &[]),
        case(true, &[BROKER_NEVER, ("log.flush.interval.ms", "20")], &[], &[]),
        case(false, &[BROKER_NEVER, ("log.flush.interval.ms", "60000")], &[], &[]),
        case(true, &[BROKER_NEVER], &[("flush.ms", "20")], &[]),
        case(true, &[BROKER_NEVER], &[], &[("flush.ms", "20")]),
    ];
    let mut failed = 0;
    for case in cases {
        let left = records_left(&case)?;
        let passed = case.kept == (left == RECORDS);
        eprintln!(
            "{}: {left} of {RECORDS} left by {case:?}",
            if passed { "passed" } else { "FAILED" }
        );
        failed += u32::from(!passed);
    }
    ensure!(failed == 0, "{failed} cases failed");
    Ok(())
}

fn records_left(case: &Case) -> Result<usize> {
    let image = Image::mount(512)?;
    let launch = Launch::new()?.quiet().set("log.dirs", image.path().join("data").display());
    let mut node = launch.set_all(case.broker).start()?;
    let mut broker = node.connect()?;
    broker.create_topic(TOPIC, 1, case.topic)?;
    for (key, value) in case.live {
        broker.alter(Resource::Topic(TOPIC), key, Some(value))?;
    }
    for index in 0..RECORDS {
        broker.produce(TOPIC, 0, &batch::build(&[index.to_string()]))?;
    }
    wait::sleep(PAUSE)?;
    super::crash(&mut node.process, Some(&image))?;
    let node = node.launch.start()?;
    Ok(node.connect()?.read(TOPIC, 0)?.len())
}
