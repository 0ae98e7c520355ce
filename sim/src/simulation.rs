//! Runs one story under one seed, on a thread of its own.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use madsim::runtime::Runtime;
use madsim::task::spawn_local;
use madsim::time::TimeHandle;
use tracing::Level;

use crate::World;
use crate::history::History;
use crate::shared::Shared;
use crate::trace::Trace;

/// In real time. A loop that never awaits stops the simulated clock, so only this can catch it.
const WATCHDOG: Duration = Duration::from_secs(300);

/// A backstop for stories that wait for something without a [`crate::demand`].
const TIME_LIMIT: Duration = Duration::from_secs(3600);

/// How many of a history's anomalies are shown. One bug makes many.
const ANOMALIES_SHOWN: usize = 5;

#[derive(Debug, Default)]
pub struct Report {
    /// An anomaly in the history, a broken invariant, a panic, a stall or an exit without cause.
    pub violation: Option<String>,
    /// Of every effect, every byte written or sent, and every line of the log, with their times.
    pub trace_hash: u64,
    pub timeline: Vec<String>,
    pub records_committed: u64,
    pub faults_met: u64,
    pub probes: BTreeMap<String, u64>,
    pub simulated: Duration,
}

/// Runs a story, and then judges what its clients saw. The timeline has events down to `detail`.
///
/// The thread is fresh because std seeds its hash maps once for each thread.
pub fn simulate<F: Future<Output = ()> + 'static>(
    seed: u64,
    detail: Option<Level>,
    story: impl FnOnce(World) -> F + Send + 'static,
) -> Report {
    let (trace, world) = (Shared::<Trace>::default(), World::new(seed));
    let (sender, ended) = mpsc::channel();
    let inside = (trace.clone(), world.clone());
    std::thread::spawn(move || {
        Trace::attach(inside.0, detail);
        _ = sender.send(run(seed, inside.1, story));
    });
    let ended = ended.recv_timeout(WATCHDOG);

    let mut trace = trace.lock();
    let anomalies = world.history(History::check);
    let mut violations: Vec<_> = anomalies.iter().map(ToString::to_string).collect();
    violations.truncate(ANOMALIES_SHOWN);
    violations.extend(trace.panic.take());
    if ended == Err(mpsc::RecvTimeoutError::Timeout) {
        violations.push(format!("still running after {WATCHDOG:?} of real time"));
    }
    Report {
        violation: (!violations.is_empty()).then(|| violations.join("\n")),
        trace_hash: trace.hash(),
        timeline: std::mem::take(&mut trace.timeline),
        records_committed: world.history(History::acknowledged) as u64,
        faults_met: trace.faults,
        probes: std::mem::take(&mut trace.probes),
        simulated: ended.unwrap_or_default(),
    }
}

/// Gives the simulated time that passed. A panic is left in the trace.
fn run<F: Future<Output = ()> + 'static>(
    seed: u64,
    world: World,
    story: impl FnOnce(World) -> F + Send + 'static,
) -> Duration {
    let mut runtime = Runtime::with_seed_and_config(seed, madsim::Config::default());
    runtime.set_time_limit(TIME_LIMIT);
    let simulation = async move {
        let inside = world.clone();
        let told = world.add_host().spawn(async move {
            let story = spawn_local(story(inside));
            story.await
        });
        told.await.flatten().expect("a story is never cancelled");
        world.dismantle().await;
        TimeHandle::current().elapsed()
    };
    catch_unwind(AssertUnwindSafe(|| runtime.block_on(simulation))).unwrap_or_else(|_| {
        // Its tasks are in no state to be dropped.
        std::mem::forget(runtime);
        Duration::ZERO
    })
}
