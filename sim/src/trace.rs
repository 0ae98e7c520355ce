//! All that a simulation says: hashed, counted, and kept as a timeline when someone will read it.
//!
//! The node's log, its probes and the simulator's own remarks all arrive as `tracing` events. An
//! event with the target `fault` is a fault that the node met.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::sync::Once;

use rustc_hash::FxHasher;
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::shared::Shared;
use crate::time::elapsed;

#[derive(Default)]
pub(crate) struct Trace {
    hasher: FxHasher,
    pub(crate) timeline: Vec<String>,
    pub(crate) probes: BTreeMap<String, u64>,
    pub(crate) faults: u64,
    /// The first panic's message and place.
    pub(crate) panic: Option<String>,
}

thread_local! {
    static TRACE: RefCell<Option<Shared<Trace>>> = const { RefCell::new(None) };
    static DETAIL: Cell<Option<Level>> = const { Cell::new(None) };
    static SPEAKER: Cell<Option<(i32, usize)>> = const { Cell::new(None) };
}

impl Trace {
    /// Sends this thread's events and panics to the trace, with a timeline down to this level.
    pub(crate) fn attach(trace: Shared<Trace>, detail: Option<Level>) {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            tracing::subscriber::set_global_default(Listener)
                .expect("the simulator is the process's only subscriber");
            let outside = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                let first = |trace: &mut Trace| _ = trace.panic.get_or_insert(panic.to_string());
                if with(first).is_none() || DETAIL.get().is_some() {
                    outside(panic);
                }
            }));
        });
        TRACE.set(Some(trace));
        DETAIL.set(detail);
    }

    pub(crate) fn hash(&self) -> u64 {
        self.hasher.finish()
    }
}

/// Folds a value, and the moment at which it was seen, into the trace's hash.
pub(crate) fn digest(value: impl Hash) {
    with(|trace| (elapsed(), value).hash(&mut trace.hasher));
}

pub(crate) fn times_reached(probe: &str) -> u64 {
    with(|trace| trace.probes.get(probe).copied()).flatten().unwrap_or(0)
}

/// Marks what is said meanwhile as coming from this shard of this node.
pub(crate) fn speak_as<T>(node: i32, shard: usize, action: impl FnOnce() -> T) -> T {
    SPEAKER.set(Some((node, shard)));
    let result = action();
    SPEAKER.set(None);
    result
}

fn with<T>(action: impl FnOnce(&mut Trace) -> T) -> Option<T> {
    TRACE.with_borrow(|trace| trace.as_ref().map(|trace| action(&mut trace.lock())))
}

struct Listener;

fn is_ours(metadata: &Metadata<'_>) -> bool {
    let target = metadata.target();
    metadata.is_event() && (target.starts_with("ottla") || target == "probe" || target == "fault")
}

/// Whether an event is hashed. That must not depend on the timeline's detail.
fn is_essential(metadata: &Metadata<'_>) -> bool {
    *metadata.level() <= Level::INFO || metadata.target() == "probe"
}

fn is_shown(metadata: &Metadata<'_>) -> bool {
    let level = if metadata.target() == "probe" { Level::DEBUG } else { *metadata.level() };
    DETAIL.get().is_some_and(|detail| level <= detail)
}

impl Subscriber for Listener {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_ours(metadata) { Interest::sometimes() } else { Interest::never() }
    }

    /// A library's event is asked about too, while another thread is registering its call site.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        is_ours(metadata) && (is_essential(metadata) || is_shown(metadata))
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        let mut text = Text::default();
        event.record(&mut text);
        let Text(text) = text;
        if is_essential(metadata) {
            digest(&text);
        }
        with(|trace| {
            if is_shown(metadata) {
                let (seconds, speaker) = (elapsed().as_secs_f64(), speaker(metadata));
                trace.timeline.push(format!("{seconds:9.4}  {speaker:<16} {text}"));
            }
            match metadata.target() {
                "probe" => *trace.probes.entry(text).or_default() += 1,
                "fault" => trace.faults += 1,
                _ => {}
            }
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

fn speaker(metadata: &Metadata<'_>) -> String {
    match (SPEAKER.get(), metadata.target()) {
        (_, "fault") => "FAULT".to_owned(),
        (Some((node, shard)), "probe") => format!("node {node}.{shard} probe"),
        (Some((node, shard)), _) => format!("node {node}.{shard} {}", metadata.level()),
        (None, target) if target.starts_with("ottla_client") => "client".to_owned(),
        (None, target) => target.split("::").nth(1).unwrap_or(target).to_owned(),
    }
}

/// An event's message, and then its other fields.
#[derive(Default)]
struct Text(String);

impl Visit for Text {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        _ = match field.name() {
            "message" => write!(self.0, "{value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}

#[cfg(test)]
mod tests {
    use tracing::metadata::Kind;
    use tracing::{Callsite, callsite};

    use super::*;

    #[test]
    fn a_library_event_is_refused_before_its_call_site_is_registered() {
        let ours =
            callsite!(name: "", kind: Kind::EVENT, target: "ottla", level: Level::INFO, fields:);
        let theirs =
            callsite!(name: "", kind: Kind::EVENT, target: "openraft", level: Level::INFO, fields:);
        assert!(Listener.enabled(ours.metadata()));
        assert!(!Listener.enabled(theirs.metadata()));
    }
}
